"""What notebooks use to show results. docs/experiments.md describes each name."""

from paperlib.report.claims import Claim, all_claims, audited, claims_table, judged
from paperlib.report.exhibits import Exhibits, show_checks, show_claims
from paperlib.report.intervals import Estimate, by_variant, difference, mean
from paperlib.report.plots import (
    color,
    panels,
    plot_estimates,
    plot_mean,
    plot_variants,
    shades,
    use_style,
)
from paperlib.report.summaries import describe, predictions_of, search_table, summary

__all__ = [
    "Claim",
    "Estimate",
    "Exhibits",
    "all_claims",
    "audited",
    "by_variant",
    "claims_table",
    "color",
    "describe",
    "difference",
    "judged",
    "mean",
    "panels",
    "plot_estimates",
    "plot_mean",
    "plot_variants",
    "predictions_of",
    "search_table",
    "shades",
    "show_checks",
    "show_claims",
    "summary",
    "use_style",
]
