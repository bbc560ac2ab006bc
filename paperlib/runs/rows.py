"""Records as a DataFrame with a row per trial, and the records that ship in results/."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from paperlib import paths
from paperlib.errors import StoreError, check_choice
from paperlib.runs.record import Record, is_at_chance, score
from paperlib.runs.store import Store
from paperlib.runs.trial import Trial

# Those of a table with no rows, whose types pandas can't tell.
_COLUMNS = {
    **dict.fromkeys(["variant", "network", "dataset", "precision", "record"], object),
    **dict.fromkeys(["rate", "final", "best", "selected", "error", "validation"], float),
    "train_loss": float,
    "epochs": int,
    "seed": int,
    "diverged": bool,
    "at_chance": bool,
}


def settings_of(trial: Trial, record: Record) -> dict[str, object]:
    """The columns of a row that say what was trained."""
    return {
        "variant": trial.variant,
        "network": trial.net.name,
        "dataset": record["data"]["name"],
        **trial.labels,
        "rate": trial.recipe.rate,
        "epochs": trial.recipe.epochs,
        "seed": trial.seed,
    }


def _row(settings: Mapping[str, object], record: Record) -> dict[str, object]:
    """Scores are on the test set unless named "validation", and NaN if the trial diverged."""
    return {
        **settings,
        "final": score(record),
        "best": score(record, "best"),
        "selected": score(record, "selected"),
        "error": 100 - score(record),
        "validation": score(record, part="validation"),
        "train_loss": record["history"]["train_loss"][-1] if record["epochs"] else math.nan,
        "diverged": bool(record.get("diverged")),
        "at_chance": is_at_chance(record),
        "precision": record["environment"]["precision"],
        "record": record,
    }


def rows(trials: Sequence[Trial], records: Sequence[Record | None]) -> pd.DataFrame:
    """A row for each of `trials` that has a record. With none, the columns are still there."""
    pairs = zip(trials, records, strict=True)
    found = [_row(settings_of(trial, record), record) for trial, record in pairs if record]
    if found:
        return pd.DataFrame(found)
    columns = {name: object for trial in trials for name in trial.labels} | _COLUMNS
    return pd.DataFrame(columns=list(columns)).astype(columns)


def all_rows_or_none(
    trials: Iterable[Trial], look_up: Callable[[Trial], Record | None]
) -> pd.DataFrame:
    """A row for each of `trials` if all have a record, so that no one draws on a part of them."""
    trials = list(trials)
    records = list(map(look_up, trials))
    return rows(trials, records if all(records) else [None] * len(trials))


def find_record(trial: Trial, store: Store, code: str = "") -> Record | None:
    """The trial's record on the whole published data set, if there is one. No data is loaded.

    `code` is the part of a key that stands for the trial's code.
    """
    if trial.data.stand_in:
        return None
    on_any_copy = replace(trial, data=replace(trial.data, checksum="*"))
    for path in sorted(store.root.glob(f"records/{on_any_copy.key(code)}.json")):
        record = store.read(path.stem)
        if record and record["data"]["complete"]:
            image_size = record["spec"]["data"].get("image_size", 0)  # before format 3, none
            if image_size == trial.data.image_size:
                return record
    return None


def recorded(trials: Iterable[Trial]) -> pd.DataFrame:
    """Look trials up in the records that ship in results/. Nothing is trained or downloaded.

    Args:
        trials: The trials to look up.

    Returns:
        A row for each, as `run` gives them. If any of them has no record, there are no rows.
    """
    store = Store(paths.results_folder())
    return all_rows_or_none(trials, lambda trial: find_record(trial, store))


def our_rows(*plans: str, search: bool = False) -> pd.DataFrame:
    """Read the trials of our study by name, so that no edit to a notebook can change them.

    Args:
        plans: Each is a notebook and one of its plans, such as "sb_table1.ONE_RATE".
        search: Whether to give the trials of their rate searches instead.

    Returns:
        A row for each trial, as `run` gives them. A plan that is not wholly recorded has none.
    """
    store = Store(paths.results_folder())
    listed = json.loads((store.root / "plans.json").read_bytes())
    found = []
    for plan in plans:
        check_choice("plan", plan, listed)
        for key, settings in listed[plan]["search" if search else "trials"].items():
            record = store.read(key)
            if not record:
                raise StoreError(f"{store.record_path(key)} is missing or damaged. Restore it.")
            found.append(_row(settings, record))
    return pd.DataFrame(found) if found else rows([], [])
