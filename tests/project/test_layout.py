"""The core stands alone and stays small, and no import runs upward."""

import ast
import re
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest

import paperlib

PACKAGE = Path(paperlib.__file__).parent
CORE = [
    *("hfc", "hfc.network", "hfc.augment", "hfc.image_check"),
    *("sb", "sb.layers", "sb.masks", "sb.stand_in", "sb.param_groups"),
    "training*",
]
# From the bottom. A module belongs to the first level that names it.
LEVELS = [
    ["errors"],
    CORE,
    ["paths", "writing", "screen", "interrupts"],
    ["sb.*"],
    ["data*"],
    ["hfc.*", "voc*"],
    ["runs*"],
    ["report*"],
    ["comparing*"],
    ["notebook*", "__main__"],
]
FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
    if path != PACKAGE / "__init__.py"
}


def level(module):
    return min(at for at, names in enumerate(LEVELS) if any(fnmatch(module, x) for x in names))


def imports(module):
    """Everything that it imports, also inside functions."""
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


CORE_MODULES = [module for module in FILES if level(module) <= LEVELS.index(CORE)]


@pytest.mark.parametrize("module", FILES)
def test_no_import_runs_upward(module):
    ours = {name.removeprefix("paperlib.") for name in imports(module) if "paperlib." in name}
    assert not ours & set(paperlib.__all__), "import it from its own module"
    assert not [name for name in ours & FILES.keys() if level(name) > level(module)]


def test_the_core_is_small():
    lines = sum(len(FILES[module].read_text("utf-8").splitlines()) for module in CORE_MODULES)
    assert 1000 < lines <= 2500
    stated = re.search(r"about ([\d,]+) lines", (PACKAGE.parent / "README.md").read_text("utf-8"))
    assert int(stated[1].replace(",", "")) == pytest.approx(lines, rel=0.1)


def test_the_core_needs_only_torch_numpy_and_safetensors():
    libraries = {name.partition(".")[0] for module in CORE_MODULES for name in imports(module)}
    assert libraries - sys.stdlib_module_names == {"paperlib", "torch", "numpy", "safetensors"}


def test_importing_the_core_loads_none_of_the_tooling():
    names = [f"paperlib.{module}" for module in CORE_MODULES]
    code = f"import sys, {', '.join(names)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in loaded if name.startswith("paperlib.")} == set(names)
