"""A reader's edit breaks no page. conftest.py also has nbval run each with an edited recipe."""

import ast
import symtable
from pathlib import Path

import nbformat
import pytest

from paperlib.notebook.cells import shipped

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
every_page = pytest.mark.parametrize("name", sorted(p.stem for p in NOTEBOOKS.glob("*.ipynb")))
EDITABLE = {"parameters", "experiment", "your-run", "try-it"}
EARLY_CHECK = "choose(PROFILES, globals())  # a bad parameter stops here"


class Cell:
    def __init__(self, cell):
        self.source = cell.source.replace(EARLY_CHECK, "")
        self.is_editable = bool(EDITABLE & set(cell.metadata.get("tags", ())))
        table = symtable.symtable(self.source, "cell", "exec")
        self.assigned = {s.get_name() for s in table.get_symbols() if s.is_assigned()}
        self.imported = {s.get_name() for s in table.get_symbols() if s.is_imported()}
        self.read = globals_read(table) - self.assigned - self.imported


def globals_read(table):
    names = {s.get_name() for s in table.get_symbols() if s.is_referenced() and s.is_global()}
    return names.union(*map(globals_read, table.get_children()))


def cells(name):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    return [Cell(cell) for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("name", shipped())
def test_our_half_reads_nothing_that_the_reader_may_edit(name):
    editable = set().union(*(cell.assigned for cell in cells(name) if cell.is_editable))
    for cell in cells(name):
        assert cell.is_editable or not cell.read & editable, cell.source


@every_page
def test_our_half_finds_its_records_by_name(name):
    for cell in cells(name):
        names = {n.id for n in ast.walk(ast.parse(cell.source)) if isinstance(n, ast.Name)}
        assert "recorded" not in names
        assert cell.is_editable or "experiment_of" not in names


@every_page
def test_a_name_that_another_cell_reads_is_bound_by_one_cell_only(name):
    page = cells(name)
    for shared in set().union(*(cell.read for cell in page)):
        binders = [cell for cell in page if shared in cell.assigned]
        is_imported = any(shared in cell.imported for cell in page)
        assert len(binders) + is_imported <= 1, shared
