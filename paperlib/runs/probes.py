"""Measurements that figures need, taken while the model is at hand."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
from torch import Tensor, nn

from paperlib.errors import SettingsError
from paperlib.sb import measuring
from paperlib.sb.layers import SBLinear
from paperlib.training.standardized import Standardized
from paperlib.training.task import Task


def _short(values: Tensor | pd.Series) -> list[float]:
    """Rounded to four digits, to keep records small."""
    return [float(f"{value:.4g}") for value in values.tolist()]


def branch_weights(model: nn.Module) -> list[float]:
    """How much each of HFC's branches counts in the merge."""
    state = model.state_dict()
    if "branch_weights" not in state:
        raise SettingsError("The branch_weights probe needs an HFCNet. Leave it out.")
    return _short(state["branch_weights"])


def branch_similarity(model: nn.Module) -> list[float]:
    """Per SB layer, the mean cosine between two branches' weight vectors for the same unit."""
    return _short(measuring.branch_similarity(model))


def _steps(module: nn.Module, name: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The modules that run one after another, however deeply the Sequentials are nested."""
    if type(module) in (nn.Sequential, Standardized):
        for part, child in module._modules.items():  # named_children() skips a repeated one
            yield from _steps(child, f"{name}.{part}")  # type: ignore[arg-type]
    else:
        yield name.removeprefix("."), module


def _hidden_layers(model: nn.Module) -> list[str]:
    """The step that ends each hidden layer: the last one before the next dense layer."""
    names = []
    previous = ""
    for name, step in _steps(model):
        if any(isinstance(part, nn.Linear | SBLinear) for part in step.modules()):
            names.append(previous)
        previous = name
    return names[1:]


def activations(model: nn.Module, task: Task) -> list[dict[str, list[float]]]:
    """Per hidden dense layer, statistics over the test set after the ReLU and any dropout."""
    names = _hidden_layers(model)
    in_training = measuring.tallied(model, task.batches("test"), names, training=True)
    in_evaluation = measuring.tallied(model, task.batches("test"), names, training=False)
    return [
        {
            "training_variance": _short(noisy.variance),
            "test_variance": _short(clean.variance),
            "mean": _short(clean.mean),
            "images_active": clean.active.tolist(),
            "images_by_active_count": np.trim_zeros(clean.by_active_count.tolist(), "b"),
        }
        for noisy, clean in zip(in_training.values(), in_evaluation.values(), strict=True)
    ]


def check(model: nn.Module, task: Task, wanted: Collection[str]) -> None:
    """Raise now what a probe would raise after the training."""
    for name in EACH_EVALUATION.keys() & wanted:
        EACH_EVALUATION[name](model)
    if "activations" in wanted:
        two_images = task.batches("train", 2)
        tallies = measuring.tallied(model, two_images, _hidden_layers(model), training=False)
        if {tally.count for tally in tallies.values()} != {2}:  # a layer has a row for each image
            raise SettingsError(
                "The activations probe needs an nn.Sequential with a hidden dense layer. For "
                "another model, train with fit, and call neuron_statistics."
            )


EACH_EVALUATION = {"branch_weights": branch_weights, "branch_similarity": branch_similarity}
PROBES = (*EACH_EVALUATION, "activations", "weights")  # the last two are taken at the end
