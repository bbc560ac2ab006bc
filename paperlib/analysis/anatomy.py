"""Facts about a network that need no training."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from paperlib.models.hfc import HFCNet


def hfc_parameters(model: HFCNet) -> dict[str, int]:
    """Trainable parameters by the paper's Table 1 categories."""
    kinds = {
        "convolutions": "conv.weight",
        "batch normalization": "norm.bias",
        "branch weights": "branch_weights",
    }
    counts = dict.fromkeys(["convolutions", "capsules", "batch normalization", "branch weights"], 0)
    for name, parameter in model.named_parameters():
        kind = next((kind for kind, ending in kinds.items() if name.endswith(ending)), "capsules")
        counts[kind] += parameter.numel()
    return counts | {"total": sum(counts.values())}


def hfc_branches(model: HFCNet) -> list[dict[str, int]]:
    """Each branch's size, and its receptive field: the pixels that give one output a gradient."""
    image = torch.rand(1, 1, 28, 28, generator=torch.Generator().manual_seed(0), requires_grad=True)
    maps, branches = image, []
    for stage in model.eval().stages:
        maps = stage(maps)
        (gradient,) = torch.autograd.grad(maps[0, :, 0, 0].sum(), image, retain_graph=True)
        field = int(gradient[0, 0].ne(0).any(0).sum())
        branches.append(
            {
                "filters": maps.shape[1],
                "capsule length": maps[0, 0].numel(),
                "receptive field": field,
            }
        )
    return branches


def multiply_adds(model: nn.Module, training: bool) -> int:
    """Those of the convolutions and matrix products, in one forward pass on a 32×32 image."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.train(training)(torch.zeros(2, 3, 32, 32))  # BatchNorm needs two images
    return counter.get_total_flops() // 4
