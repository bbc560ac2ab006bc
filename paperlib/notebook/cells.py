"""Executing a notebook's `parameters` and `experiment` cells, with no Jupyter."""

import json
import linecache
import re
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace

from paperlib import paths
from paperlib.errors import SettingsError, choices


def tagged_code(cells: list[dict], tag: str) -> list[str]:
    """The source of each code cell that has `tag`, without IPython's magics."""
    return [
        re.sub(r"(?m)^[%!].*", "", "".join(cell["source"]))
        for cell in cells
        if cell["cell_type"] == "code" and tag in cell["metadata"].get("tags", ())
    ]


def _read(path: Path, tag: str) -> list[str]:
    try:
        return tagged_code(json.loads(path.read_bytes())["cells"], tag)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SettingsError(f"Can't read {path} as a notebook ({error}).") from error


def shipped() -> list[str]:
    """The names of our notebooks that hold an experiment. The papers' own come first."""
    notebooks = paths.notebooks_folder().glob("*.ipynb")
    names = [path.stem for path in notebooks if _read(path, "experiment")]
    return sorted(names, key=lambda name: (not re.search("table|fig", name), name))


def _execute(path: Path, tag: str, namespace: dict[str, object]) -> None:
    for number, source in enumerate(_read(path, tag), 1):
        name = f"<{path.name}, {tag} cell {number}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)  # for tracebacks
        exec(compile(source, name, "exec"), namespace)


def _converted(name: str, given: object, default: object) -> object:
    """A flag's text as a number, a bool or a list, unless the notebook has text there."""
    if isinstance(default, str) or not isinstance(given, str):
        return given
    try:
        return json.loads(given.lower() if isinstance(default, bool) else given)
    except ValueError:
        raise SettingsError(f"{name}={given!r} is not a value like {default!r}.") from None


def experiment_of(
    notebook: str | Path, parameters: Mapping[str, object] | None = None
) -> SimpleNamespace:
    """Execute a notebook's `parameters` and `experiment` cells.

    Args:
        notebook: the name of one of ours, such as "table2", or a path that ends in .ipynb.
        parameters: values that replace those of its `parameters` cell.

    Returns:
        What those cells define, as attributes: `PROFILES`, `experiment` and any others.
    """
    path = Path(notebook).expanduser()
    if path.suffix != ".ipynb":
        path = paths.notebooks_folder() / f"{notebook}.ipynb"
        if not path.is_file() or not _read(path, "experiment"):
            hint = choices(notebook, [*shipped(), "a notebook's path"])
            raise SettingsError(f"There is no experiment {str(notebook)!r}. {hint}")

    # As in Jupyter. Functions from __main__ are sent to workers whole, and not by their name.
    namespace: dict[str, object] = {"__name__": "__main__"}
    _execute(path, "parameters", namespace)
    known = [name for name in namespace if not name.startswith("_")]
    for name, value in (parameters or {}).items():
        if name not in known:
            raise SettingsError(f"{path.stem} has no parameter {name!r}. {choices(name, known)}")
        namespace[name] = _converted(name, value, namespace[name])

    _execute(path, "experiment", namespace)
    if "PROFILES" not in namespace or "experiment" not in namespace:
        raise SettingsError(
            f"{path} must define PROFILES and experiment(plan, get) in cells that are tagged "
            '"experiment". See docs/experiments.md.'
        )
    return SimpleNamespace(**namespace)
