"""What can go wrong during a run, and what must survive it."""

import errno
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import spoiling
import torch
from tiny_runs import MLP, keys, mnist, outcome, run, start, trainer, wait_until

from paperlib import Net, writing
from paperlib.errors import StoreError, TrainingError
from paperlib.runs import workers
from paperlib.runs.record import RECORD_FORMAT
from paperlib.runs.run import Runner
from paperlib.runs.schedule import Schedule
from paperlib.runs.store import Store

SEEDS = [replace(MLP, seed=seed) for seed in range(3)]
TABLE2 = ("run", "table2", "--profile", "smoke", "--device", "cpu", "--trials", 3, "--epochs", 3)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def files(folder):
    return {path: path.read_bytes() for path in folder.glob("records/*")}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The command line's run, once with no fault."""
    folder = tmp_path_factory.mktemp("undisturbed")
    assert "9 of 9 trials are done" in start(*TABLE2, "--output", folder).communicate()[0]
    return folder


@pytest.fixture(scope="module")
def three_records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    return keys(run(folder, SEEDS)), folder


@pytest.fixture
def stored(three_records, tmp_path):
    """A store of its own that holds the records of SEEDS, and their keys."""
    names, folder = three_records
    (tmp_path / "records").mkdir()
    for path, content in files(folder).items():
        (tmp_path / "records" / path.name).write_bytes(content)
    return Store(tmp_path), names


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_twenty_kills_change_nothing_and_leave_no_worker(undisturbed, tmp_path):
    def saved():
        return {(e.name, e.inode()) for f in tmp_path.glob("[cr]*") for e in os.scandir(f)}

    seconds = sum(json.loads(content)["seconds"] for content in files(undisturbed).values())
    moments, resumed_from_checkpoint = random.Random(0), 0
    for kill in range(20):
        resumed_from_checkpoint += any(tmp_path.glob("checkpoints/*.safetensors"))
        before, flags = saved(), ("--output", tmp_path, "--workers", 1 + (kill % 7 == 0))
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


def test_a_run_waits_for_a_lock_names_it_and_trains_nothing_twice(stored, capsys):
    def other_run():
        with store.lock(names[0]):
            holding.set()
            wait_until(lambda: said.append(capsys.readouterr().out) or "Waiting" in "".join(said))
            store.record_path(names[0]).write_bytes(content)

    (store, names), holding, said = stored, threading.Event(), []
    content = store.record_path(names[0]).read_bytes()
    store.record_path(names[0]).unlink()
    (other := threading.Thread(target=other_run)).start()
    holding.wait()
    assert keys(run(store.root, SEEDS)) == names
    other.join()
    assert str(store.lock_path(names[0])) in "".join(said)
    assert store.record_path(names[0]).read_bytes() == content


@posix_only
def test_a_file_system_without_locks_is_refused(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    with pytest.raises(StoreError, match="a file system that has locks"):
        run(tmp_path, [MLP])


def test_divergence_is_a_result_and_running_out_of_memory_costs_one_trial(tmp_path):
    diverging = replace(MLP, recipe=replace(MLP.recipe, rate=1e9))
    oversized = replace(MLP, model=Net("mlp3", MLP.model.options | {"width": 10**9}))
    for _ in range(2):  # it stores no record, so it is tried again
        with pytest.raises(TrainingError, match="ran out of memory") as raised:
            run(tmp_path, [diverging, oversized, MLP])
        assert "2 of 3 trials are done. 1 of them diverged.\n" in str(raised.value)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("MPS backend out of memory (MPS allocated: 17 GB)"),
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 8 GB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_after_a_lack_of_memory_the_error_names_the_run_that_keeps_the_rest(error, tmp_path):
    def greedy():
        raise error

    def modest():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))

    first, second = (replace(trial, model=modest) for trial in SEEDS[:2])
    with pytest.raises(TrainingError, match="ran out of memory") as raised:
        run(tmp_path, [replace(first, model=greedy), second])
    name = re.search(r'run="(\w+)"', str(raised.value))[1]
    assert list(run(tmp_path, [first, second], run=name).reused) == [False, True]


@posix_only
def test_a_worker_that_dies_during_or_after_a_rest_is_replaced(tmp_path, monkeypatch):
    def executor():
        return runner._local.workers[0].executor

    def too_long(*_):
        pytest.fail("the run still waits for a dead worker")

    monkeypatch.setattr(workers, "IDLE_SECONDS", 2)
    before = signal.signal(signal.SIGALRM, too_long)
    signal.alarm(300)
    runner = Runner("cpu", workers=1, output=tmp_path, datasets={"mnist": mnist()})
    try:
        runner(SEEDS[:1])
        resting = list(executor()._processes)
        wait_until(lambda: not any(map(psutil.pid_exists, resting)))
        time.sleep(1)  # until loky has seen it end, or it would start the next one itself
        monkeypatch.setattr(workers, "IDLE_SECONDS", 300)
        monkeypatch.setattr(workers, "_work", partial(spoiling.die, 1))
        assert len(runner(SEEDS[:2])) == 2 and len(list(tmp_path.glob("death-*"))) == 1

        os.kill(*executor()._processes, signal.SIGKILL)
        wait_until(lambda: executor()._flags.broken)
        assert len(runner(SEEDS)) == 3
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
        runner.close()


def test_a_killed_worker_is_not_replaced_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_work", partial(spoiling.die, 3))
    with pytest.raises(TrainingError, match="its worker died 3 times"):
        run(tmp_path, [MLP], workers=1)


@pytest.mark.parametrize("count", [None, 1])
def test_an_error_in_a_users_model_stops_the_run_with_its_traceback(count, tmp_path):
    class Odd(Exception):
        def __init__(self, first, second):  # so that it can't be unpickled
            super().__init__(f"{first} {second}")

    def my_broken_model():
        raise Odd("no such", "layer")

    with pytest.raises(Odd if count is None else TrainingError, match="no such layer") as raised:
        run(tmp_path, [replace(MLP, model=my_broken_model), MLP], workers=count)
    assert "my_broken_model" in str(raised.value) + str(raised.traceback[-1].name)
    assert not files(tmp_path)


@pytest.fixture
def spoiled_by(tmp_path, monkeypatch):
    """Runs SEEDS, two in a process as on a GPU, in workers that suffer `fault`."""

    def run_with(fault, as_usual=Schedule.run):
        monkeypatch.setattr(workers, "_work", fault)
        monkeypatch.setattr(Schedule, "run", lambda self, pool, _: as_usual(self, pool, 2))
        return run(tmp_path, SEEDS, workers=1)

    return run_with


def test_a_cuda_error_fails_one_trial_and_the_rest_get_a_new_worker(spoiled_by, tmp_path):
    with pytest.raises(TrainingError, match=r"seed 1\): .* an illegal memory access"):
        spoiled_by(spoiling.lose_the_device_at_seed_1)
    assert sorted(path.stem[-1] for path in files(tmp_path)) == ["0", "2"]


def test_a_trial_that_kills_its_worker_fails_alone(spoiled_by, tmp_path, monkeypatch):
    monkeypatch.setattr("paperlib.runs.schedule.ATTEMPTS", 2)
    with pytest.raises(TrainingError, match=r"seed 1\): its worker died"):
        spoiled_by(spoiling.die_at_seed_1)
    assert sorted(path.stem[-1] for path in files(tmp_path)) == ["0", "2"]


def test_a_failed_capture_costs_no_trial(spoiled_by, three_records, tmp_path):
    with pytest.warns(UserWarning, match="capture failed .* goes on eagerly") as warned:
        spoiled_by(spoiling.fail_to_capture)
    assert len(warned) == 1 and outcome(tmp_path) == outcome(three_records[1])


def test_a_cuda_error_in_the_users_own_process_asks_for_a_restart(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise torch.AcceleratorError("CUDA error: device-side assert triggered")

    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(TrainingError, match=r"device-side assert triggered\nRestart"):
        run(tmp_path, [replace(MLP, model=fail)])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk(stored):
    store, names = stored
    store.record_path(names[0]).unlink()
    before = files(store.root)
    store.record_path(names[0]).with_suffix(".json.partial").symlink_to("/dev/full")
    with pytest.raises(StoreError, match=r"No space left.*Free some space"):
        run(store.root, SEEDS, workers=1)
    assert files(store.root) == before


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_another_program_has_open_as_on_windows(refusals, tmp_path, monkeypatch):
    def replace_or_refuse(draft, path, left=iter(range(refusals))):  # noqa: B008
        if next(left, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied", draft, None, path)
        os.replace(draft, path)  # noqa: PTH105

    (path := tmp_path / "table.csv").write_bytes(b"old")
    monkeypatch.setattr(writing, "PAUSES", (0, 0, 0))
    monkeypatch.setattr(Path, "replace", replace_or_refuse)
    if refusals == 2:
        writing.write_whole(path, b"new")
    else:
        with pytest.raises(StoreError, match="Close the program that has it open"):
            writing.write_whole(path, b"new")
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"new" if refusals == 2 else b"old"]


@contextmanager
def without_root():
    """Permissions don't bind root."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@posix_only
def test_a_read_only_folder_fails_before_training_and_can_still_be_read(stored):
    with tempfile.TemporaryDirectory() as name:
        (stored[0].root / "records").rename(Path(name, "records"))
        for folder in (Path(name, "records"), Path(name)):
            folder.chmod(0o555)
        runner = Runner("cpu", output=name, datasets={"mnist": mnist()})
        runner(SEEDS)  # while the code can still be read
        with without_root():
            assert len(runner(SEEDS)) == 3
            with pytest.raises(StoreError, match=r"Permission denied.*Make the folder writable"):
                runner([replace(MLP, seed=7)])


def test_corrupt_files_are_set_aside_and_their_trials_trained_again(stored):
    store, names = stored
    whole = outcome(store.root)
    truncated, edited, deleted = map(store.record_path, names)
    truncated.write_bytes(truncated.read_bytes()[:300])
    edited.write_text(edited.read_text().replace('"test_score":[', '"test_score":[99,'))
    deleted.unlink()
    saved = bytearray(trainer(SEEDS[2]).save())
    saved[-100] ^= 1
    store.write_checkpoint(names[2], saved)
    with pytest.warns(UserWarning, match="is damaged") as warned:
        run(store.root, SEEDS, workers=1)
    assert all(any(name in str(warning.message) for warning in warned) for name in names)
    assert outcome(store.root) == whole
    assert len(list(store.root.glob("*/*.damaged"))) == 3


@pytest.mark.parametrize("ending", [b"", bytes(64)], ids=["truncated", "zeroed"])
def test_damaged_weights_are_noticed_and_made_again(ending, tmp_path):
    trial = replace(MLP, probes=("weights",))
    (key,), whole = keys(run(tmp_path, [trial])), outcome(tmp_path)
    path = Store(tmp_path).weights_path(key)
    path.write_bytes(path.read_bytes()[:-1000] + ending + path.read_bytes()[-936:])
    with pytest.warns(UserWarning, match="safetensors is damaged"):
        run(tmp_path, [trial])
    assert outcome(tmp_path) == whole


def test_files_of_a_newer_format_are_reported_and_left_alone(stored):
    store, names = stored
    newer = store.record_path(names[0])
    newer.write_text(newer.read_text().replace(f'"format": {RECORD_FORMAT}', '"format": 99'))
    store.record_path(names[1]).unlink()
    future = safetensors.torch.save({"x": torch.ones(1)}, {"format": "99"})
    store.write_checkpoint(names[1], future)
    before = files(store.root)
    with pytest.raises(TrainingError, match="Upgrade") as raised:
        run(store.root, SEEDS)
    assert "1 of 3" in str(raised.value) and str(raised.value).count("has format 99") == 2
    assert files(store.root) == before and store.checkpoint_path(names[1]).read_bytes() == future
