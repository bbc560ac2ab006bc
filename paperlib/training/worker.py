"""Train jobs in this process, and report as a stream of events. Nothing here touches the disk."""

import os
import platform
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from paperlib import __version__
from paperlib.errors import PaperlibError
from paperlib.training.classification import Classification
from paperlib.training.devices import hardware_name, uses_bf16
from paperlib.training.graph_check import graphs_work
from paperlib.training.spec import VOC_NETWORKS, Spec
from paperlib.training.task import Task
from paperlib.training.trainer import Trainer

REPORT_SECONDS = 0.5
GRAPHED_STEPS_PER_TURN = 16


@dataclass(frozen=True)
class Job:
    """All that a trial needs, so that it can run on a machine that shares no disk."""

    spec: Spec
    parts: dict[str, Any]
    classes: int
    threads: int = 1
    checkpoint: bytes | None = None
    pretrained: dict[str, torch.Tensor] | None = None


class Event(NamedTuple):
    key: str
    kind: Literal["steps", "checkpoint", "finished", "paused", "failed", "lost"]
    payload: Any = None

    @property
    def ends_trial(self) -> bool:
        return self.kind not in ("steps", "checkpoint")


def make_task(job: Job, device: torch.device) -> Task:
    if job.spec.network not in VOC_NETWORKS:
        return Classification(job.spec, job.parts, job.classes, device)
    from paperlib.training.voc_tasks import TASKS  # torchvision is slow to import

    return TASKS[job.spec.network](job.spec, job.parts, job.pretrained, device)


def make_trainer(job: Job, device: torch.device) -> Trainer:
    torch.set_num_threads(job.threads)
    graphed = device.type == "cuda" and graphs_work(device)
    return Trainer(make_task(job, device), job.checkpoint, graphed)


def _measurements(trainer: Trainer) -> dict[str, Any]:
    progress, device = trainer.progress, trainer.task.device
    return {
        "metric": trainer.task.metric,
        "images": trainer.task.sizes,
        "steps": progress.steps,
        "seconds": round(progress.seconds, 2),
        "history": progress.history,
        "epochs": progress.epochs,
        "wrong": progress.wrong,
        "probes": trainer.final_probes(),
        "environment": {
            "paperlib": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "device": device.type,
            "hardware": hardware_name(device),
            "threads": progress.threads,
            "precision": "bfloat16" if uses_bf16(device) else "float32",
            "cuda_graph": trainer.step.graph is not None,
        },
    }


def _train(job: Job, device: torch.device, deadline: float) -> Iterator[Event | None]:
    """Yields None between bursts of steps, so that other trials can take their turn."""
    key, trainer = job.spec.key, make_trainer(job, device)
    interval = float(os.environ.get("PAPERLIB_CHECKPOINT_SECONDS", 30))
    reported = time.monotonic()
    next_save = reported + interval
    while True:
        trainer.advance(GRAPHED_STEPS_PER_TURN if trainer.step.graph is not None else 1)
        now = time.monotonic()
        if now < min(reported + REPORT_SECONDS, next_save, deadline) and not trainer.finished:
            yield None
            continue
        trainer.check_loss()
        trainer.progress.seconds += time.monotonic() - reported
        reported = time.monotonic()
        yield Event(key, "steps", trainer.progress.steps)
        if trainer.finished:
            yield Event(key, "finished", (_measurements(trainer), trainer.weights()))
            return
        if now >= min(next_save, deadline):
            yield Event(key, "checkpoint", trainer.save())
            # Saving a large model is slow: keep it to a tenth of the time.
            next_save = time.monotonic() + max(interval, 10 * (time.monotonic() - reported))
        if now >= deadline:
            yield Event(key, "paused")
            return


def _explain(error: Exception) -> str:
    if isinstance(error, PaperlibError):
        return str(error)
    exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
    if exhausted or "can't allocate memory" in str(error):
        return "it ran out of memory. Use fewer workers or a smaller width"
    return f"{type(error).__name__}: {error}"


def work(jobs: Sequence[Job], device: str, seconds: float) -> Iterator[Event]:
    """Interleave `jobs` for at most `seconds`. One that fails does not stop the others."""
    deadline = time.monotonic() + seconds
    running = {job.spec.key: _train(job, torch.device(device), deadline) for job in jobs}
    while running:
        for key, trial in list(running.items()):
            try:
                event = next(trial)
            except Exception as error:
                event = Event(key, "failed", _explain(error))
            if event is not None:
                if event.ends_trial:
                    del running[key]
                yield event
