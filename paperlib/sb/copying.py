"""Copying a model with some layers replaced, where `copy.deepcopy` alone fails or misleads.

deepcopy takes a `memo`, from an object's id to its copy, and leaves alone what it finds there. So
each special case below is an entry that is put into the memo first.
"""

import copy
import gc
import weakref
from collections.abc import Callable, Iterator
from types import CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn.parameter import UninitializedBuffer

Model = TypeVar("Model", bound=nn.Module)
Memo = dict[int, Any]
Replacements = dict[nn.Module, nn.Module]  # from a layer to the one that takes its place
_ORDINARY = (dict, list, tuple, set, str, int, float, MethodType, nn.Module, type)


def copy_model(model: Model, replacements: Replacements = {}) -> Model:  # noqa: B006
    """A copy of `model` with `replacements` for some layers, and no reference to the original."""
    memo: Memo = {}
    for old, new in replacements.items():
        memo[id(old)] = new
        for weight in old.parameters():  # a stray reference to one stays, and so is refused below
            memo[id(weight)] = weight
    held = [value for _, value in _held(model)]
    for value in held:
        if isinstance(value, UninitializedBuffer):  # a lazy layer's, on which deepcopy fails
            memo[id(value)] = UninitializedBuffer().to(value.data)
        elif isinstance(value, Tensor) and not value.is_leaf:
            # weight_norm and pruning compute theirs anew in each call. A view is not renewed.
            is_view = isinstance(value._base, nn.Parameter)
            memo[id(value)] = value if is_view else value.detach().clone()
        elif _is_resource(value):
            memo[id(value)] = value
    _copy_closures(model, held, memo)

    for name, module in reversed(list(model.named_modules())):  # children first, to name the one
        try:
            copied = copy.deepcopy(module, memo)
        except Exception as error:
            raise ValueError(
                f"{name or 'The model'!r} can't be copied ({error}). Remove the attribute that "
                "copy.deepcopy fails on, and put it back in the new model."
            ) from error
    for weight in model.parameters():  # deepcopy drops a parameter's hooks
        for hook in (weight._backward_hooks or {}).values():
            memo[id(weight)].register_hook(copy.deepcopy(hook, memo))
        for hook in (weight._post_accumulate_grad_hooks or {}).values():
            memo[id(weight)].register_post_accumulate_grad_hook(copy.deepcopy(hook, memo))

    for name, module in model.named_modules():
        if module in replacements and copied.get_submodule(name) is not replacements[module]:
            raise ValueError(f"{name!r} can't be replaced: a parent's __deepcopy__ ignores memo.")
    _refuse_references(copied, model)
    return copied


def _is_resource(value: object) -> bool:
    """Whether this is a lock, an open file, a Python module or the like, which a copy shares."""
    if isinstance(value, _ORDINARY) or hasattr(type(value), "__deepcopy__"):
        return False
    try:
        value.__reduce_ex__(4)
    except Exception:
        return True
    return False


def _copy_closures(model: nn.Module, held: list[object], memo: Memo) -> None:
    """Give each function that has captured a part of the model a twin that captures the copy's.

    deepcopy shares functions, so a hook such as `lambda *_: self.count()` would go on using the
    original. Whatever else the function captured, such as a list of the user's, stays shared.
    """
    parts = set(map(id, (*model.modules(), *model.parameters(), *model.buffers())))
    for module in model.modules():
        parts |= {id(x) for x in vars(module).values() if isinstance(x, dict | list | Tensor)}
    bound = [x for x in held if not parts.isdisjoint(map(id, _reached(x, _captured, {})))]

    # A twin's cells start empty, since the model holds the twin and they will hold the model.
    cells = [cell for cell in bound if isinstance(cell, CellType)]
    for cell in cells:
        memo[id(cell)] = CellType()
    for old in bound:
        if isinstance(old, FunctionType):
            closure = tuple(memo.get(id(cell), cell) for cell in _captured(old))
            twin = FunctionType(old.__code__, old.__globals__, None, old.__defaults__, closure)
            twin.__kwdefaults__ = old.__kwdefaults__
            memo[id(old)] = twin
    for cell in cells:
        memo[id(cell)].cell_contents = copy.deepcopy(cell.cell_contents, memo)


def _refuse_references(copied: nn.Module, original: nn.Module) -> None:
    parts = set(map(id, (*original.modules(), *original.parameters())))
    for where, value in _held(copied):
        if id(value) in parts:
            raise ValueError(
                f"{where} refers to the original model's {type(value).__name__}, which its copy "
                "would go on using. Reach it through `self`, not through a global name, a default "
                "argument or a stored reference. Or add this after converting or collapsing."
            )


def _held(model: nn.Module) -> Iterator[tuple[str, object]]:
    """Each object that the model's modules can reach, once, with the attribute that leads to it."""
    seen: Memo = {}
    for name, module in model.named_modules():
        attributes = vars(module) | {"_modules": None, "_parameters": _gradient_hooks(module)}
        for attribute, start in attributes.items():
            for value in _reached(start, _references, seen):
                yield f"{name or 'model'}.{attribute}", value


def _reached(start: object, follow: Callable[[object], list], seen: Memo) -> Iterator[object]:
    """`start` and all that it leads to, except what is in `seen`, to which they are added."""
    pending = [start]
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending += follow(value)


def _references(value: object) -> list:
    """What code that holds `value` can reach through it."""
    if isinstance(value, FunctionType):
        captured = [value.__closure__, value.__defaults__, value.__kwdefaults__]
        # torch's globals don't count, since its compiler keeps a table of every module there.
        if value.__globals__.get("__name__", "").startswith("torch."):
            return captured
        return [*captured, *map(value.__globals__.get, value.__code__.co_names)]
    if isinstance(value, weakref.ref):
        return [value()]
    if type(value) is Tensor:
        return [value._base]
    if isinstance(value, Tensor | nn.Module | type | ModuleType | FrameType):
        return []
    return gc.get_referents(value)


def _captured(value: object) -> list:
    """What a function or a method was bound to when it was made."""
    if isinstance(value, FunctionType):
        return list(value.__closure__ or ())
    return gc.get_referents(value) if isinstance(value, CellType | MethodType) else []


def _gradient_hooks(module: nn.Module) -> list[object]:
    tables: list[object] = []
    for weight in module.parameters(recurse=False):
        tables += [weight._backward_hooks, weight._post_accumulate_grad_hooks]
    return tables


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
