import copy
from unittest.mock import Mock

import pytest
import torch
from torch.nn import functional as F

from paperlib import FilterCapsules, HFCNet, add_branches, load_dataset
from paperlib.hfc import CHANGES, winograd
from paperlib.hfc.network import ConvBlock
from paperlib.hfc.variants import hfc
from paperlib.hfc.winograd import use_winograd, winograd_conv
from paperlib.runs.paper_training import tune_model


@pytest.fixture(autouse=True)
def seeded_on_one_thread(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("merge", "count"), [("equal", 1_514_187), ("random", 1_514_190), ("ones", 1_514_190)]
)
def test_parameter_count(merge, count):
    assert sum(p.numel() for p in HFCNet(merge).parameters() if p.requires_grad) == count


@pytest.mark.parametrize("change", ["", *CHANGES])
@pytest.mark.parametrize("shape", [(3, 32, 32), (2, 19, 24)])
def test_every_variant_learns_from_every_channel_of_other_images(shape, change):
    model, images = hfc(shape, 4, change, width=0.1), torch.rand(3, *shape, requires_grad=True)
    logits = model(images)
    F.cross_entropy(logits, torch.arange(3)).backward()
    assert logits.shape == (3, 4) and images.grad.abs().sum((0, 2, 3)).all()


def test_capsules_equal_the_formula_written_out():
    layer, maps = FilterCapsules(3, 4, classes=5).double(), torch.randn(6, 3, 2, 2).double()
    torch.nn.init.normal_(layer.norm.bias)
    vectors, expected = maps.flatten(2), torch.zeros(6, 5).double()
    for position in range(4):
        capsules = sum(
            vectors[:, None, at, position] * layer.weight[None, :, at, position] for at in range(3)
        )
        normal = (capsules - capsules.mean()) / (capsules.var(correction=0) + 1e-3).sqrt()
        expected = expected + (normal + layer.norm.bias[position]).relu()
    torch.testing.assert_close(layer(maps), expected, atol=1e-12, rtol=0)


def test_logits_are_the_merged_branch_logits():
    model, images = HFCNet("random", 0.125, classes=4), torch.rand(5, 1, 28, 28)
    weighted = model.branch_logits(images) * model.branch_weights[:, None]
    variance, mean = torch.var_mean(weighted, dim=(0, 2), correction=0, keepdim=True)
    assert weighted.shape == (5, 3, 4)
    torch.testing.assert_close(model(images), ((weighted - mean) / (variance + 1e-3).sqrt()).sum(1))


@pytest.mark.parametrize("output", [(1, 1), (4, 4), (5, 10), (11, 7), (24, 24)])
def test_winograd_equals_direct_convolution(output):
    size = [side + 2 for side in output]
    maps = torch.randn(2, 3, *size, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(5, 3, 3, 3, dtype=torch.float64, requires_grad=True)
    ours = winograd_conv(maps.permute(2, 3, 0, 1), weight).permute(2, 3, 0, 1)
    both = ours, F.conv2d(maps, weight)
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), [maps, weight]) for y in both))


def test_the_tuned_network_is_as_accurate_in_float32_as_it_needs_to_be(monkeypatch):
    exact, images = HFCNet("ones").double(), torch.rand(8, 1, 28, 28)
    tuned = tune_model(copy.deepcopy(exact).float(), torch.device("cpu"))
    assert fast_blocks(tuned, monkeypatch) == 8
    logits = tuned(images), exact(images.double())
    for outputs in logits:
        F.cross_entropy(outputs, torch.arange(8)).backward()
    assert (logits[0] - logits[1]).abs().max() < 1e-3
    ours, theirs = (torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (tuned, exact))
    assert (ours - theirs).norm() < 0.01 * theirs.norm()  # a few ReLUs near zero may flip


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: HFCNet("rand"), "Did you mean 'random'"),
        (lambda: HFCNet(width=0), "above 0"),
        (lambda: HFCNet(classes=0), "classes must be above 0"),
        (lambda: HFCNet(channels=0), "channels must be above 0"),
        (lambda: HFCNet(size=(32, 18)), "size must be above 18"),
        (lambda: FilterCapsules(3, 4)(torch.rand(2, 3, 3, 3)), r"built for .*\(3, 4\)"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


def fast_blocks(model, monkeypatch, autocast=False):
    """How many convolutions of a forward pass go through Winograd."""
    spy = Mock(wraps=winograd_conv)
    with monkeypatch.context() as patch, torch.autocast("cpu", enabled=autocast):
        patch.setattr(winograd, "winograd_conv", spy)
        model(torch.rand(2, 1, 28, 28))
    return spy.call_count


def test_winograd_survives_copying_and_gives_way_to_autocast(monkeypatch):
    model = HFCNet(width=0.5)
    keys, random = list(model.state_dict()), torch.get_rng_state()
    use_winograd(model)
    assert list(model.state_dict()) == keys and torch.get_rng_state().equal(random)
    assert fast_blocks(copy.deepcopy(model), monkeypatch) == 8
    assert fast_blocks(model, monkeypatch, autocast=True) == 0


def test_an_edited_network_computes_the_same_with_winograd(monkeypatch):
    model = add_branches(HFCNet(width=0.5), "stages.2.2.conv", keep=1.0).double()
    model.stages[0][1].conv.bias = torch.nn.Parameter(torch.ones(24).double())
    model.stages[0][2].conv.register_forward_hook(lambda _, __, maps: -maps)
    model.stages[1][0].conv = torch.nn.Conv2d(32, 40, 5, padding=1, bias=False).double()
    model.stages[1][1].norm = torch.nn.GroupNorm(4, 48).double()
    monkeypatch.setattr(ConvBlock, "forward", lambda self, maps: F.gelu(self.norm(self.conv(maps))))
    fast, images = copy.deepcopy(model), torch.rand(3, 1, 28, 28).double()
    use_winograd(fast)
    for network in (model, fast):
        F.cross_entropy(network(images), torch.arange(3)).backward()
    torch.testing.assert_close(fast.state_dict(), model.state_dict())
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (fast, model)))
    assert fast_blocks(fast.float(), monkeypatch) == 4


def test_a_fourth_branch_is_one_line():
    class Deeper(HFCNet):
        depths = (3, 6, 9, 12)

    model, images = Deeper("ones", 0.125), torch.rand(3, 1, 28, 28)
    assert model.branch_logits(images).shape == (3, 4, 10)
    model(images)[:, 0].sum().backward()
    assert model.stages[3][2].conv.weight.grad.any()


def test_the_pretrained_network_is_ready_to_use_and_draws_no_random_number():
    random, mnist = torch.get_rng_state(), load_dataset("mnist")
    network = HFCNet.pretrained()
    assert not network.training and torch.get_rng_state().equal(random)
    assert network(mnist.test_images[:50] / 255).argmax(1).equal(mnist.test_labels[:50])
