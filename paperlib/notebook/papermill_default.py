"""Makes `papermill notebooks/table2.ipynb` work with no output path.

Stock papermill refuses that in a terminal. With a pipe on standard input it takes the one path as
its output, and can overwrite the source. papermill loads this module as a `papermill.io` plug-in
before it parses its arguments, so here the missing path can be added: only for this project's
source notebooks, and only in those two cases.
"""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from paperlib import paths

handler = None  # what the entry point names; no path starts with its prefix

_VALUES_TAKEN = dict.fromkeys(["-p", "--parameters", "-r", "--parameters_raw"], 2) | dict.fromkeys(
    [
        *("-f", "--parameters_file", "-y", "--parameters_yaml", "-b", "--parameters_base64"),
        *("-k", "--kernel", "-l", "--language", "--engine", "--cwd", "--log-level"),
        *("--stdout-file", "--stderr-file", "--autosave-cell-every", "--execution-timeout"),
        *("--start-timeout", "--start_timeout"),
    ],
    1,
)


def _positions(arguments: list[str]) -> list[int]:
    """Where the arguments that are neither options nor their values stand."""
    found, index = [], 1
    while index < len(arguments):
        argument = arguments[index]
        if argument == "-" or not argument.startswith("-"):
            found.append(index)
        index += 1 + _VALUES_TAKEN.get(argument, 0)
    return found


def _supply_output_path() -> None:
    command = Path(sys.argv[0])
    positions = _positions(sys.argv)
    if "papermill" not in (command.stem, command.parent.name) and sys.argv[0] != "-m":
        return
    if not positions or {"-h", "--help", "--help-notebook"} & set(sys.argv):
        return
    source = Path(sys.argv[positions[0]]).resolve()
    if not (
        source.is_file()
        and source.parent.name == "notebooks"
        and paths.is_checkout(source.parents[1])
    ):
        return
    os.environ["PAPERLIB_CHECKOUT"] = str(source.parents[1])  # the kernel may start elsewhere
    if len(positions) == 1 and (sys.stdout.isatty() or stat.S_ISFIFO(os.fstat(0).st_mode)):
        output = paths.output_folder() / "notebooks" / source.name
        redirected = stat.S_ISREG(os.fstat(1).st_mode)  # `> out.ipynb` still gets the notebook
        if not redirected:
            with suppress(OSError):  # papermill reports a folder that it can't write to
                output.parent.mkdir(parents=True, exist_ok=True)
        positions.append(positions[0] + 1)
        sys.argv.insert(positions[1], "-" if redirected else str(output))
    if len(positions) > 1 and sys.argv[positions[1]] != "-":
        os.environ["PAPERLIB_EXECUTED_NOTEBOOK"] = str(Path(sys.argv[positions[1]]).absolute())


_supply_output_path()
