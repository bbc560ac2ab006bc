import os
import signal

import numpy as np
import pytest
import torch
from test_fit import ROWS, TABLE
from tiny_runs import outcome
from torch import nn

from paperlib import Recipe, add_branches, compare
from paperlib.errors import SettingsError

RECIPE = Recipe("sgd", 0.1, epochs=3, batch=20)
CELL = """
def make_model():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.5), nn.LayerNorm(8), nn.Linear(8, 2))
def loss(logits, labels):
    return nn.functional.cross_entropy(logits, labels, label_smoothing=0.0)
def augment(rows):
    return rows.flip(1) if torch.rand(()) < 0.2 else rows
"""  # noqa: E501


def plain():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))


def blind():
    model = plain()
    model[0].requires_grad_(False).weight.zero_()
    return model


def test_the_table_is_what_the_trials_gave(tmp_path):
    models = {"blind": blind, "plain": plain, "a&b": lambda: add_branches(plain(), "0")}
    rates = np.array([1e-9, 0.1, 1e30])
    study = compare(models, TABLE, RECIPE, 3, rates, reference="plain", output=tmp_path)
    table, trials = study.table, study.trials[study.trials.reported]
    scores = trials.pivot(index="seed", columns="variant", values="final")
    assert list(table.index) == list(models) and list(scores.index) == [1, 2, 3]
    assert (
        table.accuracy["plain"] == pytest.approx(scores["plain"].mean())
        and table.rate["plain"] == 0.1
    )
    gaps = scores["a&b"] - scores["plain"]
    assert table.difference_high["a&b"] == pytest.approx(
        gaps.mean() + 4.3027 * gaps.sem(), abs=1e-3
    )
    assert table.high.max() <= 100 and np.isnan(table.difference["plain"])
    assert ["majority" in note for note in table.note] == [True, False, False]
    assert study.search.loc["plain", "1e+30"] == "1 of 1 diverged"
    assert table.note["plain"].startswith("diverged in the rate search: at 1e+30")
    assert r"a\&b" in study.to_latex() and len(study.plot().axes) == 2
    searching = study.trials[~study.trials.reported].record
    assert all(record["images"] == {"train": 160, "validation": 40} for record in searching)


def test_a_variant_that_always_diverges_keeps_its_row(tmp_path):
    def exploding():
        model = plain()
        model[0].weight.data.fill_(torch.inf)
        return model

    study = compare({"plain": plain, "wild": exploding}, TABLE, RECIPE, 2, output=tmp_path)
    assert study.table.diverged["wild"] == 2 and np.isnan(study.table.accuracy["wild"])
    assert "rate search" not in study.table.note["wild"]
    assert "2 of 2 diverged" in study.to_latex() and "2 of 2 diverged" in repr(study)
    assert "2 of 2 diverged" in study.plot().axes[0].get_xticklabels()[1].get_text()


def key_of(cell, folder, data=TABLE):
    exec(cell, names := {"nn": nn, "torch": torch})
    recipe = Recipe(epochs=1, loss=names["loss"], augment=names["augment"])
    study = compare({"mine": names["make_model"]}, data, recipe, 1, output=folder)
    return study.trials.record[0]["key"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Dropout(0.5)", "Dropout(0.49)"),
        ("ReLU()", "ReLU6()"),
        ("LayerNorm(8)", "LayerNorm(8, eps=1e-6)"),
        (
            "nn.ReLU(), nn.Dropout(0.5), nn.LayerNorm(8)",
            "nn.LayerNorm(8), nn.ReLU(), nn.Dropout(0.5)",
        ),
        ("Linear(8, 2)", "Linear(8, 2).requires_grad_(False)"),
        ("smoothing=0.0", "smoothing=0.01"),
        ("return nn.functional", "return 2 * nn.functional"),
        ("flip(1)", "roll(1, 1)"),
    ],
)
def test_an_edit_trains_anew_and_undoing_it_finds_the_old_result(old, new, tmp_path):
    first, kept = key_of(CELL, tmp_path), outcome(tmp_path)
    assert old in CELL and key_of(CELL.replace(old, new), tmp_path) != first
    assert (
        key_of(CELL, tmp_path) == first
        and outcome(tmp_path)[f"{first}.json"] == kept[f"{first}.json"]
    )


def test_comments_and_names_retrain_nothing_but_other_data_does(tmp_path):
    first = key_of(CELL, tmp_path)
    written = (tmp_path / "records" / f"{first}.json").stat().st_mtime_ns
    assert key_of(CELL.replace("rows", "x").replace("):\n", "):  # why\n"), tmp_path) == first
    assert (tmp_path / "records" / f"{first}.json").stat().st_mtime_ns == written
    assert key_of(CELL, tmp_path, (*TABLE[:2], -ROWS[200:], TABLE[3])) != first


def test_an_interrupt_saves_and_the_next_call_ends_as_if_there_was_none(tmp_path):
    seen = []

    def interrupting(rows):
        if len(rows) == RECIPE.batch:  # in training, not while the code is being identified
            seen.append(1)
            if len(seen) == 14:
                os.kill(os.getpid(), signal.SIGINT)
        return rows + np.random.normal()

    recipe = Recipe("sgd", 0.1, epochs=3, batch=20, augment=interrupting)
    with pytest.raises(KeyboardInterrupt, match="again to go on"):
        compare({"plain": plain}, TABLE, recipe, 1, output=tmp_path / "stopped")
    for folder in ("stopped", "whole"):
        compare({"plain": plain}, TABLE, recipe, 1, output=tmp_path / folder)
    assert len(seen) == 2 * 30 and outcome(tmp_path / "stopped") == outcome(tmp_path / "whole")


def test_a_comparison_keeps_its_precision_on_another_machine(tmp_path, monkeypatch):
    def large():
        return nn.Sequential(nn.Linear(4, 200_000), nn.Linear(200_000, 2))

    data = tuple(part[:8] for part in TABLE)
    for native, seeds in ((True, 1), (False, 2)):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda native=native: native)
        study = compare(
            {"large": large}, data, Recipe(epochs=1), seeds, output=tmp_path, device="cpu"
        )
    assert list(study.trials.precision) == ["bfloat16"] * 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reference": "plane"}, "Did you mean 'plain'"),
        ({"seeds": 0}, "1 or more"),
        ({"rates": [0.1, -1]}, "above 0"),
        ({"models": [plain]}, "names to functions"),
    ],
)
def test_bad_arguments_fail_before_anything_is_written(options, words, tmp_path):
    with pytest.raises(SettingsError, match=words):
        compare(**{"models": {"plain": plain}, "data": TABLE, "output": tmp_path} | options)
    assert not list(tmp_path.iterdir())
