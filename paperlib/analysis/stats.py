"""Means with 95% confidence intervals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special


@dataclass(frozen=True)
class Estimate:
    """A mean and half the width of its interval, which is NaN for fewer than two values."""

    mean: float
    margin: float
    n: int

    def __format__(self, digits: str) -> str:
        digits = digits or ".2f"
        if not self.n:
            return ""
        margin = "" if math.isnan(self.margin) else f" ± {self.margin:{digits.lstrip('+')}}"
        return f"{self.mean:{digits}}{margin}"


def estimate(values: Iterable[float]) -> Estimate:
    """Student's t interval."""
    sample = np.array([value for value in values if not math.isnan(value)], float)
    if len(sample) < 2:
        return Estimate(float(sample[0]) if len(sample) else math.nan, math.nan, len(sample))
    error = sample.std(ddof=1) / math.sqrt(len(sample))
    return Estimate(
        float(sample.mean()), float(special.stdtrit(len(sample) - 1, 0.975) * error), len(sample)
    )


def paired(
    trials: pd.DataFrame, column: str, first: object, second: object, by: str = "variant"
) -> Estimate:
    """The mean of `first` minus `second`, over the seeds that both have."""
    sides = [trials[trials[by] == side].set_index("seed")[column] for side in (first, second)]
    return estimate((sides[0] - sides[1]).astype(float))
