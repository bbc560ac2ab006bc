"""Workers on a Ray cluster. Jobs and states travel through Ray, so no disk is shared."""

import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from paperlib.errors import SettingsError
from paperlib.runs.attempt import Died, Tell, Unfinished, attempt
from paperlib.runs.devices import tune_process
from paperlib.runs.job import Job
from paperlib.runs.parcel import Parcel
from paperlib.runs.store import Store
from paperlib.runs.train import State, take_turns

MOST_AT_ONCE = 4096  # each has a thread here, which stores what it yields
_NO_CLUSTER = (
    "backend='ray' joins a running cluster, and found none. Set RAY_ADDRESS to its HOST:PORT, or "
    "start one with `ray start --head --disable-usage-stats`. A new head asks cloud metadata "
    "services where it runs, unless ~/ray_bootstrap_config.yaml exists. So first create that "
    "file, with the line `provider: {type: local}`."
)


def _work(parcel: Parcel, device: str, seconds: float) -> Iterator[tuple[str, State]]:
    tune_process()
    with parcel.opened() as jobs:
        yield from take_turns(jobs, device, seconds)


class RayWorkers:
    """Joins the cluster that RAY_ADDRESS or `ray start` points to. It never starts one."""

    def __init__(self, device: str, store: Store) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise SettingsError(f"Ray assigns devices. Allowed: auto, cpu, cuda; not {device!r}.")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError as error:
            raise SettingsError('This backend needs Ray: run pip install -e ".[ray]".') from error
        self.ray: Any = ray
        self.store, self.threads = store, ThreadPoolExecutor(MOST_AT_ONCE)
        self.streams: set[Any] = set()
        self.owns_connection, self.paused = not ray.is_initialized(), False
        if self.owns_connection:
            if os.environ.get("RAY_ADDRESS") == "local":  # which makes Ray start a head
                raise SettingsError(_NO_CLUSTER)
            try:
                ray.init(address="auto", logging_level=logging.WARNING)
            except ConnectionError as error:
                raise SettingsError(_NO_CLUSTER) from error
        self.on_gpus = device != "cpu" and ray.cluster_resources().get("GPU", 0) > 0
        if device == "cuda" and not self.on_gpus:
            self.close()
            raise SettingsError("device='cuda', but the cluster has no GPU. Allowed: auto, cpu.")
        # A process that has started CUDA stays on that GPU, whichever Ray assigns to its next task
        # (ray#3245), so it takes one task only. Our own retries resume from a checkpoint.
        gpus = int(self.on_gpus)
        hidden = {} if gpus else {"runtime_env": {"env_vars": {"CUDA_VISIBLE_DEVICES": "-1"}}}
        options = {"num_cpus": 1, "num_gpus": gpus, "max_calls": gpus, "max_retries": 0}
        self.task = self.ray.remote(**options, **hidden)(_work)

    def slots(self) -> int:
        """Nodes may come and go, so ask each time."""
        return max(1, int(self.ray.cluster_resources().get("GPU" if self.on_gpus else "CPU", 0)))

    def submit(self, jobs: Sequence[Job], seconds: float, tell: Tell) -> Future[Unfinished]:
        return self.threads.submit(attempt, jobs, self.store, partial(self._states, seconds), tell)

    def _states(self, seconds: float, jobs: Sequence[Job]) -> Iterator[tuple[str, State]]:
        stream = self.task.remote(Parcel(jobs), "cuda:0" if self.on_gpus else "cpu", seconds)
        self.streams.add(stream)
        try:
            if self.paused:  # just before this began
                self.ray.cancel(stream, force=True)
            yield from map(self.ray.get, stream)
        except self.ray.exceptions.RayError as error:
            if self.paused:
                return
            if isinstance(error, self.ray.exceptions.RayTaskError):
                raise error.cause from None
            raise Died(type(error).__name__) from error
        finally:
            self.streams.discard(stream)

    def listen(self, tell: Tell) -> None:
        """The threads tell for themselves."""

    def pause(self) -> None:
        """A task can't be asked to save, so it will go on from its last checkpoint."""
        self.paused = True
        for stream in list(self.streams):
            self.ray.cancel(stream, force=True)

    def close(self) -> None:
        self.pause()
        self.threads.shutdown()
        if self.owns_connection:
            self.ray.shutdown()
