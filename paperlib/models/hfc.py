"""The branching and merging network (HFC paper, section 2 and Figure 1)."""

import torch
from torch import Tensor, nn

from paperlib.errors import choices
from paperlib.layers.capsules import FilterCapsules
from paperlib.layers.shift_norm import ShiftNorm
from paperlib.layers.winograd import winograd_conv3x3

MERGES = ("equal", "random", "ones")


class ConvBlock(nn.Module):
    """A 3×3 convolution without padding, BatchNorm and ReLU."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        conv = nn.Conv2d(in_channels, out_channels, 3, bias=False)
        nn.init.trunc_normal_(conv.weight, std=0.1, a=-0.2, b=0.2)
        self.conv: nn.Module = conv
        self.norm = ShiftNorm(out_channels)
        self.winograd = False  # the trainer turns this on where it is faster

    def forward(self, maps: Tensor) -> Tensor:
        if self.winograd and isinstance(self.conv, nn.Conv2d):
            maps = winograd_conv3x3(maps.permute(2, 3, 0, 1), self.conv.weight)
            return self.norm(maps.flatten(0, 2)).relu_().view_as(maps).permute(2, 3, 0, 1)
        return self.norm(self.conv(maps)).relu_()


class HFCNet(nn.Module):
    """Images (B, 1, 28, 28) in [0, 1] -> logits (B, classes).

    Args:
        merge: how the three branches are weighted. "equal" is fixed; "random" and "ones" are
            learned, and name the initial weights (section 3.1).
        width: multiplies the number of filters in every convolution.
        classes: the number of logits.
    """

    def __init__(self, merge: str = "equal", width: float = 1.0, *, classes: int = 10) -> None:
        super().__init__()
        if merge not in MERGES:
            raise ValueError(f"Unknown merge {merge!r}. {choices(merge, MERGES)}")
        if not 0 < width < float("inf"):
            raise ValueError(f"width must be above 0 (the paper's is 1), not {width!r}.")
        self.merge, self.width = merge, width
        filters = [1] + [max(1, round((32 + 16 * layer) * width)) for layer in range(9)]
        blocks = [ConvBlock(filters[layer], filters[layer + 1]) for layer in range(9)]
        self.stages = nn.ModuleList(nn.Sequential(*blocks[at : at + 3]) for at in (0, 3, 6))
        self.heads = nn.ModuleList(
            FilterCapsules(filters[depth], (28 - 2 * depth) ** 2, classes) for depth in (3, 6, 9)
        )
        self.branch_weights: Tensor
        if merge == "equal":
            self.register_buffer("branch_weights", torch.ones(3))
        else:
            start = torch.ones(3) if merge == "ones" else torch.empty(3).uniform_(-1, 1)
            self.branch_weights = nn.Parameter(start)
        self.merge_norm = ShiftNorm(3)

    def branch_logits(self, images: Tensor) -> Tensor:
        """Each branch's logits before they are weighted: (B, 3, classes)."""
        if images.shape[1:] != (1, 28, 28) or not images.is_floating_point():
            raise ValueError(
                "HFCNet takes float images of shape (B, 1, 28, 28) in [0, 1], "
                f"not {images.dtype} of shape {tuple(images.shape)}."
            )
        maps, logits = 2 * images - 1, []
        for stage, head in zip(self.stages, self.heads, strict=True):
            maps = stage(maps)
            logits.append(head(maps))
        return torch.stack(logits, dim=1)

    def forward(self, images: Tensor) -> Tensor:
        return self.merge_norm(self.branch_logits(images) * self.branch_weights[:, None]).sum(1)

    def extra_repr(self) -> str:
        return f"merge={self.merge!r}, width={self.width}"
