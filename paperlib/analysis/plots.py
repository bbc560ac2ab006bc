"""One style for every figure, and the plots that several notebooks draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from paperlib.analysis.stats import estimate

# Okabe and Ito's colour-blind safe palette.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "os^DvPX"
GREY = "#777777"


def use_style() -> None:
    sns.set_theme(
        "paper",
        "whitegrid",
        COLORS,
        font="DejaVu Sans",
        font_scale=1.05,
        rc={
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.formatter.useoffset": False,
            "grid.color": "#e8e8e8",
            "legend.frameon": False,
            "pdf.fonttype": 42,
            "text.parse_math": False,  # a data set's name stays text
        },
    )


def panels(
    rows: int = 1, columns: int = 1, height: float = 3.2, **options: Any
) -> tuple[Figure, Any]:
    """A figure of the standard width, and its axes."""
    figure = Figure(figsize=(9, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def plain_log_ticks(axis: Axis, multiples: Sequence[float] = (1,)) -> None:
    """A log axis's own labels are math text, which our style leaves unparsed."""
    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter(NullFormatter())


def plot_trials(axes: Axes, trials: pd.DataFrame, column: str, order: Sequence[str]) -> None:
    """A dot per trial, and beside the dots each variant's mean with its 95% interval."""
    for position, variant in enumerate(order):
        values = trials.loc[trials.variant == variant, column].to_numpy(float)
        spread = np.linspace(-0.24, -0.04, len(values) + 2)[1:-1]
        label = position == 0
        axes.plot(
            position + spread,
            values,
            "o",
            color=COLORS[0],
            alpha=0.6,
            ms=4,
            label="a trial" if label else None,
        )
        if (mean := estimate(values)).n > 1:
            text = "mean, 95% interval" if label else None
            axes.errorbar(
                position + 0.1,
                mean.mean,
                mean.margin,
                fmt="D",
                color="black",
                ms=4,
                capsize=3,
                label=text,
            )
    axes.set_xticks(range(len(order)), order)
    axes.set_xlim(-0.6, len(order) - 0.4)
    axes.grid(axis="x", visible=False)
    handles, _ = axes.get_legend_handles_labels()
    if handles and not axes.figure.legends:
        axes.figure.legend(handles=handles, loc="outside upper right", ncols=2)


def plot_curves(axes: Axes, trials: pd.DataFrame, column: str, name: str = "{}") -> None:
    """For each variant, the mean over trials at each evaluated epoch, within their range."""
    for index, (variant, group) in enumerate(trials.groupby("variant", sort=False)):
        epochs = group.record.iloc[0]["history"]["epoch"]
        values = np.array([record["history"][column] for record in group.record])
        marker = MARKERS[index] if len(epochs) <= 20 else None
        axes.plot(
            epochs,
            values.mean(0),
            marker=marker,
            ms=4,
            color=COLORS[index],
            label=name.format(variant),
        )
        axes.fill_between(
            epochs, values.min(0), values.max(0), color=COLORS[index], alpha=0.2, lw=0
        )
    axes.set_xlabel("epoch")
    axes.locator_params("x", integer=True)


def gallery(images: np.ndarray, captions: Sequence[str], columns: int = 16) -> Figure:
    """Images (N, H, W) in a grid, dark on white, each above its caption."""
    side, rows = images.shape[1], max(1, -(-len(images) // columns))
    down, across = side + side * columns // 28, side + 2
    figure, axes = panels(height=0.9 + 8.8 * rows * down / (columns * across))
    sheet = np.zeros((rows * down, columns * across))
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        top, left = down * (index // columns), across * (index % columns)
        sheet[top : top + side, left : left + side] = image
        axes.text(left + side / 2, top + side, caption, ha="center", va="top", fontsize=7)
    axes.imshow(sheet, cmap="gray_r", interpolation="nearest")
    axes.set_axis_off()
    return figure
