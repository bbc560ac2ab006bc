"""Makes a misspelled parameter an error, in this project's notebooks and in copies of them.

Stock papermill warns, and runs with the default. It loads this module as a plug-in. A notebook is
ours if its metadata has the key "paperlib"; any other gets the stock engine's behaviour.
"""

import os
from symtable import symtable
from typing import Any
from unittest.mock import patch

from nbformat import NotebookNode
from papermill.engines import NBClientEngine, papermill_engines

from paperlib.errors import SettingsError, choices
from paperlib.notebook.cells import tagged_code
from paperlib.notebook.papermill_default import is_papermill_command


class Engine(NBClientEngine):
    """papermill's own engine, which first checks the names of the parameters."""

    @classmethod
    def execute_notebook(cls, nb: NotebookNode, *arguments: Any, **options: Any) -> NotebookNode:
        if "paperlib" not in nb.metadata:
            return super().execute_notebook(nb, *arguments, **options)

        code = "\n".join(tagged_code(nb.cells, "parameters"))
        symbols = symtable(code, "parameters", "exec").get_symbols()
        known = [symbol.get_name() for symbol in symbols if symbol.is_assigned()]
        given = nb.metadata.papermill.get("parameters", {})
        for name in given:
            if name not in known and not name.startswith("PAPERMILL_"):
                error = SystemExit if is_papermill_command() else SettingsError  # no traceback
                raise error(f"This notebook has no parameter {name!r}. {choices(name, known)}")

        with patch.dict(os.environ, PAPERLIB_EXECUTED_NOTEBOOK=options.get("output_path") or ""):
            if "profile" in given:
                os.environ.pop("PAPERLIB_SMOKE", None)  # it only changes the default
            return super().execute_notebook(nb, *arguments, **options)


if papermill_engines.get_engine(None) is NBClientEngine:
    papermill_engines.register(None, Engine)
