"""The one way that trials are set beside a table of the SB paper."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from paperlib.analysis.plots import COLORS, panels, plot_trials
from paperlib.analysis.stats import Estimate, estimate, paired


def at_best_rate(trials: pd.DataFrame) -> pd.DataFrame:
    """Each variant's reported trials at the rate with its best mean validation score.

    `trials` are one network's on one data set. The test set plays no part. A rate at which some
    seeds diverged loses to one where more finished, since its survivors would flatter it.
    """
    if "rate" not in trials:
        return trials
    scores = trials.groupby(["variant", "rate"]).validation.agg(["count", "mean"])
    best = scores.sort_values(["count", "mean"], ascending=False).groupby("variant").head(1)
    chosen = pd.MultiIndex.from_frame(trials[["variant", "rate"]]).isin(best.index)
    return trials[chosen & trials.reported]


def relative_reduction(trials: pd.DataFrame, variant: str) -> Estimate:
    """The percentage of the baseline's error that `variant` removes, paired by seed."""
    errors = trials.pivot(index="seed", columns="variant", values="error")
    errors = errors.reindex(columns=["baseline", variant])
    return estimate(100 * (1 - errors[variant] / errors["baseline"]))


def comparison(trials: pd.DataFrame, printed: Mapping[str, float], column: str) -> pd.DataFrame:
    """A row per variant. A change is from the baseline, with ours paired by seed."""
    rows = {}
    for variant in dict.fromkeys([*printed, *trials.variant]):
        ours, change = (
            trials[trials.variant == variant],
            paired(trials, column, variant, "baseline"),
        )
        compared = variant != "baseline"
        rows[variant] = {
            "printed": printed.get(variant),
            "printed change": f"{printed[variant] - printed['baseline']:+.2f}"
            if compared and variant in printed
            else "",
            "ours": f"{estimate(ours[column])}",
            "our change": f"{change:+.2f}" if compared else "",
            "n": len(ours),
        } | ({"rate": ", ".join(map(str, ours.rate.unique()))} if "rate" in trials else {})
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("variant")


def plot_comparison(
    trials: pd.DataFrame, printed: Mapping[str, float], column: str, label: str
) -> Figure:
    """The paper's figures and ours in separate panels, since their scales may differ."""
    order = list(dict.fromkeys([*printed, *trials.variant]))
    figure, (left, right) = panels(1, 2, sharex=True)
    left.plot(range(len(printed)), list(printed.values()), "*", color=COLORS[1], ms=10)
    left.grid(axis="x", visible=False)
    plot_trials(right, trials, column, order)
    left.set(title="Printed in the paper", xlabel="variant", ylabel=label)
    right.set(title="Trained here", xlabel="variant", ylabel=label)
    return figure
