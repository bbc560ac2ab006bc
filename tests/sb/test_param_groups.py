"""How far an optimizer moves the collapsed weight, measured against a plain layer's."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from benchmarks import branch_step
from paperlib import SBLinear, add_branches, branch_param_groups, collapse, load_dataset

OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


@pytest.fixture(scope="module")
def batches():
    mnist = load_dataset("mnist")
    images = F.avg_pool2d(mnist.train_images[:1280] / 255, 2).flatten(1)
    return list(zip(images.split(64), mnist.train_labels[:1280].split(64), strict=True))


def plain_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(196, 32), nn.ReLU(), nn.Linear(32, 10))


def distance(model, optimizer, batches):
    before = collapse(model)[0].weight
    for images, labels in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return (collapse(model)[0].weight - before).norm().item()


@pytest.mark.parametrize("steps", [1, 20])
@pytest.mark.parametrize(("branches", "keep"), [(10, 0.5), (30, 0.5), (4, (1, 0.9, 0.8, 0.4))])
@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_the_collapsed_weight_moves_about_as_far_as_a_plain_one(
    name, branches, keep, steps, batches
):
    make, plain, some = OPTIMIZERS[name], plain_network(), batches[:steps]
    evened = add_branches(plain, "0", branches=branches, keep=keep)
    naive = copy.deepcopy(evened)
    unit = distance(plain, make(plain.parameters(), 1e-3), some)
    assert distance(naive, make(naive.parameters(), 1e-3), some) > 2 * unit
    moved = distance(evened, make(branch_param_groups(evened, 1e-3, name)), some)
    assert moved / unit == pytest.approx(1, abs=0.15 if name == "sgd" else 0.25)


@pytest.fixture(scope="module")
def image_batches():
    return branch_step.mnist_batches(steps=20, size=64)


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("layer", branch_step.LAYERS)
@pytest.mark.parametrize("kind", branch_step.KINDS)
@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_the_outputs_move_within_a_quarter_of_a_plain_layers_at_any_keep(
    name, kind, layer, batch_norm, image_batches
):
    seeds = 3 if layer == "new" else 1  # a new layer starts from other weights than the plain one
    ratios = branch_step.ratios(image_batches, name, kind, layer, batch_norm, False, seeds)
    assert ratios == pytest.approx({0.1: 1, 0.3: 1, 0.9: 1}, abs=0.25)


@pytest.mark.parametrize(("name", "new", "converted"), [("sgd", 12.5, 2.5), ("adam", 9.402, 4.204)])
def test_only_a_new_weight_under_batch_norm_is_slowed_further(name, new, converted):
    def slowed(layer):
        groups = branch_param_groups(copy.deepcopy(layer), 1, name)
        return [1 / group["lr"] for group in groups for _ in group["params"]]

    layer = add_branches(nn.Linear(3, 2), "", batch_norm=True, inputs=torch.randn(4, 3))
    assert slowed(layer) == pytest.approx([converted] * 4, abs=1e-3)
    layer.reset_parameters()
    for fresh in (layer, SBLinear(3, 2, batch_norm=True)):
        assert slowed(fresh) == pytest.approx([new, *[converted] * 3], abs=1e-3)


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_weight_decay_shrinks_a_new_layer_with_batch_norm_alike(name):
    layer = SBLinear(3, 2, batch_norm=True)
    expected = [0.95 * parameter.detach() for parameter in layer.parameters()]
    for parameter in layer.parameters():
        parameter.grad = torch.zeros_like(parameter)
    OPTIMIZERS[name](branch_param_groups(layer, 0.1, name, weight_decay=0.5)).step()
    torch.testing.assert_close(list(layer.parameters()), expected)


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_weight_decay_shrinks_every_layer_alike(name):
    plain = plain_network()
    branched = add_branches(plain, "0")
    for parameter in branched.parameters():
        parameter.grad = torch.zeros_like(parameter)
    OPTIMIZERS[name](branch_param_groups(branched, 0.1, name, weight_decay=0.5)).step()
    expected = {key: 0.95 * value for key, value in plain.state_dict().items()}
    torch.testing.assert_close(dict(collapse(branched).state_dict()), expected)


def test_the_optimizers_own_weight_decay_is_not_overridden():
    groups = branch_param_groups(add_branches(plain_network(), "0"), 0.1, "adamw")
    optimizer = torch.optim.AdamW(groups, weight_decay=0.3)
    assert [group["weight_decay"] for group in optimizer.param_groups] == [0.3, 0.3]


def test_an_unknown_optimizer():
    with pytest.raises(ValueError, match="Did you mean 'adamw'"):
        branch_param_groups(plain_network(), 0.1, "AdamW")
