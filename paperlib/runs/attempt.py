"""The one loop: train some trials under their locks, and store each state that they yield."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from paperlib.errors import NewerFormatError
from paperlib.runs.job import Finished, Job
from paperlib.runs.store import Store
from paperlib.runs.train import State

Stream = Callable[[Sequence[Job]], Iterable[tuple[str, State]]]
Tell = Callable[[str, float], object]  # takes a key, and the share of its steps that is done
Unfinished = dict[str, str]  # by key: why it failed, or "" if it is only to be tried again


class Died(Exception):
    """A worker, or its machine, is gone."""


def attempt(jobs: Sequence[Job], store: Store, stream: Stream, tell: Tell) -> Unfinished:
    unfinished, ours = {job.key: "" for job in jobs}, []
    with ExitStack() as locks:
        for job in jobs:
            try:
                if not locks.enter_context(store.lock(job.key)):
                    continue
                if store.read(job.key, warn=False):  # another run has just finished it
                    del unfinished[job.key]
                else:
                    ours.append(replace(job, saved=store.read_checkpoint(job.key)))
            except NewerFormatError as error:
                unfinished[job.key] = str(error)
        for key, state in stream(ours):
            if isinstance(state, Finished):
                store.write(*state)
                del unfinished[key]
            elif isinstance(state, bytes):
                store.write_checkpoint(key, state)
            elif isinstance(state, str):
                unfinished[key] = state
            else:
                tell(key, state)
    return unfinished
