"""The HFC network with one part changed, for the questions that the paper did not ask."""

from torch import Tensor, nn

from paperlib.layers.capsules import PositionCapsules
from paperlib.layers.convert import add_branches
from paperlib.layers.shift_norm import ShiftNorm
from paperlib.models.hfc import HFCNet


class DeepestBranch(nn.Module):
    """The nine convolutions and the last capsules, with no earlier branch."""

    def __init__(self, network: HFCNet) -> None:
        super().__init__()
        self.path = nn.Sequential(*network.stages, network.heads[-1])
        self.norm = ShiftNorm(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.path(2 * images - 1)[:, None])[:, 0]


def changed(network: HFCNet, change: str) -> nn.Module:
    """Apply `change`. The parts it leaves keep their initial weights, so that seeds pair up."""
    if change == "stochastic_branch":
        return add_branches(network, "stages.2.2.conv")  # the last convolution, as in SB's Table 4
    if change == "deepest_branch":
        return DeepestBranch(network)
    for index, head in enumerate(list(network.heads)):
        classes, filters, positions = head.get_parameter("weight").shape
        if change == "position_capsules":
            network.heads[index] = PositionCapsules(filters, positions, classes)
        elif change == "linear_heads":
            linear = nn.Linear(filters * positions, classes, bias=False)
            network.heads[index] = nn.Sequential(nn.Flatten(), linear)
        else:
            raise ValueError(f"Unknown change {change!r}.")
    return network
