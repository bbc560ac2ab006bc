"""Handing jobs to workers until all are done, time is up, or the user stops it."""

import time
import warnings
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from itertools import islice
from typing import Any

from joblib.externals.loky.process_executor import TerminatedWorkerError

from paperlib.interrupts import on_interrupt
from paperlib.runs.attempt import Died, Unfinished
from paperlib.runs.job import Job
from paperlib.runs.store import Store
from paperlib.runs.train import Spoiled
from paperlib.screen import progress_bar, say

ATTEMPTS = 3  # how often a trial's worker may die before the trial counts as failed


class Schedule:
    """After `run`, each job has a record, is in `failures`, or is still `waiting`."""

    def __init__(self, jobs: Sequence[Job], done: int, store: Store, deadline: float) -> None:
        self.waiting = {job.key: job for job in jobs}
        self.done, self.total, self.store, self.deadline = done, done + len(jobs), store, deadline
        self.failures: dict[str, str] = {}
        self.interrupted, self.graphs = False, True
        self._shares = {key: share for key in self.waiting if (share := store.share_done(key))}
        self._deaths: Counter[str] = Counter()
        self._awaited = ""

    def run(self, workers: Any, together: int) -> None:
        """`together` trials share a worker."""
        running: dict[Future[Unfinished], list[Job]] = {}
        self._bar = progress_bar(self.total, self.done + sum(self._shares.values()))
        with self._bar, on_interrupt(self._interrupt):
            while running or (self.waiting and self._may_start()):
                while self._may_start() and len(running) < workers.slots():
                    if not (jobs := self._take(together)):
                        break
                    seconds = self.deadline - time.monotonic()
                    running[workers.submit(jobs, seconds, self._tell)] = jobs
                if self.interrupted:
                    workers.pause()
                if not running:
                    self._wait_for_another_run()
                ended = wait(running, 0.2, FIRST_COMPLETED).done
                workers.listen(self._tell)
                for future in ended:
                    self._settle(running.pop(future), future)

    def _interrupt(self, *_: object) -> None:
        """The first interrupt lets trials save. A second one does not wait."""
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True

    def _may_start(self) -> bool:
        return not self.interrupted and time.monotonic() < self.deadline

    def _take(self, count: int) -> list[Job]:
        """A trial whose worker has died goes on alone, so that it takes no other with it again."""
        keys = list(islice(filter(self.store.is_free, self.waiting), count))
        if any(self._deaths[key] for key in keys):
            keys = keys[:1]
        return [replace(self.waiting.pop(key), graphs=self.graphs) for key in keys]

    def _wait_for_another_run(self) -> None:
        if self._may_start() and (key := next(iter(self.waiting))) != self._awaited:
            self._awaited = key
            say(f"\nWaiting for another run, which holds {self.store.lock_path(key)}")
        time.sleep(0.2)

    def _tell(self, key: str, share: float) -> None:
        self._shares[key] = share
        self._bar.set_description_str(f"{self.done}/{self.total} trials", refresh=False)
        self._bar.update(
            min(self.total, self.done + sum(list(self._shares.values()))) - self._bar.n
        )

    def _settle(self, jobs: list[Job], future: Future[Unfinished]) -> None:
        unfinished = self._outcome(jobs, future)
        for job in jobs:
            if job.key not in unfinished:
                self.done += 1
                self._tell(job.key, 0)
                del self._shares[job.key]
            elif unfinished[job.key]:
                self.failures[job.key] = unfinished[job.key]
            else:
                self.waiting = {job.key: job} | self.waiting

    def _outcome(self, jobs: list[Job], future: Future[Unfinished]) -> Unfinished:
        """Any error but a worker's end passes through, and stops the run at once."""
        again = {job.key: "" for job in jobs}
        try:
            return future.result()
        except Spoiled as error:
            cause, at_fault = error.args
            if at_fault:
                return again | {at_fault: cause}
            if self.graphs:
                warnings.warn(f"{cause}, so training goes on eagerly, and slower.", stacklevel=1)
            self.graphs = False
            return again
        except (Died, TerminatedWorkerError) as error:
            self._deaths.update(list(again))
            why = (
                f"its worker died {ATTEMPTS} times. If the system killed it, use fewer "
                f"workers or a smaller width. The last error was: {error}"
            )
            return {key: why if self._deaths[key] >= ATTEMPTS else "" for key in again}
