"""Training a trial as a stream of states: progress, checkpoints, then its record.

Nothing here touches the disk or starts a process.
"""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence

import torch

from paperlib.errors import TrainingError
from paperlib.runs.devices import still_works
from paperlib.runs.edition import LOADED
from paperlib.runs.job import Finished, Job
from paperlib.runs.trainers import finish, make_trainer
from paperlib.training.step import CaptureError

REPORT_SECONDS = 0.5
GRAPHED_STEPS_PER_TURN = 16
# Most of torch's allocators raise a plain RuntimeError.
_NO_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|ALLOC_FAILED")


class Spoiled(Exception):
    """This process can train no more. Its arguments are the cause, and the key at fault if any."""


# The share of the steps that is done, a checkpoint, the result, or why there is none.
State = float | bytes | Finished | str


def train(job: Job, device: torch.device, must_stop: Callable[[], bool]) -> Iterator[State | None]:
    """Yields None between bursts of steps, so that other trials can take their turn."""
    if job.source != LOADED:
        raise TrainingError(
            "A worker has other code than this process. Restart the kernel after editing "
            "paperlib, and install the same version on every node."
        )
    torch.set_num_threads(job.threads)
    trainer = make_trainer(job, device)
    interval = float(os.environ.get("PAPERLIB_CHECKPOINT_SECONDS", 30))
    progress, reported = trainer.progress, time.monotonic()
    next_save = reported + interval
    while True:
        trainer.advance(GRAPHED_STEPS_PER_TURN if trainer.step.graph is not None else 1)
        now, stopping = time.monotonic(), must_stop()
        if now < min(reported + REPORT_SECONDS, next_save) and not (stopping or trainer.finished):
            yield None
            continue
        trainer.wait()
        progress.seconds += time.monotonic() - reported
        reported = time.monotonic()
        if trainer.finished:
            yield finish(job, trainer)
            return
        yield progress.steps / progress.total_steps
        if now >= next_save or stopping:
            yield trainer.save()
            # Saving a large model is slow: keep it to a tenth of the time.
            next_save = time.monotonic() + max(interval, 10 * (time.monotonic() - reported))
        if stopping:
            return


def take_turns(
    jobs: Sequence[Job], device: str, seconds: float, paused: Callable[[], bool] = bool
) -> Iterator[tuple[str, State]]:
    """Interleave `jobs` in this process for at most `seconds`, and yield (key, state)."""
    deadline, where = time.monotonic() + seconds, torch.device(device)

    def must_stop() -> bool:
        return time.monotonic() >= deadline or paused()

    running = {job.key: train(job, where, must_stop) for job in jobs}
    while running:
        for key, states in list(running.items()):
            try:
                state = next(states)
            except StopIteration:
                del running[key]
                continue
            except CaptureError as error:
                raise Spoiled(str(error), None) from error
            except Exception as error:
                if not still_works(where):
                    raise Spoiled(f"{type(error).__name__}: {error}", key) from error
                exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
                if not exhausted and not _NO_MEMORY.search(str(error)):
                    raise
                state = "it ran out of memory. Use fewer workers or a smaller width"
            if state is not None:
                yield key, state
