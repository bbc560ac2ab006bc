"""sb_table1's rival is trained as our variants are, and stands only among comparable trials."""

from dataclasses import replace
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from torch import nn

from paperlib import experiment_of
from paperlib.runs.runner import Runner

PAGE = Path(__file__).parents[2] / "notebooks" / "sb_table1.ipynb"
DEFINITIONS = ("use_style()", "def columns_of", "def ours_like", "def as_rival")


@pytest.fixture(scope="module")
def page():
    """The names that the page defines for its rival."""
    names = vars(experiment_of(PAGE))
    for cell in nbformat.read(PAGE, 4).cells:
        if any(definition in cell.source for definition in DEFINITIONS):
            exec(cell.source.replace("use_style()", ""), names)
    return names


def test_dropout_and_the_identity_as_rivals_repeat_their_rows(page, tmp_path, monkeypatch):
    smoke = page["PROFILES"]["smoke"]
    plan = replace(smoke, recipe=replace(page["SGD"], epochs=1))
    get = Runner(device="cpu", workers=None, output=tmp_path)

    def history(variant, get=get):
        _, rows = page["experiment"](replace(plan, variants=[variant]), get)
        return rows.record.item()["history"]

    def history_of_rival(layer):
        monkeypatch.setitem(page, "GaussianDropout", layer)  # as an edit of its cell would
        return history("DO", lambda trials: get(map(page["as_rival"], trials)))

    assert history_of_rival(page["GaussianDropout"]) not in (history("DO"), history("baseline"))
    assert history_of_rival(nn.Dropout) == history("DO")
    assert history_of_rival(nn.Identity) == history("baseline")


def test_our_trials_stand_beside_a_rival_only_under_our_protocol(page):
    recorded = page["ours"].record[0]

    def count(plan, checksum=recorded["spec"]["data"]["checksum"], search=()):
        """How many of our trials would be shown beside a rival that was trained by `plan`."""

        def untrained(trials):
            specs = [page["as_rival"](trial).spec() for trial in trials]
            for spec in specs:
                spec["data"]["checksum"] = checksum
            return pd.DataFrame(
                {
                    "dataset": "mnist",
                    "network": spec["network"],
                    "seed": spec["seed"],
                    "record": {"spec": spec, "images": recorded["images"]},
                }
                for spec in specs
            )

        _, rival = page["experiment"](replace(plan, variants=["DO"]), untrained)
        return len(page["ours_like"](search, rival))

    cpu = page["PROFILES"]["cpu"]
    assert count(cpu) == 35
    assert count(replace(cpu, networks=["mlp5", "cnn"], seeds=[1])) == 14
    assert count(replace(cpu, seeds=[6])) == 0
    assert count(page["PROFILES"]["quick"]) == 0
    assert count(replace(cpu, width=0.5)) == 0
    assert count(replace(cpu, recipe=replace(cpu.recipe, weight_decay=1e-4))) == 0
    assert count(cpu, checksum="an altered copy") == 0
    assert count(cpu, search=["a tuned learning rate"]) == 0
