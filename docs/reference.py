"""The book's reference page. It reads the package's source and imports none of it, nor torch."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from textwrap import indent

from sphinx.ext.napoleon import Config, GoogleDocstring

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ["paperlib", "paperlib.report"]
STYLE = Config(napoleon_use_ivar=True)  # so that attributes are listed as arguments are

Definition = ast.ClassDef | ast.FunctionDef


def _path(module: str) -> Path:
    path = ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@cache
def _parsed(module: str) -> ast.Module:
    return ast.parse(_path(module).read_text("utf-8"))


def _public_names(package: str) -> list[str]:
    """What its __init__.py imports from our own modules."""
    imports = [node for node in ast.walk(_parsed(package)) if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if str(node.module).startswith("paperlib.")]
    return sorted((alias.name for node in ours for alias in node.names), key=str.lower)


def _find(module: str, name: str) -> tuple[str, Definition] | None:
    """The module and the definition that `name` stands for in `module`, if they are ours."""
    for node in _parsed(module).body:
        if isinstance(node, Definition) and node.name == name:
            return module, node
    for node in ast.walk(_parsed(module)):
        is_ours = isinstance(node, ast.ImportFrom) and node.module.startswith("paperlib.")
        if is_ours and name in [alias.name for alias in node.names]:
            return _find(node.module, name)
    return None


def _parameters(module: str, definition: Definition) -> str:
    """What a call takes. For a class that is its `__init__`, a base's, or else its fields."""
    if isinstance(definition, ast.FunctionDef):
        listed = ast.unparse(definition.args)
        return listed.removeprefix("self").removeprefix("cls").removeprefix(", ")
    for member in definition.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return _parameters(module, member)
    for base in definition.bases:
        if found := _find(module, ast.unparse(base)):
            return _parameters(*found)
    fields = [ast.unparse(node) for node in definition.body if isinstance(node, ast.AnnAssign)]
    return ", ".join(fields).replace("field(default_factory=dict)", "{}")


def _entry(kind: str, signature: str, definition: Definition) -> str:
    text = str(GoogleDocstring(ast.get_docstring(definition) or "", STYLE))
    return f".. py:{kind}:: {signature}\n\n{indent(text, '   ')}\n\n"


def _call(module: str, definition: Definition) -> str:
    call = f"{definition.name}({_parameters(module, definition)})"
    result = getattr(definition, "returns", None)
    return f"{call} -> {ast.unparse(result)}" if result else call


def _members(module: str, definition: Definition) -> Iterator[str]:
    """An entry for each public method and property that has a docstring."""
    for member in definition.body:
        is_public = isinstance(member, ast.FunctionDef) and not member.name.startswith("_")
        if not (is_public and ast.get_docstring(member)):
            continue
        decorators = [ast.unparse(decorator) for decorator in member.decorator_list]
        if "property" in decorators:
            yield _entry("property", member.name, member)
        elif "classmethod" in decorators:
            yield _entry("classmethod", _call(module, member), member)
        else:
            yield _entry("method", _call(module, member), member)


def _class_entry(signature: str, module: str, definition: Definition) -> str:
    members = "".join(_members(module, definition))
    return _entry("class", signature, definition) + indent(members, "   ")


def _entries(package: str, name: str) -> str:
    """A name's entry. A class that it returns follows it, unless that is public itself."""
    module, definition = _find(package, name)
    if isinstance(definition, ast.ClassDef):
        return _class_entry(_call(module, definition), module, definition)
    text = _entry("function", _call(module, definition), definition)
    result = ast.unparse(definition.returns)
    is_public = any(result in _public_names(each) for each in PACKAGES)
    found = _find(module, result)
    if found and not is_public:
        text += indent(_class_entry(result, *found), "   ")
    return text


def reference() -> str:
    """A section of Markdown for each package, with an entry for each name in its `__all__`."""
    sections = []
    for package in PACKAGES:
        entries = "".join(_entries(package, name) for name in _public_names(package))
        rst = f".. py:currentmodule:: {package}\n\n{entries}"
        sections.append(f"\n## `{package}`\n\n````{{eval-rst}}\n{rst}````\n")
    return "".join(sections)
