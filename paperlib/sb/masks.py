"""An SB layer's masks: their chances, which its state dict holds, and how to draw them quickly."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn


def precise(tensor: Tensor) -> Tensor:
    """At least float32, since a sum over branches in half precision is off by up to 5%."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def keep_per_branch(branches: int, keep: float | Sequence[float]) -> tuple[float, ...]:
    if isinstance(branches, bool) or not isinstance(branches, Integral) or branches < 1:
        raise ValueError(f"branches must be a whole number of at least 1, not {branches!r}.")
    given = torch.as_tensor(keep, dtype=torch.float64, device="cpu")
    if given.ndim and given.shape != (branches,):
        raise ValueError(f"keep has {given.numel()} values: give one, or {branches} (per branch).")
    if not ((given > 0) & (given <= 1)).all():
        raise ValueError(f"keep is the chance of keeping a branch: use 0 < keep <= 1, not {keep}.")
    return tuple(given.expand(branches).tolist())


def draw_mask(shape: Sequence[int], chance: Tensor, keep: Sequence[float]) -> Tensor:
    """Bernoulli(chance) draws. `keep` is `chance` as numbers, which can be read with no sync."""
    fits_a_byte = all((256 * value) % 1 == 0 for value in keep)
    if fits_a_byte and chance.is_cpu and not torch.compiler.is_compiling():
        # The CPU's generator is slow, so take eight draws from each 64-bit number.
        count = math.prod(shape)
        bits = torch.empty(-(-count // 8), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.uint8)[:count].view(*shape)
        return draws.le_((chance.float() * 256 - 1).to(torch.uint8))
    if chance.is_cuda and len(set(keep)) == 1 and not torch.compiler.is_compiling():
        # One kernel, which writes the type that autocast multiplies in.
        return chance.new_empty(shape, dtype=torch.bfloat16).bernoulli_(keep[0])
    return torch.rand(*shape, device=chance.device) < chance


class DrawsMasks(nn.Module):
    wide: Any
    keep_chance: Tensor  # `keep` as (branch, 1), with the weights' device and dtype

    def __init__(self, keep: tuple[float, ...], mask: str, tied: bool) -> None:
        super().__init__()
        if mask not in ("unit", "channel"):
            raise ValueError(f"mask must be 'unit' or 'channel', not {mask!r}.")
        self.branches, self.keep, self.mask, self.tied = len(keep), keep, mask, tied
        self.register_buffer("keep_chance", None, persistent=False)
        self.register_load_state_dict_pre_hook(DrawsMasks._default_keep)
        self.register_load_state_dict_post_hook(DrawsMasks._fill_chances)

    def _draw_mask(self, shape: Sequence[int]) -> Tensor:
        """mₖ, of shape (..., branch, unit, trailing positions)."""
        return draw_mask(shape, self.keep_chance[..., None], self.keep)

    def _mean_mask(self) -> Tensor:
        """pₖ. A tied layer holds one branch, whose noise has a mean of 1."""
        chance = precise(self.keep_chance)
        return torch.ones_like(chance[:1]) if self.tied else chance

    def _fill_chances(self, *_: Any) -> None:
        """Also runs after loading, since a layer made on the meta device has no values."""
        self.keep_chance = self.wide.weight.new_tensor(self.keep)[:, None]

    def get_extra_state(self) -> Tensor:
        """`keep`, as three float32 rows that sum to it exactly, because MPS has no float64."""
        keep = torch.tensor(self.keep, dtype=torch.float64, device="cpu")
        high = keep.float()
        middle = (keep - high).float()
        return torch.stack([high, middle, (keep - high - middle).float()])

    def set_extra_state(self, state: Tensor) -> None:
        rows = torch.atleast_2d(state.cpu())  # older files have one row, of float64
        self.keep = keep_per_branch(self.branches, rows.double().sum(0).tolist())

    def _default_keep(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """The oldest files have none."""
        state.setdefault(f"{prefix}_extra_state", self.get_extra_state())

    def extra_repr(self) -> str:
        keep = self.keep[0] if len(set(self.keep)) == 1 else self.keep
        tied = ", tied=True" if self.tied else ""
        return f"branches={self.branches}, keep={keep}, mask={self.mask!r}{tied}"
