import copy
import math
from dataclasses import replace

import pandas as pd
import pytest
from scipy.stats import ttest_1samp

from paperlib import paths
from paperlib.experiments.catalog import plan
from paperlib.experiments.recorded import recorded
from paperlib.experiments.settings import Settings
from paperlib.report import claims
from paperlib.report.frames import describe, is_full_size
from paperlib.report.stats import Estimate, estimate, holm, mean_of, paired
from paperlib.runs.store import Store

TRIALS = pd.DataFrame(
    {"variant": [*"aaabb"], "seed": [0, 1, 2, 1, 0], "final": [1, 9, 50, 8, 0], "diverged": False}
)


@pytest.fixture
def record():
    return copy.deepcopy(recorded("sb_table1")["cpu"].query("reported").record.iloc[0])


def test_intervals_worked_out_on_paper():
    assert f"{estimate([1, 2, 3]):.3f}" == "2.000 ± 2.484"  # t = 4.303, s = 1
    assert f"{estimate([5, math.nan])}" == "5.00" and f"{estimate([])}" == ""
    assert f"{paired(TRIALS, 'final', 'a', 'b')}" == "1.00 ± 0.00"
    assert estimate([1, 2, 4]).p == pytest.approx(ttest_1samp([1, 2, 4], 0).pvalue)
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_a_small_margin_is_not_rounded_to_zero():
    assert f"{Estimate(-0.361, 0.0024, 3):+.2f}" == "-0.36 ± 0.002"
    assert f"{Estimate(1, 0.00003, 3)}" == "1.00 ± 0.00003"
    assert f"{Estimate(1, 1e-16, 3)}" == "1.00 ± 0.00"  # rounding error among equal values


def test_an_accuracy_stays_between_0_and_100():
    assert f"{mean_of(TRIALS[3:].assign(final=[90, 98]), 'final')}" == "94.00 (43.18 to 100.00)"


def test_survivors_are_not_averaged():
    trials = TRIALS.assign(diverged=[True, False, False, False, False])
    assert f"{mean_of(trials[:3], 'final')}" == "1 of 3 diverged"
    assert f"{paired(trials, 'final', 'b', 'a')}" == "1 of 2 diverged"


@pytest.mark.parametrize(
    ("ours", "sized", "direction_only"),
    [
        (Estimate(-0.3, 0.1, 3), claims.REPRODUCED, claims.REPRODUCED),
        (Estimate(-0.9, 0.1, 5), claims.REPRODUCED, claims.REPRODUCED),
        (Estimate(-0.1, 0.05, 5), claims.SMALLER, claims.REPRODUCED),
        (Estimate(-0.1, 0.4, 5), claims.UNDECIDED, claims.UNDECIDED),
        (Estimate(0.0, 0.1, 5), claims.NOT_REPRODUCED, claims.UNDECIDED),
        (Estimate(0.3, 0.1, 5), claims.NOT_REPRODUCED, claims.NOT_REPRODUCED),
        (Estimate(-0.3, 0.01, 2), claims.TOO_FEW, claims.TOO_FEW),
        (Estimate(math.nan, math.nan, 5, 1), claims.DIVERGED, claims.DIVERGED),
        (Estimate(math.nan, math.nan, 0), claims.NOT_RUN, claims.NOT_RUN),
    ],
)
def test_verdicts_on_a_printed_difference_of_a_third(ours, sized, direction_only):
    assert (
        claims.judge(-1, -0.33, ours)
        == sized
        == claims.judge(1, 0.33, replace(ours, mean=-ours.mean))
    )
    assert claims.judge(-1, None, ours) == direction_only


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("spec.options.width", 0.25),
        ("images.train", 50_000),
        ("images.test", 500),
        ("data.complete", False),
        ("data.name", "my-digits"),
        ("spec.edition", "0123abcd"),
    ],
)
def test_what_is_not_full_size(record, path, value):
    assert is_full_size(record)
    *parents, name = path.split(".")
    part = record
    for parent in parents:
        part = part[parent]
    part[name] = value
    assert not is_full_size(record)


def test_added_records_are_judged_with_no_edit_and_small_ones_never(record, tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "results_folder", lambda: tmp_path)
    chosen = Settings(
        "paper", trials=3, seed=40, dataset="mnist", networks="mlp3", variants="baseline,SB"
    )
    for trial in plan("sb_table1", replace(chosen, rates="0.01")):
        spec = replace(trial.spec, data=replace(trial.spec.data, checksum="0" * 8))
        record["history"]["test_score"][-1] = (
            98 + (trial.labels["variant"] == "SB") * spec.seed / 410
        )
        Store(tmp_path).write(record | {"key": spec.key, "spec": spec.as_json()})
    trials = recorded("sb_table1")["paper"]
    gap = paired(trials, "error", "SB", "baseline")
    claim = claims.difference("Table 1", "SB − baseline", -0.32, gap, trials)
    assert (claim.ours, claim.verdict) == ("-0.10 ± 0.01", claims.SMALLER)
    assert claim.scale == describe(trials) and "100 epochs" in claim.scale
    small = trials.assign(full_size=False)
    assert claims.difference("", "", -0.32, gap, small).verdict == claims.NOT_RUN


def test_a_claim_and_a_question_of_our_own_read_as_sentences():
    def read(*fields):
        return claims.sentence(pd.Series(vars(claims.Claim("", *fields))))

    assert read("SB helps", "-0.32", claims.TOO_FEW, "", "-0.51", "n = 1") == (
        "SB helps: printed -0.32; ours -0.51 (n = 1). **Too few seeds.**"
    )
    assert read("Why?", claims.UNPRINTED, claims.NOT_RUN) == "Why? **Not run at full size.**"
    assert read("Is it?", claims.UNPRINTED, "no", "", "+0.20", "n = 5") == (
        "Is it? **No.** Ours: +0.20 (n = 5)."
    )
    assert read("Is it?", claims.UNPRINTED, "no: SB differs") == "Is it? **No: SB differs.**"
