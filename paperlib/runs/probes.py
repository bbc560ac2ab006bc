"""Measurements that figures need, taken while the model is at hand."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperlib.sb.layers import StochasticBranch
from paperlib.training.task import Task


def _short(values: Tensor) -> list[float]:
    """Rounded to four digits, to keep records small."""
    return [float(f"{value:.4g}") for value in values.tolist()]


def branch_weights(model: nn.Module) -> list[float]:
    """How much each of HFC's branches counts in the merge."""
    return _short(model.state_dict()["branch_weights"])


def branch_similarity(model: nn.Module) -> list[float]:
    """Per SB layer, the mean cosine between two branches' weight vectors for the same unit."""
    means = []
    for layer in model.modules():
        if isinstance(layer, StochasticBranch):
            directions = F.normalize(layer.branch_weights().flatten(2), dim=2)
            # |Σ d|² sums the cosines of all ordered pairs, and a 1 for each branch with itself.
            cosines = directions.sum(0).square().sum(1).mean() - layer.branches
            means.append(cosines / (layer.branches * (layer.branches - 1)))
    return _short(torch.stack(means))


def activations(model: nn.Module, task: Task) -> list[dict[str, list[float]]]:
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
            "test_variance": _short(clean.var(0, correction=0)),
            "mean": _short(clean.mean(0)),
            "images_active": (clean > 0).sum(0).tolist(),
            "images_by_active_count": (clean > 0).sum(1).bincount().tolist(),
        }
        for noisy, clean in zip(hidden(training=True), hidden(training=False), strict=True)
    ]


EACH_EVALUATION = {"branch_weights": branch_weights, "branch_similarity": branch_similarity}
PROBES = (*EACH_EVALUATION, "activations", "weights")  # the last two are taken at the end
