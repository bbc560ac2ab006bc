"""results/plans.json: the records of each plan of the study, which `our_rows` reads by name."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from types import SimpleNamespace

import pandas as pd

from paperlib import Plan, Trial, experiment_of, recorded
from paperlib.notebook.cells import shipped
from paperlib.runs.rows import settings_of

Listing = dict[str, dict[str, object]]  # the settings of each record, by its key


def registered(page: SimpleNamespace) -> list[Plan]:
    """The plans that a notebook lists under STUDY or RETIRED."""
    stages = getattr(page, "STUDY", {}) | getattr(page, "RETIRED", {})
    return list(chain(*stages.values()))


def named(page: SimpleNamespace) -> Iterator[tuple[str, list[Plan]]]:
    """Each name in a notebook that stands for a registered plan, or for a list of them."""
    for name, value in vars(page).items():
        plans = value if isinstance(value, list) else [value]
        if plans and all(plan in registered(page) for plan in plans):
            yield name, plans


def _listings(experiment: Callable[..., object], plans: list[Plan]) -> dict[str, Listing]:
    search: Listing = {}
    tested: Listing = {}
    missing: list[Trial] = []

    def get(trials: Iterable[Trial]) -> pd.DataFrame:
        trials = list(trials)
        rows = recorded(trials)
        if rows.empty:
            missing.extend(trials)
        for trial, record in zip(trials, rows.record, strict=False):
            listing = tested if trial.data.tested else search
            listing[record["key"]] = settings_of(trial, record)
        return rows

    for plan in plans:
        experiment(plan, get)
    if missing:  # a page shows a plan only once it is whole
        return {"search": {}, "trials": {}}
    return {"search": search, "trials": tested}


def listed_plans() -> str:
    """The text of results/plans.json, with a line for each record."""
    found = {}
    for notebook in shipped():
        page = experiment_of(notebook)
        for name, plans in named(page):
            found[f"{notebook}.{name}"] = _listings(page.experiment, plans)
    return json.dumps(found).replace('}, "', '},\n"') + "\n"


if __name__ == "__main__":
    print(listed_plans(), end="")
