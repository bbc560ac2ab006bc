import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from paperlib import SBConv2d, SBLinear, add_branches, collapse


def small():
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3)]
    return nn.Sequential(*layers).eval()


@pytest.mark.parametrize(
    "options", [{}, {"batch_norm": True}, {"branches": 2, "keep": [0.2, 0.9], "mask": "channel"}]
)
def test_convert_train_collapse(options):
    model, images = small(), torch.randn(6, 2, 4, 4)
    before = model(images)
    branched = add_branches(model, ["0", "3"], **options)
    assert isinstance(branched[0], SBConv2d) and isinstance(branched[3], SBLinear)
    torch.testing.assert_close(branched(images), before)

    branched.train()(images).square().sum().backward()
    torch.optim.SGD(branched.parameters(), 0.01).step()
    assert model(images).equal(before), "the original changed"
    assert not branched.eval()(images).allclose(before)
    model.load_state_dict(collapse(branched).state_dict())
    torch.testing.assert_close(model(images), branched(images))
    assert repr(collapse(branched)) == repr(model)


def test_mobilenet_with_depthwise_and_dense_branches():
    from torchvision.models import mobilenet_v2

    model, images = mobilenet_v2(width_mult=0.25).double(), torch.randn(4, 3, 32, 32).double()
    model(images)
    branched = add_branches(model.eval(), ["features.17.conv.1.0", "classifier.1"])
    torch.testing.assert_close(branched(images), model(images))
    torch.testing.assert_close(collapse(branched).state_dict(), model.state_dict())


def test_a_frozen_layer_stays_frozen():
    branched = add_branches(small().requires_grad_(False), "3")
    for model in (branched, collapse(branched)):
        assert not any(parameter.requires_grad for parameter in model.parameters())


def test_a_layer_used_twice_is_replaced_in_both_places():
    layer = nn.Linear(3, 3)
    branched = add_branches(nn.Sequential(layer, nn.ReLU(), layer), "0")
    assert isinstance(branched[2], SBLinear) and branched[0] is branched[2]


def test_a_transformer_layer_masks_in_training_and_matches_on_its_fast_path():
    model = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True).eval()
    branched, tokens = add_branches(model, ["linear1", "linear2"]), torch.randn(2, 5, 8)
    with torch.no_grad():
        torch.testing.assert_close(branched(tokens), model(tokens))
    assert not branched.train()(tokens).allclose(branched(tokens))


class ReadsWeight(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 3)

    def forward(self, inputs):
        return inputs @ self.head.weight.T


class ReadsWeightIndirectly(ReadsWeight):
    def forward(self, inputs):
        return inputs @ next(self.children()).weight.T


def tied():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize(
    ("build", "name", "message"),
    [
        (small, "33", "no module of that name.*Did you mean '3'.*Allowed: 0, 3"),
        (small, "1", "ReLU.*Allowed: 0, 3"),
        (small, [], "at least one"),
        (tied, "1", "tied"),
        (ReadsWeight, "head", "never calls it"),
        (lambda: nn.MultiheadAttention(4, 2), "out_proj", "never calls it"),
        (lambda: add_branches(small(), "3"), "3", "already"),
        (lambda: prune.identity(nn.Linear(2, 2), "weight"), "", "hooks"),
    ],
)
def test_refusals_name_the_cause(build, name, message):
    with pytest.raises(ValueError, match=message):
        add_branches(build(), name)


def test_a_hidden_read_of_the_weight_fails_rather_than_skipping_the_masks():
    branched = add_branches(ReadsWeightIndirectly(), "head")
    with pytest.raises(AttributeError, match="no single weight in training"):
        branched(torch.randn(2, 3))
