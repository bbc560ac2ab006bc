"""StochasticBranch layers (SB paper, section 3.1)."""

import copy
import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Size2d = int | tuple[int, int]


def _keep_per_branch(branches: int, keep: float | Sequence[float]) -> tuple[float, ...]:
    if isinstance(branches, bool) or not isinstance(branches, Integral) or branches < 1:
        raise ValueError(f"branches must be a whole number of at least 1, not {branches!r}.")
    given = torch.as_tensor(keep, dtype=torch.float64, device="cpu")
    if given.ndim and given.shape != (branches,):
        raise ValueError(f"keep has {given.numel()} values: give one, or {branches} (per branch).")
    if not ((given > 0) & (given <= 1)).all():
        raise ValueError(f"keep is the chance of keeping a branch: use 0 < keep <= 1, not {keep}.")
    return tuple(given.expand(branches).tolist())


class StochasticBranch(nn.Module):
    """What both layers share.

    All branches live in one plain layer, `wide`. Its outputs are ordered (group, branch, unit),
    which keeps the groups of a grouped convolution apart.
    """

    keep_chance: Tensor

    def __init__(
        self,
        wide: nn.Linear | nn.Conv2d,
        keep: tuple[float, ...],
        norm: type[nn.BatchNorm1d] | type[nn.BatchNorm2d] | None,
        mask: str,
    ) -> None:
        super().__init__()
        if mask not in ("unit", "channel"):
            raise ValueError(f"mask must be 'unit' or 'channel', not {mask!r}.")
        like: dict[str, Any] = {"device": wide.weight.device, "dtype": wide.weight.dtype}
        self.branches, self.keep, self.mask = len(keep), keep, mask
        self.groups: int = getattr(wide, "groups", 1)
        self.wide = wide
        self.norm = norm(len(wide.weight), **like) if norm else None
        self.register_buffer("keep_chance", None, persistent=False)
        self._byte_per_draw = all((256 * chance).is_integer() for chance in keep)
        self.register_load_state_dict_post_hook(StochasticBranch._fill_chances)
        self.reset_parameters()

    def _fill_chances(self, *_: Any) -> None:
        """Also runs after loading, since a layer made on the meta device has no values."""
        self.keep_chance = self.wide.weight.new_tensor(self.keep)[:, None]

    def _by_branch(self, tensor: Tensor) -> Tensor:
        """A tensor with a row per wide output, viewed as (group, branch, unit, rest)."""
        return tensor.unflatten(0, (self.groups, self.branches, -1))

    def _shares(self, like: Tensor) -> Tensor:
        """1 / (pN) for each wide output, shaped to multiply `like`."""
        shares = 1 / (self.keep_chance * self.branches)
        units = len(like) // (self.groups * self.branches)
        return shares.expand(self.groups, -1, units).reshape(-1, *[1] * (like.ndim - 1))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Give each branch torch's default initialization, divided by pN."""
        self._fill_chances()
        self.wide.reset_parameters()
        for parameter in self.wide.parameters():
            parameter.mul_(self._shares(parameter))
        if self.norm is not None:
            self.norm.reset_parameters()
            self.norm.weight.copy_(self._shares(self.norm.weight).sqrt())

    @torch.no_grad()
    def _imitate(self, plain: nn.Linear | nn.Conv2d) -> None:
        """Set every branch to W / (pN), so that evaluation equals `plain` (section 4.3)."""
        for name, ours in self.wide.named_parameters():
            theirs = getattr(plain, name)
            self._by_branch(ours).copy_(theirs.unflatten(0, (self.groups, 1, -1)))
            ours.mul_(self._shares(ours)).requires_grad_(theirs.requires_grad)
        if self.norm is not None:
            self.norm.weight.fill_(math.sqrt(1 + self.norm.eps))

    def branch_weights(self) -> Tensor:
        """The weights as (branches, *the plain layer's weight shape)."""
        return self._by_branch(self.wide.weight).transpose(0, 1).flatten(1, 2)

    def _collapsed(self) -> tuple[Tensor, Tensor | None]:
        """Eq. 4's weight and bias, with BatchNorm folded in."""
        weights, bias = self._by_branch(self.wide.weight), self.wide.bias
        scale = self.keep_chance[None]
        if self.norm is not None:
            assert self.norm.running_mean is not None and self.norm.running_var is not None
            gain = self.norm.weight * torch.rsqrt(self.norm.running_var + self.norm.eps)
            offset = -self.norm.running_mean if bias is None else bias - self.norm.running_mean
            bias, scale = offset * gain + self.norm.bias, scale * self._by_branch(gain)
        scale = scale.view(*scale.shape, *[1] * (weights.ndim - 3))
        weight = weights[:, 0] * scale[:, 0]
        for branch in range(1, self.branches):
            weight.addcmul_(weights[:, branch], scale[:, branch])
        if bias is not None:
            bias = (self._by_branch(bias) * self.keep_chance).sum(1, dtype=bias.dtype).flatten()
        return weight.flatten(0, 1), bias

    @torch.no_grad()
    def _plain(self) -> nn.Module:
        """The torch.nn layer that computes what this one does in evaluation."""
        weight, bias = self._collapsed()
        plain = copy.deepcopy(self.wide).train(self.training)
        plain.weight = nn.Parameter(weight, self.wide.weight.requires_grad)
        if bias is not None:
            plain.bias = nn.Parameter(bias, self.wide.bias is None or self.wide.bias.requires_grad)
        size = "out_features" if isinstance(plain, nn.Linear) else "out_channels"
        setattr(plain, size, len(weight))
        return plain

    def __getattr__(self, name: str) -> Any:
        # A parent that reads the weight would skip the masks. That is right in evaluation only.
        if name not in ("weight", "bias"):
            return super().__getattr__(name)
        if self.training:
            raise AttributeError(
                f"{type(self).__name__} has no single {name} in training mode. If a parent module "
                "reads it instead of calling the layer, leave that layer unconverted. Otherwise "
                "use .branch_weights(), .eval() or paperlib.collapse()."
            )
        return self._collapsed()[name == "bias"]

    def _draw_mask(self, shape: Sequence[int]) -> Tensor:
        """Bernoulli(keep) draws of shape (..., branch, unit, trailing positions)."""
        chance = self.keep_chance[..., None]
        if self._byte_per_draw and chance.is_cpu and not torch.compiler.is_compiling():
            # The CPU's generator is slow, so take eight draws from each 64-bit number.
            count = math.prod(shape)
            bits = torch.empty(-(-count // 8), dtype=torch.int64).random_(-(2**63), None)
            draws = bits.view(torch.uint8)[:count].view(*shape)
            return draws.le_((chance.float() * 256 - 1).to(torch.uint8))
        return torch.rand(*shape, device=chance.device) < chance

    def _masked_sum(self, outputs: Tensor) -> Tensor:
        """Eq. 3: (B, leading positions, wide outputs, trailing positions), summed over branches."""
        outputs = outputs.unflatten(2, (self.groups, self.branches, -1))
        shape = list(outputs.shape)
        if self.mask == "channel":
            shape[1] = shape[-1] = 1
        masked = outputs * self._draw_mask(shape).to(outputs.dtype)
        return masked.sum(3, dtype=outputs.dtype).flatten(2, 3)

    def extra_repr(self) -> str:
        keep = self.keep[0] if len(set(self.keep)) == 1 else self.keep
        return f"branches={self.branches}, keep={keep}, mask={self.mask!r}"


class SBLinear(StochasticBranch):
    """`nn.Linear`, split into randomly masked branches: (*, in_features) -> (*, out_features).

    Training sums the branches that are kept (Eq. 3). Evaluation is one plain layer (Eq. 4).

    Args:
        branches: how many branches, N.
        keep: the chance p of keeping a branch; one value, or one per branch.
        batch_norm: normalize each branch before its mask.
        mask: "unit" draws for every output; "channel" draws once per example and feature, and
            shares the draw over any dimensions between them, such as a sequence's tokens.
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
    ) -> None:
        chances = _keep_per_branch(branches, keep)
        wide = nn.Linear(in_features, branches * out_features, bias, device, dtype)
        super().__init__(wide, chances, nn.BatchNorm1d if batch_norm else None, mask)
        self.in_features, self.out_features = in_features, out_features

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return F.linear(input, *self._collapsed())
        leading = input.shape[:-1]
        outputs = self.wide(input.reshape(-1, input.shape[-1]))
        if self.norm is not None:
            outputs = self.norm(outputs)
        rows = (math.prod(leading[:1]), math.prod(leading[1:]))
        summed = self._masked_sum(outputs.view(*rows, outputs.shape[1], 1))
        return summed.view(*leading, self.out_features)


class SBConv2d(StochasticBranch):
    """`nn.Conv2d`, split into randomly masked branches. See `SBLinear` for the added arguments.

    `mask="unit"` draws for each channel and pixel. `mask="channel"` draws for each channel, which
    without BatchNorm lets one convolution per example stand in for N.
    """

    wide: nn.Conv2d

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size2d,
        stride: Size2d = 1,
        padding: str | Size2d = 0,
        dilation: Size2d = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Any = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        branches: int = 10,
        keep: float | Sequence[float] = 0.5,
        batch_norm: bool = False,
        mask: str = "unit",
    ) -> None:
        chances = _keep_per_branch(branches, keep)
        if groups > 0 and out_channels % groups:
            raise ValueError(
                f"out_channels ({out_channels}) must be divisible by groups ({groups})."
            )
        geometry = (kernel_size, stride, padding, dilation, groups)
        wide = nn.Conv2d(
            in_channels, branches * out_channels, *geometry, bias, padding_mode, device, dtype
        )
        super().__init__(wide, chances, nn.BatchNorm2d if batch_norm else None, mask)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.padding = wide.kernel_size, wide.stride, wide.padding
        self.dilation, self.padding_mode = wide.dilation, wide.padding_mode

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return self.wide._conv_forward(input, *self._collapsed())
        if input.ndim == 3:
            return self.forward(input[None])[0]
        if self._mixing_pays(input):
            return self._mix_then_convolve(input)
        outputs = self.wide(input)
        if self.norm is not None:
            outputs = self.norm(outputs)
        batch, _, height, width = outputs.shape
        if outputs.is_contiguous():
            summed = self._masked_sum(outputs.flatten(2)[:, None])
            return summed.view(batch, self.out_channels, height, width)
        summed = self._masked_sum(outputs.flatten(2).mT[..., None])  # channels-last, with no copy
        return summed.view(batch, height, width, self.out_channels).permute(0, 3, 1, 2)

    def _mixing_pays(self, input: Tensor) -> bool:
        """Whether a weight per example is allowed, and not much larger than the wide output."""
        if self.mask != "channel" or self.norm is not None or input.ndim != 4 or not len(input):
            return False
        positions = math.prod(input.shape[2:]) // math.prod(self.stride)
        return self.wide.weight[0].numel() <= 2 * self.branches * positions

    def _mix_then_convolve(self, input: Tensor) -> Tensor:
        """Sum each example's kept weights, and make each example a group of one convolution."""
        wide = self.wide
        weights = self._by_branch(wide.weight).flatten(3).transpose(1, 2).flatten(0, 1)
        masks = self._draw_mask([len(input), 1, *self._by_branch(wide.weight).shape[:3], 1])
        masks = masks[:, 0, ..., 0].to(weights.dtype)  # (B, group, branch, unit)
        mode = "constant" if wide.padding_mode == "zeros" else wide.padding_mode
        padded = F.pad(input, wide._reversed_padding_repeated_twice, mode)
        size, outputs = 32 if input.is_cpu else len(input), []  # 32 weights stay in a CPU's cache
        for maps, mask in zip(padded.split(size), masks.split(size), strict=True):
            by_unit = mask.permute(1, 3, 0, 2).flatten(0, 1).contiguous()
            mixed = torch.bmm(by_unit, weights).transpose(0, 1).reshape(-1, *wide.weight.shape[1:])
            bias = wide.bias
            if bias is not None:
                bias = (mask * self._by_branch(bias)).sum(2).flatten()
            geometry = (wide.stride, 0, wide.dilation, len(maps) * self.groups)
            joined = F.conv2d(maps.flatten(0, 1), mixed, bias, *geometry)
            outputs.append(joined.unflatten(0, (len(maps), -1)))
        return torch.cat(outputs)
