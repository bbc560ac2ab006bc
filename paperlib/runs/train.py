"""Training a job as a stream of messages. Nothing here touches the disk or starts a process."""

import os
import re
import time
from collections.abc import Callable, Iterator
from itertools import chain, zip_longest

import torch

from paperlib.errors import TrainingError
from paperlib.runs.devices import still_works
from paperlib.runs.edition import LOADED
from paperlib.runs.job import Checkpoint, Failed, Job, Message, Progress
from paperlib.runs.trainers import finish, make_trainer
from paperlib.training.step import CaptureError

REPORT_SECONDS = 0.5
GRAPHED_STEPS_PER_TURN = 16
# Most of torch's allocators raise a plain RuntimeError.
_NO_MEMORY = "MemoryError|out of memory|can't allocate memory|not enough memory|ALLOC_FAILED"


class DeviceLost(TrainingError):
    """This process can't use its device again. The arguments are the key at fault, and why."""


def train(
    job: Job, device: torch.device, must_stop: Callable[[], bool]
) -> Iterator[Message | None]:
    """Train `job` until it is finished, or until it must stop and has yielded a checkpoint.

    A turn with nothing to say yields None, so that other trials can take theirs.
    """
    if job.source != LOADED:
        raise TrainingError(
            "A worker has other code than this process. Restart the kernel after editing "
            "paperlib, and install the same version on every node."
        )
    torch.set_num_threads(job.threads)
    interval = float(os.environ.get("PAPERLIB_CHECKPOINT_SECONDS", 30))
    try:
        trainer = make_trainer(job, device)
        progress = trainer.progress
        reported = time.monotonic()
        next_save = reported + interval
        while True:
            trainer.advance(1 if trainer.step.graph is None else GRAPHED_STEPS_PER_TURN)
            stopping = must_stop()
            saving = stopping or time.monotonic() >= next_save
            reporting = time.monotonic() >= reported + REPORT_SECONDS
            if not (saving or reporting or trainer.finished):
                yield None
                continue

            trainer.wait()
            progress.seconds += time.monotonic() - reported
            reported = time.monotonic()
            if trainer.finished:
                yield finish(job, trainer)
                return
            yield Progress(job.key, progress.steps / progress.total_steps)
            if saving:
                yield Checkpoint(job.key, trainer.save())
                # Saving a large model is slow: keep it to a tenth of the time.
                saving_took = time.monotonic() - reported
                next_save = time.monotonic() + max(interval, 10 * saving_took)
            if stopping:
                return
    except CaptureError:
        raise  # the runner goes on without graphs
    except Exception as error:
        why = f"{type(error).__name__}: {error}"
        if not still_works(device):
            raise DeviceLost(job.key, why) from error
        if not re.search(_NO_MEMORY, why):
            raise
    # Only a lack of memory gets here. Free this trial's before the others take their turn.
    trainer = None  # type: ignore[assignment]
    yield Failed(job.key, "it ran out of memory. Use fewer workers or a smaller width")


def take_turns(
    jobs: list[Job], device: str, seconds: float, paused: Callable[[], bool] = lambda: False
) -> Iterator[Message]:
    """The messages of `jobs`, which train in turn for `seconds` at most, or until `paused()`."""
    deadline = time.monotonic() + seconds

    def must_stop() -> bool:
        return time.monotonic() >= deadline or paused()

    trainings = [train(job, torch.device(device), must_stop) for job in jobs]
    rounds = zip_longest(*trainings)  # in a round, each has one turn
    return filter(None, chain.from_iterable(rounds))
