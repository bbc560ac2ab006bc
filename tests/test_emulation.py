"""Emulated bfloat16 rounds the operands, sums their products precisely, and rounds once."""

import copy

import pytest
import torch
from torch import nn

from paperlib import SBLinear
from paperlib.training.emulation import EmulatedBfloat16

LAYERS = {
    "linear": (lambda: nn.Linear(64, 48), (16, 64)),
    "winograd": (lambda: nn.Conv2d(32, 8, 5, padding=2), (3, 32, 9, 8)),
    "winograd without bias": (lambda: nn.Conv2d(32, 8, 5, padding=2, bias=False), (3, 32, 8, 8)),
    "strided": (lambda: nn.Conv2d(32, 8, 5, stride=2, padding=2), (3, 32, 8, 8)),
}


def output_and_gradients(layer, inputs):
    torch.manual_seed(0)
    outputs = layer(inputs := inputs.detach().requires_grad_())
    arriving = torch.randn(outputs.shape).bfloat16().to(outputs.dtype)
    return outputs, *torch.autograd.grad(outputs, [inputs, *layer.parameters()], arriving)


def emulating(layer, autocast=True):
    def forward(inputs):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast), EmulatedBfloat16():
            return layer(inputs)

    forward.parameters = layer.parameters
    return forward


def share_equal(first, second):
    return (first == second).float().mean()


@pytest.mark.parametrize("name", LAYERS)
def test_outputs_and_gradients_are_the_exact_ones_rounded_once(name):
    torch.manual_seed(1)
    layer, inputs = LAYERS[name][0](), torch.randn(LAYERS[name][1])
    ours = output_and_gradients(emulating(layer), inputs)
    precise = copy.deepcopy(layer).bfloat16().double()
    exact = output_and_gradients(precise, inputs.bfloat16().double())
    assert ours[0].dtype == torch.bfloat16
    for emulated, expected in zip(ours, exact, strict=True):
        # A sum that is next to a tie may round either way. Unrounded operands match half the time.
        assert share_equal(emulated, expected.bfloat16()) > 0.98
        torch.testing.assert_close(emulated.double(), expected, rtol=2**-7, atol=1e-3)


def test_a_branched_layer_gives_what_torchs_own_bfloat16_gives():
    torch.manual_seed(1)
    layer, inputs = SBLinear(64, 48), torch.randn(16, 64)
    ours = output_and_gradients(emulating(layer), inputs)
    with torch.autocast("cpu", torch.bfloat16):
        torchs = output_and_gradients(layer, inputs)
    assert min(map(share_equal, ours, torchs)) > 0.98


def test_code_that_turns_autocast_off_keeps_float32():
    layer, inputs = LAYERS["winograd"][0](), torch.randn(LAYERS["winograd"][1])
    ours = output_and_gradients(emulating(layer, autocast=False), inputs)
    torch.testing.assert_close(ours, output_and_gradients(layer, inputs), atol=0, rtol=0)
