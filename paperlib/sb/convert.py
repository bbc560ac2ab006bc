"""Putting StochasticBranch layers into a model, and taking them out again."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from paperlib.sb.calibration import calibrate, output_tallies, spread
from paperlib.sb.choosing import Choice, explained, obstacles_in, select_layers
from paperlib.sb.copying import Model, Replacements, copy_model, customization
from paperlib.sb.layers import SBConv1d, SBConv2d, SBConv3d, SBLinear, StochasticBranch
from paperlib.sb.stand_in import is_transposed, without_parameters

_CONV_SETTINGS = (
    "in_channels",
    "out_channels",
    "kernel_size",
    "stride",
    "padding",
    "dilation",
    "groups",
    "padding_mode",
)


def branched_like(plain: nn.Module, **options: Any) -> StochasticBranch:
    """A newly initialized SB layer with the shape and settings of `plain`."""
    weight: Tensor = plain.weight  # type: ignore[assignment]
    options.update(bias=plain.bias is not None, device=weight.device, dtype=weight.dtype)
    if weight.ndim == 2:
        outputs, inputs = (weight.t() if is_transposed(plain) else weight).shape
        return SBLinear(inputs, outputs, **options)
    options |= {name: getattr(plain, name) for name in _CONV_SETTINGS}
    return (SBConv1d, SBConv2d, SBConv3d)[weight.ndim - 3](**options)


def _imitate(layer: StochasticBranch, plain: nn.Module) -> None:
    """Set every branch to W / (pN), so that evaluation equals `plain` (section 4.3)."""
    layer.converted = True
    layer.stand_for(plain)
    for name, ours in layer.wide.named_parameters():
        theirs = plain.get_parameter(name)
        spread(layer, theirs.t() if is_transposed(plain) else theirs, ours)
        ours.requires_grad_(theirs.requires_grad)


def _check_is_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"model must be an nn.Module, not {type(model).__name__}. Make the model first, load "
            "any state dict into it, and pass that."
        )


def add_branches(
    model: Model,
    names: Choice | Iterable[Choice],
    *,
    branches: int = 10,
    keep: float | Sequence[float] = 0.5,
    batch_norm: bool = False,
    mask: str = "unit",
    tied: bool = False,
    inputs: object = None,
) -> Model:
    """A copy of `model` with the chosen layers branched, and the same outputs in evaluation.

    Args:
        model: any module. It is left as it is.
        names: names as in `model.named_modules()`, glob patterns or layer types. A pattern or a
            type skips the layers that can't be converted, with a warning.
        inputs: a typical batch, which `batch_norm` needs for calibration: the model's argument,
            a tuple of its arguments, or a mapping of its keywords.
        branches, keep, batch_norm, mask, tied: as for `SBLinear`.

    Returns:
        The copy. Each of its branches starts as W / (pN), where W is the plain layer's weight.
    """
    _check_is_model(model)
    is_single = isinstance(names, str) or not isinstance(names, Iterable)
    wanted: list[Choice] = [names] if is_single else list(names)  # type: ignore[arg-type, list-item]
    obstacle = obstacles_in(model, batch_norm)
    chosen, skipped = select_layers(model, wanted, obstacle)
    if batch_norm:
        if inputs is None:
            raise ValueError(
                "batch_norm=True needs inputs=<a typical batch>, or BatchNorm would rescale these "
                "layers' outputs in training. If you load a state dict next, any batch will do."
            )
        tallies = output_tallies(model, chosen, [inputs])
        unseen = "`inputs` gave it fewer than two finite outputs a unit to calibrate BatchNorm on"
        missed = dict.fromkeys(set(chosen) - set(tallies), unseen)
        chosen, skipped = select_layers(model, wanted, lambda x: obstacle(x) or missed.get(x))
    if skipped:
        warnings.warn(f"add_branches skipped {explained(skipped)}", stacklevel=2)

    replacements: Replacements = {}
    for name in chosen:
        plain = model.get_submodule(name)
        layer = branched_like(
            plain, branches=branches, keep=keep, batch_norm=batch_norm, mask=mask, tied=tied
        )
        _imitate(layer, plain)
        if layer.norm is not None:
            calibrate(layer, tallies[name])
            layer.norm.requires_grad_(layer.wide.weight.requires_grad)
        layer.label = name or layer.label
        replacements[plain] = layer.train(plain.training)
    return copy_model(model, replacements)


@torch.no_grad()
def _collapsed_layer(layer: StochasticBranch) -> nn.Module:
    """The ordinary layer that computes what `layer` does in evaluation."""
    wide = layer.wide
    weight, bias = layer.collapsed()
    plain = without_parameters(layer.template).train(layer.training)
    if is_transposed(plain):
        weight = weight.t().contiguous()
    plain.weight = nn.Parameter(weight, wide.weight.requires_grad)
    if bias is not None:
        plain.bias = nn.Parameter(bias, wide.bias is None or wide.bias.requires_grad)
    return plain


def _unwrapped(module: nn.Module) -> nn.Module:
    """`module` without the wrappers that put "module." or "_orig_mod." into a state dict's keys."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    inner = module._modules.get("_orig_mod")
    return module if inner is None else _unwrapped(inner)


def collapse(model: nn.Module) -> nn.Module:
    """Replace each SB layer by the plain layer that it computes in evaluation (Eq. 4).

    Args:
        model: any module. It is left as it is.

    Returns:
        A copy with BatchNorm folded into those layers, and without DDP's or compile's wrappers.
    """
    _check_is_model(model)
    model = _unwrapped(model)
    replacements: Replacements = {}
    for name, layer in model.named_modules():
        if isinstance(layer, StochasticBranch):
            causes = [customization(part) for part in layer.modules()]
            if type(layer).forward is not StochasticBranch.forward:
                causes.append(f"{type(layer).__name__} has its own forward, which would be lost")
            for cause in filter(None, causes):
                raise ValueError(f"{name!r} can't be collapsed: {cause}. Remove that first.")
            replacements[layer] = _collapsed_layer(layer)
    copied = copy_model(model, replacements)
    for parent in copied.modules():  # its parts may have been compiled one by one
        for name, child in parent._modules.items():
            parent._modules[name] = None if child is None else _unwrapped(child)
    return copied
