"""A data set in memory, and the parts of it that one trial uses."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from paperlib.data.selection import PAPERS_DATA, Data
from paperlib.errors import DataError

Labelled = tuple[Any, Tensor]  # inputs are a tensor, or a user's dict of them


def each(function: Callable[[Any], Any], inputs: Any) -> Any:
    is_dict = isinstance(inputs, dict)
    return {key: function(x) for key, x in inputs.items()} if is_dict else function(inputs)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images are uint8 (N, C, H, W). Labels are int64 (N,), from 0 to `classes` - 1.

    For a user's arrays the images are any inputs, and with real targets `classes` is 0.
    """

    name: str
    train_images: Tensor
    train_labels: Tensor
    test_images: Tensor
    test_labels: Tensor
    classes: int
    complete: bool = True  # False for part of a published data set, or an altered copy
    class_names: tuple[Any, ...] = ()  # where the files give them

    def __repr__(self) -> str:
        shape = each(lambda x: tuple(x.shape[1:]), self.train_images)
        return (
            f"Dataset({self.name!r}, {len(self.train_labels):,} training and "
            f"{len(self.test_labels):,} test images of shape {shape}, "
            f"{self.classes} classes{'' if self.complete else ', partial'})"
        )

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of the content, whichever files it came from."""
        digest = hashlib.sha256()
        for part in (self.train_images, self.train_labels, self.test_images, self.test_labels):
            for key, tensor in sorted(part.items()) if isinstance(part, dict) else [("", part)]:
                digest.update(f"{key}{tuple(tensor.shape)}".encode())
                digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    @property
    def labels(self) -> tuple[Any, ...]:
        """The label that each of a model's outputs stands for."""
        return self.class_names or tuple(range(self.classes))

    def description(self) -> dict[str, Any]:
        """What a record says about the data set."""
        sizes = {"train": len(self.train_labels), "test": len(self.test_labels)}
        return {"name": self.name, "complete": self.complete, "classes": self.classes} | sizes

    def split(self, wanted: Data, draw: int = 0) -> dict[str, Labelled]:
        """The parts "train", "test" and, if asked for, "validation" (at most a fifth)."""
        train, test, count = wanted.train, wanted.test, len(self.train_labels)
        validation = min(wanted.validation, count // 5)
        if wanted.stratified and validation:
            order = _stratified(self.train_labels, draw)
        else:
            order = _mixed(self.train_labels)
        pool, held_out = order[: count - validation], order[count - validation :]
        if wanted.balanced:
            pool = _shuffled(pool, draw)
            share = train // self.classes
            labels = self.train_labels[pool]
            pool = torch.cat([pool[labels == label][:share] for label in range(self.classes)])
        pool, tested = pool[: train or None], _mixed(self.test_labels)[: test or None].sort().values
        if len(pool) < 2:
            raise DataError(
                f"{self.name} leaves {len(pool)} training image(s); at least 2 are needed."
            )
        if self.name not in PAPERS_DATA:  # statistics are measured on the first rows
            pool = _shuffled(pool)
        parts = {"train": _rows(self.train_images, self.train_labels, pool)}
        if wanted.tested:
            parts["test"] = _rows(self.test_images, self.test_labels, tested)
        if validation:
            parts["validation"] = _rows(self.train_images, self.train_labels, held_out)
        return parts


def _rows(inputs: Any, labels: Tensor, rows: Tensor) -> Labelled:
    return each(lambda x: x[rows], inputs), labels[rows]


def _shuffled(indices: Tensor, seed: int = 0) -> Tensor:
    return indices[torch.randperm(len(indices), generator=torch.Generator().manual_seed(seed))]


def _stratified(labels: Tensor, seed: int) -> Tensor:
    """A random order, any stretch of which holds each class in its share."""
    order = _shuffled(torch.arange(len(labels)), seed)
    shuffled, place = labels[order], torch.zeros(len(labels))
    for label in () if labels.is_floating_point() else labels.unique():
        members = (shuffled == label).nonzero()[:, 0]
        place[members] = (torch.arange(len(members)) + 0.5) / len(members)
    return order[place.argsort(stable=True)]


def _mixed(labels: Tensor) -> Tensor:
    """Indices in file order or, if the classes come in runs, in one fixed random order."""
    indices = torch.arange(len(labels))
    in_runs = 4 * len(labels.unique_consecutive()) < len(labels)
    return _shuffled(indices) if in_runs else indices
