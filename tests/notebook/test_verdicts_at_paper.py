"""At `paper`, the pages of SB's Tables 2 to 7 and Figure 5 judge the reader's run.

Each page's own cells run, but made-up records take the place of training.
"""

import math
from functools import cache
from pathlib import Path

import matplotlib
import nbformat
import pytest

from paperlib import choose
from paperlib.report import Exhibits
from paperlib.runs.rows import rows

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
FIGURE_5 = "sb_fig5_branch_count"
# The paper's test errors, and then its scores.
ERRORS = {
    "sb_table2": {
        **{"baseline": 14.53, "DO": 13.92, "BN": 11.99, "DO+BN": 12.00},
        **{"SB": 13.84, "SB+DO": 13.82, "SB+BN": 11.83},
    },
    "sb_table3": {"baseline": 60.68, "DO": 59.63, "SB": 56.14, "SB+DO": 55.24},
    "resnet": {"baseline": 24.29, "DO": 24.28, "SB": 23.41},
    "mobilenet": {"baseline": 27.82, "DO": 27.63, "SB": 27.16},
    FIGURE_5: {"baseline": 15, "2 branches": 15, "4 branches": 14, "8 branches": 13},  # made up
}
SCORES = {
    "sb_table5": {"baseline": 84.47, "DO": 85.54, "SB": 86.19, "SB+DO": 86.50},
    "sb_table6": {"baseline": 70.17, "DO": 70.36, "SB": 71.41},
    "sb_table7": {"baseline": 62.72, "DO": 62.84, "SB": 63.34},
    **{name: {v: 100 - error for v, error in own.items()} for name, own in ERRORS.items()},
}
CLAIMS = {
    **{"sb_table2": 3, "sb_table3": 8, FIGURE_5: 1, "sb_table4": 3},
    **{"sb_table5": 5, "sb_table6": 3, "sb_table7": 3},
}
TABLES = [name for name in CLAIMS if name != FIGURE_5]
every_page = pytest.mark.parametrize("name", CLAIMS)


def record_of(trial, score):
    """As much of a record as a page reads. A score of NaN makes one that diverged."""
    epochs = [] if math.isnan(score) else [1, 2]
    history = {
        "epoch": epochs,
        "train_loss": [10 - score / 10 for _ in epochs],
        "test_score": [score for _ in epochs],
        "validation_score": [score for _ in epochs],
        "validation_loss": [1 for _ in epochs],
    }
    return {
        "key": trial.key(),
        "spec": {"options": trial.net.options, "recipe": {}},
        "data": {"name": trial.data.name, "complete": True},
        "images": {"train": 500},
        "metric": "made up",
        "environment": {"precision": "float32"},
        "diverged": not epochs,
        "epochs": {"final": 2} if epochs else {},
        "history": history,
    }


@cache
def opened(name):
    """What a page's cells define before the reader's run, and the source of that run."""
    names = {}
    for cell in nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells:
        if "your-run" in cell.metadata.get("tags", ()):
            return names, cell.source
        if cell.cell_type == "code":
            exec(cell.source, names)


@pytest.fixture
def your_run(monkeypatch):
    """Run a page's "Your run" with the paper's scores, moved by `shifts`, and seeds that agree."""
    tables = {}
    verdicts = {}

    def keep_table(_, table, name, caption):
        tables[name] = table

    def keep_claims(_, claims):
        verdicts.update({claim.id: claim.verdict for claim in claims})

    monkeypatch.setattr(Exhibits, "figure", lambda *_: None)
    monkeypatch.setattr(Exhibits, "table", keep_table)
    monkeypatch.setattr(Exhibits, "claims", keep_claims)

    def run(name, shifts=None, **parameters):
        def score(trial):
            stated = SCORES[trial.net.name if name == "sb_table4" else name][trial.variant]
            return stated + (shifts or {}).get(trial.variant, 0) + 0.01 * trial.seed

        def get(trials):
            return rows(trials, [record_of(trial, score(trial)) for trial in trials])

        names, source = opened(name)
        tables.clear()
        verdicts.clear()
        plan, _ = choose(names["PROFILES"], {"profile": "paper", **parameters})
        exec(source, names | {"choose": lambda *_: (plan, get)})
        return verdicts, tables.get(f"{name}_layout")

    with matplotlib.rc_context():  # the pages set their style
        yield run


@every_page
def test_a_run_a_little_better_than_the_papers_reproduces_every_claim(your_run, name):
    verdicts, _ = your_run(name, {"baseline": -0.2, "DO": -0.1})
    assert list(verdicts.values()) == ["reproduced"] * CLAIMS[name]


@every_page
def test_a_run_in_which_branches_hurt_does_not(your_run, name):
    verdicts, _ = your_run(name, dict.fromkeys(["SB", "SB+DO", "SB+BN", "8 branches"], -9))
    on_branches = {verdict for key, verdict in verdicts.items() if "SB" in key or "fig5" in key}
    assert on_branches == {"not reproduced (under our recipe)"}


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("sb_table2", ("SB", "the paper"), "13.84 / 0.14"),
        ("sb_table2", ("SB", "measured"), "12.82 / 0.02"),
        ("sb_table3", ("measured", "SB"), "55.12 ± 0.02"),
        ("sb_table4", (("MobileNetV2", "SB"), "the paper"), "27.16 / 0.32"),
        ("sb_table4", (("MobileNetV2", "SB"), "measured"), "26.14 / 0.02"),
        ("sb_table5", ("SB", "validation set, measured"), "87.21 / 0.02"),
        ("sb_table6", ("measured", "SB"), "72.42 ± 0.02"),
        ("sb_table7", ("measured", "SB"), "64.35 ± 0.02"),
    ],
)
def test_the_papers_table_stands_beside_the_readers(your_run, name, cell, expected):
    _, table = your_run(name, {"SB": 1})
    assert table.loc[cell] == expected


@every_page
@pytest.mark.parametrize("smaller", [{"epochs": 2}, {"dataset": "mine"}])
def test_a_smaller_run_or_one_on_other_data_gets_no_verdict(your_run, name, smaller):
    assert your_run(name, **smaller) == ({}, None)


@pytest.mark.parametrize("name", ["sb_table2", "sb_table3"])
def test_tuned_learning_rates_get_the_papers_table_but_no_verdict(your_run, name):
    verdicts, table = your_run(name, rates="0.01,0.03")
    assert not verdicts and table is not None


@pytest.mark.parametrize("name", [name for name in TABLES if name != "sb_table4"])
def test_nothing_is_tested_where_dropout_helps_in_the_paper_but_not_in_the_run(your_run, name):
    verdicts, _ = your_run(name, {"DO": -2})
    assert set(verdicts.values()) == {"not tested"}


@every_page
def test_one_seed_or_a_diverged_trial_is_named_as_such(your_run, name):
    verdicts, _ = your_run(name, {"SB": math.nan, "8 branches": math.nan})
    assert "diverged" in verdicts.values()
    verdicts, _ = your_run(name, trials=1)
    assert set(verdicts.values()) == {"too few seeds"}


@pytest.mark.parametrize("name", TABLES)
def test_claims_about_a_missing_variant_are_not_tested(your_run, name):
    verdicts, _ = your_run(name, variants="baseline,DO")
    assert {verdict for key, verdict in verdicts.items() if "SB" in key} == {"not tested"}
