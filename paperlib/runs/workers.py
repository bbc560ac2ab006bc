"""Where trials run on this machine: in worker processes, or in this one."""

import gc
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import joblib
import torch
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from paperlib.errors import TrainingError
from paperlib.interrupts import on_interrupt
from paperlib.runs.attempt import Tell, Unfinished, attempt
from paperlib.runs.devices import tune_process
from paperlib.runs.job import Job
from paperlib.runs.memory import memory_limit
from paperlib.runs.parcel import Parcel
from paperlib.runs.store import Store
from paperlib.runs.train import Spoiled, take_turns

BYTES_PER_WORKER = 2 * 2**30
IDLE_SECONDS = 10  # a worker outlasts the gap between a rate search and its seeds
_parent: Any = None  # in a worker, its line to the parent
_paused = threading.Event()


def layout(devices: list[str], workers: int, trials: int) -> tuple[list[str], int]:
    """A device for each worker, and each worker's threads.

    `trials` counts finished ones too, so that a resumed run computes as a whole one would.
    """
    cores = min(torch.get_num_threads(), joblib.cpu_count())
    if devices == ["cpu"]:
        room = int(min(cores, memory_limit() / BYTES_PER_WORKER))
        devices = devices * max(1, min(trials, workers or room))
    return devices, max(1, cores // len(devices))


def _listen() -> None:
    """A message asks for a pause. The line closes when the parent ends, however it does."""
    with suppress(EOFError, OSError):
        while _parent.recv():
            _paused.set()
    os._exit(1)


def _start(parent: Any) -> None:
    global _parent
    _parent = parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_listen, daemon=True).start()
    warnings.showwarning = lambda message, *_, **__: parent.send(str(message))
    process_executor._USE_PSUTIL = False  # loky would take the memory that we keep for a leak
    tune_process()
    import torch._dynamo  # noqa: F401  # as an optimizer soon would

    gc.freeze()  # or loky's collection after each trial walks all that torch has loaded


def _work(parcel: Parcel, store: Store, device: str, seconds: float) -> Unfinished:
    stream = partial(take_turns, device=device, seconds=seconds, paused=_paused.is_set)
    with parcel.opened() as jobs:
        return attempt(jobs, store, stream, lambda *progress: _parent.send(progress))


def visible_gpu(device: str) -> str:
    """A worker sees only its own GPU, since torch opens a context on the first that it sees."""
    if not device.startswith("cuda"):
        return "-1"
    index, visible = device.partition(":")[2], os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[int(index)].strip() if visible else index


class _Worker:
    """An executor of its own, so that its death costs no other worker's trial."""

    def __init__(self, device: str) -> None:
        self.device, self.future = device, Future[Unfinished]()
        self.future.set_result({})
        self.line, theirs = multiprocessing.Pipe()
        environment = {"CUDA_VISIBLE_DEVICES": visible_gpu(device)}
        self.executor = ProcessPoolExecutor(
            1, timeout=IDLE_SECONDS, initializer=_start, initargs=(theirs,), env=environment
        )

    def close(self) -> None:
        self.executor.shutdown(kill_workers=True)


class LocalWorkers:
    """A process for each of `devices`, started when it is needed and replaced after any error."""

    def __init__(self, devices: Sequence[str], store: Store) -> None:
        self.store, self.workers = store, [_Worker(device) for device in devices]
        self.on_gpus = devices[0].startswith("cuda")

    def slots(self) -> int:
        return len(self.workers)

    def submit(self, jobs: Sequence[Job], seconds: float, tell: Tell) -> Future[Unfinished]:
        worker = next(worker for worker in self.workers if worker.future.done())
        if worker.future.exception():
            worker.close()
            self.workers[self.workers.index(worker)] = worker = _Worker(worker.device)
        device = "cuda:0" if self.on_gpus else worker.device
        parcel = Parcel(jobs)
        try:
            with on_interrupt(signal.SIG_IGN):  # which a new process inherits from its first moment
                # loky watches a process that it starts after a rest only from the next submit on.
                worker.executor.submit(int)
                worker.future = worker.executor.submit(_work, parcel, self.store, device, seconds)
        except process_executor.TerminatedWorkerError as error:  # it died while it was idle
            worker.future = Future()
            worker.future.set_exception(error)
        return worker.future

    def listen(self, tell: Tell) -> None:
        for worker in self.workers:
            while worker.line.poll():
                if isinstance(message := worker.line.recv(), str):
                    warnings.warn(message, stacklevel=1)
                else:
                    tell(*message)

    def pause(self) -> None:
        for worker in self.workers:
            worker.line.send(True)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()


class ThisProcess:
    """One trial at a time, where a debugger reaches it."""

    on_gpus = False

    def __init__(self, device: str, store: Store, paused: Callable[[], bool]) -> None:
        self.device, self.store, self.paused = device, store, paused

    def slots(self) -> int:
        return 1

    def submit(self, jobs: Sequence[Job], seconds: float, tell: Tell) -> Future[Unfinished]:
        stream = partial(take_turns, device=self.device, seconds=seconds, paused=self.paused)
        future, threads = Future[Unfinished](), torch.get_num_threads()
        try:
            future.set_result(attempt(jobs, self.store, stream, tell))
        except Spoiled as error:
            raise TrainingError(
                f"{self.device} can't be used again in this process after {error.args[0]}\n"
                "Restart Python or the kernel."
            ) from error
        finally:
            torch.set_num_threads(threads)  # a checkpoint brings its own number
        return future

    def listen(self, tell: Tell) -> None:
        """`submit` has told all."""

    def pause(self) -> None:
        """The trial asks `paused` itself."""

    def close(self) -> None:
        """Nothing was started."""
