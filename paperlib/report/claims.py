"""A paper's claims as numbers, judged by the rules of docs/study.md."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from paperlib import paths
from paperlib.report.intervals import Estimate
from paperlib.report.tables import without_empty_columns

SEEDS_NEEDED = 3


@dataclass(frozen=True)
class Claim:
    """What a paper says, what we found, and our verdict.

    Args:
        id: a name of its own, such as "sb.table1.mnist.mlp3.SB-baseline".
        text: the claim in words.
        verdict: such as "reproduced" or "matches".
        paper: the paper's number.
        found: ours.
        margin: half the width of our number's 95% interval.
        n: the number of seeds or trials behind it.
        source: where it is from: "trained by us", "the authors' data" or "counted".
        digits: how many decimals to show.
    """

    id: str
    text: str
    verdict: str
    paper: float | None = None
    found: float | None = None
    margin: float | None = None
    n: int = 0
    source: str = ""
    digits: int = 2


def _verdict(sign: float, size: float | None, ours: Estimate) -> str:
    if ours.diverged:
        return "diverged"
    if ours.n < SEEDS_NEEDED:
        return "too few seeds"
    effect = math.copysign(1, sign) * ours.mean  # positive in the paper's direction
    reaches_paper = effect + ours.margin >= abs(size or 0)
    if effect > ours.margin:
        return "reproduced" if reaches_paper else "reproduced, but smaller"
    return "undecided" if reaches_paper else "not reproduced (under our recipe)"


def judged(
    id: str,
    text: str,
    paper: float | None,
    ours: Estimate,
    *,
    sign: float = 0,
    tested: bool = True,
    digits: int = 2,
) -> Claim:
    """Judge a difference that we trained against the paper's.

    Args:
        id: the claim's name.
        text: the claim in words.
        paper: the paper's difference, or None if it gives only a direction.
        ours: our estimate of it.
        sign: that direction, as 1 or -1, where `paper` is None.
        tested: False if our run could not have tested it.
        digits: how many decimals to show.

    Returns:
        The claim with its verdict, which is "not tested" if there is no trial.
    """
    if not (ours.n and tested):
        return Claim(id, text, "not tested", paper, digits=digits)
    found = None if math.isnan(ours.mean) else ours.mean
    margin = None if math.isnan(ours.margin) else ours.margin
    verdict = _verdict(sign or paper or 0, paper, ours)
    return Claim(id, text, verdict, paper, found, margin, ours.n, "trained by us", digits)


def audited(
    id: str,
    text: str,
    paper: float,
    found: float,
    digits: int = 0,
    source: str = "the authors' data",
) -> Claim:
    """Check a number in the paper against one that we recomputed or counted.

    Args:
        id: the claim's name.
        text: the claim in words.
        paper: the paper's number.
        found: ours.
        digits: the decimals to which the two must agree.
        source: where ours is from.

    Returns:
        The claim, with the verdict "matches" or "does not match".
    """
    verdict = "matches" if f"{paper:.{digits}f}" == f"{found:.{digits}f}" else "does not match"
    return Claim(id, text, verdict, float(paper), float(found), source=source, digits=digits)


def _row(claim: Claim) -> dict[str, str]:
    form = f",.{claim.digits}f"
    margin = math.nan if claim.margin is None else claim.margin
    return {
        "claim": claim.text,
        "the paper": "" if claim.paper is None else format(claim.paper, form),
        "found": "" if claim.found is None else format(Estimate(claim.found, margin, 1), form),
        "from": f"{claim.source}, n = {claim.n}" if claim.n else claim.source,
        "verdict": claim.verdict,
    }


def claims_table(claims: Sequence[Claim]) -> pd.DataFrame:
    """Lay claims out for reading.

    Args:
        claims: as from `judged` and `audited`.

    Returns:
        A row of text for each.
    """
    return without_empty_columns(pd.DataFrame(map(_row, claims)))


def as_json(claim: Claim) -> dict[str, object]:
    """A claim's fields, rounded so that every machine writes the same."""
    return {name: round(x, 6) if isinstance(x, float) else x for name, x in asdict(claim).items()}


def all_claims() -> dict[str, list[Claim]]:
    """Read the claims that the last rebuild collected.

    Returns:
        Each notebook's claims, by its name.
    """
    collected = json.loads((paths.results_folder() / "claims.json").read_bytes())
    return {name: [Claim(**claim) for claim in claims] for name, claims in collected.items()}
