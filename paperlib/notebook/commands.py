"""What `paperlib run`, `status` and `notebooks` do."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from paperlib import paths
from paperlib.errors import SettingsError, TimeIsUp, TrainingError, check_choice
from paperlib.notebook.cells import experiment_of, shipped
from paperlib.notebook.plan import Plan, changed, parsed, plan_for, runner_for
from paperlib.runs.record import Record, score
from paperlib.runs.status import Survey
from paperlib.runs.store import Store
from paperlib.writing import write_whole


class Work(NamedTuple):
    name: str
    profile: str
    experiment: Callable[[Plan, Any], object]
    plans: Sequence[Plan]
    values: Mapping[str, Any]  # the parameters


def study(flags: Mapping[str, Any], stages: str = "") -> list[Work]:
    """The plans that our notebooks list under STUDY, stage by stage."""
    work: dict[int, list[Work]] = {}
    for name in shipped():
        if hasattr(experiment_of(name), "STUDY"):
            page, values = experiment_of(name, flags), parsed(flags)
            for stage, plans in page.STUDY.items():
                plans = [changed(plan, values, page.PROFILES.values()) for plan in plans]
                part = Work(f"stage {stage}: {name}", "cpu", page.experiment, plans, values)
                work.setdefault(stage, []).append(part)
    numbers = [str(stage) for stage in sorted(work)]
    chosen = [check_choice("stages", s.strip(), numbers) for s in stages.split(",") if s.strip()]
    return [part for stage in chosen or numbers for part in work[int(stage)]]


def _work(
    names: Sequence[str], flags: Mapping[str, Any], stages: str, every: bool
) -> Iterator[Work]:
    """With `every`, an experiment comes at each of its profiles, unless one is named."""
    if stages and "study" not in names:
        raise SettingsError("Only the study has stages. Use: paperlib run study --stages 1,2")
    for name in names:
        if name == "study":
            yield from study(flags, stages)
            continue
        page = experiment_of(name, flags)
        values = parsed(vars(page))
        profiles = [values.get("profile", "quick")]
        if every and "profile" not in flags:
            profiles = [profile for profile in page.PROFILES if profile != "smoke"]
        for profile in profiles:
            plan = plan_for(page.PROFILES, values | {"profile": profile})
            yield Work(Path(name).stem, profile, page.experiment, [plan], values)


def _outcome(records: list[Record]) -> str:
    if diverged := sum(bool(record.get("diverged")) for record in records):
        return f"{diverged} of {len(records)} diverged"
    part = "test" if "test" in records[0]["images"] else "validation"
    average = mean(score(record, part=part) for record in records)
    return f"final {part} {records[0]['metric']} {average:.2f} (n = {len(records)})"


def run(
    names: list[str], flags: dict[str, Any], stages: str, output: Path, name: str | None
) -> int:
    work = list(_work(list(shipped()) if names == ["all"] else names, flags, stages, every=False))
    failed = False
    with closing(runner_for(work[0].values, output=output, run=name)) as runner:
        for experiment, plan in ((part.experiment, plan) for part in work for plan in part.plans):
            try:
                experiment(plan, runner)
            except TimeIsUp:
                break
            except TrainingError as error:
                print(f"paperlib: {error}", file=sys.stderr)
                failed = True
    repeats: dict[tuple[str, str], list[Record]] = {}  # the seeds of each trial
    for key, (trial, record) in runner.seen.items():
        if record:
            key_without_seed = key.rpartition("-")[0]
            repeats.setdefault((key_without_seed, trial.label), []).append(record)
    for (_, label), records in repeats.items():
        print(f"{label}: {_outcome(records)}")
    print(runner.report())
    return int(failed)


def status(
    names: list[str], flags: dict[str, Any], stages: str, output: Path, name: str | None
) -> int:
    if names in ([], ["all"]):
        names = [*shipped(), *["study"] * (flags.get("profile", "cpu") == "cpu")]
    work = list(_work(names, flags, stages, every=True))
    survey = Survey(Store(output), name)
    line = "{:<36} {:<7} {:>5} {:>7} {:>7}".format
    print(f"Trials in {output}\n{line('experiment', 'profile', 'done', 'partial', 'missing')}")
    for part in work:
        for plan in part.plans:
            part.experiment(plan, survey)
        *counts, searching = survey.take_counts()
        print(
            line(part.name, part.profile, *counts) + "  and more once rates are chosen" * searching
        )
    return 0


def copy_notebooks(folder: Path) -> int:
    sources, copied = sorted(paths.notebooks_folder().glob("*.ipynb")), 0
    for source in sources:
        target = folder / source.name
        if not os.path.lexists(target):
            write_whole(target, source.read_bytes())
            copied += 1
        elif not target.is_file() or target.read_bytes() != source.read_bytes():
            print(f"Kept your {target.name}, which differs. Move it away to get ours.")
    print(f"Copied {copied} of {len(sources)} notebooks to {folder}. Start with index.ipynb.")
    return 0
