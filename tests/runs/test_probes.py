"""A probe measures a user's own model rightly, or refuses it before the first step."""

import numpy as np
import pytest
from tiny_runs import DATA, run
from torch import nn

from paperlib import Net, Recipe, SBLinear, Trial
from paperlib.errors import SettingsError
from paperlib.training.trainer import Trainer


def layers():
    first = [nn.Flatten(), nn.Linear(784, 12), nn.ReLU(inplace=True), nn.Dropout()]
    return first, [SBLinear(12, 7), nn.ReLU()], nn.Linear(7, 10)


def flat():
    first, second, head = layers()
    return nn.Sequential(*first, *second, head)


def blocks():
    first, second, head = layers()
    return nn.Sequential(nn.Sequential(*first), nn.Sequential(*second), head)


def trunk_and_head():
    model = blocks()
    return nn.Sequential(model[:2], model[2])


@pytest.mark.parametrize("standardize", [False, True])
def test_nesting_does_not_change_what_is_measured(standardize, tmp_path):
    recipe = Recipe(epochs=1, batch=30, standardize=standardize)
    wanted = ("activations", "branch_similarity")
    trials = [
        Trial(make, DATA, recipe, probes=wanted, labels={"variant": make.__name__})
        for make in (flat, blocks, trunk_and_head)
    ]
    record, *others = run(tmp_path, trials).record
    assert all(other["probes"] == record["probes"] for other in others)
    assert np.shape(record["history"]["branch_similarity"]) == (1, 1)

    first, second = record["probes"]["activations"]
    assert (len(first["mean"]), len(second["mean"])) == (12, 7)
    assert sum(first["training_variance"]) > 1.8 * sum(first["test_variance"])  # after Dropout
    images = first["images_by_active_count"]
    assert sum(images) == DATA.test and images[-1] > 0
    assert np.dot(images, range(len(images))) == sum(first["images_active"])


class Custom(nn.Sequential):
    def forward(self, images):
        return self[0](self[1](images.flatten(1)).relu())


def shared_relu():
    relu = nn.ReLU()
    dense = [nn.Linear(784, 5), relu, nn.Linear(5, 5), relu, nn.Linear(5, 10)]
    return nn.Sequential(nn.Flatten(), *dense)


REFUSED = {
    "its own forward": lambda: Custom(nn.Linear(5, 10), nn.Linear(784, 5)),
    "no hidden layer": lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 10)),
    "a layer on each row": lambda: nn.Sequential(
        nn.Linear(28, 2), nn.ReLU(), nn.Linear(2, 1), nn.Flatten(), nn.Linear(28, 10)
    ),
    "one ReLU for two layers": shared_relu,
    "HFC": Net("hfc", {"width": 1 / 128}),
}


@pytest.mark.parametrize("probe", ["activations", "branch_similarity"])
@pytest.mark.parametrize("kind", REFUSED)
def test_a_model_that_cannot_be_measured_takes_no_step(kind, probe, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "advance", lambda *_: pytest.fail("it trained"))
    with pytest.raises(SettingsError, match=r"neuron_statistics|2 times|no SB layer"):
        run(tmp_path, [Trial(REFUSED[kind], DATA, Recipe(epochs=1), probes=(probe,))])


def test_only_hfc_has_branch_weights(tmp_path):
    with pytest.raises(SettingsError, match="needs an HFCNet"):
        run(tmp_path, [Trial(shared_relu, DATA, Recipe(epochs=1), probes=("branch_weights",))])
