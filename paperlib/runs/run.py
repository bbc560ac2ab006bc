"""Training whichever trials have no record yet."""

import math
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from paperlib import paths
from paperlib.errors import (
    Interrupted,
    NewerFormatError,
    SettingsError,
    TimeIsUp,
    TrainingError,
    check_choice,
)
from paperlib.runs.devices import LARGE_WIDTH, find_devices, why_no_gpu
from paperlib.runs.inputs import Inputs
from paperlib.runs.job import Job
from paperlib.runs.record import Record
from paperlib.runs.rows import rows
from paperlib.runs.schedule import Schedule
from paperlib.runs.store import Store
from paperlib.runs.trial import Net, Trial
from paperlib.runs.workers import LocalWorkers, ThisProcess, layout
from paperlib.screen import say


@dataclass
class Runner:
    """One run: a function from trials to their rows, whose calls share a name and a time limit."""

    device: str = "auto"
    backend: str = "local"
    workers: int | None = 0  # on the CPU: 0 is one per core. None trains in this process
    trials_per_gpu: int = 1
    minutes: float = 0  # 0 is no limit
    output: str | Path | None = None
    run: str | None = None  # trials with a user's code are reused only under this name
    datasets: Mapping[str, Any] = field(default_factory=dict)  # loaded ones, by name
    images: int = 0  # a number of training images that was asked for, and must be there
    announce: bool = False

    def __post_init__(self) -> None:
        check_choice("backend", self.backend, ("local", "ray"))
        if not isinstance(self.workers or 0, Integral) or (self.workers or 0) < 0:
            raise SettingsError(f"workers={self.workers!r} is not valid. Allowed: 0 or more.")
        if self.trials_per_gpu not in range(1, 17):  # each needs a CUDA stream of its own
            raise SettingsError(f"trials_per_gpu={self.trials_per_gpu!r} must be from 1 to 16.")
        if self.run is not None and not (isinstance(self.run, str) and self.run):
            raise SettingsError(f'run={self.run!r} is not valid. Give a name, as in run="wider".')
        self._devices: list[str] = find_devices(self.device) if self.backend == "local" else []
        folder = Path(self.output or paths.output_folder())
        self.store: Store = Store(folder.expanduser().absolute())
        self.name: str = self.run or secrets.token_hex(4)
        self.seen: dict[str, tuple[Trial, Record | None]] = {}  # all that it was asked for
        self._inputs: Inputs = Inputs(self.datasets, self.images)
        self._deadline: float = math.inf  # the minutes count from the first training
        self._local: LocalWorkers | None = None

    def __call__(self, trials: Iterable[Trial]) -> pd.DataFrame:
        self._inputs.forget()  # a file may have been corrected since the last call
        asked = self._jobs(list(trials))
        jobs = {job.key: job for job in asked}
        records, failures = self._read(jobs)
        reused, settled = set(records), {*records, *failures}
        self.seen |= {key: (job.trial, records.get(key)) for key, job in jobs.items()}
        if missing := [job for key, job in jobs.items() if key not in settled]:
            schedule = self._train(missing, list(jobs.values()))
            failures |= schedule.failures
            ended = (job.key for job in missing if job.key not in failures)
            records |= self._read(key for key in ended if key not in schedule.waiting)[0]
            self.seen |= {key: (jobs[key].trial, record) for key, record in records.items()}
        if failures:
            lines = [f"Failed ({jobs[key].trial}): {why}." for key, why in failures.items()]
            lines.append(self._how_to_go_on(job.trial for job in asked))
            raise TrainingError("\n".join([*lines, self.report()]))
        results = [record for trial, record in self.seen.values() if record and trial.data.tested]
        if len(records) < len(jobs) and not results:
            raise TimeIsUp(self.report())
        if self.announce and jobs:
            say(self.report())
        table = rows([job.trial for job in asked], [records.get(job.key) for job in asked])
        return table.assign(reused=[record["key"] in reused for record in table.record])

    def _jobs(self, trials: Sequence[Trial]) -> list[Job]:
        jobs = [self._inputs.job(trial, self.name) for trial in trials]
        if not self.run and any(job.trial.is_own and job.key in self.seen for job in jobs):
            self.name = secrets.token_hex(4)  # the code may have been edited since
            return self._jobs(trials)
        named: dict[str, Trial] = {}
        for job in jobs:
            first, trial = named.setdefault(job.key, job.trial), job.trial
            if trial.is_own and (first.model, first.recipe) != (trial.model, trial.recipe):
                raise SettingsError(f"Two trials are both called {trial}. Give each its labels.")
            if trial.data.stand_in and self.store.root == paths.results_folder():
                raise SettingsError("Trials on generated data can't go into results/.")
        return jobs

    def _read(self, keys: Iterable[str]) -> tuple[dict[str, Record], dict[str, str]]:
        records, failures = {}, {}
        for key in keys:
            try:
                if record := self.store.read(key):
                    records[key] = record
            except NewerFormatError as error:
                failures[key] = str(error)
        return records, failures

    def _train(self, missing: list[Job], every: list[Job]) -> Schedule:
        self.store.check_writable()
        workers, threads = self._workers(len(every), lambda: schedule.interrupted)
        precision = _precision([job.trial for job in every], workers.on_gpus)
        missing = [replace(job, threads=threads, precision=precision) for job in missing]
        self._deadline = min(self._deadline, time.monotonic() + (60 * self.minutes or math.inf))
        done = len(every) - len(missing)
        schedule: Schedule = Schedule(missing, done, self.store, self._deadline)
        schedule.graphs = self.workers is not None  # a failed capture would spoil this process
        try:
            schedule.run(workers, self.trials_per_gpu if workers.on_gpus else 1)
            if schedule.interrupted:
                raise KeyboardInterrupt
        except BaseException as error:
            self.close()
            if isinstance(error, KeyboardInterrupt):
                raise Interrupted(self._how_to_go_on(job.trial for job in every)) from None
            raise
        finally:
            if self.backend == "ray":
                workers.close()
        return schedule

    def _workers(self, trials: int, paused: Any) -> tuple[Any, int]:
        """The workers for so many trials, and the number of threads that each trial gets."""
        if self.backend == "ray":
            from paperlib.runs.ray_workers import RayWorkers

            return RayWorkers(self.device, self.store), 1
        if self.announce and not self._local:
            why = f", because {why_no_gpu()}" * (self._devices == ["cpu"] and self.device != "cpu")
            say(f"Training on {', '.join(self._devices)}{why}.")
        if self.workers is None:
            return ThisProcess(self._devices[0], self.store, paused), torch.get_num_threads()
        devices, threads = layout(self._devices, self.workers, trials)
        if not self._local or self._local.slots() != len(devices):
            self.close()
            self._local = LocalWorkers(devices, self.store)
        return self._local, threads

    def _how_to_go_on(self, trials: Iterable[Trial]) -> str:
        named = f' with run="{self.name}"' * any(trial.is_own for trial in trials)
        return f"Run it again{named} to go on from the last checkpoint."

    def report(self) -> str:
        done = [record for _, record in self.seen.values() if record]
        words = [f"{len(done)} of {len(self.seen)} trials are done."]
        if diverged := sum(bool(record.get("diverged")) for record in done):
            words.append(f"{diverged} of them diverged.")
        if time.monotonic() >= self._deadline and len(done) < len(self.seen):
            words += ["Time is up.", self._how_to_go_on(trial for trial, _ in self.seen.values())]
        return f"{' '.join(words)}\nRecords are in {self.store.root / 'records'}"

    def close(self) -> None:
        """End the workers now. Left alone, they end after a few idle seconds."""
        if self._local:
            self._local.close()
        self._local = None


def _precision(trials: Sequence[Trial], on_gpus: bool) -> str:
    """What "auto" may become for all of `trials`, so that they are trained alike."""
    if not all(isinstance(trial.model, Net) for trial in trials):
        return "float32"  # bfloat16 can round a user's features away
    large = all(trial.net.options.get("width", 1) >= LARGE_WIDTH for trial in trials)
    return "auto" if on_gpus or large else "float32"


def run(trials: Iterable[Trial], **options: Any) -> pd.DataFrame:
    """Train those of `trials` that have no record, and return a row for each finished one.

    The options are device, backend, workers, trials_per_gpu, minutes, output and run.
    """
    runner = Runner(**options)
    try:
        return runner(trials)
    finally:
        runner.close()
