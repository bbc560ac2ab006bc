"""How far `branch_param_groups` lets an SB layer move: `python -m benchmarks.branch_step`.

Each figure is the distance that a layer's outputs in evaluation move, on MNIST at 14×14 pixels,
over the distance of a plain layer in its place.
"""

import itertools
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperlib import add_branches, branch_param_groups, load_dataset
from paperlib.sb.convert import branched_like

Batches = list[tuple[Tensor, Tensor]]
KINDS = ("linear", "convolution")
LAYERS = ("converted", "new", "tied")
KEEPS = (0.1, 0.3, 0.9)
# Steps, batch size, and whether a ReLU follows the layer.
SETTINGS = [(20, 64, False), (20, 64, True), (20, 512, True), (20, 16, True), (100, 64, True)]
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


def mnist_batches(steps: int, size: int) -> Batches:
    mnist = load_dataset("mnist")
    images = F.avg_pool2d(mnist.train_images[: steps * size] / 255, 2)
    images = (images - images.mean()) / images.std()
    labels = mnist.train_labels[: steps * size]
    return list(zip(images.split(size), labels.split(size), strict=True))


@torch.no_grad()
def outputs(layer: nn.Module, images: Tensor) -> Tensor:
    """In evaluation, with any BatchNorm measured on these images."""
    for part in layer.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
            part.momentum = 1.0
    layer.train()(images)
    return layer.eval()(images)


def moved(
    batches: Batches, optimizer: str, kind: str, relu: bool, new: bool, seed: int, **options: Any
) -> float:
    """The distance of a "linear" or "convolution" layer with `options`, under a linear head."""
    torch.manual_seed(seed)
    plain = nn.Linear(196, 64) if kind == "linear" else nn.Conv2d(1, 64, 7, stride=7)
    if kind == "linear":
        batches = [(images.flatten(1), labels) for images, labels in batches]
    first = batches[0][0]
    head = nn.Linear(plain(first)[0].numel(), 10)
    if new:
        layer: nn.Module = branched_like(plain, **options)
    else:
        layer = add_branches(plain, "", inputs=first, **options)
    model = nn.Sequential(layer, nn.ReLU() if relu else nn.Identity(), nn.Flatten(), head)
    update = OPTIMIZERS[optimizer](branch_param_groups(model, 1e-3, optimizer))
    start = outputs(layer, first)
    model.train()
    for images, labels in batches:
        update.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        update.step()
    return (outputs(layer, first) - start).norm().item()


def ratios(
    batches: Batches,
    optimizer: str,
    kind: str,
    layer: str,
    batch_norm: bool,
    relu: bool,
    seeds: int,
) -> dict[float, float]:
    """A "converted", "new" or "tied" layer's distance over a plain one's, for each of `KEEPS`."""

    def total(**options: Any) -> float:
        options |= {"batch_norm": batch_norm, "tied": layer == "tied"}
        setting = (batches, optimizer, kind, relu, layer == "new")
        return sum(moved(*setting, seed, **options) for seed in range(seeds))

    plain = total(branches=1, keep=1)  # one branch that is always kept is a plain layer
    return {keep: total(keep=keep) / plain for keep in KEEPS}


def main() -> None:
    for steps, size, relu in SETTINGS:
        batches = mnist_batches(steps, size)
        rows = itertools.product(("sgd", "adam"), KINDS, LAYERS, (False, True))
        table = pd.DataFrame({row: ratios(batches, *row, relu, seeds=3) for row in rows}).T
        print(f"\n{steps} steps in batches of {size}, {relu=}")
        print(table.groupby(level=[0, 2]).agg(["min", "max"]).round(2), flush=True)


if __name__ == "__main__":
    main()
