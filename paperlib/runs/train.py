"""Training a trial as a stream of states: progress, checkpoints, then its record.

Nothing here touches the disk or starts a process.
"""

import os
import platform
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import safetensors.torch
import torch

from paperlib import __version__
from paperlib.errors import TrainingError
from paperlib.runs.edition import LOADED
from paperlib.runs.networks import NETWORKS, VOC_NETWORKS
from paperlib.runs.trial import Net, Trial
from paperlib.training import checkpoint, probes
from paperlib.training.classification import Classification
from paperlib.training.devices import hardware_name, has_graphs, still_works
from paperlib.training.graph_check import graphs_work
from paperlib.training.step import CaptureError
from paperlib.training.task import Task
from paperlib.training.trainer import Trainer

REPORT_SECONDS = 0.5
GRAPHED_STEPS_PER_TURN = 16
OUTPUTS = ":test_outputs"  # kept beside the weights, for a user's metric
# Most of torch's allocators raise a plain RuntimeError.
_NO_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|ALLOC_FAILED")


@dataclass(frozen=True)
class Job:
    """A trial with all that it needs, so that it can run on a machine that shares no disk."""

    trial: Trial
    key: str
    parts: dict[str, Any]
    about_data: dict[str, Any]
    source: str = LOADED  # the hash of the code that named it
    pretrained: dict[str, torch.Tensor] | None = None
    precision: str = "auto"  # in place of the recipe's "auto"
    threads: int = 1
    graphs: bool = True  # whether the step may be a CUDA graph
    saved: bytes | None = None  # a checkpoint to go on from


class Finished(NamedTuple):
    record: dict[str, Any]
    weights: bytes | None


class Spoiled(Exception):
    """This process can train no more. Its arguments are the cause, and the key at fault if any."""


# The share of the steps that is done, a checkpoint, the result, or why there is none.
State = float | bytes | Finished | str


def make_trainer(job: Job, device: torch.device) -> Trainer:
    trial, net, recipe = job.trial, job.trial.net, job.trial.recipe
    if recipe.precision == "auto":
        recipe = replace(recipe, precision=job.precision)
    options = {name: value for name, value in net.options.items() if name != "pretrained"}
    task: Task
    if net.name in VOC_NETWORKS:
        from paperlib.voc.networks import VOC_MODELS  # torchvision is slow to import
        from paperlib.voc.tasks import TASKS

        make_model: Any = partial(VOC_MODELS[net.name], weights=job.pretrained, **options)
        task = TASKS[net.name](job.parts, options["side"], recipe, device)
    else:
        make_model, classes = trial.model, job.about_data["classes"]
        if isinstance(trial.model, Net):
            shape = job.parts["train"][0].shape[1:]
            make_model = partial(NETWORKS[net.name], shape, classes, **options)
        task = Classification(job.parts, classes, recipe, device, isinstance(trial.model, Net))
    wanted = {name: p for name, p in probes.EACH_EVALUATION.items() if name in trial.probes}
    graphed = job.graphs and task.fixed_shapes and not trial.is_own and has_graphs(device)
    graphed = graphed and graphs_work(device)
    return Trainer(make_model, task, trial.seed, probes=wanted, saved=job.saved, graphed=graphed)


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
            yield _finished(job, trainer)
            return
        yield progress.steps / progress.total_steps
        if now >= next_save or stopping:
            yield trainer.save()
            # Saving a large model is slow: keep it to a tenth of the time.
            next_save = time.monotonic() + max(interval, 10 * (time.monotonic() - reported))
        if stopping:
            return


def _finished(job: Job, trainer: Trainer) -> Finished:
    progress, task, wanted = trainer.progress, trainer.task, job.trial.probes
    final, weights = {}, None
    if "activations" in wanted and "test" in task.sizes and not progress.diverged:
        with trainer.lane.entered(), torch.no_grad():
            final["activations"] = probes.activations(trainer.evaluated, task)
    if "weights" in wanted and not progress.diverged:
        model, outputs = trainer.evaluated, trainer.test_outputs
        state = model.state_dict() if task.tuned else checkpoint.state_with_numbers(model)
        state |= {} if outputs is None else {OUTPUTS: outputs}
        weights = safetensors.torch.save(checkpoint.portable(state))
    record = {
        "key": job.key,
        "source": job.source,
        "started": progress.started,
        "spec": job.trial.spec(),
        "data": job.about_data,
        "metric": task.metric,
        "images": task.sizes,
        "chance": task.chance(),
        "steps": progress.steps,
        "seconds": round(progress.seconds, 2),
        "diverged": progress.diverged,
        "history": progress.history,
        "epochs": progress.epochs,
        "wrong": progress.wrong,
        "probes": final,
        "environment": {
            "paperlib": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "device": task.device.type,
            "hardware": hardware_name(task.device),
            "threads": progress.threads,
            "precision": progress.precision,
            "cuda_graph": trainer.step.graph is not None,
        },
    }
    return Finished(record, weights)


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
