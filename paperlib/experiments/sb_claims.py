"""What the SB notebooks share in judging a printed table. docs/study.md gives the rules."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from IPython.display import display

from paperlib.experiments import catalog
from paperlib.experiments.settings import Settings
from paperlib.report import claims
from paperlib.report.claims import Claim
from paperlib.report.stats import mean_of, paired
from paperlib.runs.search import FITTED_LOSS, control_holds

Pair = tuple[str, str]
PRIMARY = (("SB", "baseline"), ("SB+DO", "DO"), ("SB+BN", "BN"), ("SB+BN", "DO+BN"))


def contrast(
    where: str,
    claim: str,
    trials: pd.DataFrame,
    column: str,
    pair: Pair,
    printed: float | None = None,
    **options: Any,
) -> Claim:
    """The first variant of `pair` minus the second, judged on the seeds that both have."""
    both = trials[trials.variant.isin(pair)]
    both = both[both.seed.duplicated(keep=False)]
    return claims.difference(where, claim, printed, paired(both, column, *pair), both, **options)


def table_claims(
    where: str,
    subject: str,
    trials: pd.DataFrame,
    printed: Mapping[str, float],
    column: str = "error",
    headlines: Mapping[Pair, str] | None = None,
) -> dict[str | Pair, Claim]:
    """Each printed score, each one's difference from the baseline, and the primary contrasts."""
    judged: dict[str | Pair, Claim] = {}
    for variant, value in printed.items():
        own = trials[trials.variant == variant]
        ours = mean_of(own, column)
        judged[variant] = claims.score(where, f"{subject}: {variant}", value, ours, own)
    for pair in [*((variant, "baseline") for variant in printed), *PRIMARY]:
        if len(set(pair) & set(printed)) == 2:
            plain = (headlines or {}).get(pair)
            claim, size = f"{subject}: {' − '.join(pair)}", printed[pair[0]] - printed[pair[1]]
            judged[pair] = contrast(
                where, plain or claim, trials, column, pair, round(size, 2), headline=bool(plain)
            )
    return judged


def show_findings(*judged: Claim) -> None:
    """For a notebook whose main claims are not among the index's headlines."""
    lines = [f"- {claims.sentence(pd.Series(vars(claim)))}" for claim in judged]
    text = "\n".join(["**What we found**\n", *lines])
    display({"text/markdown": text, "text/plain": text}, raw=True)


def say_if_unfinished(experiment: str, evidence: pd.DataFrame) -> None:
    if 0 < len(evidence) < (planned := len(catalog.plan(experiment, Settings("cpu")))):
        print(f"Only {len(evidence)} of the study's {planned} reported trials are recorded so far.")
        print(f"With the rate search, {catalog.how_to_run(experiment)}")


def positive_control(trials: pd.DataFrame) -> str:
    """Was the schedule long enough to judge a regularizer? `trials` include a rate search."""
    sought = trials[~trials.reported & trials.variant.isin(["baseline", "DO"])]
    sought = sought[sought.record.map(lambda record: "validation" in record["images"]).astype(bool)]
    finished = {"baseline", "DO"} <= set(trials.variant[trials.reported])
    lines = []
    for epochs, group in sought.groupby("epochs"):
        baseline, dropout = (group[group.variant == name] for name in ("baseline", "DO"))
        if control_holds(list(baseline.record), list(dropout.record)):
            outcome = "holds"
        elif finished:
            outcome = "fails, so this schedule is too short to judge a regularizer"
        else:
            continue
        gains = dropout.set_index("rate").validation - baseline.set_index("rate").validation
        lines.append(
            f"At {epochs} epochs the positive control {outcome}. The baseline's training loss "
            f"reaches {baseline.train_loss.min():.2g} (it must be under {FITTED_LOSS}), and "
            f"Dropout beats it on validation at {(gains > 0).sum()} of {gains.count()} rates."
        )
    chosen = trials[trials.reported & (trials.variant == "baseline")]
    if lines and (loss := mean_of(chosen, "train_loss").mean) >= FITTED_LOSS:
        lines.append(
            f"At the rate that validation chose, the baseline ends at a training loss of "
            f"{loss:.2g}, so the reported baseline does not fit its training set."
        )
    return "\n".join(lines) or "No positive control: it needs the baseline's and DO's rate search."


def baseline_fit(trials: pd.DataFrame) -> str:
    """Half of the positive control, for trials whose rates were chosen on another task."""
    loss = mean_of(trials[trials.reported & (trials.variant == "baseline")], "train_loss").mean
    if pd.isna(loss):
        return "There is no baseline to tell if this schedule fits the training set."
    outcome = "fits its training set" if loss < FITTED_LOSS else "needs a longer schedule"
    return (
        f"To judge a regularizer, the baseline's training loss must end under {FITTED_LOSS}. "
        f"It ends at {loss:.2g}, so it {outcome}."
    )


def still_fitting(trials: pd.DataFrame) -> str:
    """A baseline that fits does not show that the schedule suits variants which learn slower."""
    losses = trials[trials.reported].groupby("variant", sort=False).train_loss.mean()
    if not (slow := list(losses.index[losses >= FITTED_LOSS])):
        return f"Every variant ends at a training loss under {FITTED_LOSS}."
    return (
        f"The training loss is still over {FITTED_LOSS} for {', '.join(slow)}, "
        "so a longer schedule could change the ranking."
    )
