"""A rate search in two steps: choose each variant's rate on validation, then train its seeds."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from paperlib.data.names import plain
from paperlib.data.selection import PAPERS_DATA
from paperlib.runs.record import Record, score, validation_loss
from paperlib.runs.trial import Trial

HELD_OUT = 10_000  # or a fifth of the training set, if that is less


def _merit(record: Record) -> tuple[float, ...]:
    """Sorts from worst to best: trials that diverged, those with no usable score, the rest."""
    if record.get("diverged"):
        return (-1,)
    loss = validation_loss(record)
    validation = score(record, part="validation")
    recipe = record["spec"]["recipe"]
    # With a loss of its own and no metric, accuracy is not what its owner wants.
    only_loss_counts = recipe.get("loss") and not recipe.get("metric")
    if only_loss_counts or math.isnan(validation):
        return (0, -loss)
    return (1, validation, -loss)


def best_rates(search: pd.DataFrame) -> dict[Any, float]:
    """Choose each variant's learning rate by its validation score. A tie goes to the lower loss.

    Args:
        search: The rows of a rate search, as `tune` returns them first.

    Returns:
        The best rate of each variant.
    """
    return {
        variant: max(tried.itertuples(), key=lambda row: _merit(row.record)).rate
        for variant, tried in search.groupby("variant", sort=False)
    }


def for_search(trial: Trial) -> Trial:
    """The same trial, scored on held-out training examples and not on the test set."""
    data = replace(trial.data, validation=HELD_OUT, tested=False)
    if plain(data.name) not in map(plain, PAPERS_DATA):  # its last rows may be unlike the rest
        data = replace(data, stratified=True)
    return replace(trial, data=data, probes=())


def tune(
    get: Callable[[list[Trial]], pd.DataFrame],
    make_trial: Callable[[Any, float, int], Trial],
    rates: Mapping[Any, Sequence[float]],
    seeds: Iterable[int],
    beyond: Mapping[Any, tuple[float, float]] | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Choose a learning rate for each variant, then train its seeds at that rate.

    The search trains under seed 0, scores held-out training examples, and never sees the test set.

    Args:
        get: Gives the rows of trials: `run`, `recorded`, or the function that `choose` returns.
        make_trial: Makes a trial of (variant, rate, seed).
        rates: The rates to try, by variant. A variant with one rate needs no search.
        seeds: The seeds to train at the best rate.
        beyond: A lower and a higher rate, by variant. If its lowest or highest rate wins, the
            search also tries the one on that side.

    Returns:
        The rows of the search, and those of `seeds`. The second are empty until the search is done.
    """

    def trial(variant: object, rate: float, seed: int) -> Trial:
        made = make_trial(variant, rate, seed)
        return replace(made, labels={"variant": variant, **made.labels})

    def best_so_far() -> dict[Any, float]:
        # A row's own variant may be a label that `make_trial` gave.
        return best_rates(searched.assign(variant=[variant for variant, _ in tries]))

    tries = [(variant, rate) for variant, grid in rates.items() if len(grid) > 1 for rate in grid]
    searched = get([for_search(trial(variant, rate, 0)) for variant, rate in tries])

    if beyond and len(searched) == len(tries):
        further = []
        for variant, rate in best_so_far().items():
            if rate == max(rates[variant]):
                further.append((variant, beyond[variant][1]))
            elif rate == min(rates[variant]):
                further.append((variant, beyond[variant][0]))
        tries += further
        more = get([for_search(trial(variant, rate, 0)) for variant, rate in further])
        if len(more):
            searched = pd.concat([searched, more], ignore_index=True)
    if len(searched) < len(tries):  # the search is unfinished
        return searched, get([])

    chosen = {variant: grid[0] for variant, grid in rates.items()} | best_so_far()
    # Seed by seed, so that a run that stops early has whole pairs.
    wanted = [trial(variant, rate, seed) for seed in seeds for variant, rate in chosen.items()]
    return searched, get(wanted)
