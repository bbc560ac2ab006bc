"""The layers sit where the SB paper's sections 4.1 to 4.3 put them."""

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from paperlib import SBConv2d, SBLinear, collapse
from paperlib.errors import DataError
from paperlib.runs.networks import NETWORKS
from paperlib.sb import deep_networks as sb_deep
from paperlib.voc import networks as vgg

VARIANTS = ("baseline", "DO", "BN", "DO+BN", "SB", "SB+DO", "SB+BN")
CONTROLS = ("DO+Maxout", "SB+Maxout", "noise", "noise+BN")
BRANCHED_BLOCKS = {"mlp3": [0, 1, 2], "mlp5": [0, 2, 4], "cnn": [0, 1, 2, 3], "cifar_cnn": [4, 5]}
DROPPED_BLOCKS = {"mlp3": [0, 1], "mlp5": [0, 1, 2, 3], "cnn": [2], "cifar_cnn": [4]}


def names_of(model, *kinds):
    return [name for name, module in model.named_modules() if isinstance(module, kinds)]


def multiply_adds(model, training):
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.train(training)(torch.zeros(2, 3, 32, 32))
    return counter.get_total_flops() // 4


def blocks_with(model, *kinds):
    return [int(name.split(".")[0]) for name in names_of(model, *kinds)]


@pytest.mark.parametrize("variant", VARIANTS + CONTROLS)
@pytest.mark.parametrize("network", BRANCHED_BLOCKS)
def test_small_networks(network, variant):
    model = NETWORKS[network]((1, 28, 28), 7, variant=variant, width=1 / 32)
    branched = BRANCHED_BLOCKS[network] * ("SB" in variant or "noise" in variant)
    assert blocks_with(model, SBLinear, SBConv2d) == branched
    assert repr(model).count("tied=True") == len(branched) * ("noise" in variant)
    assert blocks_with(model, nn.Dropout) == DROPPED_BLOCKS[network] * ("DO" in variant)
    normalized = blocks_with(model, nn.BatchNorm1d, nn.BatchNorm2d)
    assert normalized == list(range(len(model))) * ("BN" in variant)
    assert model(torch.randn(3, 1, 28, 28)).shape == (3, 7)


def test_resnet_branches_add_one_convolutions_operations_nine_times_over():
    baseline, branched = (sb_deep.resnet(100, variant) for variant in ("baseline", "SB"))
    assert names_of(branched, SBConv2d) == ["1.53.conv3"]
    plain = multiply_adds(baseline, training=True)
    assert multiply_adds(branched, training=True) - plain == 9 * (64 * 256) * (8 * 8)
    assert multiply_adds(collapse(branched), training=False) == plain


def test_mobilenet_branches_are_its_last_two_depthwise_convolutions():
    model = sb_deep.mobilenet(100, "SB", 0.25)
    depthwise = [name for name in names_of(model, nn.Conv2d, SBConv2d) if "wide" not in name]
    depthwise = [name for name in depthwise if model.get_submodule(name).groups > 1]
    assert names_of(model, SBConv2d) == depthwise[-2:]


def test_vgg_takes_torchvisions_weights_and_computes_what_it_does():
    """On a narrow network with torchvision's layer names."""
    from torchvision.models.vgg import VGG, cfgs, make_layers

    theirs = VGG(make_layers([step if step == "M" else step // 32 for step in cfgs["D"]]))
    theirs.classifier = nn.Sequential(
        nn.Linear(16 * 49, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 128), nn.ReLU()
    )
    images, weights = torch.randn(1, 3, 224, 224), theirs.eval().state_dict()
    ours = vgg.classifier(1 / 32, "SB+DO", 224, weights).eval()
    assert names_of(ours, SBLinear) == ["2.fc7"]
    torch.testing.assert_close(ours[:-1](images), theirs(images))
    sliding = vgg.FCN32s(1 / 32, "SB", 224, weights).eval().trunk(images)
    torch.testing.assert_close(sliding[..., 3, 3], theirs(images))


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_files_that_are_not_vgg_weights_are_refused_and_never_run(tmp_path):
    torch.save(RunsCode(tmp_path / "ran"), tmp_path / "code.pth")
    safetensors.torch.save_file({"x": torch.zeros(1)}, tmp_path / "other.safetensors")
    for name, message in (
        ("code.pth", "more than tensors"),
        ("other.safetensors", "lacks features.0.weight"),
        ("absent.pth", "Can't read"),
    ):
        with pytest.raises(DataError, match=message):
            vgg.load_vgg16_weights(str(tmp_path / name))
    assert not (tmp_path / "ran").exists()
