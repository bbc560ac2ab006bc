"""Measurements that figures need, taken while the model is at hand."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperlib.sb.layers import StochasticBranch
from paperlib.training.task import Task


def _short(values: Tensor) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]


def branch_weights(model: nn.Module) -> list[float]:
    return _short(model.state_dict()["branch_weights"])


def branch_similarity(model: nn.Module) -> list[float]:
    """Per SB layer, the mean cosine between two branches' weight vectors for the same unit."""
    means = []
    for layer in model.modules():
        if isinstance(layer, StochasticBranch):
            directions, count = (
                F.normalize(layer.branch_weights().flatten(2), dim=2),
                layer.branches,
            )
            all_pairs = directions.sum(0).square().sum(1).mean()
            means.append((all_pairs - count) / (count * (count - 1)))
    return _short(torch.stack(means))


def activations(model: nn.Module, task: Task) -> list[dict[str, Any]]:
    """Per hidden layer of an MLP, statistics over the test set after the ReLU and any dropout."""

    def hidden(training: bool) -> list[Tensor]:
        blocks = list(copy.deepcopy(model).train(training).children())[:-1]
        outputs: list[list[Tensor]] = [[] for _ in blocks]
        for features in task.batches("test"):
            for block, collected in zip(blocks, outputs, strict=True):
                features = block(features)
                collected.append(features)
        return [torch.cat(collected) for collected in outputs]

    return [
        {
            "training_variance": _short(noisy.var(0, correction=0)),
            "test_variance": _short(plain.var(0, correction=0)),
            "mean": _short(plain.mean(0)),
            "images_active": (plain > 0).sum(0).tolist(),
            "images_by_active_count": (plain > 0).sum(1).bincount().tolist(),
        }
        for noisy, plain in zip(hidden(True), hidden(False), strict=True)
    ]


Probe = Callable[[nn.Module], Any]
EACH_EVALUATION: dict[str, Probe] = {
    "branch_weights": branch_weights,
    "branch_similarity": branch_similarity,
}
PROBES = (*EACH_EVALUATION, "activations", "weights")  # the last two are taken at the end
