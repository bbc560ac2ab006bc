"""Copying a model with some layers replaced, where `copy.deepcopy` alone fails or misleads."""

import copy
import gc
import weakref
from collections.abc import Callable, Iterator
from types import CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn.parameter import UninitializedBuffer

Model = TypeVar("Model", bound=nn.Module)
Follow = Callable[[Any], list[Any]]  # from an object to those that it leads to
_PLAIN = (dict, list, tuple, set, str, int, float, type(None), MethodType)


def _contents(value: Any) -> list[Any]:
    """What deepcopy would go on to. It shares functions, classes and weak references."""
    ends = Tensor | nn.Module | FunctionType | type | ModuleType | FrameType | weakref.ref
    return [] if isinstance(value, ends) else gc.get_referents(value)


def _references(value: Any) -> list[Any]:
    """What code that holds `value` can reach through it."""
    if isinstance(value, FunctionType):
        scope = value.__globals__
        # torch's globals don't count, since its compiler keeps a table of every module there.
        in_torch = scope.get("__name__", "").startswith("torch.")
        named = [] if in_torch else map(scope.get, value.__code__.co_names)
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, *named]
    if isinstance(value, weakref.ref):
        return [value()]
    return [value._base] if type(value) is Tensor else _contents(value)


def _captured(value: Any) -> list[Any]:
    """What a function or a method was bound to when it was made."""
    if isinstance(value, FunctionType):
        return list(value.__closure__ or ())
    return gc.get_referents(value) if isinstance(value, CellType | MethodType) else []


def _reached(start: Any, follow: Follow, seen: dict[int, Any]) -> Iterator[Any]:
    """`start` and all that it leads to, except what is in `seen`, to which they are added."""
    pending = [start]
    while pending:
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value
            yield value
            pending += follow(value)


def _gradient_hooks(module: nn.Module) -> list[Any]:
    own = module.parameters(recurse=False)
    return [hooks for w in own for hooks in (w._backward_hooks, w._post_accumulate_grad_hooks)]


def _held(model: nn.Module, follow: Follow) -> Iterator[tuple[str, Any]]:
    """Each object that the model's modules hold, once, with the attribute that leads to it."""
    seen: dict[int, Any] = {}
    for name, module in model.named_modules():
        attributes = vars(module) | {"_modules": None, "_parameters": _gradient_hooks(module)}
        for attribute, start in attributes.items():
            for value in _reached(start, follow, seen):
                yield f"{name or 'model'}.{attribute}", value


def _copy_closures(model: nn.Module, memo: dict[int, Any]) -> None:
    """Put into `memo` a twin, bound to the copy, of each function that is bound to the model.

    deepcopy shares functions, so a hook such as `lambda *_: self.count()` would go on using the
    original. Whatever else the function captured, such as a list of the user's, stays shared.
    """
    own = set(map(id, (*model.modules(), *model.parameters(), *model.buffers())))
    for module in model.modules():
        own |= {
            id(part) for part in vars(module).values() if isinstance(part, dict | list | Tensor)
        }

    bound = [
        value
        for _, value in _held(model, _references)
        if not own.isdisjoint(map(id, _reached(value, _captured, {})))
    ]
    # A twin's cells start empty, since the model holds the twin and they will hold the model.
    cells = {id(cell): cell for cell in bound if isinstance(cell, CellType)}
    memo |= {key: CellType() for key in cells}
    for old in bound:
        if isinstance(old, FunctionType):
            closure = tuple(memo.get(id(cell), cell) for cell in old.__closure__ or ())
            twin = FunctionType(old.__code__, old.__globals__, None, old.__defaults__, closure)
            twin.__kwdefaults__ = old.__kwdefaults__
            memo[id(old)] = twin
    for key, cell in cells.items():
        memo[key].cell_contents = copy.deepcopy(cell.cell_contents, memo)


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
        if isinstance(value, UninitializedBuffer):  # a lazy layer's, on which deepcopy fails
            memo[id(value)] = UninitializedBuffer().to(value.data)
        elif isinstance(value, Tensor) and not value.is_leaf:
            # weight_norm and pruning compute theirs anew in each call. A view is not renewed.
            is_view = isinstance(value._base, nn.Parameter)
            memo[id(value)] = value if is_view else value.detach().clone()
        elif _is_resource(value):
            memo[id(value)] = value
    _copy_closures(model, memo)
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
    for weight in model.parameters():  # deepcopy drops a parameter's hooks
        for hook in (weight._backward_hooks or {}).values():
            memo[id(weight)].register_hook(copy.deepcopy(hook, memo))
        for hook in (weight._post_accumulate_grad_hooks or {}).values():
            memo[id(weight)].register_post_accumulate_grad_hook(copy.deepcopy(hook, memo))
    originals = set(map(id, (*model.modules(), *model.parameters())))
    for where, value in _held(copied, _references):
        if id(value) in originals:
            raise ValueError(
                f"{where} refers to the original model's {type(value).__name__}, which its copy "
                "would go on using. Reach it through `self`, not through a global name, a default "
                "argument or a stored reference. Or add this after converting or collapsing."
            )
    return copied


def customization(layer: nn.Module) -> str | None:
    """What was added to this one layer that a replacement would lose, if anything."""
    hooks = [
        layer._forward_hooks,
        layer._forward_pre_hooks,
        layer._backward_hooks,
        layer._backward_pre_hooks,
        layer._state_dict_hooks,
        layer._state_dict_pre_hooks,
        *_gradient_hooks(layer),
    ]
    if any(hooks):
        return "it has hooks (pruning and weight_norm add them), which would be lost"
    for method in ("forward", "_conv_forward"):
        if method in vars(layer):
            return f"its {method} method was replaced, which would be lost"
    return None
