"""A speed-up means something only if both sides compute the same."""

from functools import partial

import pytest
import torch
from torch import nn

from benchmarks import plain, precision, scale
from benchmarks.trials import SB, scaled
from paperlib import Data, HFCNet, SBConv2d, SBLinear
from paperlib.runs.paper_training import tune_model
from paperlib.training.step import has_bfloat16


def assert_alike(ours, theirs, inputs):
    with torch.no_grad():
        trained = [[p for p in net.parameters() if p.requires_grad] for net in (ours, theirs)]
        for source, target in zip(*trained, strict=True):
            target.copy_(source)
    outputs = [net(inputs) for net in (ours, theirs)]
    torch.testing.assert_close(*outputs)
    gradients = map(torch.autograd.grad, (output.sin().sum() for output in outputs), trained)
    torch.testing.assert_close(*gradients)


def test_the_tuned_hfc_network_is_the_plain_one(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    torch.manual_seed(0)
    ours = tune_model(HFCNet(width=0.5).double(), torch.device("cpu"))
    assert type(ours.stages[1][0].conv) is not nn.Conv2d
    assert_alike(ours, plain.HFC(0.5).double(), torch.rand(4, 1, 28, 28).double())


@pytest.mark.parametrize("convolution", [False, True])
def test_the_sb_layers_are_the_plain_ones(convolution, monkeypatch):
    torch.manual_seed(0)
    ours = SBConv2d(3, 4, 5, mask="channel") if convolution else SBLinear(3, 4)
    theirs = plain.Branched(nn.Conv2d(3, 40, 5) if convolution else nn.Linear(3, 40))
    mask = torch.rand(40, 10, 4) < 0.5
    monkeypatch.setattr(ours, "_draw_mask", mask.view)
    monkeypatch.setattr(torch, "bernoulli", mask.view_as)
    inputs = torch.randn((40, 3, 12, 12) if convolution else (40, 3))
    assert_alike(ours.double(), theirs.double(), inputs.double())


def test_the_rivals_switches_change_no_result():
    def weights_after_two_steps(switches):
        torch.manual_seed(0)
        model, batch = plain.HFC(1 / 16), (torch.rand(8, 1, 28, 28), torch.arange(8))
        start = nn.utils.parameters_to_vector(model.parameters()).detach()
        step = plain.loop(model, SB.recipe, batch, switches=switches)
        step(), step()
        return torch.cat([weight.detach().flatten() for weight in model.parameters()]) - start

    slow, fast = map(weights_after_two_steps, [(), ("channels-last", "fused")])
    assert slow.dist(fast) < 0.05 * slow.norm()


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="needs bfloat16")
def test_the_table_of_precisions_has_a_row_with_intervals(monkeypatch, capsys, tmp_path):
    tiny = scaled(SB, 1 / 32, Data("mnist", 256, 200), epochs=1)
    monkeypatch.setattr(precision, "CASES", {"tiny": tiny})
    here = partial(precision.run, device="cpu", workers=None, output=tmp_path)
    monkeypatch.setattr(precision, "run", here)
    precision.main()
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| tiny"))
    assert "256 images, 1 epochs" in row and row.count("±") == 3


def test_the_large_store_is_found_whole():
    assert "CPU s" in scale.large_store(3)  # it counts what it reads
