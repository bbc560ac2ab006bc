"""The HFC network with one part changed, for the questions that the paper did not ask."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from paperlib.errors import check_choice
from paperlib.hfc import CHANGES
from paperlib.hfc.network import FilterCapsules, HFCNet, ShiftNorm
from paperlib.sb.convert import add_branches


class PositionCapsules(FilterCapsules):
    """The journal version: each position's channels are a vector, and a logit is a length."""

    def __init__(self, filters: int, positions: int, classes: int = 10) -> None:
        super().__init__(filters=positions, positions=filters, classes=classes)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.linalg.vector_norm(self._capsules(maps.flatten(2).mT.contiguous()), dim=0)


class DeepestBranch(nn.Module):
    """The nine convolutions and the last head, with no earlier branch."""

    def __init__(self, network: HFCNet) -> None:
        super().__init__()
        self.path = nn.Sequential(*network.stages, network.heads[-1])
        self.norm = ShiftNorm(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.path(2 * images - 1)[:, None])[:, 0]


def hfc(shape: Sequence[int], classes: int, change: str = "", **options: Any) -> nn.Module:
    """An `HFCNet` for images of `shape`, with one of `CHANGES` made to it, or none.

    The parts that `change` leaves keep their initial weights, so that seeds pair up.
    """
    network = HFCNet(classes=classes, channels=shape[0], size=(shape[1], shape[2]), **options)
    if not change:
        return network
    check_choice("change", change, CHANGES)
    if change == "stochastic_branch":
        return add_branches(network, "stages.2.2.conv")  # the last convolution, as in SB's Table 4
    if change == "deepest_branch":
        return DeepestBranch(network)
    for index, head in enumerate(network.heads):
        classes, filters, positions = head.get_parameter("weight").shape
        if change == "position_capsules":
            network.heads[index] = PositionCapsules(filters, positions, classes)
        else:
            linear = nn.Linear(filters * positions, classes, bias=False)
            network.heads[index] = nn.Sequential(nn.Flatten(), linear)
    return DeepestBranch(network) if change == "plain_cnn" else network
