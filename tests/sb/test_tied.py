"""Tied layers against exact SB with equal branches, and as the study's noise control."""

from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from paperlib import SBConv2d, SBLinear, add_branches, branch_param_groups, collapse
from paperlib.sb.networks import mlp

# A few fair masks are drawn in one way, and all others in another.
KEEPS = [(10, 0.5), (20, 0.5), (4, 0.75), (3, (0.9, 0.5, 0.2))]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def plain_network():
    return nn.Sequential(nn.Conv2d(2, 4, 3, groups=2), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))


@pytest.mark.parametrize(("branches", "keep"), KEEPS)
def test_its_outputs_are_distributed_as_those_of_equal_branches(branches, keep):
    tied, exact = (SBLinear(1, 1, False, branches=branches, keep=keep, tied=x) for x in (1, 0))
    tied.wide.weight.data.fill_(sum(tied.keep))
    exact.wide.weight.data.fill_(1)  # so an output is the number of branches that were kept
    torch.testing.assert_close(tied.branch_weights(), exact.branch_weights())
    ones = torch.ones(40_000, 1)
    shares = [x(ones).round().long()[:, 0].bincount(minlength=21) / 40_000 for x in (tied, exact)]
    torch.testing.assert_close(*shares, atol=0.012, rtol=0)
    torch.testing.assert_close(tied.eval()(ones), exact.eval()(ones))


@pytest.mark.parametrize("mask", ["unit", "channel"])
def test_only_a_channel_mask_is_shared_over_positions(mask):
    maps = SBConv2d(1, 6, 1, mask=mask, tied=True)(torch.ones(8, 1, 5, 5)).flatten(2)
    tokens = SBLinear(1, 6, mask=mask, tied=True)(torch.ones(8, 25, 1)).mT
    for outputs in (maps, tokens):
        noise = outputs / outputs.mean((0, 2), keepdim=True)
        assert (noise.std(2) < 1e-5).all() == (mask == "channel")
        assert noise.std(0).mean() > 0.2 and noise.std(1).mean() > 0.2


def test_batch_norm_comes_before_the_noise():
    layer, tokens = SBLinear(3, 4, batch_norm=True, tied=True), 5 + torch.randn(6, 9, 3)
    rows = nn.functional.linear(tokens, *layer.wide.parameters()).flatten(0, 1)
    normalized = nn.functional.batch_norm(rows, None, None, training=True).view(6, 9, 4)
    kept = 5 * layer(tokens) / normalized
    torch.testing.assert_close(kept, kept.round(), atol=1e-3, rtol=0)
    assert kept.std() > 1


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("mask", ["unit", "channel"])
@pytest.mark.parametrize("shape", [(4, 6, 6), (0, 4, 6, 6), (2, 4, 6, 6)])
def test_unbatched_and_empty_inputs(shape, mask, batch_norm):
    options = {"mask": mask, "batch_norm": batch_norm, "tied": True}
    ours = nn.Sequential(SBConv2d(4, 2, 3, **options), SBLinear(4, 5, **options))
    for training in (True, False):
        assert ours.train(training)(torch.randn(shape)).shape == (*shape[:-3], 2, 4, 5)


@pytest.mark.parametrize("options", [{}, {"batch_norm": True}, {"branches": 2, "keep": [0.2, 0.9]}])
def test_convert_train_save_collapse(options):
    plain, images = plain_network().eval(), torch.randn(6, 2, 4, 4)
    tied = add_branches(plain, "*", tied=True, inputs=images, **options)
    assert tied[3].wide.weight.equal(plain[3].weight) and tied[3].weight.shape == (3, 16)
    torch.testing.assert_close(tied(images), plain(images))

    tied.train()(images).square().sum().backward()
    torch.optim.SGD(tied.parameters(), 0.01).step()
    assert not tied.eval()(images).allclose(plain(images))
    resumed = add_branches(plain, "*", tied=True, inputs=images, **options | {"keep": 0.7})
    resumed.load_state_dict(safetensors.torch.load(safetensors.torch.save(tied.state_dict())))
    assert resumed[3].keep == tied[3].keep
    plain.load_state_dict(collapse(resumed).state_dict())
    torch.testing.assert_close(plain(images), tied(images))


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_it_takes_a_plain_step(optimizer):
    model = add_branches(add_branches(plain_network(), "0"), "3", tied=True)
    free, tied = branch_param_groups(model, 0.1, optimizer, weight_decay=0.5)
    assert set(tied["params"]) == set(model[3].parameters())
    assert (tied["lr"], tied["weight_decay"]) == (0.1, 0.5) and free["lr"] < 0.1


@pytest.mark.parametrize(("branches", "keep"), KEEPS)
def test_a_step_reads_no_value_and_compiles_whole(branches, keep):
    """A CUDA graph forbids reading a value on the host, and so does the meta device."""
    tied = add_branches(plain_network(), "*", branches=branches, keep=keep, tied=True)
    compiled, images = torch.compile(tied, fullgraph=True, backend="eager"), torch.randn(6, 2, 4, 4)
    assert not compiled(images).equal(compiled(images))
    tied.to("meta")(images.to("meta")).sum().backward()


def test_a_half_precision_layer_gives_half_precision():
    layer = SBLinear(3, 4, dtype=torch.bfloat16, tied=True)
    assert layer(torch.ones(2, 3, dtype=torch.bfloat16)).dtype == torch.bfloat16


@pytest.mark.parametrize("variant", ["BN", "baseline"])
def test_the_noise_control_is_the_plain_network_times_binomial_noise(variant):
    """To the bit, from one seed, since the study's records were trained in this form."""
    outputs, images = [], torch.randn(5, 1, 4, 4)

    def times_noise(_, __, y):
        bits = torch.randint(2**10, y.shape).apply_(int.bit_count)
        return y * (bits.double() / 5).float()

    for name in (variant, f"noise+{variant}"):
        torch.manual_seed(1)
        model = mlp((1, 4, 4), 3, 3, name, 1 / 128)
        for layer in model.modules() if name == variant else ():
            if isinstance(layer, nn.BatchNorm1d if variant == "BN" else nn.Linear):
                layer.register_forward_hook(times_noise)
        with torch.autocast("cpu", torch.bfloat16):
            logits = model(images)
        outputs.append([logits, *torch.autograd.grad(logits.sin().sum(), [*model.parameters()])])
    torch.testing.assert_close(*outputs, atol=0, rtol=0)


def test_a_stored_noise_control_loads():
    """Version 0.1 saved it after one step, with an input and its output beside the state dict."""
    path = Path(__file__).parents[1] / "stored" / "state_dicts" / "noise_control.safetensors"
    state = safetensors.torch.load_file(path)
    inputs, outputs = state.pop("inputs"), state.pop("outputs")
    model = mlp((1, 2, 2), 3, 3, "noise+BN", 1 / 256)
    model.load_state_dict(state)
    torch.testing.assert_close(model.eval()(inputs), outputs)
