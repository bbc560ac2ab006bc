"""Means and differences over seeds, with their intervals. NaN stands for a trial that diverged."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special


@dataclass(frozen=True)
class Estimate:
    """A mean within its interval. It formats as "1.23 ± 0.04".

    Args:
        mean: NaN if any trial diverged, since the survivors' mean would flatter them.
        margin: half the width of the interval, or NaN for fewer than two values.
        n: the number of trials.
        diverged: how many of them diverged.
    """

    mean: float
    margin: float
    n: int
    diverged: int = 0

    @property
    def low(self) -> float:
        return self.mean - self.margin

    @property
    def high(self) -> float:
        return self.mean + self.margin

    def __format__(self, digits: str) -> str:
        digits = digits or ".2f"
        if self.diverged:
            return f"{self.diverged} of {self.n} diverged"
        if math.isnan(self.margin):
            return f"{self.mean:{digits}}" if self.n else ""
        margin = f"{self.margin:{digits.lstrip('+')}}"
        if not float(margin) and self.margin > 1e-9:  # "± 0.00" would say that every seed agreed
            margin = np.format_float_positional(self.margin, 1, fractional=False)
        return f"{self.mean:{digits}} ± {margin}"


def _margin(standard_error: float, freedom: float, level: float) -> float:
    return float(special.stdtrit(freedom, (1 + level) / 2) * standard_error)


def mean(values: Iterable[float], level: float = 0.95) -> Estimate:
    """Estimate a mean, with Student's t interval.

    Args:
        values: one for each seed. NaN stands for a trial that diverged.
        level: the interval's confidence.

    Returns:
        The mean and its margin.
    """
    sample = pd.Series(list(values), dtype=float)
    n = len(sample)
    margin = _margin(sample.sem(skipna=False), n - 1, level)
    return Estimate(float(sample.mean(skipna=False)), margin, n, diverged=int(sample.isna().sum()))


def difference(first: Iterable[float], second: Iterable[float], level: float = 0.95) -> Estimate:
    """Estimate `first` − `second`, over the seeds that both have.

    The interval is the wider of the paired one and Welch's: with few seeds, a chance correlation
    makes the paired one too narrow.

    Args:
        first: a Series by seed, as from `by_variant`, or a list that is matched by position.
        second: likewise.
        level: the interval's confidence.

    Returns:
        The mean difference and its margin.
    """
    a, b = pd.Series(first, dtype=float).align(pd.Series(second, dtype=float), "inner")
    paired = mean(a - b, level)
    variance = a.var() + b.var()
    if math.isnan(paired.margin) or not variance:
        return paired
    freedom = (paired.n - 1) * variance**2 / (a.var() ** 2 + b.var() ** 2)
    welch = _margin(math.sqrt(variance / paired.n), freedom, level)
    return replace(paired, margin=max(paired.margin, welch))


def by_variant(trials: pd.DataFrame, column: str) -> dict[str, pd.Series]:
    """Split one column by variant.

    Args:
        trials: a row for each trial, as from `run` or `recorded`.
        column: such as "error" or "final".

    Returns:
        Each variant's values by seed. Looking up any other variant gives an empty Series.
    """
    groups = trials.set_index("seed").groupby("variant", sort=False)[column]
    return defaultdict(lambda: pd.Series(dtype=float), list(groups))
