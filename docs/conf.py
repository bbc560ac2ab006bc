"""The book: the README, the notebooks' saved outputs and the manual. See book.md."""

import html
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import nbformat
from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "docs"))
from reference import reference  # noqa: E402

PNG = "image/png"
YOUR_RUN = """:::{{admonition}} You run this part yourself
The code below makes results of your own, so the book shows none. To see them, \
[install paperlib](../README.md#run-it) and open this notebook from the clone's top folder:

```sh
jupyter lab --notebook-dir=. {page}.ipynb
```

Then choose *Run → Run All Cells*.
:::"""
YOUR_RUN_AGAIN = "*You run this part yourself too, so the book shows no output for it.*"

project = html_title = "paperlib"
author = "the paperlib contributors"
root_doc = "README"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "docs/*.md",
    "notebooks/*.ipynb",
    "paperlib/*/*/*.md",
]
exclude_patterns = [".*", "output"]

extensions = ["myst_nb", "sphinx_copybutton"]
nb_execution_mode = "off"
nb_render_markdown_format = "myst"  # CommonMark has no tables
nb_merge_streams = True
nb_code_prompt_show = "Show the code"
nb_code_prompt_hide = "Hide the code"
myst_enable_extensions = ["amsmath", "colon_fence", "dollarmath"]
myst_dmath_double_inline = True  # as in Jupyter, $$ needs no blank line before it
myst_heading_anchors = 4
copybutton_selector = "div:not(.output) > div.highlight > pre"  # code, and not what it printed

default_role = "literal"  # what backticks mean in a docstring
add_module_names = False
maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"

html_theme = "sphinx_book_theme"
html_theme_options = {"navbar_persistent": []}  # the side bar already has the search
html_static_path = ["book.css"]
html_css_files = ["book.css"]
html_show_copyright = False

# GitHub Actions sets these variables. A book that is built elsewhere names no address.
repository = ""
if "GITHUB_SERVER_URL" in os.environ and "GITHUB_REPOSITORY" in os.environ:
    repository = f"{os.environ['GITHUB_SERVER_URL']}/{os.environ['GITHUB_REPOSITORY']}"
    html_theme_options |= {
        "repository_url": repository,
        "repository_provider": "github",
        "use_repository_button": True,
        "extra_footer": f'<p>The code is at <a href="{repository}">{repository}</a>.</p>',
    }

_linked: set[Path] = set()


def _toctree(pages: list[str], caption: str = "") -> str:
    options = [":hidden:", ":glob:"]
    if caption:
        options.append(f":caption: {caption}")
    return "\n".join(["", "", "```{toctree}", *options, "", *pages, "```"])


def _contents(readme: str) -> str:
    """The notebooks in the order of the index's tables, and the manual in that of the README's."""
    index = nbformat.read(ROOT / "notebooks" / "index.ipynb", as_version=4)
    contents = _toctree(["notebooks/index"])
    for part in index.cells[-1].source.split("\n### ")[1:]:
        names = re.findall(r"\]\((\w+)\.ipynb\)", part)
        contents += _toctree([f"notebooks/{name}" for name in names], part.splitlines()[0])

    manual = re.findall(r"\]\((docs/\w+)\.md\)", readme.partition("\n## Manual")[2])
    for page in sorted(ROOT.glob("docs/*.md")):  # any that the README doesn't list come last
        manual.append(f"docs/{page.stem}")
    contents += _toctree(list(dict.fromkeys(manual)), "Manual")
    return contents + _toctree(["CHANGELOG", "paperlib/*/*/*"], "About")


def _front_page(readme: str) -> str:
    """GitHub would show a toctree as text, so the README gets its contents only here."""
    title, summary, rest = readme.split("\n\n", 2)
    if repository:
        summary += f" The code is at <{repository}>."
    return "\n\n".join([title, summary, rest]) + _contents(readme)


def _with_notes(cells: list[nbformat.NotebookNode], page: str) -> Iterator[nbformat.NotebookNode]:
    """In each section, put a note before the first "your-run" cell that has no output."""
    note = YOUR_RUN.format(page=page)
    is_due = True
    for cell in cells:
        tags = cell.metadata.get("tags", ())
        if cell.cell_type == "markdown" and re.search(r"(?m)^## ", cell.source):
            is_due = True
        elif "your-run" in tags and "remove-cell" not in tags and is_due and not cell.outputs:
            yield nbformat.v4.new_markdown_cell(note)
            note = YOUR_RUN_AGAIN
            is_due = False
        yield cell


def _notebook_page(text: str, page: str) -> str:
    notebook = nbformat.reads(text, as_version=4)
    for cell in notebook.cells:  # MyST-NB passes on a cell's metadata, but not an output's
        figures = [out for out in cell.get("outputs", ()) if PNG in out.get("data", ())]
        cell.metadata["captions"] = [out.metadata.get(PNG, {}).get("alt") for out in figures]
    notebook.cells = list(_with_notes(notebook.cells, page))
    return nbformat.writes(notebook)


def _complete_page(app: Sphinx, page: str, source: list[str]) -> None:
    """Add what only the book has to a page's text, before Sphinx parses it."""
    if page == root_doc:
        source[0] = _front_page(source[0])
    elif page == "docs/reference":
        source[0] += reference()
    elif page.startswith("notebooks/"):
        source[0] = _notebook_page(source[0], page)


def _describe_figures(app: Sphinx, doctree: nodes.document) -> None:
    """A figure's caption is its alternative text, and a click opens it at full size."""
    for cell in doctree.findall(nodes.container):
        captions = cell.get("cell_metadata", {}).get("captions", ())
        for image, caption in zip(cell.findall(nodes.image), captions, strict=False):
            if caption:
                image["alt"] = caption
    for image in doctree.findall(nodes.image):
        image.setdefault("width", "100%")  # Sphinx links an image that has a width to its file


def _page_of(path: Path) -> str:
    return "source/" + path.relative_to(ROOT).as_posix().lstrip(".")  # Pages drops hidden names


def _link_sources(app: Sphinx, doctree: nodes.document) -> None:
    """A link to code or a folder leads to a page that shows it. Figures stay downloads."""
    kinds = (addnodes.download_reference, addnodes.pending_xref)
    for link in [node for kind in kinds for node in doctree.findall(kind)]:
        path = ((ROOT / app.env.docname).parent / link["reftarget"]).resolve()
        is_text = isinstance(link, kinds[0]) and b"\0" not in path.read_bytes()
        if is_text or (link["reftarget"] and path.is_dir()):
            _linked.add(path)
            address = app.builder.get_relative_uri(app.env.docname, _page_of(path))
            link.replace_self(nodes.reference("", "", *link[0].children, refuri=address))


def _link_html(app: Sphinx, doctree: nodes.document) -> None:
    """MyST neither converts nor checks the links in HTML, such as a table that a cell made."""

    def converted(link: re.Match[str]) -> str:
        page = app.env.path2doc(((ROOT / app.env.docname).parent / link[0]).resolve())
        if page not in app.env.found_docs:
            logging.getLogger(__name__).warning(f"{link[0]} is no page", location=app.env.docname)
        return app.builder.get_relative_uri(app.env.docname, page or root_doc)

    for raw in doctree.findall(nodes.raw):
        raw[:] = [nodes.Text(re.sub(r'(?<=href=")[^":#]+(?=["#])', converted, raw.astext()))]


def _source_pages(app: Sphinx) -> Iterator[tuple[str, dict[str, str], str]]:
    """A folder's page lists its files, and links to those that are code."""
    code = {file for folder in _linked for file in folder.glob("**/*.py")}
    for path in sorted(_linked | code):
        if path.is_dir():
            body = "<ul>"
            for file in sorted(path.glob("**/[!.]*")):
                name = html.escape(file.relative_to(path).as_posix())
                if file in code:
                    address = app.builder.get_relative_uri(_page_of(path), _page_of(file))
                    body += f'<li><a href="{address}">{name}</a></li>'
                elif file.is_file() and file.suffix != ".pyc":
                    body += f"<li>{name}</li>"
            body += "</ul>"
        else:
            language = "python" if path.suffix == ".py" else "text"
            body = app.builder.highlighter.highlight_block(path.read_text("utf-8"), language)
        title = html.escape(path.relative_to(ROOT).as_posix())
        yield _page_of(path), {"title": title, "body": f"<h1>{title}</h1>{body}"}, "page.html"


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copyfile(app.outdir / "README.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", _complete_page)
    app.connect("doctree-read", _describe_figures)
    app.connect("doctree-read", _link_sources, priority=100)  # before downloads are collected
    app.connect("doctree-read", _link_html)
    app.connect("html-collect-pages", _source_pages)
    app.connect("build-finished", _add_index)
