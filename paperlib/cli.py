"""The `paperlib` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import timedelta
from pathlib import Path
from statistics import mean

from paperlib import __version__, paths
from paperlib.errors import PaperlibError, SettingsError
from paperlib.experiments.catalog import EXPERIMENTS, plan
from paperlib.experiments.settings import Settings, parse_settings
from paperlib.runs.record import score
from paperlib.runs.status import Survey
from paperlib.runs.store import Store


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="paperlib", description="Train the papers' experiments without Jupyter."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, count, summary in (
        ("run", "+", "train what is missing; run it again to go on"),
        ("status", "*", "show what is done, partial and missing"),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.add_argument(
            "experiments",
            nargs=count,
            metavar="experiment",
            help=f"all, or any of: {', '.join(EXPERIMENTS)}",
        )
        command.add_argument(
            "--output", type=Path, help="the folder for records, in place of PAPERLIB_OUTPUT"
        )
        for setting in fields(Settings):
            command.add_argument(
                f"--{setting.name.replace('_', '-')}", help=setting.metadata["help"]
            )
    rebuild = commands.add_parser(
        "rebuild", help="remake the committed tables, figures and notebook outputs from results/"
    )
    rebuild.add_argument("notebooks", nargs="*", metavar="notebook", help="only these notebooks")
    return parser


def _run(names: list[str], settings: Settings, store: Store) -> int:
    planned = [trial for name in names for trial in plan(name, settings)]
    if not planned:
        raise SettingsError(f"{names[0]} has no {settings.profile} profile. Use --profile cpu.")
    from paperlib.experiments.train import train  # torch loads only once the flags are valid

    campaign = train(planned, settings, store, sys.stderr)
    groups: dict[str, list[float]] = {}
    for trial in campaign.finished_trials():
        if record := store.read(trial.spec.key):
            groups.setdefault(f"{trial.cell}: final test {record['metric']}", []).append(
                score(record)
            )
    for label, scores in groups.items():
        print(f"{label} {mean(scores):.2f}% (n = {len(scores)})")
    print(f"{campaign.report()}\nRecords are in {store.root / 'records'}")
    return 1 if campaign.failures else 0


def _status(names: list[str], settings: Settings, profiles: list[str], store: Store) -> int:
    survey, rows = Survey(store), []
    for name in names:
        for profile in profiles:
            trials = plan(name, replace(settings, profile=profile))
            if settings.dataset:  # its content decides what it is called in a spec
                from paperlib.runs.inputs import Inputs

                trials = Inputs(trials, profile, settings.weights).trials
            if trials:
                found = survey.status(trials)
                left = (
                    "not timed"
                    if found.seconds_left is None
                    else timedelta(seconds=round(found.seconds_left))
                )
                rows.append((name, profile, found.done, found.partial, found.missing, str(left)))
    print(f"Trials in {store.root}")
    for row in [
        ("experiment", "profile", "done", "partial", "missing", "time left, one worker"),
        *rows,
    ]:
        print("{:<26} {:<7} {:>5} {:>7} {:>7}  {}".format(*row))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"paperlib: warning: {message}", file=sys.stderr
            )
            if arguments.command == "rebuild":
                from paperlib.rebuild import rebuild

                rebuild(arguments.notebooks)
                return 0
            settings = parse_settings(vars(arguments))
            names = (
                list(EXPERIMENTS)
                if arguments.experiments in ([], ["all"])
                else arguments.experiments
            )
            store = Store((arguments.output or paths.output_folder()).expanduser().absolute())
            if arguments.command == "run":
                return _run(names, settings, store)
            profiles = [settings.profile] if arguments.profile else ["quick", "cpu", "paper"]
            return _status(names, settings, profiles, store)
    except PaperlibError as error:
        print(f"paperlib: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\npaperlib: stopped. Run again to go on from the last checkpoint.", file=sys.stderr)
        return 130
