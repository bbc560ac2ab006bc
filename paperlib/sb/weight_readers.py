"""Finding, in a module's source, a layer whose weight it uses without ever calling the layer.

Such a layer's masks would be skipped. Where the source can't tell, its `.weight` raises instead.
"""

import ast
import functools
import inspect
import textwrap
from collections import Counter
from collections.abc import Iterator
from types import FunctionType

from torch import nn

from paperlib.sb.stand_in import METADATA


def only_reads_weight(parent: nn.Module, child: str) -> bool:
    """Whether `parent`, in training, computes with its layer's weight and never calls the layer."""
    in_training = object.__new__(type(parent))
    vars(in_training).update(vars(parent), training=True)
    uses = Counter(_attributes_in_method("forward", in_training, set()))

    layer = f"self.{child}"
    weight_uses = uses[f"{layer}.weight"]
    metadata_uses = sum(uses[f"{layer}.weight.{name}"] for name in METADATA)
    may_call = uses[layer] > weight_uses + uses[f"{layer}.bias"]
    return weight_uses > metadata_uses and not may_call


def _attributes_in_method(name: str, module: nn.Module, entered: set[object]) -> Iterator[str]:
    """Read the nearest definition that is not being read already, as `super()` would find it."""
    for kind in type(module).__mro__:
        method = vars(kind).get(name)
        if inspect.isfunction(method) and method not in entered:
            yield from _attributes(_parsed(method), module, entered | {method})
            return


def _attributes(code: object, module: nn.Module, entered: set[object]) -> Iterator[str]:
    """Each attribute that may be looked up when `code` runs: "self.a.b" and "self.a" for one."""
    for node in _as_list(code):
        branch = _branch_taken(node, module)
        if branch is not None:
            yield from _attributes(branch, module, entered)
            if branch and isinstance(branch[-1], ast.Return):
                return
        elif isinstance(node, ast.AST):
            for _, part in ast.iter_fields(node):
                yield from _attributes(part, module, entered)
        if isinstance(node, ast.Attribute):
            yield ast.unparse(node)
            owner = ast.unparse(node.value)
            if owner == "self" or owner.startswith("super("):
                yield from _attributes_in_method(node.attr, module, entered)


def _branch_taken(node: object, module: nn.Module) -> list[object] | None:
    """The branch that runs, if `node` is an `if` that only compares the module's settings."""
    if not isinstance(node, ast.If | ast.IfExp):
        return None
    if any(isinstance(part, ast.Call) for part in ast.walk(node.test)):
        return None
    try:
        holds = eval(ast.unparse(node.test), {"self": module, "__builtins__": {}})
        return _as_list(node.body if holds else node.orelse)
    except Exception:  # it needs an argument or a local variable
        return None


def _as_list(code: object) -> list[object]:
    return code if isinstance(code, list) else [code]


@functools.cache
def _parsed(method: FunctionType) -> ast.Module | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(method)))
    except (OSError, TypeError, SyntaxError):  # it has no source
        return None
