"""The `paperlib` command. It imports little at first, so that an early Ctrl-C is caught too."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from paperlib import __version__, paths
from paperlib.errors import Interrupted, PaperlibError, SettingsError
from paperlib.interrupts import interrupt_deferred


def parser() -> argparse.ArgumentParser:
    from paperlib.notebook.plan import PARAMETERS

    main = argparse.ArgumentParser("paperlib", description="Train experiments without Jupyter.")
    main.add_argument("--version", action="version", version=__version__)
    commands = main.add_subparsers(dest="command", required=True)
    for name, count, summary in (
        ("run", "+", "train what is missing; run it again to go on"),
        ("status", "*", "count what is done, partial and missing"),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        which = "a notebook's name, such as table2, or its path; or study, or all"
        command.add_argument("experiments", nargs=count, metavar="experiment", help=which)
        command.add_argument("--output", type=Path, help="in place of PAPERLIB_OUTPUT")
        command.add_argument("--run", help="a name under which trials of your own code are reused")
        command.add_argument("--stages", default="", help="of the study, separated by commas")
        for parameter, (_, meaning) in PARAMETERS.items():
            command.add_argument(f"--{parameter.replace('_', '-')}", help=meaning)
    summary = "remake the committed tables, figures and notebook outputs from results/"
    rebuild = commands.add_parser("rebuild", help=summary, description=summary)
    rebuild.add_argument("notebooks", nargs="*", metavar="notebook", help="only these notebooks")
    summary = "copy the notebooks into a folder; a file that is there already is kept"
    notebooks = commands.add_parser("notebooks", help=summary, description=summary)
    notebooks.add_argument("folder", type=Path)
    return main


def _own_flags(words: list[str]) -> dict[str, str]:
    """Any other parameter of a notebook is a flag too."""
    words = [part for word in words for part in word.split("=", word.startswith("--"))]
    if len(words) % 2 or not all(name.startswith("--") for name in words[::2]):
        raise SettingsError(f"Can't read {' '.join(words)!r}. Give a parameter as --name value.")
    return {
        name[2:].replace("-", "_"): value
        for name, value in zip(words[::2], words[1::2], strict=True)
    }


def _dispatch(argv: Sequence[str] | None) -> int:
    arguments, others = parser().parse_known_args(argv)
    if arguments.command not in ("run", "status"):
        parser().parse_args(argv)  # to refuse any others
    if arguments.command == "rebuild":
        if (root := paths.checkout()) is None:
            raise SettingsError("rebuild works on a clone of the repository. Run it inside one.")
        sys.path.insert(0, str(root))  # the maintainers' tools are not installed
        import_module("tools.rebuild").rebuild(root, arguments.notebooks)
        return 0

    with interrupt_deferred():  # the imports of numpy and torch can swallow a KeyboardInterrupt
        from paperlib.notebook import commands
        from paperlib.notebook.plan import PARAMETERS, parsed

        if arguments.command == "run":
            import_module("paperlib.runs.run")

    if arguments.command == "notebooks":
        return commands.copy_notebooks(arguments.folder.expanduser().absolute())
    given = {name: value for name, value in vars(arguments).items() if name in PARAMETERS}
    output = (arguments.output or paths.output_folder()).expanduser().absolute()
    command = commands.run if arguments.command == "run" else commands.status
    flags = parsed(given) | _own_flags(others)
    return command(arguments.experiments, flags, arguments.stages, output, arguments.run)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"paperlib: warning: {message}", file=sys.stderr
            )
            return _dispatch(argv)
    except PaperlibError as error:
        print(f"paperlib: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        how = stop if isinstance(stop, Interrupted) else "Run it again to go on."
        print(f"\npaperlib: stopped. {how}", file=sys.stderr)
        return 130
