"""A data set in memory, and the parts of it that one trial uses."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from paperlib.data.selection import PAPERS_DATA, Data
from paperlib.errors import DataError
from paperlib.training.task import each

Labelled = tuple[Any, Tensor]  # inputs are a tensor, or a user's dict of them


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training and test images with their labels, as `load_dataset` returns them.

    `fit` and `compare` keep a user's arrays in one too. Then the images may be any inputs.

    Args:
        name: a published data set's usual name, or else that of the file or folder.
        train_images: uint8 (N, C, H, W).
        train_labels: int64 (N,), from 0 to `classes` - 1.
        test_images: like `train_images`.
        test_labels: like `train_labels`.
        classes: how many there are. It is 0 if the targets are real numbers.
        complete: False for part of a published data set, or an altered copy.
        class_names: the name of each class, where the files give them.
    """

    name: str
    train_images: Tensor
    train_labels: Tensor
    test_images: Tensor
    test_labels: Tensor
    classes: int
    complete: bool = True
    class_names: tuple[object, ...] = ()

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
            tensors = part if isinstance(part, dict) else {"": part}
            for key, tensor in sorted(tensors.items()):
                digest.update(f"{key}{tuple(tensor.shape)}".encode())
                digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    @property
    def labels(self) -> tuple[object, ...]:
        """The label that each of a model's outputs stands for."""
        return self.class_names or tuple(range(self.classes))

    def description(self) -> dict[str, Any]:
        """What a record says about the data set."""
        return {
            "name": self.name,
            "complete": self.complete,
            "classes": self.classes,
            "train": len(self.train_labels),
            "test": len(self.test_labels),
        }

    def split(self, wanted: Data, draw: int = 0) -> dict[str, Labelled]:
        """The images that a trial uses.

        Args:
            wanted: how many images each part gets, and how they are chosen.
            draw: the seed of a `balanced` or `stratified` choice.

        Returns:
            Inputs and labels under "train" and, if they are wanted, "test" and "validation".
        """
        count = len(self.train_labels)
        validation = min(wanted.validation, count // 5)
        if wanted.stratified and validation:
            order = _stratified(self.train_labels, draw)
        else:
            order = _mixed(self.train_labels)
        train, held_out = order.tensor_split([count - validation])

        if wanted.balanced:
            train = _shuffled(train, draw)
            share = wanted.train // self.classes
            labels = self.train_labels[train]
            train = torch.cat([train[labels == label][:share] for label in range(self.classes)])
        train = train[: wanted.train or None]
        if len(train) < 2:
            raise DataError(
                f"{self.name} leaves {len(train)} training image(s); at least 2 are needed."
            )
        if self.name.removeprefix("stand-in-") not in PAPERS_DATA:
            train = _shuffled(train)  # since statistics are measured on the first rows

        parts = {"train": _rows(self.train_images, self.train_labels, train)}
        if wanted.tested:
            test = _mixed(self.test_labels)[: wanted.test or None]
            parts["test"] = _rows(self.test_images, self.test_labels, test.sort().values)
        if validation:
            parts["validation"] = _rows(self.train_images, self.train_labels, held_out)
        return parts


def _rows(inputs: Tensor, labels: Tensor, rows: Tensor) -> Labelled:
    return each(lambda x: x[rows], inputs), labels[rows]


def _shuffled(indices: Tensor, seed: int = 0) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return indices[torch.randperm(len(indices), generator=generator)]


def _stratified(labels: Tensor, seed: int) -> Tensor:
    """A random order, any stretch of which holds each class in its share."""
    order = _shuffled(torch.arange(len(labels)), seed)
    if labels.is_floating_point():  # real targets have no classes
        return order
    position = torch.zeros(len(labels))  # each class is spread evenly from 0 to 1
    for label in labels.unique():
        members = labels[order] == label
        count = int(members.sum())
        position[members] = (torch.arange(count) + 0.5) / count
    return order[position.argsort(stable=True)]


def _mixed(labels: Tensor) -> Tensor:
    """Indices in file order or, if the classes come in runs, in one fixed random order."""
    indices = torch.arange(len(labels))
    in_runs = 4 * len(labels.unique_consecutive()) < len(labels)
    return _shuffled(indices) if in_runs else indices
