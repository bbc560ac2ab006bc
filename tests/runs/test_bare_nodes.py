"""Machines with few packages or nowhere to write: a cluster's node, and Colab."""

import os
import runpy
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from numba.core import caching
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from paperlib import paths
from paperlib.data.download import fetch
from paperlib.errors import DataMissingError

ROOT = Path(__file__).parents[2]


def needed_by(names):
    found = set()
    waiting = list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            requirements = map(Requirement, metadata.requires(name) or ())
            waiting += [r.name for r in requirements if not r.marker or r.marker.evaluate()]
    return found


@pytest.fixture
def on_a_bare_node(tmp_path):
    """Python from the clone, with all other installed packages blocked, in its workers too."""
    node = ["torch", "torchvision", "numpy", "pandas", "scipy", "safetensors", "filelock", "tqdm"]
    node += ["joblib", "cloudpickle"]
    allowed = needed_by(node) | {"paperlib"}
    owners = metadata.packages_distributions().items()
    blocked = [name for name, of in owners if not allowed & set(map(canonicalize_name, of))]
    assert {"platformdirs", "pooch", "IPython", "matplotlib", "psutil"} <= set(blocked)
    blocking = f"import sys\nsys.modules.update(dict.fromkeys({blocked}))\n"
    (tmp_path / "sitecustomize.py").write_text(blocking)
    environment = {name: value for name, value in os.environ.items() if name != "PAPERLIB_DATA"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": str(tmp_path)}

    def run(*arguments):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=ROOT, env=environment, **options).stdout

    return run


def test_a_bare_node_trains_and_checks_its_gpu(on_a_bare_node):
    script = """
import runpy, sys, torch
from benchmarks import gpu
from paperlib.notebook.cli import main

small = "--profile smoke --device cpu --workers 1 --trials 1 --variants"
print("exit", main(f"run table2 {small} equal --epochs 1".split()))
print("exit", main(f"run sb_table3 sb_table7 {small} SB".split()))
gpu.trainer_of(gpu.HFC, torch.device("cpu"))
gpu.find_devices, gpu.check = lambda _: ["cpu"], lambda _: not print(gpu.peak_megabytes(), "MB")
sys.argv[1:] = ["gpu"]
runpy.run_module("benchmarks", run_name="__main__")
"""
    said = on_a_bare_node("-c", script)
    assert said.count("exit 0") == 2 and " MB" in said and "Traceback" not in said, said


def test_without_pooch_a_download_is_left_to_the_user(monkeypatch, tmp_path):
    monkeypatch.delenv("PAPERLIB_OFFLINE")
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(DataMissingError, match=r"needs pooch\. Download .* and save it as"):
        fetch([(tmp_path / "source").as_uri()], "sha256:0", tmp_path / "data.gz")


@pytest.mark.skipif(sys.platform != "linux", reason="a bare node runs Linux")
@pytest.mark.parametrize("moved", ["", "/scratch"])
def test_the_folders_are_the_same_without_platformdirs(moved, monkeypatch):
    for kind in ("DATA", "OUTPUT"):
        monkeypatch.delenv(f"PAPERLIB_{kind}", raising=False)
    for kind in ("DATA", "CACHE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", moved and f"{moved}/{kind}")
    monkeypatch.setattr(paths, "checkout", lambda: None)
    with_it = paths.data_folder(), paths.output_folder()
    monkeypatch.setitem(sys.modules, "platformdirs", None)
    assert (paths.data_folder(), paths.output_folder()) == with_it


def test_the_ensemble_search_loads_with_nowhere_to_cache(monkeypatch):
    def read_only(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    kernel = runpy.run_path(str(paths.PACKAGE / "hfc" / "ensemble_kernel.py"))
    assert kernel["scan"].stats.cache_path is None


def test_installing_on_colab_replaces_none_of_its_pins():
    pins = {"ipykernel": "6.17.1", "pandas": "2.2.2", "numpy": "2.0.2", "torch": "2.11.0+cu128"}
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    allowed = {each.name: each.specifier for each in map(Requirement, listed)}
    assert all(version in allowed[name] for name, version in pins.items())
