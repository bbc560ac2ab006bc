"""Makes a misspelled parameter an error, in this project's notebooks and in copies of them.

Stock papermill warns, and runs with the default. It loads this module as a plug-in. A notebook is
ours if its metadata has the key "paperlib"; any other gets the stock engine's behaviour.
"""

import ast
import os
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

from papermill.engines import NBClientEngine, papermill_engines

from paperlib.errors import SettingsError, choices


def _check(notebook: Any, given: list[str]) -> None:
    cells = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    lines = (line for cell in cells for line in cell.source.splitlines())
    code = "\n".join(line for line in lines if not line.startswith(("%", "!")))
    names = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))
    known = list(dict.fromkeys(name.id for name in names if isinstance(name.ctx, ast.Store)))
    for name in given:
        if name not in known and not name.startswith("PAPERMILL_"):
            message = f"This notebook has no parameter {name!r}. {choices(name, known)}"
            on_command_line = "papermill" in (Path(sys.argv[0]).stem, Path(sys.argv[0]).parent.name)
            raise SystemExit(message) if on_command_line else SettingsError(message)


class Engine(NBClientEngine):
    @classmethod
    def execute_notebook(cls, nb: Any, *arguments: Any, **options: Any) -> Any:
        if "paperlib" not in nb.metadata:
            return super().execute_notebook(nb, *arguments, **options)
        given = list(nb.metadata.papermill.get("parameters", {}))
        _check(nb, given)
        with patch.dict(os.environ):
            if "profile" in given:
                os.environ.pop("PAPERLIB_SMOKE", None)  # it only changes the default
            return super().execute_notebook(nb, *arguments, **options)


if papermill_engines.get_engine(None) is NBClientEngine:
    papermill_engines.register(None, Engine)
