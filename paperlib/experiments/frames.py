"""Records as DataFrames: a row per trial, with its labels, scale and scores."""

from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

import pandas as pd

from paperlib import paths
from paperlib.experiments.catalog import plan
from paperlib.experiments.settings import Settings
from paperlib.runs.record import Record, score
from paperlib.runs.store import Store
from paperlib.runs.trial import Trial

RECORDED_PROFILES = ("paper", "cpu")


def _scale(record: Record) -> str:
    spec, data, images = record["spec"], record["data"], record["images"]
    epochs = spec["recipe"]["epochs"]
    parts = [
        f"width {spec['options']['width']:.3g}",
        f"{images['train']:,} images",
        f"{epochs} epoch{'s' * (epochs > 1)}",
    ]
    if blocks := spec["options"].get("blocks"):
        parts.append(f"{blocks} blocks a stage")
    if images["test"] != 10_000:
        parts.append(f"tested on {images['test']:,}")
    if not data["complete"]:
        size = f" ({data['train']:,} training images)" if "train" in data else ""
        parts.append(f"partial {data['name']}{size}")
    return ", ".join(parts)


def frame(found: Iterable[tuple[Trial, Record]]) -> pd.DataFrame:
    """Scores are in percent, on the test set unless named "validation"."""
    return pd.DataFrame(
        {"reported": True}
        | trial.labels
        | {when: score(record, when) for when in ("final", "best", "selected")}
        | {
            "error": 100 - score(record),
            "validation": score(record, part="validation"),
            "seed": record["spec"]["seed"],
            "data": record["data"]["name"],
            "scale": _scale(record),
            "record": record,
        }
        for trial, record in found
    )


def recorded(experiment: str) -> dict[str, pd.DataFrame]:
    """The trials in results/ for each profile that has any, largest first, whatever their seeds."""
    store = Store(paths.results_folder())
    keys, frames = store.keys(), {}
    for profile in RECORDED_PROFILES:
        found = []
        for design, trial in {
            t.spec.design: t for t in plan(experiment, Settings(profile))
        }.items():
            # Trials on different copies of a data set don't mix: take the copy with the most.
            names = [key for _, key in keys.get(design, ())]
            for copy, _ in Counter(key.rpartition("-")[0] for key in names).most_common(1):
                records = (store.read_or_skip(key) for key in names if key.startswith(f"{copy}-"))
                found += [(trial, record) for record in records if record]
        if (trials := frame(found)).get("reported", pd.Series()).any():
            frames[profile] = trials
    return frames


def describe(trials: pd.DataFrame) -> str:
    """The data, scale and n of some trials, for a caption."""
    shown = trials[trials.reported]
    repeats = shown.groupby(
        shown.record.map(lambda record: record["key"].rpartition("-")[0])
    ).size()
    n = " to ".join(map(str, sorted({repeats.min(), repeats.max()})))
    parts = zip_longest(*(scale.split(", ") for scale in shown.scale.unique()))
    scales = ", ".join(" or ".join(filter(None, dict.fromkeys(part))) for part in parts)
    return f"{', '.join(shown.data.unique())}; {scales}; n = {n}"
