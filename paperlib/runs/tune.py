"""A rate search in two steps: choose each variant's rate on validation, then train its seeds."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from paperlib.data.names import plain
from paperlib.data.selection import PAPERS_DATA
from paperlib.runs.record import Record, score
from paperlib.runs.trial import Trial

Get = Callable[[list[Trial]], pd.DataFrame]
HELD_OUT = 10_000  # or a fifth of the training set, if that is less


def _merit(record: Record) -> tuple[float, ...]:
    if record.get("diverged"):
        return (-1,)
    loss, recipe = record["history"]["validation_loss"][-1], record["spec"]["recipe"]
    if math.isnan(validation := score(record, part="validation")):
        return (0, -loss)
    if recipe.get("loss") and not recipe.get("metric"):  # accuracy is not what its owner wants
        return (1, -loss)
    return (1, validation, -loss)


def best_rates(search: pd.DataFrame) -> dict[Any, float]:
    """Each variant's best rate on validation. A tie goes to the lower loss."""
    return {
        variant: max(own.itertuples(), key=lambda row: _merit(row.record)).rate
        for variant, own in search.groupby("variant", sort=False)
    }


def for_search(trial: Trial) -> Trial:
    """The same trial, scored on held-out training examples and not on the test set."""
    data = replace(trial.data, validation=HELD_OUT, tested=False)
    if plain(data.name) not in map(plain, PAPERS_DATA):  # its last rows may be unlike the rest
        data = replace(data, stratified=True)
    return replace(trial, data=data, probes=())


def tune(
    get: Get,
    make_trial: Callable[[Any, float, int], Trial],
    rates: Mapping[Any, Sequence[float]],
    seeds: Iterable[int],
    beyond: Mapping[Any, tuple[float, float]] | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of the search, and those of `seeds` at each variant's best rate.

    `get` is `run` or `recorded`. `make_trial` takes (variant, rate, seed). A variant with several
    `rates` tries each under seed 0, never seeing the test set. If its lowest or highest wins, it
    also tries the first or second rate in `beyond`.
    """

    def trial(variant: Any, rate: float, seed: int) -> Trial:
        made = make_trial(variant, rate, seed)
        return replace(made, labels={"variant": variant, **made.labels})

    def best() -> dict[Any, float]:
        # A row's own variant may be a label that `make_trial` gave.
        return best_rates(searched.assign(variant=[variant for variant, _ in tries]))

    tries = [(variant, rate) for variant, own in rates.items() if len(own) > 1 for rate in own]
    searched = get([for_search(trial(variant, rate, 0)) for variant, rate in tries])
    if beyond and len(searched) == len(tries):
        further = [
            (variant, beyond[variant][rate == max(rates[variant])])
            for variant, rate in best().items()
            if rate in (min(rates[variant]), max(rates[variant]))
        ]
        tries += further
        more = get([for_search(trial(variant, rate, 0)) for variant, rate in further])
        searched = pd.concat([searched, more], ignore_index=True) if len(more) else searched
    if len(searched) < len(tries):  # the search is unfinished
        return searched, get([])
    chosen = {variant: own[0] for variant, own in rates.items()} | best()
    # Seed by seed, so that a run that stops early has whole pairs.
    wanted = [trial(variant, rate, seed) for seed in seeds for variant, rate in chosen.items()]
    return searched, get(wanted)
