"""Makes `papermill notebooks/table2.ipynb` work with no output path.

Stock papermill refuses that in a terminal, and prints the whole notebook into a log (`2>&1`). With
a pipe on standard input it takes the one path as its output, and can overwrite the source.
papermill loads this module as a `papermill.io` plug-in before it parses its arguments, so here the
missing path can be added: only for this project's source notebooks, and only in those three cases.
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
        return
    is_log = os.isatty(1) or os.path.sameopenfile(1, 2)  # a terminal, or `2>&1`
    is_fed = stat.S_ISFIFO(os.fstat(0).st_mode)  # a pipe on standard input
    output = Path("-")  # standard output, so that `> out.ipynb` gets the notebook
    if is_log or (is_fed and not os.path.isfile(1)):  # noqa: PTH113 (1 is no path)
        output = paths.output_folder() / "notebooks" / source.name
        with suppress(OSError):  # papermill reports a folder that it can't write to
            output.parent.mkdir(parents=True, exist_ok=True)
    sys.argv.insert(positions[0] + 1, str(output))


if is_papermill_command():
    _supply_output_path()
