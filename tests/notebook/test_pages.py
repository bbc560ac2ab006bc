"""What every notebook promises its reader."""

import ast
import re
import symtable
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from papermill import inspect_notebook

import paperlib
from paperlib import report
from paperlib.notebook.cells import shipped
from paperlib.notebook.plan import PARAMETERS

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: nbformat.read(path, 4) for path in sorted(ROOT.glob("notebooks/*.ipynb"))}
MANUAL = "\n".join(path.read_text("utf-8") for path in ROOT.glob("docs/*.md"))
CHECKED = "nbval-check-output"
every_page = pytest.mark.parametrize("name", PAGES)


def tags(cell):
    return set(cell.metadata.get("tags", ()))


def code(name):
    return [cell for cell in PAGES[name].cells if cell.cell_type == "code"]


def checked_text(name):
    outputs = (output for cell in code(name) if CHECKED in tags(cell) for output in cell.outputs)
    return "\n".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs)


def numbers(text):
    """Without link targets, names such as CIFAR-10, and the papers' tables and sections."""
    places = r"(Tables?|Figures?|Eq\.|[Ss]ections?|[Aa]ppendix) [\dA-Z.]+((,| and| to) [\d.]+)*"
    text = re.sub(rf"\]\([^)]*\)|{places}|[A-Za-z]-?\d+", " ", text)
    return set(re.findall(r"\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3})", "", text)))


@every_page
def test_it_opens_with_an_answer_whose_numbers_are_in_checked_outputs(name):
    cells = PAGES[name].cells
    assert cells[0].cell_type == "markdown" and "answer" in tags(cells[0])
    assert name == "index" or cells[0].source.splitlines()[0].endswith("?")
    stated = numbers("\n".join(cell.source for cell in cells if "answer" in tags(cell)))
    assert not stated - numbers(checked_text(name))


def test_the_readmes_findings_are_in_the_indexs_checked_outputs():
    findings = (ROOT / "README.md").read_text("utf-8").partition("\n## ")[0]
    assert len(findings.split()) <= 300 and len(numbers(findings)) > 3
    assert not numbers(findings) - numbers(checked_text("index"))


def reading_order():
    """The index's last cell states it, and the book's contents come from there too."""
    return re.findall(r"\]\((\w+)\.ipynb\)", PAGES["index"].cells[-1].source)


def test_the_index_lists_every_notebook_once():
    assert sorted([*reading_order(), "index"]) == sorted(PAGES)


@pytest.mark.parametrize(("name", "following"), list(pairwise([*reading_order(), None])))
def test_its_next_link_follows_the_index(name, following):
    link = re.search(r"(?m)^Next: [^\[]*\[[^]]*\]\((\w+)\.ipynb\)", PAGES[name].cells[-1].source)
    assert (link and link[1]) == following


def test_the_index_links_every_claim_to_its_notebook():
    outputs = (output for cell in code("index") for output in cell.outputs)
    tables = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    for name, claims in report.all_claims().items():
        assert tables.count(f'<a href="{name}.ipynb">') == len(claims), name


@every_page
def test_each_figure_has_alternative_text(name):
    """`Exhibits.figure` gives it. A cell that draws in another way names it in its metadata."""
    for cell in code(name):
        given = cell.metadata.get("mystnb", {}).get("image", {}).get("alt")
        for output in cell.outputs:
            if "image/png" in output.get("data", ()):
                assert given or output.metadata.get("image/png", {}).get("alt"), cell.source


@every_page
def test_it_imports_only_names_that_the_manual_shows(name):
    public = {"paperlib": paperlib.__all__, "paperlib.report": report.__all__}
    for node in (node for cell in code(name) for node in ast.walk(ast.parse(cell.source))):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("paperlib.") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("paperlib"):
            for imported in {alias.name for alias in node.names} - {*public.get(node.module, ())}:
                assert f"{node.module}.{imported}" in MANUAL


@every_page
def test_open_cells_are_short(name):
    for cell in code(name):
        if not tags(cell) & {"hide-input", "remove-cell"}:
            assert len([line for line in cell.source.splitlines() if line]) <= 35, cell.source


@every_page
def test_even_a_folded_cell_has_at_most_60_lines(name):
    for cell in code(name):
        assert len(cell.source.splitlines()) <= 60, cell.source


@every_page
def test_a_readers_run_is_checked_by_nbval_and_stopped_by_no_assertion(name):
    yours = [cell for cell in code(name) if "your-run" in tags(cell)]
    assert not any(re.search(r"(?m)^\s*assert ", cell.source) for cell in yours)
    if yours:
        assert any(CHECKED in tags(cell) and cell.outputs for cell in yours)
        assert ": yes" in checked_text(name) and ": NO" not in checked_text(name)


@pytest.mark.parametrize("name", shipped())
def test_help_lists_every_parameter_and_no_later_cell_sets_one(name):
    listed = inspect_notebook(str(ROOT / "notebooks" / f"{name}.ipynb"))
    assert {"profile", "epochs", "seed", "minutes", "device"} <= set(listed)
    assert all(entry["help"] for entry in listed.values())
    for cell in code(name):
        symbols = symtable.symtable(cell.source, name, "exec").get_symbols()
        assigned = {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}
        if "parameters" in tags(cell):
            assert assigned == set(listed)
        else:
            assert not assigned & {*PARAMETERS, *listed}


@every_page
def test_each_suggested_edit_fits_its_cell(name):
    for cell in code(name):
        assert all(old in cell.source for old, _ in cell.metadata.get("edits", ()))
        assert "try-it" not in tags(cell) or cell.metadata.edits
    if any("Something to try" in cell.source for cell in PAGES[name].cells):
        assert any("edits" in cell.metadata for cell in code(name))


def edited_elsewhere(name):
    """conftest.py has nbval run the edits of "try-it" cells."""
    return [cell for cell in code(name) if "edits" in cell.metadata and "try-it" not in tags(cell)]


@pytest.mark.parametrize("name", list(filter(edited_elsewhere, PAGES)))
def test_it_runs_with_the_edits_that_it_suggests(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PAPERLIB_OUTPUT", str(tmp_path))
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    for cell in notebook.cells:
        for old, new in cell.metadata.get("edits", ()) if "try-it" not in tags(cell) else ():
            cell.source = cell.source.replace(old, new)
    NotebookClient(notebook, timeout=600).execute(cwd=ROOT / "notebooks")  # raises on any error
    ran = [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source]
    assert [cell.execution_count for cell in ran] == list(range(1, len(ran) + 1))
