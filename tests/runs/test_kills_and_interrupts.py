"""A run may be killed or interrupted at any moment."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from tiny_runs import files, outcome, start, wait_until

TABLE2 = ("run", "table2", "--profile", "smoke", "--device", "cpu", "--trials", 3, "--epochs", 3)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The command line's run, once with no fault."""
    folder = tmp_path_factory.mktemp("undisturbed")
    assert "9 of 9 trials are done" in start(*TABLE2, "--output", folder).communicate()[0]
    return folder


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_twenty_kills_change_nothing_and_leave_no_worker(undisturbed, tmp_path):
    def saved():
        return {(e.name, e.inode()) for f in tmp_path.glob("[cr]*") for e in os.scandir(f)}

    seconds = sum(json.loads(content)["seconds"] for content in files(undisturbed).values())
    moments = random.Random(0)
    resumed_from_checkpoint = 0
    for kill in range(20):
        resumed_from_checkpoint += any(tmp_path.glob("checkpoints/*.safetensors"))
        before = saved()
        flags = ("--output", tmp_path, "--workers", 1 + (kill % 7 == 0))
        with start(*TABLE2, *flags, PAPERLIB_CHECKPOINT_SECONDS="0.01") as command:
            if kill % 5:
                wait_until(lambda old=before: any("." in name for name, _ in saved() - old))
            else:  # while the workers start
                wait_until(psutil.Process(command.pid).children)
            time.sleep(moments.uniform(0, seconds / 60))
            assert command.poll() is None, "the run ended before all of its kills"
            workers = psutil.Process(command.pid).children(recursive=True)
            (command.kill if kill % 2 else command.terminate)()
        wait_until(lambda left=workers: all(map(has_ended, left)))
    assert "9 of 9" in start(*TABLE2, "--output", tmp_path).communicate()[0]
    assert resumed_from_checkpoint and outcome(tmp_path) == outcome(undisturbed)
    assert not list(tmp_path.glob("checkpoints/*"))


@posix_only
@pytest.mark.parametrize("moment", ["while it imports", "while workers start"])
def test_an_early_ctrl_c_prints_no_traceback(moment, tmp_path):
    def has_a_worker():
        with suppress(psutil.NoSuchProcess):  # a short-lived helper may end while it is read
            return any("LokyProcess" in " ".join(child.cmdline()) for child in process.children())

    with start(*TABLE2, "--output", tmp_path) as command:
        process = psutil.Process(command.pid)
        if moment == "while it imports":
            wait_until(lambda: any("numpy" in part.path for part in process.memory_maps()))
        else:
            wait_until(has_a_worker)
            time.sleep(0.3)
        os.killpg(command.pid, signal.SIGINT)  # as a terminal does
        said = command.communicate()[0]
    assert command.returncode == 130 and "paperlib: stopped" in said and "Traceback" not in said


@pytest.mark.parametrize("module", ["numpy", "torch"])
def test_a_ctrl_c_that_an_import_would_swallow_still_stops_the_run(module, tmp_path):
    script = f"""
import contextlib, signal, sys
from paperlib.notebook.cli import main

class Swallowing:
    def find_spec(self, name, *_):
        if name == {module!r}:
            with contextlib.suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Swallowing())
sys.exit(main())
"""
    words = map(str, (sys.executable, "-c", script, *TABLE2, "--output", tmp_path))
    assert subprocess.run(list(words), capture_output=True).returncode == 130
    assert not files(tmp_path)
