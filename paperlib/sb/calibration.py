"""Starting a converted layer's BatchNorm where it changes nothing."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from paperlib.sb.copying import copy_model
from paperlib.sb.layers import StochasticBranch

Moments = tuple[Tensor, Tensor]  # a variance and a mean for each unit


@torch.no_grad()
def output_moments(
    model: nn.Module, names: Iterable[str], batches: Iterable[Any]
) -> dict[str, Moments]:
    """Of each named layer that gives two or more finite outputs a unit, in evaluation mode."""
    parts: dict[str, list[Tensor]] = {}

    def note(name: str, layer: Any, _: Any, outputs: Tensor) -> None:
        for output in outputs.unbind() if outputs.is_nested else [outputs]:
            rows = output.movedim(1 - layer.weight.ndim, -1)[None].flatten(0, -2).cpu().double()
            sums = torch.stack([rows.pow(power).sum(0) for power in (0, 1, 2)])
            parts.setdefault(name, []).append(sums)

    if any(map(nn.parameter.is_lazy, model.state_dict().values())):
        raise ValueError("BatchNorm can't be calibrated while a layer is lazy. Run the model once.")
    model = copy_model(model, {}).eval()
    for name in names:
        model.get_submodule(name).register_forward_hook(partial(note, name))
    try:
        for inputs in batches:
            if isinstance(inputs, Mapping):
                model(**inputs)
            else:
                model(*inputs if isinstance(inputs, tuple) else [inputs])
    except Exception as error:
        error.add_note("The model was run to calibrate it. `inputs` is one batch, without labels.")
        raise

    found = {}
    for name, calls in parts.items():  # a layer may be called more than once
        count, total, squares = torch.stack(calls).sum(0)
        if count[0] > 1 and squares.isfinite().all():
            found[name] = ((squares / count - (total / count) ** 2).clamp(min=0), total / count)
    return found


@torch.no_grad()
def calibrate(layer: StochasticBranch, moments: Moments) -> None:
    """Make the layer's BatchNorm change nothing: in evaluation, and on outputs like these."""
    norm, (variance, mean) = layer.norm, moments
    layer.spread(variance, norm.running_var, power=2)
    layer.spread(mean, norm.running_mean)
    # The scale and shift undo the normalization.
    norm.weight.copy_((norm.running_var + norm.eps).sqrt())
    norm.bias.copy_(norm.running_mean)


def recalibrate(model: nn.Module, batches: Iterable[Any]) -> None:
    """Calibrate anew, on `batches`, each BatchNorm that is still as `add_branches` left it.

    A trainer calls this, since what it feeds the model may be scaled unlike the user's `inputs`.
    """
    untrained = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, StochasticBranch) and layer.converted
        if layer.norm is not None and layer.norm.bias.equal(layer.norm.running_mean)
    }
    if untrained:
        for name, moments in output_moments(model, untrained, batches).items():
            calibrate(untrained[name], moments)
