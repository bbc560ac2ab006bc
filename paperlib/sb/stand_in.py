"""The guards that let an SB layer stand in for a plain one.

Its `.weight` and `.bias` are sums over the branches, so a write would be lost, and a parent that
computed with them in training would skip the masks. Both raise. Their metadata can always be read.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

# The attributes and functions that read no value of a tensor.
METADATA = {
    *("device", "dtype", "element_size", "layout", "requires_grad", "is_floating_point"),
    *("is_cpu", "is_cuda", "is_meta", "is_mps", "dim", "ndim", "numel", "shape", "size", "__len__"),
    *("new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"),
    *("empty_like", "full_like", "ones_like", "zeros_like"),
}


class ReadOnly(Tensor):
    """A tensor that refuses writes and, unless it `has_values`, reads too."""

    label: str
    has_values: bool

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        first = args[0] if args else next(iter(kwargs.values()))
        in_place = name in ("__set__", "__setitem__") or (name[-1] == "_" and name[-2] != "_")
        for target in _guarded(first if in_place else kwargs.get("out")):
            raise unwritable(target.label)

        lends_its_type = name in ("to", "type_as") and not isinstance(first, cls)  # x.to(weight)
        reads_values = not (name in METADATA or name == "data" or lends_its_type)
        sources = _guarded([args, kwargs])
        for source in sources:
            if reads_values and not source.has_values:
                raise AttributeError(
                    f"{source.label} was used, but an SB layer has no single weight in training "
                    "mode. If a parent module computes with it instead of calling the layer, leave "
                    "that layer unconverted. Otherwise use .branch_weights(), .eval() or collapse."
                )

        with torch._C.DisableTorchFunctionSubclass():
            args, kwargs = tree_map_only(cls, lambda x: x.as_subclass(Tensor), (args, kwargs))
            result = func(*args, **kwargs)
            for source in sources:  # a view, .data or .detach() must not open a way to write
                if type(result) is Tensor and torch._C._is_alias_of(result, source):  # type: ignore[attr-defined]
                    return read_only(result, source.label, source.has_values)
        return result


def _guarded(values: object) -> list[ReadOnly]:
    return [value for value in tree_leaves(values) if isinstance(value, ReadOnly)]


def read_only(tensor: Tensor, label: str, has_values: bool) -> Tensor:
    """`tensor` as a `ReadOnly`, which errors will call `label`."""
    if torch.compiler.is_compiling():  # the compiler can't trace the guard
        return tensor
    guarded = tensor.as_subclass(ReadOnly)
    guarded.label = label
    guarded.has_values = has_values
    return guarded


def unwritable(label: str) -> RuntimeError:
    """The error for a write to the weight or bias that is called `label`."""
    return RuntimeError(
        f"{label} is a sum over branches, so it can't be changed. Initialize or freeze the plain "
        "layer before add_branches, or change the branches, which are the layer's .parameters()."
    )


def is_transposed(layer: nn.Module) -> bool:
    """Whether this is GPT-2's Conv1D, a linear layer that stores its weight as (in, out)."""
    return type(layer).__name__ == "Conv1D" and layer.__module__.startswith("transformers.")


def without_parameters(plain: nn.Module) -> nn.Module:
    """A copy of a plain layer with its type and attributes, and no weight or bias."""
    empty = copy.copy(plain)
    for name, value in vars(plain).items():
        if isinstance(value, dict | set):  # its tables of parameters and hooks must not be shared
            vars(empty)[name] = value.copy()
    empty._parameters.update(weight=None, bias=None)
    return empty
