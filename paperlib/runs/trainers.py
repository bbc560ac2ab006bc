"""From a job to its trainer, and from a finished trainer to its record."""

import platform
from dataclasses import replace
from functools import partial

import safetensors.torch
import torch

from paperlib import __version__
from paperlib.runs import devices, probes
from paperlib.runs.graph_check import graphs_work
from paperlib.runs.job import Finished, Job
from paperlib.runs.networks import NETWORKS, VOC_NETWORKS
from paperlib.runs.own_training import OwnClassification, own_trainer
from paperlib.runs.paper_training import PaperClassification, tune_model
from paperlib.runs.trial import Net
from paperlib.training import checkpoint
from paperlib.training.recipe import Recipe
from paperlib.training.task import MakeModel, Task
from paperlib.training.trainer import Trainer

OUTPUTS = ":test_outputs"  # kept beside the weights, for a user's metric


def make_trainer(job: Job, device: torch.device) -> Trainer:
    """The job's trainer. A model that the trial's probes can't measure is refused here."""
    trainer = _trainer(job, device)
    if not job.saved:
        with trainer.context.entered():
            probes.check(trainer.model, trainer.task, job.trial.probes)
    return trainer


def _trainer(job: Job, device: torch.device) -> Trainer:
    """Here alone a user's model and a paper's network part ways."""
    trial = job.trial
    recipe = trial.recipe
    if recipe.precision == "auto":
        recipe = replace(recipe, precision=job.precision)
    wanted = {name: probe for name, probe in probes.EACH_EVALUATION.items() if name in trial.probes}

    if not isinstance(trial.model, Net):
        own_task = OwnClassification(job.parts, job.about_data["classes"], recipe, device)
        return own_trainer(trial.model, own_task, trial.seed, wanted, job.saved)

    make_network, task = _network_and_task(job, trial.model, recipe, device)
    edit = trial.net.options.get("edit", lambda network: network)
    may_graph = job.graphs and task.fixed_shapes and not trial.is_own
    return Trainer(
        lambda: tune_model(edit(make_network()), device),
        task,
        trial.seed,
        probes=wanted,
        saved=job.saved,
        graphed=may_graph and device.type in devices.GRAPHS_ON and graphs_work(device),
        auto_precision=devices.fastest_precision(device),
    )


def _network_and_task(
    job: Job, net: Net, recipe: Recipe, device: torch.device
) -> tuple[MakeModel, Task]:
    options = dict(net.options)
    options.pop("pretrained", None)  # the job holds the weights themselves
    options.pop("edit", None)
    if net.name in VOC_NETWORKS:
        from paperlib.voc.networks import VOC_MODELS  # torchvision is slow to import
        from paperlib.voc.tasks import TASKS

        make_network = partial(VOC_MODELS[net.name], weights=job.pretrained, **options)
        return make_network, TASKS[net.name](job.parts, options["side"], recipe, device)
    shape = job.parts["train"][0].shape[1:]
    make_network = partial(NETWORKS[net.name], shape, job.about_data["classes"], **options)
    return make_network, PaperClassification(job.parts, recipe, device)


def finish(job: Job, trainer: Trainer) -> Finished:
    """The record of a finished trainer, and its weights if the trial asks for them."""
    progress = trainer.progress
    task = trainer.task
    wanted = () if progress.diverged else job.trial.probes

    final = {}
    if "activations" in wanted and "test" in task.sizes:
        with trainer.context.entered(), torch.no_grad():
            final["activations"] = probes.activations(trainer.evaluated, task)

    weights = None
    if "weights" in wanted:
        state = trainer.state_of(trainer.evaluated)
        if trainer.test_outputs is not None:
            state[OUTPUTS] = trainer.test_outputs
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
            "hardware": devices.hardware_name(task.device),
            "threads": progress.threads,
            "precision": progress.precision,
            "cuda_graph": trainer.step.graph is not None,
        },
    }
    return Finished(record, weights)
