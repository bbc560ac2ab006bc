"""Remake everything that is committed from results/: tables, figures, claims and notebooks."""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from paperlib.errors import check_choice
from tools.plans import listed_plans

YOUR_RUN = "your-run"  # such cells train, so they are committed without output
CHECKED = "nbval-check-output"  # unless nbval compares it
_TRACKED = ("results/records/*", "results/authors/*", "results/tables/*", "figures/*")


def _code_cells(notebook: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def _execute(path: Path) -> None:
    """Execute a notebook in place. The reader's run is at `smoke`, in an empty folder."""
    notebook = nbformat.read(path, as_version=4)
    metadata = dict(notebook.metadata)
    with tempfile.TemporaryDirectory() as output:
        settings = {"PAPERLIB_REBUILD": "1", "PAPERLIB_SMOKE": "1", "PAPERLIB_OUTPUT": output}
        client = NotebookClient(notebook, record_timing=False, timeout=None, coalesce_streams=True)
        client.execute(cwd=path.parent, env=os.environ | settings)
    for cell in _code_cells(notebook):
        tags = cell.metadata.get("tags", ())
        if YOUR_RUN in tags and CHECKED not in tags:
            cell.outputs = []
            cell.execution_count = None
    notebook.metadata = nbformat.from_dict(metadata)  # without this machine's Python version
    nbformat.write(notebook, path)


def collected_claims(root: Path) -> str:
    """The text of results/claims.json: what each notebook's committed outputs hold."""
    found: dict[str, list[str]] = {}
    for path in sorted(root.glob("notebooks/*.ipynb")):
        for cell in _code_cells(nbformat.read(path, as_version=4)):
            for output in cell.outputs:
                for claim in output.get("metadata", {}).get("claims", ()):
                    found.setdefault(path.stem, []).append(json.dumps(claim, ensure_ascii=False))
    lists = (f'"{name}": [\n' + ",\n".join(lines) + "\n]" for name, lines in found.items())
    return "{\n" + ",\n".join(lists) + "\n}\n"


def _what_matters(path: Path) -> bytes:
    """A file's bytes, or just the code that a notebook's exhibits depend on."""
    if path.suffix != ".ipynb":
        return path.read_bytes()
    sources = []
    for cell in _code_cells(nbformat.read(path, as_version=4)):
        tags = cell.metadata.get("tags", ())
        if "parameters" not in tags and YOUR_RUN not in tags:
            sources.append(cell.source)
    return "\n".join(sources).encode()


def fingerprints(root: Path) -> dict[str, str]:
    """A hash of each file that a rebuild reads or writes. A test finds stale ones by them."""
    files = [path for pattern in (*_TRACKED, "notebooks/*.ipynb") for path in root.glob(pattern)]
    names = sorted(p.relative_to(root).as_posix() for p in files if not p.name.startswith("."))
    return {name: hashlib.sha256(_what_matters(root / name)).hexdigest()[:16] for name in names}


def rebuild(root: Path, only: Sequence[str] = ()) -> None:
    """Execute every notebook, or `only` some, in which case the rest still count as stale."""
    names = sorted(path.stem for path in root.glob("notebooks/*.ipynb"))
    chosen = [check_choice("notebook", name, names) for name in only] or names
    (root / "results" / "plans.json").write_text(listed_plans(), "utf-8", newline="\n")
    for name in sorted(chosen, key=lambda name: name == "index"):  # the index comes last
        print(f"Rebuilding {name}", flush=True)
        if name == "index":  # it reads the others' claims
            claims = collected_claims(root)
            (root / "results" / "claims.json").write_text(claims, "utf-8", newline="\n")
        _execute(root / "notebooks" / f"{name}.ipynb")
    if not only:
        built = json.dumps(fingerprints(root), indent=0) + "\n"
        (root / "results" / "built.json").write_text(built, newline="\n")
