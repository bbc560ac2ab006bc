"""Each network as the trainer tunes it, against finite differences.

Fused kernels choose a path by memory layout, and an unusual layout can give wrong gradients with
right outputs.
"""

import copy

import pytest
import torch

from paperlib import Recipe, fit
from paperlib.hfc import CHANGES
from paperlib.runs import networks
from paperlib.runs.paper_training import tune_model

NETWORKS = [
    ("hfc", {"merge": "random"}),
    *(("hfc", {"change": change}) for change in CHANGES),
    *(
        (name, {"variant": variant})
        for name in ("mlp5", "cnn", "cifar_cnn")
        for variant in ("BN", "SB+BN", "noise+BN")
    ),
    ("resnet", {"variant": "SB", "blocks": 1}),
    ("mobilenet", {"variant": "SB"}),
]


@pytest.mark.parametrize(("name", "options"), NETWORKS, ids=str)
def test_the_slope_in_a_random_direction(name, options):
    torch.manual_seed(0)
    shape = (1, 28, 28) if name in ("hfc", "mlp5", "cnn") else (3, 32, 32)
    model = networks.NETWORKS[name](shape, 10, width=0.125, **options).double()
    parameters = list(tune_model(model, torch.device("cpu")).parameters())
    images = torch.rand(6, *shape).double().contiguous(memory_format=torch.channels_last)
    direction = [torch.randn_like(parameter) for parameter in parameters]

    def loss():
        torch.manual_seed(1)  # the same masks each time
        return torch.nn.functional.cross_entropy(model(images), torch.arange(6))

    gradients = torch.autograd.grad(before := loss(), parameters)
    slope = sum((gradient * way).sum() for gradient, way in zip(gradients, direction, strict=True))
    with torch.no_grad():
        torch._foreach_add_(parameters, direction, alpha=1e-10)
        assert ((loss() - before) / 1e-10).item() == pytest.approx(slope.item(), rel=2e-3)


def test_a_narrow_strided_shortcut_in_float32():
    """Double precision, above, does not go through oneDNN."""
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(4, 8, 1, stride=2)
    tuned = tune_model(copy.deepcopy(plain), torch.device("cpu"))
    maps = torch.randn(32, 4, 31, 32)
    plain(maps).square().mean().backward()
    tuned(maps.contiguous(memory_format=torch.channels_last)).square().mean().backward()
    torch.testing.assert_close(tuned.weight.grad, plain.weight.grad)


def test_a_users_model_trains_alike_on_permuted_images():
    class Viewing(torch.nn.Conv2d):
        def forward(self, images):
            return super().forward(images).view(len(images), -1)

    torch.manual_seed(0)
    permuted, labels = torch.rand(64, 16, 16, 3).permute(0, 3, 1, 2), torch.arange(64) % 2
    first, second = (
        fit(lambda: Viewing(3, 8, 1, 2), (x, labels, x, labels), Recipe(epochs=1)).model.weight
        for x in (permuted, permuted.contiguous())
    )
    assert torch.equal(first, second)
