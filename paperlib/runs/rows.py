"""Records as a DataFrame with a row per trial, and the records that ship in results/."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from paperlib import paths
from paperlib.runs.record import Record, is_at_chance, score
from paperlib.runs.store import Store
from paperlib.runs.trial import Trial

_COLUMNS = dict.fromkeys(["variant", "network", "dataset", "precision", "record"], object)
_COLUMNS |= dict.fromkeys(["rate", "final", "best", "selected", "error", "validation"], float)
_COLUMNS |= {"train_loss": float, "epochs": int, "seed": int, "diverged": bool, "at_chance": bool}


def _row(trial: Trial, record: Record) -> dict[str, object]:
    """Scores are on the test set unless named "validation", and NaN if the trial diverged."""
    return {
        "variant": trial.variant,
        "network": trial.net.name,
        "dataset": record["data"]["name"],
        **trial.labels,
        "rate": trial.recipe.rate,
        "epochs": trial.recipe.epochs,
        "seed": trial.seed,
        **{when: score(record, when) for when in ("final", "best", "selected")},
        "error": 100 - score(record),
        "validation": score(record, part="validation"),
        "train_loss": record["history"]["train_loss"][-1] if record["epochs"] else math.nan,
        "diverged": bool(record.get("diverged")),
        "at_chance": is_at_chance(record),
        "precision": record["environment"]["precision"],
        "record": record,
    }


def rows(trials: Sequence[Trial], records: Sequence[Record | None]) -> pd.DataFrame:
    """For those that have a record. With none, the columns are still there."""
    if found := [_row(*pair) for pair in zip(trials, records, strict=True) if pair[1]]:  # type: ignore[arg-type]
        return pd.DataFrame(found)
    columns = {name: object for trial in trials for name in trial.labels} | _COLUMNS
    return pd.DataFrame(columns=list(columns)).astype(columns)


def stored_keys(trial: Trial, folder: Path, code: str = "") -> list[str]:
    """Its files there, on any copy of its data. `code` is as in a key. No data is loaded."""
    pattern = replace(trial, data=replace(trial.data, checksum="*")).key(code)
    return sorted(path.stem for path in folder.glob(f"{pattern}.*"))


def find_record(trial: Trial, store: Store, code: str = "") -> Record | None:
    """Its record on the whole published data set, at its image size. No data is loaded."""
    if trial.data.stand_in:
        return None
    for key in stored_keys(trial, store.root / "records", code):
        record = store.read(key)
        if record and record["data"]["complete"]:
            image_size = record["spec"]["data"].get("image_size", 0)  # before format 3, none
            if image_size == trial.data.image_size:
                return record
    return None


def recorded(trials: Iterable[Trial]) -> pd.DataFrame:
    """The rows of `trials` as we trained them, or none at all unless every one is in results/."""
    store, trials = Store(paths.results_folder()), list(trials)
    records = [find_record(trial, store) for trial in trials]
    return rows(trials, records if all(records) else [None] * len(trials))
