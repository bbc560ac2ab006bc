"""The rules by which the ledger judges a claim. notebooks/index.ipynb states them for readers."""

import math

from paperlib.analysis.stats import Estimate

REPRODUCED = "reproduced"
SAME_DIRECTION = "same direction at smaller scale"
INCONCLUSIVE = "inconclusive"
NOT_REPRODUCED = "not reproduced"
NOT_RUN = "not run"
VERDICTS = (REPRODUCED, SAME_DIRECTION, INCONCLUSIVE, NOT_REPRODUCED, NOT_RUN)
TRIALS_NEEDED = 5


def of_count(printed: float, recomputed: float, digits: int) -> str:
    return REPRODUCED if f"{printed:.{digits}f}" == f"{recomputed:.{digits}f}" else NOT_REPRODUCED


def _is_consistent(printed: float, ours: Estimate) -> bool:
    """The printed mean is about as noisy as ours, hence √2, and is rounded."""
    return abs(ours.mean - printed) <= math.sqrt(2) * ours.margin + 0.005


def of_value(printed: float, ours: Estimate, paper_scale: bool) -> str:
    if not ours.n:
        return NOT_RUN
    if not paper_scale or ours.n < TRIALS_NEEDED:
        return INCONCLUSIVE
    return REPRODUCED if _is_consistent(printed, ours) else NOT_REPRODUCED


def of_difference(sign: float, size: float | None, ours: Estimate, paper_scale: bool) -> str:
    """`size` is the printed difference, or None where the paper gives only its `sign`."""
    if not ours.n:
        return NOT_RUN
    along = math.copysign(1, sign) * ours.mean
    if not paper_scale:
        return SAME_DIRECTION if along > ours.margin else INCONCLUSIVE
    if ours.n < TRIALS_NEEDED:
        return INCONCLUSIVE
    if along > ours.margin:
        return REPRODUCED
    refuted = along < -ours.margin if size is None else not _is_consistent(size, ours)
    return NOT_REPRODUCED if refuted else INCONCLUSIVE
