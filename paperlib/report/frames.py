"""Records as a DataFrame: a row per trial, with its labels, scale and scores."""

import math
from collections.abc import Iterable
from itertools import zip_longest

import pandas as pd

from paperlib.runs.record import Record, is_at_chance, score
from paperlib.runs.trial import Trial

_COLUMNS = (
    "variant reported rate epochs seed final best selected error validation train_loss diverged "
    "at_chance full_size precision data scale record"
)


def is_full_size(record: Record) -> bool:
    """The paper's network, all of its training images and its whole test set: docs/study.md."""
    spec, data, images = record["spec"], record["data"], record["images"]
    options, wanted, widths = spec["options"], spec["data"], [1.0]
    if options.get("every_layer"):
        widths += [256 / 1024, 64 / 1024]  # SB's Figure 4
    if spec["network"] == "cifar_cnn":
        widths += [0.5]  # the paper gives none
    share = 100 if wanted["balanced"] else 1  # SB's Table 3 trains on 1%
    return (
        spec["network"] not in ("model", "resnet18_block")
        and not spec.get("edition")
        and (options["width"] in widths and options.get("blocks", 18) == 18)
        and options.get("pretrained", True)
        and data["complete"]
        and data["name"].startswith(("mnist", "fashion-mnist", "cifar10", "voc"))
        and share * images["train"] == data.get("train", 0 if wanted["train"] else images["train"])
        and images.get("test") == data.get("test", 0 if wanted["test"] else images.get("test"))
    )


def _scale(record: Record) -> str:
    spec, data, images = record["spec"], record["data"], record["images"]
    epochs, options = spec["recipe"]["epochs"], spec["options"]
    parts = [f"width {options['width']:.3g}"] if "width" in options else []
    parts += [
        f"{images['train']:,} {'examples' if data['name'] == 'arrays' else 'images'}",
        f"{epochs} epoch{'s' * (epochs > 1)}",
        record["environment"]["precision"],
    ]
    if blocks := options.get("blocks"):
        parts.append(f"{blocks} blocks a stage")
    if images.get("test", 10_000) != 10_000:
        parts.append(f"tested on {images['test']:,}")
    if not data["complete"]:
        size = f" ({data['train']:,} training images)" if "train" in data else ""
        parts.append(f"partial {data['name']}{size}")
    return ", ".join(parts)


def frame(found: Iterable[tuple[Trial, Record]]) -> pd.DataFrame:
    """Scores are in percent, on the test set unless named "validation", and NaN if it diverged."""
    rows = [
        trial.labels
        | {when: score(record, when) for when in ("final", "best", "selected")}
        | {
            "reported": trial.reported,
            "rate": float(record["spec"]["recipe"]["rate"]),
            "epochs": record["spec"]["recipe"]["epochs"],
            "seed": record["spec"]["seed"],
            "error": 100 - score(record),
            "validation": score(record, part="validation"),
            "train_loss": record["history"]["train_loss"][-1] if record["epochs"] else math.nan,
            "diverged": bool(record.get("diverged")),
            "at_chance": record["metric"] == "accuracy" and is_at_chance(record, "test"),
            "full_size": bool(is_full_size(record)),
            "precision": record["environment"]["precision"],
            "data": record["data"]["name"],
            "scale": _scale(record),
            "record": record,
        }
        for trial, record in found
    ]
    flags = dict.fromkeys(["reported", "diverged", "at_chance", "full_size"], bool)
    return pd.DataFrame(rows or None, columns=None if rows else _COLUMNS.split()).astype(flags)


def _repeats(trials: pd.DataFrame) -> list[pd.DataFrame]:
    keys = trials.record.map(lambda record: record["key"])
    distinct = trials[~keys.duplicated()]
    return [group for _, group in distinct.groupby(keys.str.rpartition("-")[0], sort=False)]


def divergence(trials: pd.DataFrame) -> str:
    """Such as "SB at 0.1: 2 of 4 diverged". Search trials go apart: no score rests on them."""
    said: list[str] = []
    searched: dict[str, list[str]] = {}
    for group in _repeats(trials) if len(trials) else ():
        if not (lost := group.diverged.sum()):
            continue
        variant, rate = group.variant.iloc[0], f"{group.rate.iloc[0]:g}"
        if "test" in group.record.iloc[0]["images"]:
            said.append(f"{variant} at {rate}: {lost} of {len(group)} diverged")
        else:
            searched.setdefault(variant, []).append(rate)
    if searched:
        rates = (f"{name} at {' and '.join(dict.fromkeys(own))}" for name, own in searched.items())
        said.append(f"diverged in the rate search: {', '.join(rates)}")
    return "; ".join(said)


def describe(trials: pd.DataFrame) -> str:
    """The data, scale and n of some trials, for a caption."""
    shown = trials[trials.reported] if trials.reported.any() else trials
    if shown.empty:
        return "no trial"
    sizes = [len(group) for group in _repeats(shown)]
    n = " to ".join(map(str, sorted({min(sizes), max(sizes)})))
    parts = zip_longest(*(scale.split(", ") for scale in shown.scale.unique()))
    scales = ", ".join(" or ".join(filter(None, dict.fromkeys(part))) for part in parts)
    about = [", ".join(shown.data.unique()), scales, f"n = {n}", divergence(trials)]
    return "; ".join(filter(None, about))
