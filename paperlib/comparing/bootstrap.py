"""95% intervals over seeds and test examples together. docs/training.md gives the method.

A trial's `draws` are numbers whose covariance with another trial's is that of their two scores
when the test set is resampled. So a difference of trials has the difference of their draws.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from scipy import special
from torch import Tensor

RESAMPLES = 300


def accuracy_draws(wrong: Sequence[int] | np.ndarray, examples: int) -> np.ndarray:
    """The draws of a trial with those `wrong` examples. Accuracy is a mean, so they are exact."""
    draws = np.full(examples, 100 / math.sqrt(examples))
    draws[wrong] = 0
    return draws


def metric_draws(metric: Callable[..., float], outputs: Tensor, targets: Tensor) -> np.ndarray:
    """The metric on resamples that are the same for every trial. NaN where it can't score one."""
    generator = np.random.default_rng(0)
    draws = np.full(RESAMPLES, np.nan)
    for index in range(RESAMPLES):
        rows = generator.integers(len(targets), size=len(targets))
        with suppress(ValueError, ArithmeticError), warnings.catch_warnings(action="ignore"):
            draws[index] = metric(outputs[rows], targets[rows])
    return draws


def margin(scores: np.ndarray, draws: np.ndarray) -> float:
    """Half the interval around the mean of `scores`. `draws` has a row for each of them."""
    seeds = len(scores)
    draws = draws[:, np.isfinite(draws).all(0)]
    if seeds < 2 or draws.shape[1] < 2:
        return math.nan
    of_seeds = scores.var(ddof=1) / seeds
    # Only what seeds share: an example that one seed alone gets wrong is already in `of_seeds`.
    of_examples = max(0, np.cov(draws)[np.triu_indices(seeds, 1)].mean())
    # Student's quantile for the few seeds, and the normal one for the many examples.
    weighted = special.stdtrit(seeds - 1, 0.975) * of_seeds + special.ndtri(0.975) * of_examples
    return float(weighted / math.sqrt(of_seeds + of_examples)) if weighted else 0.0


def unseen_share(examples: int) -> float:
    """The percentage that a kind of example may have, and yet be missing from the test set."""
    return 100 * (1 - 0.025 ** (1 / examples))
