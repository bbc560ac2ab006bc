"""Machines unlike this one: old GPUs, and nodes with few packages."""

import itertools
import os
import runpy
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest
import safetensors.torch
import torch
from numba.core import caching
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from paperlib import paths
from paperlib.data.download import fetch
from paperlib.errors import DataMissingError, SettingsError
from paperlib.runs.devices import find_devices
from paperlib.training import checkpoint
from paperlib.training.randomness import TrialContext
from paperlib.training.step import has_bfloat16

ROOT, GPU = Path(__file__).parents[2], torch.device("cuda:0")


@pytest.fixture
def cards(monkeypatch):
    def install(built, *capabilities, driver=True):
        answers = {
            "is_available": lambda: driver,
            "device_count": lambda: len(capabilities),
            "get_arch_list": built.split,
            "get_device_capability": lambda gpu: capabilities[torch.device(gpu).index],
            "get_device_name": lambda _: "Tesla",
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return install


@pytest.mark.parametrize(
    ("built", "card"),
    [("sm_75 sm_86", (8, 9)), ("sm_100a", (10, 0)), ("compute_90", (12, 0)), ("gfx90a", (9, 0))],
)
def test_a_card_with_kernels_is_used(cards, built, card):
    cards(built, card)
    assert find_devices("auto") == ["cuda:0"]


@pytest.mark.parametrize("card", [(6, 0), (7, 0), (10, 0)])
def test_a_card_without_kernels_is_named(cards, card):
    cards("sm_75 sm_90 sm_120 compute_120", card)
    words = rf"no kernels for cuda:0, a Tesla of compute capability {card[0]}\.0\. Install"
    with pytest.raises(SettingsError, match=words):
        find_devices("cuda")
    with pytest.warns(UserWarning, match=words):
        assert find_devices("auto") == ["cpu"]
    cards("sm_75", card, (7, 5))
    with pytest.warns(UserWarning, match=words):
        assert find_devices("cuda") == ["cuda:1"]


def test_an_old_driver_is_named(cards):
    cards("sm_90", (9, 0), driver=False)
    with pytest.raises(SettingsError, match="driver is too old"):
        find_devices("cuda")


def test_a_torch_device_is_taken_as_its_name(cards):
    cards("sm_75 sm_90", (7, 5), (9, 0))
    names = ["cpu", "cpu:0", "cuda", "cuda:1"]
    found = [find_devices(torch.device(name)) for name in names]
    assert found == [["cpu"], ["cpu"], ["cuda:0", "cuda:1"], ["cuda:1"]]
    assert [has_bfloat16(torch.device(gpu)) for gpu in found[2]] == [False, True]


@pytest.fixture
def streams(monkeypatch):
    """Stand-ins for what a `TrialContext` takes from CUDA. As in torch, 32 streams go round."""
    pool = itertools.cycle([Mock(device=GPU) for _ in range(32)])
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: next(pool))
    for name in ("current_stream", "device", "stream", "default_generators"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    on_cpu = torch.Generator
    monkeypatch.setattr(torch, "Generator", lambda *_: on_cpu())


def test_no_two_living_trials_share_a_stream(streams):
    lasting = TrialContext(GPU, 0)
    assert all(TrialContext(GPU, seed).stream is not lasting.stream for seed in range(100))
    others = [TrialContext(GPU, seed) for seed in range(31)]
    assert len({context.stream for context in [lasting, *others]}) == 32
    with pytest.raises(SettingsError, match="At most 32 trials"):
        TrialContext(GPU, 0)
    others.clear()


@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_cudnn_times_its_kernels_only_for_fixed_shapes(streams, fixed_shapes):
    with TrialContext(GPU, 0, fixed_shapes).entered():
        assert torch.backends.cudnn.benchmark == fixed_shapes
    assert not torch.backends.cudnn.benchmark


def test_a_checkpoint_is_safetensors_whatever_its_tensors_are():
    tensors = {
        "odd": torch.tensor([True, False, True]),
        "half": torch.ones(3, dtype=torch.bfloat16),
        "empty": torch.zeros(0, 2),
        "count": torch.tensor(7),
        "strided": torch.rand(4, 4, 3, 3).to(memory_format=torch.channels_last).requires_grad_(),
    }
    content = checkpoint.encode({"model": tensors}, {"steps": 1})
    expected = {f"model/{name}": x for name, x in tensors.items()}
    torch.testing.assert_close(safetensors.torch.load(content), expected, rtol=0, atol=0)
    assert checkpoint.decode(content)[1]["steps"] == 1


def needed_by(names):
    found, waiting = set(), list(names)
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
    allowed, owners = needed_by(node) | {"paperlib"}, metadata.packages_distributions().items()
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
