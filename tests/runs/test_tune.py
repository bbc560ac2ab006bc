"""The rate search, on made-up validation scores."""

from dataclasses import replace

import pandas as pd
import pytest
from tiny_runs import MLP, mnist

from paperlib import Data, tune
from paperlib.runs.inputs import Inputs


def tuned(scores, rates=(0.01, 0.03, 0.1), beyond=None, base=MLP, **recipe):
    """`scores` has a (score, loss) for each rate, or None if it diverges. Others are unfinished."""
    asked = []

    def row(trial):
        result = scores[trial.recipe.rate]
        score, loss = result or (0, 0)
        history = {"epoch": [1], "validation_score": [score], "validation_loss": [loss]}
        record = {"diverged": not result, "history": history, "epochs": {"final": 1}}
        return trial.variant, trial.recipe.rate, trial.seed, record | {"spec": trial.spec()}

    def get(trials):
        asked.extend(trials)
        rows = [row(trial) for trial in trials if trial.recipe.rate in scores]
        return pd.DataFrame(rows, columns=["variant", "rate", "seed", "record"])

    def trial(_, rate, seed):
        return replace(base, recipe=replace(MLP.recipe, rate=rate, **recipe), seed=seed)

    return *tune(get, trial, {"mine": rates}, [4, 5], beyond and {"mine": beyond}), asked


def test_the_best_rate_wins_and_a_tie_goes_to_the_lower_loss():
    search, reported, _ = tuned({0.01: (98, 0.2), 0.03: (98, 0.1), 0.1: (97, 0.05)})
    assert len(search) == 3 and list(reported.rate) == [0.03] * 2 and list(reported.seed) == [4, 5]


def test_the_search_has_seed_0_whatever_the_seeds_and_never_sees_the_test_set():
    *_, asked = tuned({0.01: (98, 0.2), 0.03: (98, 0.1), 0.1: None})
    assert [(t.seed, t.data.tested) for t in asked] == [(0, False)] * 3 + [(4, True), (5, True)]
    assert set(mnist().split(asked[0].data)) == {"train", "validation"}


def test_a_trial_with_a_variant_label_of_its_own_is_trained_at_one_rate():
    labelled = replace(MLP, labels={"variant": "shown"})
    scores = {0.01: (90, 0.2), 0.03: (91, 0.1), 0.1: (92, 0.1), 0.3: (93, 0.1)}
    _, reported, _ = tuned(scores, beyond=(0.003, 0.3), base=labelled)
    assert list(reported.rate) == [0.3] * 2 and set(reported.variant) == {"shown"}


@pytest.mark.parametrize(("name", "by_class"), [("FashionMNIST", False), ("mine.npz", True)])
def test_only_the_papers_data_is_held_out_from_its_end(name, by_class):
    *_, asked = tuned({}, base=replace(MLP, data=Data(name)))
    assert {trial.data.stratified for trial in asked} == {by_class}


def test_a_loss_of_ones_own_ranks_the_rates_unless_there_is_a_metric():
    scores = {0.01: (95, 0.7), 0.03: (80, 0.4), 0.1: None}
    assert set(tuned(scores, loss=max)[1].rate) == {0.03}
    assert set(tuned(scores, loss=max, metric=max)[1].rate) == {0.01}


@pytest.mark.parametrize(("peak", "tried", "chosen"), [(0.03, 3, 0.03), (1, 4, 0.3), (0, 4, 0.003)])
def test_a_winning_edge_is_passed_by_one_step_once(peak, tried, chosen):
    scores = {rate: (90 - abs(rate - peak), 0.1) for rate in (0.003, 0.01, 0.03, 0.1, 0.3, 1)}
    search, reported, _ = tuned(scores, beyond=(0.003, 0.3))
    assert len(search) == tried and set(reported.rate) == {chosen}


def test_a_metric_that_is_not_a_number_does_not_win():
    scores = {0.01: (float("nan"), 0.1), 0.03: (0.5, 0.4), 0.1: (0.4, 0.4)}
    assert set(tuned(scores, metric=max)[1].rate) == {0.03}


def test_no_seed_is_asked_for_until_the_search_is_done():
    search, reported, asked = tuned({0.01: (98, 0.2), 0.03: (99, 0.1)})
    assert len(search) == 2 and reported.empty and len(asked) == 3


def test_one_rate_needs_no_search_and_if_all_diverge_the_variant_is_still_reported():
    search, reported, _ = tuned({0.1: (98, 0.1)}, rates=[0.1])
    assert search.empty and len(reported) == 2
    assert len(tuned({0.01: None, 0.03: None, 0.1: None})[1]) == 2


def test_each_seed_draws_its_own_images_and_variants_share_them():
    inputs = Inputs({"mnist": mnist()})
    data = replace(MLP.data, balanced=True, redrawn=True)
    first, again, second = (
        inputs.job(replace(MLP, data=data, seed=seed, labels={"variant": name}), "").parts["train"][
            0
        ]
        for seed, name in [(1, "a"), (1, "b"), (2, "a")]
    )
    assert first.equal(again) and not first.equal(second)
