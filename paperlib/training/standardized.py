"""A model that carries its own standardization."""

from typing import Any

import torch
from torch import Tensor, nn

from paperlib.errors import SettingsError


def as_numbers(inputs: Tensor) -> Tensor:
    is_image = inputs.dtype == torch.uint8 and inputs.ndim > 2
    return inputs / 256 if is_image else inputs  # as in HFC's code


def measure(inputs: Tensor) -> dict[str, Tensor]:
    """Each channel's or column's statistics over all rows, summed in float64."""
    if inputs.ndim not in (2, 4) and inputs.shape[1] > 1:
        raise SettingsError(
            f"standardize=True can't tell steps from features in examples of shape "
            f"{tuple(inputs.shape[1:])}. Standardize them yourself: with the features last, "
            "(x - x_train.mean((0, 1))) / x_train.std((0, 1)). For grey images, pass x[:, None]."
        )
    axes, chunks = [0, *range(2, inputs.ndim)], inputs.tensor_split(1 + inputs.numel() // 2**22)

    def average(term: Any) -> Tensor:
        sums = [term(as_numbers(chunk).double()).sum(axes, keepdim=True) for chunk in chunks]
        return torch.stack(sums).sum(0) / (inputs.numel() // inputs.shape[1])

    mean = average(lambda x: x)
    deviation = average(lambda x: (x - mean).square()).sqrt()
    if inputs.dtype == torch.uint8:
        deviation = deviation.clamp(min=1 / 256)
    deviation[deviation <= 1e-12 * mean.abs()] = 1  # a constant
    found = {"mean": mean, "remainder": mean - mean.float(), "deviation": deviation}
    return {name: value.float() for name, value in found.items()}


class Standardized(nn.Module):
    """`model`, on inputs of zero mean and unit variance. `load_state_dict` sets the statistics."""

    mean: Tensor
    remainder: Tensor  # what float32 rounds off the mean, since MPS has no float64
    deviation: Tensor

    def __init__(self, model: nn.Module, statistics: dict[str, Tensor] | None = None) -> None:
        super().__init__()
        self.model = model
        for name in ("mean", "remainder", "deviation"):
            value = statistics[name].clone() if statistics else torch.tensor(torch.nan)
            self.register_buffer(name, value)

    def forward(self, inputs: Tensor) -> Any:
        centred = as_numbers(inputs) - self.mean - self.remainder
        return self.model((centred / self.deviation).to(self.mean.dtype))

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        for name, buffer in self.named_buffers(recurse=False):
            setattr(self, name, buffer.expand_as(state.get(prefix + name, buffer)).clone())
        super()._load_from_state_dict(state, prefix, *rest)
