"""A paper's claims with their evidence, judged by the rules of docs/study.md."""

import json
import math
from dataclasses import dataclass

import pandas as pd

from paperlib import paths
from paperlib.report.frames import describe
from paperlib.report.stats import Estimate

REPRODUCED, SMALLER, UNDECIDED = "reproduced", "reproduced, but smaller", "undecided"
NOT_REPRODUCED = "not reproduced (under our recipe)"
TOO_FEW, NOT_RUN, DIVERGED = "too few seeds", "not run at full size", "diverged"
NO_VERDICT, MATCHES, DIFFERS = "no verdict", "matches", "does not match"
SEEDS_NEEDED = 3
UNPRINTED = "nothing"  # what the papers print about a question of our own


@dataclass(frozen=True)
class Claim:
    where: str  # such as "SB Table 1"
    claim: str
    printed: str
    verdict: str
    authors: str = ""  # recomputed from the authors' data
    ours: str = ""
    scale: str = ""
    headline: bool = False  # one that a reader of the paper would remember


def judge(sign: float, size: float | None, ours: Estimate) -> str:
    """`size` is the printed difference, or None where the paper gives only its `sign`."""
    if not ours.n:
        return NOT_RUN
    if ours.diverged:
        return DIVERGED
    if ours.n < SEEDS_NEEDED:
        return TOO_FEW
    near, far = sorted(math.copysign(1, sign) * end for end in (ours.low, ours.high))
    reaches = far >= abs(size or 0)
    if near > 0:
        return REPRODUCED if reaches else SMALLER
    return UNDECIDED if reaches else NOT_REPRODUCED


def _is_evidence(trials: pd.DataFrame, ours: Estimate) -> bool:
    return bool(ours.n and trials.reported.any() and trials[trials.reported].full_size.all())


def difference(
    where: str,
    claim: str,
    printed: float | None,
    ours: Estimate,
    trials: pd.DataFrame,
    *,
    sign: float = 0,
    digits: int = 2,
    headline: bool = False,
) -> Claim:
    """`ours` was measured on `trials`. Give `sign` where the paper prints no size."""
    stated = ("above 0" if sign > 0 else "below 0") if printed is None else f"{printed:+.{digits}f}"
    if not _is_evidence(trials, ours):
        return Claim(where, claim, stated, NOT_RUN, headline=headline)
    verdict = judge(sign or printed or 0, printed, ours)
    return Claim(
        where, claim, stated, verdict, "", f"{ours:+.{digits}f}", describe(trials), headline
    )


def score(
    where: str,
    claim: str,
    printed: float,
    ours: Estimate,
    trials: pd.DataFrame,
    *,
    headline: bool = False,
) -> Claim:
    """A score depends on the recipe, so it stands beside ours with no verdict."""
    if not _is_evidence(trials, ours):
        return Claim(where, claim, f"{printed:.2f}", NOT_RUN, headline=headline)
    return Claim(
        where, claim, f"{printed:.2f}", NO_VERDICT, "", f"{ours}", describe(trials), headline
    )


def count(
    where: str,
    claim: str,
    printed: float,
    *,
    authors: float | None = None,
    ours: float | None = None,
    digits: int = 0,
    headline: bool = False,
) -> Claim:
    """A figure recomputed from the `authors`' data, or counted in `ours`, the network we built."""
    stated, theirs, own = (
        "" if x is None else f"{x:,.{digits}f}" for x in (printed, authors, ours)
    )
    verdict = MATCHES if stated == (theirs or own) else DIFFERS
    return Claim(where, claim, stated, verdict, theirs, own, "counted" if own else "", headline)


def recorded(notebook: str = "*") -> pd.DataFrame:
    """The claims that a notebook, or every one, judged when results/ was last rebuilt."""
    files = sorted((paths.results_folder() / "claims").glob(f"{notebook}.json"))
    rows = [row | {"notebook": f.stem} for f in files for row in json.loads(f.read_bytes())]
    return pd.DataFrame(rows, columns=[*Claim.__dataclass_fields__, "notebook"])


def sentence(claim: pd.Series) -> str:
    """A row of `recorded`, in Markdown."""
    sources = {
        "printed": claim.printed,
        "from the authors' data": claim.authors,
        "ours": claim.ours,
    }
    figures = "; ".join(f"{source} {figure}" for source, figure in sources.items() if figure)
    scale = f" ({claim.scale})" if claim.scale else ""
    verdict = f"**{claim.verdict[:1].upper()}{claim.verdict[1:]}.**"
    if claim.printed == UNPRINTED:
        return f"{claim.claim} {verdict}" + (f" Ours: {claim.ours}{scale}." if claim.ours else "")
    return f"{claim.claim}: {figures}{scale}. {verdict}"


def findings(notebook: str) -> str:
    """A notebook's headline claims, in Markdown."""
    lines = [f"- {sentence(row)}" for _, row in recorded(notebook).iterrows() if row.headline]
    return "\n".join(["**What we found**\n", *lines]) if lines else ""
