"""StochasticBranch layers: section 3.1 of the paper, with its activation σ left to the caller."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from paperlib.sb.masks import DrawsMasks, keep_per_branch, precise
from paperlib.sb.mixing import mix_then_convolve, mixing_pays
from paperlib.sb.stand_in import StandIn
from paperlib.sb.tied import tied_forward
from paperlib.sb.wide import Wide

Size = int | tuple[int, ...]


def masked_sum(outputs: Tensor, masks: Tensor, dim: int) -> Tensor:
    """Eq. 3, for training: y = Σₖ mₖ ⊙ (Wₖx + bₖ), with mₖ ~ Bernoulli(pₖ) and k along `dim`."""
    return (outputs * masks.to(outputs.dtype)).sum(dim, dtype=outputs.dtype)


def collapsed_weight(weights: Tensor, keep: Tensor, dim: int) -> Tensor:
    """Eq. 4, for evaluation: Ŵ = Σₖ pₖWₖ, with k along `dim`."""
    (weight, chance), *others = zip(weights.unbind(dim), keep.unbind(dim), strict=True)
    total = weight * chance
    for weight, chance in others:
        total.addcmul_(weight, chance)  # in place, so as not to copy all branches
    return total


class StochasticBranch(DrawsMasks, StandIn):
    """A layer split into N branches, of which branch k is kept with chance pₖ.

    One layer, `wide`, computes all branches. Its outputs are ordered (group, branch, unit), which
    keeps the groups of a grouped convolution apart.
    """

    converted = False  # whether `add_branches` gave it a plain layer's weights

    def __init__(
        self, wide: Any, keep: tuple[float, ...], batch_norm: bool, mask: str, tied: bool
    ) -> None:
        super().__init__(keep, mask, tied)
        self.wide = Wide(wide, 1 if tied else self.branches)
        weight = self.wide.weight
        norm: Any = {4: nn.BatchNorm2d, 5: nn.BatchNorm3d}.get(weight.ndim, nn.BatchNorm1d)
        like = {"device": weight.device, "dtype": weight.dtype}
        self.norm = norm(len(weight), **like) if batch_norm else None
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        if self.tied:
            return tied_forward(self, input)
        if self.training:
            return self._sample(input)  # each kind of layer arranges its outputs for `_masked_sum`
        if self.norm is not None and self.norm.training:  # its statistics are being measured anew
            self._branch_outputs(input.flatten(0, -2) if self.wide.weight.ndim == 2 else input)
        return self.wide.compute(input, *self._collapsed())

    def _branch_outputs(self, input: Tensor) -> Tensor:
        """Wₖx + bₖ for every k. BatchNorm comes before the masks (section 3.3)."""
        outputs = self.wide(input)
        return outputs if self.norm is None else self.norm(outputs)

    def _masked_sum(self, outputs: Tensor) -> Tensor:
        """Eq. 3 with new masks, for (batch, leading positions, wide outputs, trailing ones)."""
        outputs = self.wide.by_branch(outputs, dim=2)
        shape = list(outputs.shape)
        if self.mask == "channel":
            shape[1] = shape[-1] = 1
        return masked_sum(outputs, self._draw_mask(shape), dim=3).flatten(2, 3)

    def _collapsed(self) -> tuple[Tensor, Tensor | None]:
        """Eq. 4's weight and bias, with BatchNorm folded in."""
        by_branch, bias, norm = self.wide.by_branch, self.wide.bias, self.norm
        weights, keep = by_branch(self.wide.weight), self._mean_mask()
        scale = keep[None]
        if norm is not None:
            gain = norm.weight * torch.rsqrt(precise(norm.running_var) + norm.eps)
            offset = (0 if bias is None else bias) - precise(norm.running_mean)
            bias, scale = offset * gain + norm.bias, scale * by_branch(gain)
        scale = scale.view(*scale.shape, *[1] * (weights.ndim - 3))
        weight = collapsed_weight(weights, scale, dim=1).flatten(0, 1).to(weights.dtype)
        if bias is None:
            return weight, None
        return weight, (by_branch(bias) * keep).sum(1).flatten().to(weights.dtype)

    def branch_weights(self) -> Tensor:
        """The weights as (branches, outputs, inputs, *kernel)."""
        weights = self.wide.by_branch(self.wide.weight).transpose(0, 1).flatten(1, 2)
        if self.tied:
            return (weights / sum(self.keep)).expand(self.branches, *weights.shape[1:])
        return weights

    @torch.no_grad()
    def spread(self, plain: Tensor, target: Tensor, power: int = 1) -> None:
        """Fill each branch of `target` with a plain layer's values, divided by (pN)^power."""
        self.wide.by_branch(target).copy_(plain.unflatten(0, (self.wide.groups, 1, -1)))
        target.mul_(self._shares(target) ** power)

    def _shares(self, like: Tensor) -> Tensor:
        """1 / (pN) for each wide output, shaped to multiply `like`."""
        shares = 1 / (self._mean_mask() * self.wide.branches)
        rows = self.wide.by_branch(like).shape[:3]
        return shares.expand(rows).reshape(-1, *[1] * (like.ndim - 1))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Give each branch torch's default initialization, divided by pN."""
        self.converted = False
        self._fill_chances()
        nn.Linear.reset_parameters(self.wide)  # type: ignore[arg-type]  # a convolution's too
        for parameter in self.wide.parameters():
            parameter.mul_(self._shares(parameter))
        if self.norm is not None:
            self.norm.reset_parameters()
            self.norm.weight.copy_(self._shares(self.norm.weight).sqrt())


class SBLinear(StochasticBranch):
    """`nn.Linear`, split into randomly masked branches: (*, in_features) -> (*, out_features).

    Training sums the branches that are kept (Eq. 3). Evaluation is one plain layer (Eq. 4).

    Args:
        branches: how many branches, N.
        keep: the chance p of keeping a branch; one value, or one per branch.
        batch_norm: normalize each branch before its mask.
        mask: "unit" draws for every output; "channel" draws once per example and feature, and
            shares the draw over any dimensions between them, such as a sequence's tokens.
        tied: keep the branches equal, as one weight, which costs about what a plain layer does.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        branches: int = 10,
        keep: float | Sequence[float] = 0.5,
        batch_norm: bool = False,
        mask: str = "unit",
        tied: bool = False,
    ) -> None:
        chances = keep_per_branch(branches, keep)
        wide = nn.Linear(in_features, out_features * (1 if tied else branches), bias, device, dtype)
        super().__init__(wide, chances, batch_norm, mask, tied)
        self.in_features, self.out_features = in_features, out_features

    def _sample(self, input: Tensor) -> Tensor:
        leading = input.shape[:-1]
        outputs = self._branch_outputs(input.reshape(-1, input.shape[-1]))
        rows = (math.prod(leading[:1]), math.prod(leading[1:]))
        summed = self._masked_sum(outputs.view(*rows, outputs.shape[1], 1))
        return summed.view(*leading, self.out_features)


class SBConv(StochasticBranch):
    """A convolution, split into randomly masked branches."""

    plain_type: Any

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: str | Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        branches: int = 10,
        keep: float | Sequence[float] = 0.5,
        batch_norm: bool = False,
        mask: str = "unit",
        tied: bool = False,
    ) -> None:
        chances = keep_per_branch(branches, keep)
        if groups > 0 and out_channels % groups:
            raise ValueError(f"out_channels={out_channels} must be divisible by groups={groups}.")
        sizes = (in_channels, out_channels * (1 if tied else branches), kernel_size)
        settings = (stride, padding, dilation, groups, bias, padding_mode, device, dtype)
        super().__init__(self.plain_type(*sizes, *settings), chances, batch_norm, mask, tied)

    def _sample(self, input: Tensor) -> Tensor:
        if input.ndim == self.wide.weight.ndim - 1:
            return self._sample(input[None])[0]
        if self.mask == "channel" and self.norm is None and mixing_pays(self.wide, input):
            return mix_then_convolve(self.wide, input, self._draw_mask)
        outputs = self._branch_outputs(input)
        (batch, _, *size), channels = outputs.shape, self.wide.template.out_channels
        if outputs.is_contiguous():
            return self._masked_sum(outputs.flatten(2)[:, None]).view(batch, channels, *size)
        summed = self._masked_sum(outputs.flatten(2).mT[..., None])  # channels-last, with no copy
        return summed.view(batch, *size, channels).movedim(-1, 1)


class SBConv1d(SBConv):
    plain_type = nn.Conv1d


class SBConv2d(SBConv):
    """`nn.Conv2d`, split into randomly masked branches. See `SBLinear` for the added arguments.

    `mask="unit"` draws for each channel and pixel, and `mask="channel"` for each channel.
    """

    plain_type = nn.Conv2d


class SBConv3d(SBConv):
    plain_type = nn.Conv3d
