"""Train whichever of a list of trials have no record yet."""

import math
import os
import time
import warnings
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol, TextIO

import torch
from filelock import BaseFileLock
from tqdm import tqdm

from paperlib.errors import StoreError
from paperlib.formats import NewerFormatError
from paperlib.runs.inputs import Inputs
from paperlib.runs.local_pool import LocalPool
from paperlib.runs.record import make_record
from paperlib.runs.store import Store
from paperlib.runs.trial import Trial
from paperlib.training import checkpoint
from paperlib.training.devices import find_devices
from paperlib.training.worker import Event, Job

ATTEMPTS = 3  # how often a trial's worker may die before the trial counts as failed
BYTES_PER_WORKER = 2 * 2**30


@dataclass(frozen=True)
class Launch:
    """Where trials run, and for how long."""

    device: str = "auto"
    backend: str = "local"
    workers: int = 0  # on the CPU; 0 is one per core
    trials_per_gpu: int = 1
    minutes: float = 0  # 0 is no limit


class Pool(Protocol):
    def has_room(self) -> bool: ...
    def submit(self, jobs: Sequence[Job], seconds: float) -> None: ...
    def poll(self, timeout: float) -> list[Event]: ...
    def close(self) -> None: ...


def local_layout(launch: Launch, trials: int) -> tuple[list[str], int]:
    """A device for each worker, and each worker's threads.

    `trials` counts finished ones too, so that a resumed campaign computes as a whole one would.
    """
    devices, cores = find_devices(launch.device), torch.get_num_threads()
    if devices == ["cpu"]:
        room = cores
        if hasattr(os, "sysconf"):
            room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // BYTES_PER_WORKER
        devices *= max(1, min(trials, launch.workers or min(cores, room)))
    return devices, max(1, cores // len(devices))


class Campaign:
    """This process holds the locks and does all the writing; workers only compute."""

    def __init__(self, inputs: Inputs, store: Store, launch: Launch) -> None:
        self.inputs, self.store, self.launch = inputs, store, launch
        self.trials = {trial.spec.key: trial for trial in inputs.trials}
        self.failures: dict[str, str] = {}
        self.done: set[str] = set()
        self.waiting = deque(key for key in self.trials if self._needs_training(key))
        if self.waiting:
            store.check_writable()
        self._locks: dict[str, BaseFileLock] = {}
        self._deaths: Counter[str] = Counter()
        self._steps: Counter[str] = Counter()

    def _needs_training(self, key: str) -> bool:
        try:
            if self.store.read(key) is not None:
                self.done.add(key)
        except NewerFormatError as error:
            self.failures[key] = str(error)
        return key not in self.done and key not in self.failures

    def _open_pool(self) -> tuple[Pool, int, int]:
        """The pool, the threads of a trial, and how many trials share a process."""
        if self.launch.backend == "ray":
            from paperlib.runs.ray_pool import RayPool

            pool = RayPool(self.launch.device)
            return pool, 1, self.launch.trials_per_gpu if pool.on_gpus else 1
        devices, threads = local_layout(self.launch, len(self.trials))
        together = self.launch.trials_per_gpu if devices[0].startswith("cuda") else 1
        return LocalPool(devices[: len(self.waiting)]), threads, together

    def run(self, screen: TextIO) -> None:
        if not self.waiting:
            return
        deadline = time.monotonic() + (60 * self.launch.minutes or math.inf)
        self._totals = {key: self.inputs.total_steps(self.trials[key].spec) for key in self.waiting}
        for key in self.waiting:
            self._steps[key] = (self.store.checkpoint_progress(key) or {}).get("steps", 0)
        pool, threads, together = self._open_pool()
        bar = tqdm(
            total=sum(self._totals.values()),
            initial=self._steps.total(),
            file=screen,
            smoothing=0,
            mininterval=1 if screen.isatty() else 5,
            bar_format="{desc} {percentage:3.0f}%|{bar:20}| {elapsed} gone, {remaining} left",
        )
        try:
            with closing(pool), bar:
                while self._locks or (self.waiting and time.monotonic() < deadline):
                    while pool.has_room() and time.monotonic() < deadline:
                        if not (jobs := self._claim(together, threads)):
                            break
                        pool.submit(jobs, deadline - time.monotonic())
                    for event in pool.poll(timeout=0.5):
                        self._handle(event)
                    bar.set_description_str(f"{len(self.done)}/{len(self.trials)} trials", False)
                    bar.update(self._steps.total() - bar.n)
        finally:
            for lock in self._locks.values():
                lock.release()

    def _claim(self, count: int, threads: int) -> list[Job]:
        """Up to `count` jobs. A trial that another run is training goes to the back."""
        jobs: list[Job] = []
        for _ in range(len(self.waiting)):
            if len(jobs) == count:
                break
            key = self.waiting.popleft()
            if (lock := self.store.claim(key)) is None:
                self.waiting.append(key)
                continue
            self._locks[key] = lock
            try:
                if self._needs_training(key):
                    jobs.append(self.inputs.job(self.trials[key].spec, threads, self._saved(key)))
                    continue
            except NewerFormatError as error:
                self.failures[key] = f"{self.store.checkpoint_path(key)} {error}"
            self._steps[key] = self._totals[key]
            self._locks.pop(key).release()
        return jobs

    def _saved(self, key: str) -> bytes | None:
        path = self.store.checkpoint_path(key)
        if not path.is_file():
            return None
        content = path.read_bytes()
        try:
            checkpoint.decode(content)
        except NewerFormatError:
            raise
        except StoreError as error:
            kept = self.store.set_aside(path).name
            warnings.warn(
                f"{path} {error}. It is kept as {kept}; the trial starts again.", stacklevel=2
            )
            return None
        return content

    def _handle(self, event: Event) -> None:
        key, spec = event.key, self.trials[event.key].spec
        if event.kind == "steps":
            self._steps[key] = event.payload
        elif event.kind == "checkpoint":
            self.store.write_checkpoint(key, event.payload)
        elif event.kind == "finished":
            measurements, weights = event.payload
            self.store.write(
                make_record(spec, self.inputs.description(spec), measurements), weights
            )
            self.done.add(key)
        elif event.kind == "failed":
            self.failures[key] = event.payload
        elif event.kind == "lost":
            self._deaths[key] += 1
            if self._deaths[key] < ATTEMPTS:
                self.waiting.appendleft(key)
            else:
                self.failures[key] = (
                    f"its worker died {ATTEMPTS} times ({event.payload}), most likely for lack of "
                    "memory. Use fewer workers or a smaller width"
                )
        if event.ends_trial:
            self._locks.pop(key).release()

    def finished_trials(self) -> list[Trial]:
        return [trial for key, trial in self.trials.items() if key in self.done]

    def report(self) -> str:
        lines = [f"{len(self.done)} of {len(self.trials)} trials are done."]
        if len(self.done) + len(self.failures) < len(self.trials):
            lines[0] += " Time is up: run again to go on."
        lines += [f"Failed ({self.trials[key]}): {why}." for key, why in self.failures.items()]
        return "\n".join(lines)
