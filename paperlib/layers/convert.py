"""Putting StochasticBranch layers into a model, and taking them out again."""

import copy
import inspect
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from torch import nn

from paperlib.errors import choices
from paperlib.layers.stochastic_branch import SBConv2d, SBLinear, StochasticBranch

Model = TypeVar("Model", bound=nn.Module)
_CONV_ARGUMENTS = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation")


def branched_like(plain: nn.Module, **options: Any) -> StochasticBranch:
    """A newly initialized SB layer with the shape and settings of `plain`."""
    assert isinstance(plain, nn.Linear | nn.Conv2d)
    options.update(
        bias=plain.bias is not None, device=plain.weight.device, dtype=plain.weight.dtype
    )
    if isinstance(plain, nn.Linear):
        return SBLinear(plain.in_features, plain.out_features, **options)
    options.update({name: getattr(plain, name) for name in _CONV_ARGUMENTS})
    return SBConv2d(groups=plain.groups, padding_mode=plain.padding_mode, **options)


def _parent_never_calls(parent: nn.Module, child: str) -> bool:
    """Judged from the source. Where that can't tell, the layer raises at the first step."""
    if isinstance(parent, nn.MultiheadAttention):
        return True
    try:
        source, whole = inspect.getsource(type(parent).forward), inspect.getsource(type(parent))
    except (OSError, TypeError):
        return False
    uses = source.count(f"self.{child}.weight") + source.count(f"self.{child}.bias")
    return 0 < uses == source.count(f"self.{child}") and f"self.{child}(" not in whole


def _obstacles(model: nn.Module) -> dict[str, str | None]:
    """For each module's name, why it can't be converted, or None if it can."""
    modules = dict(model.named_modules(remove_duplicate=False))
    owners: dict[int, set[int]] = {}
    for module in modules.values():
        for parameter in module.parameters(recurse=False):
            owners.setdefault(id(parameter), set()).add(id(module))

    def obstacle(name: str, layer: nn.Module) -> str | None:
        path, _, child = name.rpartition(".")
        parent = modules[path]
        if isinstance(layer, StochasticBranch) or isinstance(parent, StochasticBranch):
            return "it has branches already"
        if isinstance(layer, nn.Linear | nn.Conv2d) and name and _parent_never_calls(parent, child):
            return f"{type(parent).__name__} reads its weight and never calls it"
        if type(layer) not in (nn.Linear, nn.Conv2d):
            return f"it is a {type(layer).__name__}, not a plain nn.Linear or nn.Conv2d"
        if layer._forward_hooks or layer._forward_pre_hooks:
            return "it has hooks (pruning and weight_norm add them), which would be lost"
        if any(len(owners[id(parameter)]) > 1 for parameter in layer.parameters()):
            return "its parameters are tied to another module's"
        return None

    return {name: obstacle(name, layer) for name, layer in modules.items()}


def add_branches(
    model: Model,
    names: str | Iterable[str],
    *,
    branches: int = 10,
    keep: float | Sequence[float] = 0.5,
    batch_norm: bool = False,
    mask: str = "unit",
) -> Model:
    """A copy of `model` with the named layers branched, and the same outputs in evaluation.

    `names` are as in `model.named_modules()`. The other arguments are those of `SBLinear`.
    """
    names = [names] if isinstance(names, str) else list(names)
    obstacles = _obstacles(model)
    candidates = [name for name, obstacle in obstacles.items() if obstacle is None]
    if not names:
        raise ValueError(f"Name at least one layer. {choices('', candidates)}")
    replacements: dict[int, Any] = {}
    for name in names:
        if obstacle := obstacles.get(name, "the model has no module of that name"):
            hint = choices(name, candidates) if candidates else "No layer of this model can."
            raise ValueError(f"{name!r} can't take branches: {obstacle}. {hint}")
        plain = model.get_submodule(name)
        assert isinstance(plain, nn.Linear | nn.Conv2d)
        if batch_norm and plain.bias is None:
            raise ValueError(
                f"{name!r} has no bias for BatchNorm to fold into, so the collapsed model would "
                "not fit the original architecture. Use batch_norm=False for this layer."
            )
        layer = branched_like(plain, branches=branches, keep=keep, batch_norm=batch_norm, mask=mask)
        layer._imitate(plain)
        replacements[id(plain)] = layer.train(plain.training)
    # As deepcopy's memo, the replacements reach every reference to a layer that is used twice.
    return copy.deepcopy(model, replacements)


def collapse(model: nn.Module) -> nn.Module:
    """A copy of `model` with each SB layer replaced by the plain layer of Eq. 4."""
    layers = [layer for layer in model.modules() if isinstance(layer, StochasticBranch)]
    return copy.deepcopy(model, {id(layer): layer._plain() for layer in layers})
