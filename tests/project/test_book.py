"""What the book adds to its sources. CI builds all of it; here it has three notebooks."""

import html
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import paperlib
from paperlib import report

pytest.importorskip("sphinx_copybutton", reason="needs the book extra")

ROOT = Path(__file__).parents[2]
REPOSITORY = {"GITHUB_SERVER_URL": "https://github.com", "GITHUB_REPOSITORY": "someone/fork"}
WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, paperlib=None)  # so importing either fails
from sphinx.cmd.build import main
sys.exit(main([".", "html", "-c", "docs", "-q"]))
"""


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    root = tmp_path_factory.mktemp("book")
    shutil.copytree(ROOT / "docs", root / "docs", ignore=shutil.ignore_patterns("*.md"))
    shutil.copytree(ROOT / "paperlib", root / "paperlib", ignore=shutil.ignore_patterns("*.gz"))
    (root / "docs/reference.md").write_text("# Reference\n")
    (root / "README.md").write_text("# paperlib\n\nTwo papers.\n\n## Run it\n")
    (root / "notebooks").mkdir()
    for name in ("index", "table2", "table3"):
        shutil.copy(ROOT / "notebooks" / f"{name}.ipynb", root / "notebooks")
    command = [sys.executable, "-c", WITHOUT_TORCH]
    subprocess.run(command, cwd=root, env=os.environ | REPOSITORY, check=True)
    return lambda page: (root / "html" / f"{page}.html").read_text("utf-8")


def test_the_contents_follow_the_index(book):
    assert re.search(r'<link rel="next" [^>]*href="table3.html"', book("notebooks/table2"))


def test_a_run_without_output_says_how_to_run_it(book):
    before, _, after = book("notebooks/table2").partition('<section id="your-run')
    command = "jupyter lab --notebook-dir=. notebooks/table2.ipynb"
    assert "You run this part" not in before
    assert re.sub("<[^>]*>", "", after).count(command) == 1


def test_a_figure_has_its_caption_as_alternative_text_and_links_to_its_file(book):
    cells = nbformat.read(ROOT / "notebooks/index.ipynb", 4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    (caption,) = [out.metadata["image/png"].alt for out in outputs if "image/png" in out.data]
    figure = re.search(r'href="([^"]+)">\s*<img alt="([^"]+)" src="\1"', book("notebooks/index"))
    assert html.unescape(figure[2]) == caption


@pytest.mark.parametrize("package", [paperlib, report], ids=lambda package: package.__name__)
def test_the_reference_gives_each_public_name_its_real_parameters(book, package):
    page = book("docs/reference")
    for name in package.__all__:
        entry = re.search(rf'(?s)id="{package.__name__}\.{name}">(.*?)</dt>', page)[1]
        shown = re.findall(r'"sig-param">(?:<span class="o">.*?)?<span class="n">.*?>(\w+)', entry)
        assert shown == list(inspect.signature(getattr(package, name)).parameters), name


def test_it_names_the_repository_that_the_workflow_gives_and_no_other(book):
    assert 'href="https://github.com/someone/fork"' in book("README")
    assert 'href="https://github.com/someone/fork"' in book("notebooks/table2")

    code = "import runpy; print(runpy.run_path('docs/conf.py')['html_theme_options'])"
    elsewhere = {name: value for name, value in os.environ.items() if name not in REPOSITORY}
    options = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=elsewhere)
    assert b"repository" not in options and b"http" not in options
