"""Finding, in a module's source, a layer whose weight it computes with in training.

Such a layer's masks would be skipped. Where the source can't tell, its `.weight` raises instead.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Iterable
from itertools import filterfalse
from types import FunctionType

from torch import nn

from paperlib.sb.stand_in import METADATA

_READS_NO_VALUE = METADATA | {"to", "type_as", "isinstance", "len"}


def bypass(parent: nn.Module, child: str) -> str | None:
    """How `parent` would get round the masks of its layer `child`, if its source shows that."""
    uses = _Uses(parent, child)
    uses.visit_method("forward", certain=True)
    if uses.may_read and not uses.may_call:
        return f"{type(parent).__name__} reads its weight and never calls it"
    if uses.always_reads:
        return f"{type(parent).__name__} also computes with its weight, which would skip the masks"
    return None


class _Uses:
    """Follows the code that a module runs in training, and notes what it does with one layer."""

    def __init__(self, parent: nn.Module, child: str) -> None:
        self.module = object.__new__(type(parent))
        vars(self.module).update(vars(parent), training=True)
        self.child = child
        self.may_call = self.may_read = self.always_reads = False
        self.entered: list[FunctionType] = []

    def visit_method(self, name: str, certain: bool) -> None:
        """Take the nearest definition that is not being read already, as `super()` would."""
        for kind in type(self.module).__mro__:
            method = vars(kind).get(name)
            if inspect.isfunction(method) and method not in self.entered:
                self.entered.append(method)
                self.visit(_parsed(method), certain)
                self.entered.pop()
                return

    def visit(self, nodes: Iterable[ast.AST], certain: bool) -> None:
        """`certain` is whether every training step runs these nodes."""
        pending = list(nodes)
        while pending:
            node = pending.pop(0)
            if isinstance(node, ast.If | ast.IfExp):
                holds = self._condition(node.test)
                if holds is None:
                    self.visit(_as_list(node.body), certain=False)
                    self.visit(_as_list(node.orelse), certain=False)
                    certain &= not any(isinstance(part, ast.Return) for part in ast.walk(node))
                else:
                    pending[:0] = _as_list(node.body if holds else node.orelse)
                continue
            self._note(node, certain)
            if isinstance(node, ast.Return):
                return

    def _note(self, node: ast.AST, certain: bool) -> None:
        parts = ast.iter_child_nodes(node)
        match node:
            case ast.Attribute(ast.Attribute(ast.Name("self"), self.child), "weight" | "bias"):
                self.may_read = True
                self.always_reads |= certain
                return
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                return
            case ast.Attribute(ast.Name("self") | ast.Call(ast.Name("super")), name):
                self.may_call |= name == self.child
                self.visit_method(name, certain)
            case ast.Attribute(attr=name) if name in METADATA:  # weight.shape
                parts = filterfalse(_is_parameter, parts)
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name)) if name in _READS_NO_VALUE:
                parts = filterfalse(_is_parameter, parts)  # x.to(weight)
        self.visit(parts, certain)

    def _condition(self, test: ast.expr) -> bool | None:
        """Its value, if it only compares the module's settings."""
        if any(isinstance(part, ast.Call) for part in ast.walk(test)):
            return None
        try:
            return bool(eval(ast.unparse(test), {"self": self.module, "__builtins__": {}}))
        except Exception:  # it needs an argument or a local variable
            return None


def _is_parameter(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr in ("weight", "bias")


def _as_list(code: ast.expr | list[ast.stmt]) -> list[ast.AST]:
    return [*code] if isinstance(code, list) else [code]


@functools.cache
def _parsed(method: FunctionType) -> list[ast.stmt]:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(method))).body
    except (OSError, TypeError, SyntaxError):  # it has no source
        return []
