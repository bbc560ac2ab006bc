"""Makes `papermill notebooks/table2.ipynb` work with no output path.

Stock papermill refuses that in a terminal. With a pipe on standard input it takes the one path as
its output, and can overwrite the source. papermill loads this module as a `papermill.io` plug-in
before it parses its arguments, so here the missing path can be added: only for this project's
source notebooks, and only in those two cases.
"""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from paperlib import paths

handler = None  # what the entry point names; no path starts with its prefix

# papermill's options that are followed by two words, and by one. The rest stand alone.
_TAKE_TWO = re.compile("-p|--parameters|-r|--parameters_raw")
_TAKE_ONE = re.compile(
    "-[fybkl]|--parameters_(file|yaml|base64)|--kernel|--language|--engine|--cwd|--log-level"
    "|--std(out|err)-file|--autosave-cell-every|--execution-timeout|--start[-_]timeout"
)


def is_papermill_command() -> bool:
    """Whether this process is papermill's command line, and not a program that imports it."""
    command = Path(sys.argv[0])
    # While `python -m papermill` imports its package, the command is just "-m".
    return command.stem in ("papermill", "-m") or command.parent.name == "papermill"


def _path_positions() -> Iterator[int]:
    """Where the arguments that are neither options nor their values stand."""
    at = 1
    while at < len(sys.argv):
        word = sys.argv[at]
        if _TAKE_TWO.fullmatch(word):
            at += 2
        elif _TAKE_ONE.fullmatch(word):
            at += 1
        elif word == "-" or not word.startswith("-"):
            yield at
        at += 1


def _supply_output_path() -> None:
    positions = list(_path_positions())
    if not positions or {"-h", "--help", "--help-notebook"} & set(sys.argv):
        return
    source = Path(sys.argv[positions[0]]).resolve()
    root = source.parent.parent
    if not (source.is_file() and source.parent.name == "notebooks" and paths.is_checkout(root)):
        return
    os.environ["PAPERLIB_CHECKOUT"] = str(root)  # the kernel may start elsewhere

    if len(positions) > 1:
        output = Path(sys.argv[positions[1]])
    elif sys.stdout.isatty() or stat.S_ISFIFO(os.fstat(0).st_mode):  # a pipe on standard input
        if stat.S_ISREG(os.fstat(1).st_mode):  # `> out.ipynb` still gets the notebook
            output = Path("-")
        else:
            output = paths.output_folder() / "notebooks" / source.name
            with suppress(OSError):  # papermill reports a folder that it can't write to
                output.parent.mkdir(parents=True, exist_ok=True)
        sys.argv.insert(positions[0] + 1, str(output))
    else:
        return
    if output.name != "-":
        os.environ["PAPERLIB_EXECUTED_NOTEBOOK"] = str(output.absolute())


if is_papermill_command():
    _supply_output_path()
