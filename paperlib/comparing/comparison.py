"""What `compare` returns."""

import math
from collections.abc import Callable
from statistics import median_low
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from torch import nn

from paperlib.comparing.bootstrap import margin, unseen_share
from paperlib.errors import SettingsError, TrainingError, check_choice
from paperlib.report import plots, tables
from paperlib.report.summaries import describe
from paperlib.runs.record import Record

_NOTHING = (math.nan,) * 3


def _span(rates: pd.Series) -> str:
    return " to ".join(f"{rate:g}" for rate in sorted({rates.min(), rates.max()}))


def _cell(form: str, mean: float, low: float, high: float) -> str:
    if math.isnan(mean):
        return ""
    if math.isnan(low):
        return f"{mean:{form}}"
    return f"{mean:{form}} ({low:{form}} to {high:{form}})"


class Comparison:
    """`trials` has a row for each variant and seed, with its `draws`; `searched` also by rate."""

    def __init__(
        self,
        trials: pd.DataFrame,
        searched: pd.DataFrame,
        reference: str,
        class_names: tuple[Any, ...],
        load: Callable[[str, Record], nn.Module],
    ) -> None:
        self.trials, self.reference, self.class_names = trials, reference, class_names
        self.reused = int(trials.reused.sum() + searched.reused.sum())
        self._searched, self._load = searched, load
        self._variants: dict[Any, pd.DataFrame] = dict(list(trials.groupby("variant", sort=False)))
        self._quantity = trials.record[0]["metric"]
        rows = {variant: self._row(variant) for variant in self._variants}
        self.table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("variant")

    def _interval(self, scores: np.ndarray, draws: Any, least: float) -> tuple[float, ...]:
        mean, half = scores.mean(), margin(scores, np.stack(draws))
        if self._quantity != "accuracy":  # a metric that never varies has no interval
            return mean, mean - (half or math.nan), mean + (half or math.nan)
        half = np.maximum(half, unseen_share(self.trials.record[0]["images"]["test"]))
        return mean, *np.clip([mean - half, mean + half], least, 100)

    def _row(self, variant: str) -> dict[str, Any]:
        own, base = self._variants[variant], self._variants[self.reference]
        scores, draws = own.final.to_numpy(), own.draws.to_numpy()
        gaps = scores - base.final.to_numpy()
        # If a seed diverged there is no mean, since the survivors' would flatter the variant.
        score = self._interval(scores, draws, 0) if np.isfinite(scores).all() else _NOTHING
        compared = variant != self.reference and np.isfinite(gaps).all()
        gap = self._interval(gaps, draws - base.draws.to_numpy(), -100) if compared else _NOTHING
        rate = median_low(own.rate)
        names = (self._quantity, "low", "high", "difference", "difference_low", "difference_high")
        return dict(zip(names, (*score, *gap), strict=True)) | {
            "rate": rate,
            "train_loss": own.train_loss.mean(skipna=False),
            "seeds": len(own),
            "diverged": int(own.diverged.sum()),
            "note": self._note(own, self._searched[self._searched.variant == variant], rate),
        }

    def _note(self, own: pd.DataFrame, tried: pd.DataFrame, median: float) -> str:
        counts = {
            "diverged": own.diverged.sum(),
            "no better than the majority class": own.at_chance.sum(),
            "scored NaN": (own.final.isna() & ~own.diverged).sum(),
        }
        notes = [f"{count} of {len(own)} {what}" for what, count in counts.items() if count]
        if lost := ", ".join(f"{rate:g}" for rate in sorted({*tried.rate[tried.diverged]})):
            notes.append(f"diverged in the rate search at {lost}")
        if tried.rate.nunique() > 2 and median in (tried.rate.min(), tried.rate.max()):
            notes.append("its rate is at an end of those tried")
        return "; ".join(notes)

    def _by_rate(self, values: Any) -> pd.DataFrame:
        cells = self._searched.assign(cell=values)
        table = cells.groupby(["variant", "rate"]).cell.agg(np.average).unstack()
        return table.reindex(cells.variant.unique()).rename(columns="{:g}".format)

    @property
    def rates(self) -> pd.DataFrame:
        """The rate of each variant under each seed."""
        return self.trials.pivot(index="variant", columns="seed", values="rate")

    @property
    def search(self) -> pd.DataFrame:
        """The seeds' mean validation score by variant and rate. Without a search it is empty."""
        return self._by_rate(self._searched.validation)

    @property
    def search_loss(self) -> pd.DataFrame:
        """Likewise the validation loss."""
        ends = (r["epochs"] and r["history"]["validation_loss"] for r in self._searched.record)
        return self._by_rate([losses[-1] if losses else math.nan for losses in ends])

    @property
    def history(self) -> pd.DataFrame:
        """A row for each variant, seed and evaluated epoch."""
        curves = {(t.variant, t.seed): t.record["history"] for t in self.trials.itertuples()}
        frames = {name: pd.DataFrame(curve) for name, curve in curves.items()}
        return pd.concat(frames, names=["variant", "seed"]).droplevel(-1).reset_index()

    def model(self, variant: str, seed: int = 1) -> nn.Module:
        """That trial's model, as `fit` would return it."""
        own = self._variants[check_choice("variant", variant, self._variants)]
        if (found := own[own.seed == seed]).empty:
            raise SettingsError(f"seed={seed!r} was not trained. Allowed: 1 to {len(own)}.")
        if found.diverged.item():
            raise TrainingError(f"{variant} diverged under seed {seed}, and left no model.")
        return self._load(variant, found.record.item())

    def _text(self) -> tuple[pd.DataFrame, str]:
        """The table for reading, without its empty columns, and its caption."""
        digits = ".2f" if self._quantity == "accuracy" else "#.4g"

        shown = {
            self._quantity: [_cell(digits, *row) for row in self.table.iloc[:, :3].to_numpy()],
            "difference": [_cell(f"+{digits}", *row) for row in self.table.iloc[:, 3:6].to_numpy()],
            "rate": self.trials.groupby("variant").rate.agg(_span),
            "training loss": self.table.train_loss.map("{:.2g}".format).replace("nan", ""),
            "note": self.table.note,
        }
        table = pd.DataFrame(shown, self.table.index)
        unit = " in percent" if self._quantity == "accuracy" else ""
        caption = f"Test {self._quantity}{unit} at the last epoch"
        if len(table) > 1:
            caption += f", and its difference from {self.reference}"
        if self.table.seeds.max() > 1:
            caption += ". Intervals are 95%, over seeds and test examples."
        else:
            caption += ". One seed has no interval, so any difference may be noise."
        caption += f" Trained on {describe(self.trials)}."
        if self.reused:
            caption += f" {self.reused} trial(s) were reused from an earlier call."
        return table.loc[:, table.ne("").any()], caption

    def to_latex(self) -> str:
        return tables.to_latex(*self._text())

    def _repr_html_(self) -> str:
        return tables.to_html(*self._text())

    def __repr__(self) -> str:
        return tables.to_text(*self._text())

    def plot(self) -> Figure:
        """Scores on the left, and on the right differences from the reference, if there are any."""
        unit = " (%)" if self._quantity == "accuracy" else ""
        count = len(self.table)
        labels = [f"test {self._quantity}{unit}", f"difference from {self.reference}"][:count]
        lost = self.table.diverged.map(lambda n: f" ({n} diverged)" if n else "")
        with plots.style():
            figure, (row,) = plots.panels(
                1, len(labels), 1.1 + 0.45 * count, squeeze=False, sharey=True
            )
            for at, (axes, label) in enumerate(zip(row, labels, strict=True)):
                columns = self.table.iloc[:, 3 * at : 3 * at + 3]
                for y, (variant, mean, low, high) in enumerate(columns.itertuples()):
                    axes.plot([low, high], [y, y], lw=2, color=plots.color(variant))
                    axes.plot(mean, y, "o", color=plots.color(variant))
                axes.set_xlabel(label, parse_math=False)
                axes.grid(axis="y", visible=False)
                if at:
                    axes.axvline(0, color=plots.color("baseline"), lw=1.2)
            row[0].set_yticks(range(count), self.table.index + lost, parse_math=False)
            row[0].set_ylim(count - 0.5, -0.5)
        return figure
