"""Learning rates under which an SB layer's collapsed weight moves as far as a plain weight."""

from typing import Any

from torch import nn

from paperlib.errors import choices
from paperlib.sb.layers import StochasticBranch

Kind = tuple[tuple[float, ...], bool]  # a parameter's `keep`, and whether BatchNorm magnifies it

# The collapsed weight is Σ pₖWₖ, and branch k gets pₖ times the gradient, so SGD moves it Σ pₖ²
# times as far. Adam divides by the gradient's size, which has shrunk by pₖ if it is steady and by
# √pₖ if it is noisy. That leaves a power between 1 and 1.5.
_POWERS = {"sgd": 2.0, "adam": 1.25, "adamw": 1.25}


def _speed(keep: tuple[float, ...], magnified: bool, optimizer: str) -> float:
    """How many times as far as a plain layer the collapsed one moves, at one rate."""
    # With BatchNorm, a new branch's weight starts pN times smaller than a plain one, and its scale
    # √(pN) times. That magnifies a change of the weight by √(pN), and under SGD its gradient too.
    power = 0.0
    if magnified:
        power = 1 if optimizer == "sgd" else 0.5
    return sum(p ** _POWERS[optimizer] * (p * len(keep)) ** power for p in keep)


def branch_param_groups(
    model: nn.Module, lr: float, optimizer: str, *, weight_decay: float | None = None
) -> list[dict[str, Any]]:
    """Lower the learning rates of a model's SB layers, so that they move as far as plain ones.

    Args:
        model: any module.
        lr: the learning rate of its plain layers.
        optimizer: "sgd", "adam" or "adamw".
        weight_decay: give it here, not to the optimizer, to have it shrink all layers alike too.

    Returns:
        Parameter groups, to give to the optimizer in place of `model.parameters()`.
    """
    if optimizer not in _POWERS:
        hint = choices(str(optimizer).lower(), _POWERS)
        raise ValueError(f"Unknown optimizer {optimizer!r}. {hint}")
    kinds: dict[nn.Parameter, Kind] = {}
    for layer in model.modules():
        if isinstance(layer, StochasticBranch) and not layer.tied:
            kinds |= dict.fromkeys(layer.parameters(), (layer.keep, False))
            if layer.norm is not None and not layer.converted:
                kinds[layer.wide.weight] = (layer.keep, True)
    groups: dict[Kind, dict[str, Any]] = {}
    for parameter in model.parameters():
        kind = kinds.get(parameter, ((1.0,), False))
        if kind not in groups:
            speed = _speed(*kind, optimizer)
            groups[kind] = {"params": [], "lr": lr / speed}
            if weight_decay is not None:
                # AdamW multiplies its decay by the rate. The others add it to the gradient.
                factor = speed if optimizer == "adamw" else _speed(*kind, "sgd")
                groups[kind]["weight_decay"] = weight_decay * factor
        groups[kind]["params"].append(parameter)
    return list(groups.values())
