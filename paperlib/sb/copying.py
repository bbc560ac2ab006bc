"""Copying a model with some layers replaced, where `copy.deepcopy` alone fails or misleads."""

import copy
import gc
import weakref
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)
_PLAIN = (dict, list, tuple, set, str, int, float, type(None), MethodType)
_REGISTERED = ("_modules", "_parameters")


def _contents(value: Any) -> list[Any]:
    """What deepcopy would go on to. It shares functions, classes and weak references."""
    ends = Tensor | nn.Module | FunctionType | type | ModuleType | FrameType | weakref.ref
    return [] if isinstance(value, ends) else gc.get_referents(value)


def _references(value: Any) -> list[Any]:
    """What code that holds `value` can reach through it."""
    if isinstance(value, FunctionType):
        # torch's own globals don't count: its compiler keeps a table of every module there.
        scope = {} if str(value.__globals__.get("__name__")).startswith("torch.") else value.__globals__
        named = [scope.get(name) for name in value.__code__.co_names]
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, *named]
    if isinstance(value, weakref.ref):
        return [value()]
    return [value._base] if type(value) is Tensor else _contents(value)


def _held(model: nn.Module, follow: Callable[[Any], list[Any]]) -> Iterator[tuple[str, Any]]:
    """Each object that the model's modules hold, once, with the attribute that leads to it."""
    seen: dict[int, Any] = {}
    for name, module in model.named_modules():
        for attribute, start in vars(module).items():
            pending = [] if attribute in _REGISTERED else [start]
            while pending:
                if id(value := pending.pop()) not in seen:
                    seen[id(value)] = value
                    yield f"{name or 'model'}.{attribute}", value
                    pending += follow(value)


def _is_resource(value: Any) -> bool:
    """A lock, an open file, a Python module and the like, which a copy can only share."""
    if isinstance(value, (*_PLAIN, nn.Module, type)) or hasattr(type(value), "__deepcopy__"):
        return False
    try:
        value.__reduce_ex__(4)
    except Exception:
        return True
    return False


def copy_model(model: Model, replacements: dict[nn.Module, nn.Module]) -> Model:
    """Every reference to a replaced layer is changed, and none is left to the original model."""
    memo: dict[int, Any] = {id(old): new for old, new in replacements.items()}
    # A stray reference to a replaced parameter stays as it is, and so is reported below.
    memo |= {id(weight): weight for old in replacements for weight in old.parameters()}
    for _, value in _held(model, _contents):
        if isinstance(value, Tensor) and not value.is_leaf:
            # weight_norm and pruning compute theirs anew in each call. A view is not renewed.
            is_view = isinstance(value._base, nn.Parameter)
            memo[id(value)] = value if is_view else value.detach().clone()
        elif _is_resource(value):
            memo[id(value)] = value
    for name, module in reversed(list(model.named_modules())):  # children first, to name the one
        try:
            copied = copy.deepcopy(module, memo)
        except Exception as error:
            raise ValueError(
                f"{name or 'The model'!r} can't be copied ({error}). Remove the attribute that "
                "copy.deepcopy fails on, and put it back in the new model."
            ) from error

    for name, module in model.named_modules():
        if module in replacements and copied.get_submodule(name) is not replacements[module]:
            raise ValueError(f"{name!r} can't be replaced: a parent's __deepcopy__ ignores memo.")
    originals = {id(part) for part in (*model.modules(), *model.parameters())}
    for where, value in _held(copied, _references):
        if id(value) in originals:
            raise ValueError(
                f"{where} refers to the original model's {type(value).__name__}, which the new "
                "model would go on using. Wrap forward, add hooks and take references to "
                "parameters after converting or collapsing, not before."
            )
    for weight in model.parameters():  # deepcopy drops a parameter's hooks
        for hook in (weight._backward_hooks or {}).values():
            memo[id(weight)].register_hook(hook)
        for hook in (weight._post_accumulate_grad_hooks or {}).values():
            memo[id(weight)].register_post_accumulate_grad_hook(hook)
    return copied


def customization(layer: nn.Module) -> str | None:
    """What was added to this one layer that a replacement would lose, if anything."""
    hooks: list[Any] = [
        layer._forward_hooks,
        layer._forward_pre_hooks,
        layer._backward_hooks,
        layer._backward_pre_hooks,
        layer._state_dict_hooks,
        layer._state_dict_pre_hooks,
    ]
    for weight in layer.parameters(recurse=False):
        hooks += [weight._backward_hooks, weight._post_accumulate_grad_hooks]
    if any(hooks):
        return "it has hooks (pruning and weight_norm add them), which would be lost"
    for method in ("forward", "_conv_forward"):
        if method in vars(layer):
            return f"its {method} method was replaced, which would be lost"
    return None
