"""The `paperlib` command. It imports little at first, so that an early Ctrl-C is caught too."""

import argparse
import sys
import warnings
from importlib import import_module
from pathlib import Path

from paperlib import __version__, paths
from paperlib.errors import Interrupted, PaperlibError, SettingsError
from paperlib.interrupts import interrupt_deferred


def _parser() -> argparse.ArgumentParser:
    from paperlib.notebook.plan import PARAMETERS

    parser = argparse.ArgumentParser("paperlib", description="Train experiments without Jupyter.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    run = add_command("run", "train what is missing; run it again to go on")
    status = add_command("status", "count what is done, partial and missing")
    for command in (run, status):
        command.add_argument(
            "experiments",
            nargs="+" if command is run else "*",
            metavar="experiment",
            help="a notebook's name, such as table2, or its path; or study, or all",
        )
        command.add_argument("--output", type=Path, help="in place of PAPERLIB_OUTPUT")
        command.add_argument("--run", help="a name under which trials of your own code are reused")
        command.add_argument("--stages", default="", help="of the study, separated by commas")
        for parameter, (_, meaning) in PARAMETERS.items():
            command.add_argument(f"--{parameter.replace('_', '-')}", help=meaning)

    rebuild = add_command(
        "rebuild", "remake the committed tables, figures and notebook outputs from results/"
    )
    rebuild.add_argument("notebooks", nargs="*", metavar="notebook", help="only these notebooks")
    notebooks = add_command(
        "notebooks", "copy the notebooks into a folder; a file that is there already is kept"
    )
    notebooks.add_argument("folder", type=Path)
    return parser


def _other_flags(words: list[str]) -> dict[str, str]:
    """A notebook's own parameters, given as --name value or --name=value."""
    flags = {}
    while words:
        flag, equals, value = words.pop(0).partition("=")
        if not flag.startswith("--") or not (equals or words):
            raise SettingsError(f"Can't read {flag!r}. Give a parameter as --name value.")
        flags[flag[2:].replace("-", "_")] = value if equals else words.pop(0)
    return flags


def _rebuild(notebooks: list[str]) -> None:
    root = paths.checkout()
    if root is None:
        raise SettingsError("rebuild works on a clone of the repository. Run it inside one.")
    sys.path.insert(0, str(root))  # the maintainers' tools are not installed
    import_module("tools.rebuild").rebuild(root, notebooks)


def _dispatch(argv: list[str] | None) -> int:
    arguments, other_words = _parser().parse_known_args(argv)
    if arguments.command in ("rebuild", "notebooks"):
        _parser().parse_args(argv)  # to refuse any other words
    if arguments.command == "rebuild":
        _rebuild(arguments.notebooks)
        return 0

    with interrupt_deferred():  # the imports of numpy and torch can swallow a KeyboardInterrupt
        from paperlib.notebook import cells, commands, plan

        if arguments.command == "run":
            import_module("paperlib.runs.queue")

    if arguments.command == "notebooks":
        commands.copy_notebooks(arguments.folder.expanduser().absolute())
        return 0

    is_status = arguments.command == "status"
    names = arguments.experiments
    if names in ([], ["all"]):
        names = cells.shipped()
        if is_status and arguments.profile in (None, "", "cpu"):
            names.append("study")
    if arguments.stages and "study" not in names:
        raise SettingsError("Only the study has stages. Use: paperlib run study --stages 1,2")
    flags = plan.parsed(vars(arguments)) | _other_flags(other_words)
    every_profile = is_status and not arguments.profile
    work = list(commands.work_for(names, flags, arguments.stages, every_profile))
    output = (arguments.output or paths.output_folder()).expanduser().absolute()
    if is_status:
        commands.status(work, output, arguments.run)
        return 0
    return commands.run(work, output, arguments.run)


def main(argv: list[str] | None = None) -> int:
    """Do what `argv` or the command line asks. docs/scale.md lists the exit codes."""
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
