"""What the runner needs of workers, and the two kinds on this machine. See also ray_workers.py."""

import gc
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Protocol

import torch
from joblib.externals.loky import ProcessPoolExecutor, process_executor
from joblib.externals.loky.process_executor import TerminatedWorkerError as WorkerDied

from paperlib.errors import TrainingError
from paperlib.interrupts import on_interrupt
from paperlib.runs.devices import tune_process
from paperlib.runs.job import Checkpoint, Failed, Finished, Job, Message, Progress
from paperlib.runs.packing import PackedJobs
from paperlib.runs.store import Store
from paperlib.runs.train import DeviceLost, take_turns

IDLE_SECONDS = 10  # a worker outlasts the gap between a rate search and its seeds
Receiver = Callable[[Progress | Failed], None]


class Workers(Protocol):
    """Somewhere to train. The defaults suit a single worker that needs no looking after."""

    on_gpus: bool = False
    threads: int = 1  # for each trial
    reusable: bool = False  # whether they stay for the runner's next call

    def submit(self, jobs: list[Job], seconds: float, receive: Receiver) -> Future[None]:
        """Train `jobs` in a free worker for `seconds` at most, and `deliver` their messages.

        The future may raise WorkerDied, DeviceLost or CaptureError, which the runner survives.
        """

    def slots(self) -> int:
        """How many workers there are."""
        return 1

    def listen(self, receive: Receiver) -> None:
        """Pass on any messages that wait to be fetched."""
        return

    def pause(self) -> None:
        """Ask the trials to stop soon."""
        return

    def close(self) -> None:
        """End the workers now."""
        return


def deliver(message: Message, store: Store, receive: Receiver) -> None:
    """Results and checkpoints go into the store, and other messages to the runner."""
    if isinstance(message, Finished):
        store.write(*message)
    elif isinstance(message, Checkpoint):
        store.write_checkpoint(*message)
    else:
        receive(message)


@dataclass
class ThisProcess(Workers):
    """Trains one trial at a time, where a debugger reaches it."""

    device: str
    store: Store
    paused: Callable[[], bool]
    threads: int

    def submit(self, jobs: list[Job], seconds: float, receive: Receiver) -> Future[None]:
        jobs = [replace(job, graphs=False) for job in jobs]  # a failed capture ruins a process
        try:
            for message in take_turns(jobs, self.device, seconds, self.paused):
                deliver(message, self.store, receive)
        except DeviceLost as error:
            _, why = error.args
            raise TrainingError(
                f"{self.device} can't be used again in this process after {why}\n"
                "Restart Python or the kernel."
            ) from error
        finally:
            torch.set_num_threads(self.threads)  # a checkpoint brings its own number
        return _ended()


class LocalWorkers(Workers):
    """Processes on this machine. Each starts when it is needed, and is replaced after an error."""

    reusable = True

    def __init__(self, store: Store) -> None:
        self.store = store
        self.workers: list[_Worker] = []

    def arrange(self, devices: list[str], threads: int) -> None:
        """Have a worker for each of `devices`. The present ones stay if their number is right."""
        self.on_gpus = devices[0].startswith("cuda")
        self.threads = threads
        if self.slots() != len(devices):
            self.close()
            self.workers = [_Worker(device) for device in devices]

    def slots(self) -> int:
        return len(self.workers)

    def submit(self, jobs: list[Job], seconds: float, receive: Receiver) -> Future[None]:
        worker = next(worker for worker in self.workers if worker.future.done())
        if worker.future.exception():
            worker.close()
            worker.open()
        device = "cuda:0" if self.on_gpus else worker.device  # it sees no other GPU
        packed = PackedJobs(jobs)
        try:
            with on_interrupt(signal.SIG_IGN):  # which a new process inherits from its first moment
                # loky watches a process that it starts after a rest only from the next submit on.
                worker.executor.submit(int)
                worker.future = worker.executor.submit(_work, packed, self.store, device, seconds)
        except WorkerDied as error:  # while it was idle
            worker.future = Future()
            worker.future.set_exception(error)
        return worker.future

    def listen(self, receive: Receiver) -> None:
        for worker in self.workers:
            while worker.line.poll():
                message = worker.line.recv()
                if isinstance(message, Warning):
                    warnings.warn(message, stacklevel=1)
                else:
                    receive(message)

    def pause(self) -> None:
        for worker in self.workers:
            worker.line.send("pause")

    def close(self) -> None:
        while self.workers:
            self.workers.pop().close()


class _Worker:
    """It has an executor of its own, so that its death costs no other worker's trial."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.future = _ended()
        self.open()

    def open(self) -> None:
        self.line, far_end = multiprocessing.Pipe()
        self.executor = ProcessPoolExecutor(
            max_workers=1,
            timeout=IDLE_SECONDS,
            initializer=_start,
            initargs=(far_end,),
            env={"CUDA_VISIBLE_DEVICES": visible_gpu(self.device)},
        )

    def close(self) -> None:
        self.executor.shutdown(kill_workers=True)


def _ended() -> Future[None]:
    future = Future[None]()
    future.set_result(None)
    return future


def visible_gpu(device: str) -> str:
    """A worker's CUDA_VISIBLE_DEVICES: only its own GPU, since torch opens the first it sees."""
    if not device.startswith("cuda"):
        return "-1"
    index = device.removeprefix("cuda:")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[int(index)].strip() if visible else index


# The rest runs in a worker's process.
_parent: Connection
_paused = threading.Event()


def _start(parent: Connection) -> None:
    global _parent
    _parent = parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_watch_parent, daemon=True).start()
    warnings.showwarning = lambda message, *_, **__: parent.send(UserWarning(str(message)))
    process_executor._USE_PSUTIL = False  # loky would take the memory that we keep for a leak
    tune_process()
    import torch._dynamo  # noqa: F401  # as an optimizer soon would

    gc.freeze()  # or loky's collection after each trial walks all that torch has loaded


def _watch_parent() -> None:
    """Pause when the parent asks. The line closes when it ends, however it does: then end too."""
    with suppress(EOFError, OSError):
        while _parent.recv():
            _paused.set()
    os._exit(1)


def _work(packed: PackedJobs, store: Store, device: str, seconds: float) -> None:
    with packed.unpacked() as jobs:
        for message in take_turns(jobs, device, seconds, _paused.is_set):
            deliver(message, store, _parent.send)
