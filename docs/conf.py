"""The book: the README, the notebooks' saved outputs and the manual. See book.md."""

import html
import re
import shutil
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging

ROOT = Path(__file__).resolve().parents[1]
# A page stands at the first pattern that it fits.
CONTENTS = {
    "": ["notebooks/index"],
    "Homogeneous filter capsules": ["notebooks/table*", "notebooks/fig*", "notebooks/hfc_*"],
    "StochasticBranch": ["notebooks/sb_layer", "notebooks/sb_table*", "notebooks/sb_*"],
    "Going further": ["notebooks/your_*", "notebooks/*"],
    "Manual": ["docs/sb", "docs/training", "docs/hfc", "docs/data", "docs/study", "docs/*"],
    "About": ["CHANGELOG", "paperlib/*"],
}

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

extensions = ["myst_nb"]
nb_execution_mode = "off"
nb_render_markdown_format = "myst"  # CommonMark has no tables
nb_merge_streams = True
nb_code_prompt_show, nb_code_prompt_hide = "Show the code", "Hide the code"
myst_enable_extensions = ["amsmath", "dollarmath"]
myst_dmath_double_inline = True  # as in Jupyter, $$ needs no blank line before it
myst_heading_anchors = 4

html_theme = "sphinx_book_theme"
html_theme_options = {"navbar_persistent": []}  # the side bar already has the search
html_static_path = ["book.css"]
html_css_files = ["book.css"]
html_show_copyright = False

_linked: set[Path] = set()


def _add_contents(app: Sphinx, docname: str, source: list[str]) -> None:
    """GitHub would show a toctree as text, so the README gets its contents only here."""
    if docname != root_doc:
        return
    left = sorted(app.env.found_docs - {root_doc})
    for caption, patterns in CONTENTS.items():
        pages = {page: None for each in patterns for page in left if fnmatch(page, each)}
        left = [page for page in left if page not in pages]
        options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
        source[0] += "\n".join(["", "", "```{toctree}", *options, "", *pages, "```"])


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
    app.connect("source-read", _add_contents)
    app.connect("doctree-read", _link_sources, priority=100)  # before downloads are collected
    app.connect("doctree-read", _link_html)
    app.connect("html-collect-pages", _source_pages)
    app.connect("build-finished", _add_index)
