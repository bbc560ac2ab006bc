"""A result is reused only where its name vouches for its code."""

import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from tiny_runs import HFC, MLP, keys, mnist, outcome, run, trainer
from torch import nn
from torch.nn import functional as F

from paperlib import Data, Net, Recipe, Trial, paths, recorded
from paperlib.errors import DataMissingError, SettingsError, TrainingError
from paperlib.runs import edition
from paperlib.runs.inputs import Inputs
from paperlib.runs.runner import Runner
from paperlib.runs.status import TrialCounter
from paperlib.runs.store import Store


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))


def hidden():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 8), nn.ReLU(), nn.Linear(8, 10))


def doubled(logits, labels):
    return 2 * F.cross_entropy(logits, labels)


OWN = replace(MLP, model=linear)


@pytest.mark.parametrize("trial", [OWN, replace(MLP, recipe=replace(MLP.recipe, loss=doubled))])
def test_a_users_code_is_reused_only_under_its_name(trial, tmp_path):
    names = [None, None, "wider", "deeper", "wider"]
    reused = [run(tmp_path, [trial], run=name).reused.item() for name in names]
    assert reused == [False, False, False, False, True]


def test_under_a_name_the_data_recipe_seed_and_labels_still_count(tmp_path):
    changes = [
        {"seed": 1},
        {"data": replace(OWN.data, train=90)},
        {"recipe": replace(OWN.recipe, rate=0.02)},
        {"recipe": replace(OWN.recipe, branch_step="plain")},
        {"labels": {"variant": "other"}},
    ]
    run(tmp_path, [OWN], run="mine")
    rows = run(tmp_path, [OWN, *(replace(OWN, **change) for change in changes)], run="mine")
    assert list(rows.reused) == [True] + [False] * 5 and len(set(keys(rows))) == 6


def test_a_notebooks_runner_does_not_reuse_a_model_that_may_have_been_edited(tmp_path):
    train = Runner("cpu", workers=None, output=tmp_path, datasets={"mnist": mnist()})
    before, after = (train([replace(OWN, model=model)]) for model in (linear, hidden))
    assert before.train_loss.item() != after.train_loss.item() and not after.reused.item()


def test_two_models_cannot_share_a_name(tmp_path):
    with pytest.raises(SettingsError, match="Give each its labels"):
        run(tmp_path, [OWN, replace(OWN, model=hidden)])


def test_an_interrupt_prints_the_name_that_goes_on(tmp_path):
    def interrupting(inputs):
        if next(steps) == 5:
            signal.raise_signal(signal.SIGINT)
        return inputs

    steps = iter(range(1000))
    trial = replace(OWN, recipe=replace(OWN.recipe, augment=interrupting))
    with pytest.raises(KeyboardInterrupt, match='with run="') as raised:
        run(tmp_path / "stopped", [trial])
    name = re.search(r'run="(\w+)"', str(raised.value))[1]
    run(tmp_path / "stopped", [trial], run=name)
    assert next(steps) == 12  # so none was taken twice
    run(tmp_path / "whole", [trial], run=name)
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "whole")


def test_the_step_of_branches_is_in_the_name_only_of_networks_that_have_them():
    def designs(trial):
        recipes = (replace(trial.recipe, branch_step=step) for step in ("plain", "paper"))
        return {replace(trial, recipe=recipe).design for recipe in recipes}

    assert (len(designs(MLP)), len(designs(HFC))) == (2, 1)


@pytest.fixture
def certified(monkeypatch):
    monkeypatch.setattr(edition, "CERTIFIED", edition.LOADED)


def at_the_plain_step(trial, **changes):
    return replace(trial, recipe=replace(trial.recipe, branch_step="plain", **changes))


def test_only_trials_whose_rates_may_be_corrected_have_a_new_key(certified):
    inputs = Inputs({"mnist": mnist()})
    baseline = replace(MLP, model=Net("mlp3", {"variant": "baseline"}))
    branched_hfc = replace(HFC, model=Net("hfc", {"change": "stochastic_branch"}))
    unbranched = [HFC, at_the_plain_step(baseline), at_the_plain_step(baseline, loss=doubled)]
    corrected = [at_the_plain_step(MLP), at_the_plain_step(OWN), branched_hfc]
    codes = [inputs.code(trial, "mine") for trial in (MLP, OWN, *unbranched, *corrected)]
    assert codes == ["", "6f8f4a61", "", "", "6f8f4a61", "c2", "6f8f4a61c2", "c2"]


@pytest.mark.parametrize("trial", [MLP, OWN])
def test_the_old_corrections_records_and_checkpoints_are_left_alone(trial, tmp_path, monkeypatch):
    trials = [replace(at_the_plain_step(trial), seed=seed) for seed in (0, 1)]
    with monkeypatch.context() as patch:
        patch.setattr("paperlib.runs.inputs.CORRECTION", "")
        finished, unfinished = keys(run(tmp_path, trials, run="mine"))
    store = Store(tmp_path)
    store.record_path(unfinished).unlink()
    store.write_checkpoint(unfinished, trainer(trials[1]).save())
    assert not run(tmp_path, trials, run="mine").reused.any()
    assert store.read(finished) and store.checkpoint_path(unfinished).exists()


def test_figure_3_keeps_its_records_of_the_old_correction(certified, monkeypatch):
    key = "mlp3-37f94cca5733-35914650-1"
    store = Store(paths.results_folder())
    spec = store.read(key)["spec"]
    trial = Trial(Net("mlp3", spec["options"]), Data("mnist"), Recipe(**spec["recipe"]), 1)
    trial = replace(trial, probes=tuple(spec["probes"]))
    assert keys(recorded([trial])) == [key]
    assert TrialCounter(store, None)([trial]).empty
    monkeypatch.setattr("paperlib.runs.inputs.load_dataset", Mock(side_effect=DataMissingError))
    assert TrialCounter(store, None)([trial]).empty


@pytest.mark.parametrize("change", [{"image_size": 14}, {"stand_in": True}])
def test_a_record_answers_only_for_the_images_that_it_was_trained_on(change):
    recipe = Recipe("sgd", 0.01, epochs=30, batch=128, warmup=1, standardize=True)
    network = Net("mlp3", {"variant": "baseline", "width": 1})
    trial = Trial(network, Data("mnist"), recipe, 1, ("activations",))
    assert len(recorded([trial])) == 1
    assert recorded([replace(trial, data=Data("mnist", **change))]).empty


def save_digits(file, shift=0):
    images = mnist().test_images[:60, 0].numpy()
    labels = mnist().test_labels[:60].numpy() % 2
    np.savez(file, x_train=images, y_train=np.roll(labels, shift), x_test=images, y_test=labels)


def test_a_runner_sees_that_its_data_file_was_corrected(tmp_path):
    trial = replace(MLP, data=Data(str(tmp_path / "digits.npz")))
    get = Runner("cpu", workers=None, output=tmp_path)
    reused = []
    for shift in (1, 1, 0):
        save_digits(trial.data.name, shift)
        reused.append(get([trial]).reused.item())
    assert reused == [False, True, False]


def test_status_finds_trials_whose_data_has_another_name_once_it_is_loaded(tmp_path):
    save_digits(tmp_path / "digits.npz")
    for name in (str(tmp_path / "digits.npz"), "MNIST"):
        trial = replace(MLP, data=Data(name, train=60, test=60))
        trained = run(tmp_path, [trial])
        assert keys(TrialCounter(Store(tmp_path), None)([trial])) == keys(trained)


def test_the_shipped_source_is_certified():
    assert edition.LOADED == edition.CERTIFIED, (
        "The code that computes the papers' trials was edited. If test_signature.py passes "
        f'and the edit changes no result, set CERTIFIED = "{edition.LOADED}" in runs/edition.py.'
    )


def test_any_edit_to_the_source_is_a_new_edition_but_windows_line_endings_are_not(tmp_path):
    def hash_after(file, edit):
        path = tmp_path / "paperlib" / file
        path.write_bytes(edit(path.read_bytes()))
        code = "from paperlib.runs.edition import LOADED; print(LOADED)"
        return subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, text=True
        ).strip()

    shutil.copytree(paths.PACKAGE, tmp_path / "paperlib", ignore=shutil.ignore_patterns("mnist"))
    assert hash_after("sb/layers.py", lambda text: text.replace(b"\n", b"\r\n")) == edition.LOADED
    files = ("sb/layers.py", "hfc/augment.py", "training/recipe.py", "data/dataset.py")
    hashes = {hash_after(file, lambda text: text + b"LATE = 1\n") for file in files}
    assert len(hashes - {edition.LOADED}) == 4


def test_an_edition_trains_anew_and_keeps_the_old_record(tmp_path, monkeypatch):
    monkeypatch.setattr(edition, "CERTIFIED", edition.LOADED)
    (shipped,) = keys(run(tmp_path, [MLP]))
    monkeypatch.setattr(edition, "CERTIFIED", "other")
    edited = run(tmp_path, [MLP])
    assert f"_{edition.LOADED}-" in keys(edited)[0] and "_" not in shipped
    assert not edited.reused.item() and len(outcome(tmp_path)) == 2


def test_code_that_changed_after_it_was_loaded_trains_nothing(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SettingsError, match="Restart the kernel"):
        patch.setattr(edition, "source_hash", lambda: "edited")
        run(tmp_path, [MLP])
    monkeypatch.setattr("paperlib.runs.train.LOADED", "a worker's")
    with pytest.raises(TrainingError, match="A worker has other code"):
        run(tmp_path, [MLP])
