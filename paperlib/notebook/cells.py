"""Executing a notebook's `parameters` and `experiment` cells, with no Jupyter."""

import json
import linecache
import re
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from paperlib import paths
from paperlib.errors import SettingsError, choices


def _tagged(path: Path, tag: str) -> list[str]:
    try:
        cells = json.loads(path.read_bytes())["cells"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SettingsError(f"Can't read {path} as a notebook ({error}).") from error
    code = (cell for cell in cells if cell["cell_type"] == "code")
    return ["".join(cell["source"]) for cell in code if tag in cell["metadata"].get("tags", ())]


def shipped() -> dict[str, Path]:
    """Our notebooks that hold an experiment, by name."""
    notebooks = sorted(paths.notebooks_folder().glob("*.ipynb"), key=lambda path: path.name)
    return {path.stem: path for path in notebooks if _tagged(path, "experiment")}


def _execute(path: Path, tag: str, namespace: dict[str, Any]) -> None:
    for number, source in enumerate(_tagged(path, tag), 1):
        source = re.sub(r"(?m)^[%!].*", "", source)  # IPython's magics
        name = f"<{path.name}, {tag} cell {number}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)  # for tracebacks
        exec(compile(source, name, "exec"), namespace)


def _like(default: Any, name: str, given: Any) -> Any:
    """A flag's text as the kind of value that the notebook has there."""
    if isinstance(default, str) or not isinstance(given, str):
        return given
    try:
        return json.loads(given.lower() if isinstance(default, bool) else given)
    except ValueError:
        raise SettingsError(f"{name}={given!r} is not a value like {default!r}.") from None


def experiment_of(notebook: str | Path, parameters: Mapping[str, Any] | None = None) -> Any:
    """What a notebook's experiment cells define, such as its `PROFILES` and its `experiment`.

    `notebook` is the name of one of ours, or a path that ends in .ipynb, whose code is then run.
    """
    path = Path(notebook).expanduser()
    if path.suffix != ".ipynb":
        path = paths.notebooks_folder() / f"{notebook}.ipynb"
        if not path.is_file() or not _tagged(path, "experiment"):
            hint = choices(notebook, [*shipped(), "a notebook's path"])
            raise SettingsError(f"There is no experiment {str(notebook)!r}. {hint}")
    namespace: dict[str, Any] = {"__name__": "__main__"}  # so that its functions can be sent
    _execute(path, "parameters", namespace)
    known = [name for name in namespace if not name.startswith("_")]
    for name, value in (parameters or {}).items():
        if name not in known:
            raise SettingsError(f"{path.stem} has no parameter {name!r}. {choices(name, known)}")
        namespace[name] = _like(namespace[name], name, value)
    _execute(path, "experiment", namespace)
    if not {"PROFILES", "experiment"} <= set(namespace):
        raise SettingsError(
            f"{path} must define PROFILES and experiment(plan, get) in cells that are tagged "
            '"experiment". See docs/experiments.md.'
        )
    return SimpleNamespace(**namespace)
