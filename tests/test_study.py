"""The study's plan and its choice of rates, on made-up records."""

from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest
from tiny_runs import MLP, campaign, run

from paperlib.experiments import study
from paperlib.experiments.catalog import how_to_run, plan
from paperlib.experiments.sb_claims import positive_control, still_fitting
from paperlib.experiments.settings import Settings
from paperlib.runs.search import expand


def finder(validation, diverges=lambda spec: False, loss=lambda spec: 0.01):
    """`validation` maps a spec to its score. Every test score is absent, so none can be used."""

    def find(trial):
        spec, lost = trial.spec, diverges(trial.spec)
        history = {"epoch": [1], "train_loss": [loss(spec)], "validation_loss": [spec.recipe.rate]}
        return {
            "spec": spec.as_json(),
            "data": {"classes": 10},
            "images": {"validation": 1} if spec.data.validation else {},
            "diverged": int(lost),
            "epochs": {} if lost else {"final": 1},
            "history": history | {"validation_score": [validation(spec)]},
        }

    return find


def rates(find, variant="DO"):
    """Those tried on validation, and those reported."""
    planned = plan("sb_table1", Settings("cpu", dataset="mnist", variants=variant))
    trials = [t for t in expand(planned, find) if t.labels.get("view") != "one rate"]
    tried = [t.spec.recipe.rate for t in trials if t.spec.data.validation]
    return tried, {t.spec.recipe.rate for t in trials if t.reported and not t.pending}


def test_the_best_rate_wins_and_a_tie_goes_to_the_lower_loss():
    assert rates(finder(lambda s: 90 + (s.recipe.rate == 0.03))) == ([0.01, 0.03, 0.1], {0.03})
    assert rates(finder(lambda s: 90 + (s.recipe.rate > 0.02)))[1] == {0.03}


def test_a_winning_edge_is_passed_by_one_step_once():
    assert rates(finder(lambda s: 90 + s.recipe.rate)) == ([0.01, 0.03, 0.1, 0.3], {0.3})
    lower = finder(lambda s: 90 - s.recipe.rate)
    assert rates(lower, "SB+DO") == ([0.005, 0.01, 0.02, 0.0025], {0.0025})


def test_nothing_is_reported_until_the_search_is_done():
    find = finder(lambda s: 90)
    assert not rates(lambda t: None if t.spec.recipe.rate == 0.1 else find(t))[1]


@pytest.mark.parametrize("fault", ["diverges", "loss"])
def test_a_rate_at_which_one_seed_diverged_or_stayed_at_chance_is_passed_over(fault):
    def bad(spec):
        return 2.3 * ((spec.recipe.rate, spec.seed) == (0.03, 4))

    scores = {0.01: 90, 0.03: 95, 0.1: 11}
    assert rates(finder(lambda s: scores[s.recipe.rate], **{fault: bad}))[1] == {0.01}


def test_if_every_rate_diverges_the_variant_is_still_reported():
    assert rates(finder(lambda s: 0, diverges=lambda s: True))[1] == {0.01}


@pytest.mark.parametrize(
    ("gain", "loss", "epochs"), [(1, 0.01, 500), (0, 0.01, 1000), (1, 1.2, 1000)]
)
def test_a_failed_positive_control_doubles_table_3_once_and_not_table_2(gain, loss, epochs):
    find = finder(lambda s: 40 + gain * (s.options["variant"] == "DO"), loss=lambda s: loss)
    for name, expected in (("sb_table3", epochs), ("sb_table2", 15)):
        trials = expand(plan(name, Settings("cpu")), find)
        assert {t.spec.recipe.epochs for t in trials if t.reported} == {expected}


@pytest.mark.parametrize(("loss", "warns"), [(0.01, False), (0.42, True)])
def test_a_control_that_holds_at_another_rate_says_if_the_reported_baseline_underfits(loss, warns):
    def row(variant, rate, validation, train_loss, reported=False):
        record = {
            "spec": {"recipe": {"rate": rate}},
            "images": {} if reported else {"validation": 1},
            "diverged": 0,
            "epochs": {"final": 1},
            "history": {"epoch": [1], "train_loss": [train_loss], "validation_score": [validation]},
        }
        facts = {"rate": rate, "validation": validation, "train_loss": train_loss, "epochs": 12}
        return facts | {
            "variant": variant,
            "reported": reported,
            "diverged": False,
            "record": record,
        }

    search = [row("baseline", 0.1, 54, loss), row("baseline", 0.3, 53, 0.06), row("DO", 0.3, 55, 1)]
    said = positive_control(pd.DataFrame([*search, row("baseline", 0.1, None, loss, True)]))
    assert "the positive control holds" in said
    assert ("training loss of 0.42, so the reported baseline does not fit" in said) == warns
    assert ("does not fit" in said) == warns


def test_the_stages_are_those_of_the_protocol():
    stages = list(study.by_stage(Settings()).values())
    assert [len({t.spec.key + t.cell for t in trials}) for trials in stages] == [
        67,
        3,
        20,
        14,
        20,
        10,
        21,
    ]
    assert Counter(t.labels["view"] for t in stages[0]) == {"one rate": 20, "each tuned": 47}
    searching = [t for t in expand(study.every_stage(Settings()), lambda _: None) if not t.reported]
    assert not any(t.spec.data.tested or t.spec.seed for t in searching)
    assert all(t.spec.seed for trials in stages for t in trials if t.spec.network != "hfc")


def test_each_seed_of_table_3_draws_its_own_images_and_variants_share_them(tmp_path):
    settings = Settings("cpu", dataset="mnist", rates="0.01", trials=2, variants="DO,SB")
    planned = campaign(tmp_path, plan("sb_table3", settings))
    drawn = [planned.inputs.parts(trial.spec)["train"] for trial in planned.rows]
    assert drawn[0][0].equal(drawn[1][0]) and not drawn[0][0].equal(drawn[2][0])
    assert drawn[2][1].bincount().tolist() == [50] * 10


def test_an_estimate_warns_of_a_doubled_schedule_only_where_the_study_may_double_it():
    names = ("sb_table1", "sb_table2", "sb_table3", "pretrained", "table2")
    assert [name for name in names if "doubles" in how_to_run(name)] == ["sb_table3", "pretrained"]


def test_only_reported_variants_that_end_unfitted_are_named():
    trials = pd.DataFrame(
        [
            ("baseline", True, 0.01),
            ("baseline", False, 2.0),
            ("SB", True, 0.05),
            ("SB", True, 0.25),
        ],
        columns=["variant", "reported", "train_loss"],
    )
    assert "over 0.1 for SB, so" in still_fitting(trials)
    assert still_fitting(trials[:3]).startswith("Every variant")


def test_progress_counts_a_step_with_branches_for_more_than_a_plain_one(tmp_path):
    plain = replace(MLP, options=MLP.options | {"variant": "baseline"})
    run(tmp_path, [plain])
    total, done = campaign(tmp_path, [plain, MLP]).work()
    assert done / total == pytest.approx(1 / 8, rel=0.01)  # half of the steps
    total, done = run(tmp_path, [plain, MLP]).work()
    assert done == total
