"""Intervals, verdicts, and the files that a notebook saves."""

import errno
import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from scipy.stats import ttest_ind, ttest_rel
from tiny_runs import MLP, run

from paperlib.errors import StoreError
from paperlib.report import (
    Estimate,
    Exhibits,
    audited,
    by_variant,
    color,
    describe,
    difference,
    judged,
    mean,
    panels,
    plot_estimates,
    plot_variants,
    predictions_of,
    shades,
    summary,
)

TRIALS = pd.DataFrame({"variant": [*"aaabb"], "seed": [0, 1, 2, 1, 0], "final": [1, 9, 50, 8, 0]})
SMALLER, NOT = "reproduced, but smaller", "not reproduced (under our recipe)"


def test_an_interval_worked_out_on_paper():
    assert f"{mean([1, 2, 3]):.3f}" == "2.000 ± 2.484"  # t = 4.303, s = 1
    assert f"{mean([5])}" == "5.00" and f"{mean([])}" == ""


@pytest.mark.parametrize("level", [0.9, 0.95])
@pytest.mark.parametrize(("second", "wider"), [([0.9, 2.1, 3.3], 1), ([4, 2, 0.5], 0)])
def test_a_difference_has_the_wider_of_the_paired_interval_and_welchs(second, wider, level):
    first = [1, 2, 4]
    tests = ttest_rel(first, second), ttest_ind(first, second, equal_var=False)
    found = difference(first, second, level)
    assert (found.low, found.high) == pytest.approx(tests[wider].confidence_interval(level))
    assert found.high > tests[1 - wider].confidence_interval(level).high


def test_differences_pair_by_seed():
    values = by_variant(TRIALS, "final")
    found = difference(values["a"], values["b"])
    assert (found.mean, found.n) == (1, 2) and difference(values["a"], values["absent"]).n == 0


def test_a_small_margin_is_not_rounded_to_zero():
    assert f"{Estimate(-0.361, 0.0024, 3):+.2f}" == "-0.36 ± 0.002"
    assert f"{Estimate(1, 0.00003, 3)}" == "1.00 ± 0.00003"
    assert f"{Estimate(1, 1e-16, 3)}" == "1.00 ± 0.00"  # rounding error among equal values


def test_survivors_are_not_averaged():
    assert f"{mean([math.nan, 9, 50])}" == "1 of 3 diverged"
    assert f"{difference([math.nan, 9], [0, 8])}" == "1 of 2 diverged"


@pytest.mark.parametrize(
    ("ours", "sized", "direction_only"),
    [
        (Estimate(-0.3, 0.1, 3), "reproduced", "reproduced"),
        (Estimate(-0.9, 0.1, 5), "reproduced", "reproduced"),
        (Estimate(-0.1, 0.05, 5), SMALLER, "reproduced"),
        (Estimate(-0.1, 0.4, 5), "undecided", "undecided"),
        (Estimate(0.0, 0.1, 5), NOT, "undecided"),
        (Estimate(0.3, 0.1, 5), NOT, NOT),
        (Estimate(-0.3, 0.01, 2), "too few seeds", "too few seeds"),
        (Estimate(math.nan, math.nan, 5, 1), "diverged", "diverged"),
        (Estimate(math.nan, math.nan, 0), "not tested", "not tested"),
    ],
)
def test_verdicts_on_a_printed_difference_of_a_third(ours, sized, direction_only):
    assert judged("", "", -0.33, ours).verdict == sized
    assert judged("", "", 0.33, replace(ours, mean=-ours.mean)).verdict == sized
    assert judged("", "", None, ours, sign=-1).verdict == direction_only
    assert judged("", "", -0.33, ours, tested=False).verdict == "not tested"


def test_an_audit_matches_to_the_papers_digits():
    assert audited("", "", 99.79, 99.7917, 2).verdict == "matches"
    assert audited("", "", 99.79, 99.7917, 3).verdict == "does not match"


def test_predictions_are_the_labels_but_for_an_epochs_mistakes():
    wrong = {"1": {"indices": [], "predictions": []}, "2": {"indices": [0], "predictions": [9]}}
    record = {"wrong": wrong, "epochs": {"best": 1, "final": 2}, "images": {"test": 2}}
    trials = pd.DataFrame({"record": [record]})
    labels = np.array([7, 2, 1])
    assert predictions_of(trials, labels, "final").tolist() == [[9, 2]]
    assert predictions_of(trials, labels).tolist() == [[7, 2]]


def test_the_papers_star_is_on_its_row_and_both_show_where_it_meets_our_dot():
    figure, axes = panels()
    plot_estimates(
        axes, {"DO": Estimate(0, math.nan, 1), "SB": Estimate(1, math.nan, 1)}, {"SB": 1}
    )
    (star,) = (line for line in axes.lines if line.get_marker() == "*")
    assert star.get_xydata().tolist() == [[1, 1]]

    axes.set_axis_off()  # leaves only the marks
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3] / 255
    for name in ("paper", "SB"):
        assert np.isclose(pixels, to_rgb(color(name)), atol=0.2).all(axis=-1).sum() > 15, name


def test_each_shade_is_clearly_darker_than_the_last_and_the_first_shows_on_white():
    lightness = np.array([to_rgb("white"), *(shade[:3] for shade in shades(5))]) @ [0.3, 0.59, 0.11]
    assert np.diff(lightness).max() < -0.1


def test_a_variant_of_the_readers_own_is_unlike_the_papers_variants():
    for name in ("paper", "baseline", "DO", "BN", "DO+BN", "SB", "SB+DO", "SB+BN"):
        assert math.dist(to_rgb(color("mine")), to_rgb(color(name))) > 0.4, name


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    rates = {"baseline": 0.03, "wild": 1e9}
    trials = [
        replace(MLP, recipe=replace(MLP.recipe, rate=rate), seed=seed, labels={"variant": name})
        for name, rate in rates.items()
        for seed in range(2)
    ]
    return run(tmp_path_factory.mktemp("rows"), trials)


def test_divergence_shows_in_the_table_the_figure_and_the_caption(rows):
    assert summary(rows).measured["wild"] == "2 of 2 diverged"
    assert "2 of 2 diverged" in plot_variants(rows).axes[0].get_yticklabels()[0].get_text()
    assert describe(rows).endswith("3 epochs, 2 seeds, 2 of 4 trials diverged")


def test_a_variants_name_is_not_read_as_mathematics(rows):
    figure = plot_variants(rows.replace({"variant": {"wild": r"$\nosuch$"}}))
    figure.draw_without_rendering()
    assert r"$\nosuch$" in figure.axes[0].get_yticklabels()[0].get_text()


def export(rows):
    out = Exhibits(rows)
    out.table(summary(rows), "mine", "Errors.")
    out.figure(plot_variants(rows), "mine", "Errors.")


def test_a_runs_files_share_a_name_that_no_other_run_has(rows, tmp_path, monkeypatch):
    drafts, replace_file = [], Path.replace
    monkeypatch.setenv("PAPERLIB_OUTPUT", str(tmp_path))
    monkeypatch.setattr(
        Path, "replace", lambda old, new: drafts.append(old) or replace_file(old, new)
    )
    for some in (rows, rows[:2]):
        export(some)
    files = list(tmp_path.glob("*/*"))
    assert len(files) == len(set(drafts)) == 8 and len({path.stem for path in files}) == 2
    assert all(str(os.getpid()) in draft.name for draft in drafts)


def test_a_full_disk_leaves_the_earlier_export_whole(rows, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("PAPERLIB_OUTPUT", str(tmp_path))
    export(rows)
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="space"):
        export(rows)
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*/*")}
