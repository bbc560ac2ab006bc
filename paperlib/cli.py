"""The `paperlib` command."""

import argparse
import os
import shutil
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import timedelta
from importlib import import_module
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

from paperlib import __version__, paths
from paperlib.errors import PaperlibError, SettingsError, StoreError
from paperlib.experiments import study
from paperlib.experiments.catalog import EXPERIMENTS, in_study, plan
from paperlib.experiments.settings import Settings, parse_settings
from paperlib.runs.record import Record, score
from paperlib.runs.status import Status, Survey
from paperlib.runs.store import Store
from paperlib.runs.trial import Trial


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
    summary = "copy the notebooks into a folder; a file that is there already is kept"
    notebooks = commands.add_parser("notebooks", help=summary, description=summary)
    notebooks.add_argument("folder", type=Path)
    return parser


def _run(names: list[str], settings: Settings, store: Store) -> int:
    planned = [trial for name in names for trial in plan(name, settings)]
    if not planned:
        raise SettingsError(f"{names[0]} has no {settings.profile} profile. Use --profile cpu.")
    from paperlib.experiments.train import train  # torch loads only once the flags are valid

    campaign = train(planned, settings, store)
    groups: dict[str, dict[str, Record]] = {}
    for trial, record in campaign.found():
        groups.setdefault(trial.cell, {})[record["key"]] = record
    for cell, records in groups.items():
        print(f"{cell}: {_outcome(list(records.values()))}")
    print(f"{campaign.report()}\nRecords are in {store.root / 'records'}")
    return 1 if campaign.failures else 0


def _outcome(records: list[Record]) -> str:
    if diverged := sum(bool(record.get("diverged")) for record in records):
        return f"{diverged} of {len(records)} diverged"
    part = "test" if "test" in records[0]["images"] else "validation"
    average = mean(score(record, part=part) for record in records)
    return f"final {part} {records[0]['metric']} {average:.2f}% (n = {len(records)})"


def _survey(settings: Settings, store: Store) -> Survey:
    def make_inputs() -> Any:
        from paperlib.experiments.train import inputs_for

        return inputs_for(settings, store, download=False)

    return Survey(store, make_inputs, own_data=bool(settings.dataset))


def _print_rows(heading: tuple[str, str, str], rows: list[tuple[str, str, Status, str]]) -> None:
    line = "{:<26} {:<7} {:>5} {:>7} {:>7}  {}".format
    print(line(*heading[:2], "done", "partial", "missing", heading[2]))
    for name, profile, found, left in rows:
        other = f"  ({found.outdated} were trained on other data or by other code)"
        counts = (found.done, found.partial, found.missing)
        print(line(name, profile, *counts, left + other * bool(found.outdated)))


def _study_status(settings: Settings, survey: Survey) -> None:
    import torch

    from paperlib.training.devices import choose_precision

    precision = choose_precision(settings.precision, torch.device("cpu"))
    factor, cores = 1 if precision == "bfloat16" else 2, torch.get_num_threads()
    stages, rows = study.by_stage(settings), []
    before: list[Trial] = []  # a stage that takes another's rates does not count its search again
    for name, trials in stages.items():
        found = survey.status(trials, lambda spec: factor * study.usual_seconds(spec), before)
        rows.append((name, "cpu", found, f"{(found.seconds_left or 0) / cores / 3600:.1f}"))
        before += trials
    _print_rows(("stage of the study", "profile", f"hours left, {cores} cores, {precision}"), rows)


def _status(names: list[str], settings: Settings, profiles: list[str], store: Store) -> int:
    print(f"Trials in {store.root}")
    survey, rows = _survey(replace(settings, profile="quick"), store), []
    for name, profile in product([name for name in names if name != "study"], profiles):
        if trials := plan(name, chosen := replace(settings, profile=profile)):
            found = (_survey(chosen, store) if profile == "smoke" else survey).status(trials)
            seconds = found.seconds_left
            left = "not timed" if seconds is None else str(timedelta(seconds=round(seconds)))
            if profile == "cpu" and not in_study(name):
                left += "  (not part of the study)"
            rows.append((name, profile, found, left))
    if rows:
        _print_rows(("experiment", "profile", "time left, one worker"), rows)
    if "study" in names:
        plan("study", settings)  # refuses settings that it does not use
        _study_status(settings, survey)
    return 0


def _copy_notebooks(folder: Path) -> int:
    shipped, copied = sorted(paths.notebooks_folder().glob("*.ipynb")), 0
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source in shipped:
            target = folder / source.name
            if not os.path.lexists(target):
                shutil.copyfile(source, target.with_suffix(".partial")).rename(target)
                copied += 1
            elif not target.is_file() or target.read_bytes() != source.read_bytes():
                print(f"Kept your {target.name}, which differs. Move it away to get ours.")
    except OSError as error:
        raise StoreError(f"Can't write to {folder}: {error.strerror}. Name another.") from error
    print(f"Copied {copied} of {len(shipped)} notebooks to {folder}. Start with index.ipynb.")
    return 0


def _rebuild(notebooks: list[str]) -> int:
    if (root := paths.checkout()) is None:
        raise SettingsError("rebuild works on a clone of the repository. Run it from inside one.")
    sys.path.insert(0, str(root))  # the maintainers' tools are not installed
    import_module("tools.rebuild").rebuild(root, notebooks)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"paperlib: warning: {message}", file=sys.stderr
            )
            if arguments.command == "rebuild":
                return _rebuild(arguments.notebooks)
            if arguments.command == "notebooks":
                return _copy_notebooks(arguments.folder.expanduser().absolute())
            settings = parse_settings(vars(arguments))
            names = arguments.experiments
            if names in ([], ["all"]):  # the study is other experiments' trials, in stages
                with_study = arguments.command == "status" and arguments.profile in (None, "cpu")
                names = [name for name in EXPERIMENTS if name != "study" or with_study]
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
