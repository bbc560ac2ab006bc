"""From a job to its trainer, and from a finished trainer to its record."""

import platform
from dataclasses import replace
from functools import partial
from typing import Any

import safetensors.torch
import torch

from paperlib import __version__
from paperlib.runs import probes
from paperlib.runs.graph_check import graphs_work
from paperlib.runs.job import Finished, Job
from paperlib.runs.networks import NETWORKS, VOC_NETWORKS
from paperlib.runs.trial import Net
from paperlib.training import checkpoint
from paperlib.training.classification import Classification
from paperlib.training.devices import hardware_name, has_graphs
from paperlib.training.task import Task
from paperlib.training.trainer import Trainer

OUTPUTS = ":test_outputs"  # kept beside the weights, for a user's metric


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


def finish(job: Job, trainer: Trainer) -> Finished:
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
