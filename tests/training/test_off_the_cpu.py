"""Every network trains, saves, resumes and is scored away from the CPU. See pretend_device.py."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from families import FAMILIES

from paperlib.runs.networks import NETWORKS, VOC_NETWORKS


@pytest.fixture(scope="module")
def failures():
    script = Path(__file__).parents[1] / "helpers" / "pretend_device.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_no_network_is_left_out():
    assert {trial.net.name for trial in FAMILIES.values()} == {*NETWORKS, *VOC_NETWORKS}


@pytest.mark.parametrize("family", [*FAMILIES, "own model"])
def test_no_tensor_is_misplaced_and_no_step_waits(failures, family):
    assert failures[family] is None, failures[family]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("masks left on the CPU", "mixes devices"),
        ("a draw uploaded in each step", "waits for the device"),
        ("a constant made in each step", "waits for the device"),
        ("the loss read in each step", "waits for the device"),
        ("a boolean index", "waits for the device"),
        ("moments restored on the CPU", "mixes devices"),
        ("a picture left on the CPU", "mixes devices"),
        ("channels-last", "BatchNorm's input is not contiguous"),
        ("pooling 2 to 7", "pooled sizes don't divide"),
    ],
)
def test_a_planted_fault_is_caught(failures, fault, words):
    assert words in (failures[fault] or "not caught").splitlines()[-1]
