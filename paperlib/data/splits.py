"""Putting the arrays of one data set together, as its training and test images."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from paperlib.data.arrays import FileArray, NotImagesError, SeveralSetsError
from paperlib.data.files import check_size
from paperlib.data.names import are_shards
from paperlib.errors import DataError


@dataclass
class Split:
    """The training images or the test images, with their labels."""

    origin: str  # the files that messages name
    images: np.ndarray
    labels: np.ndarray

    def __eq__(self, other: Any) -> bool:
        return _equal(self.images, other.images) and _equal(self.labels, other.labels)


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays are the same. They are compared row by row, to save memory."""
    return first.shape == second.shape and all(map(np.array_equal, first, second))


def several_sets(first: object, second: object) -> SeveralSetsError:
    """The error for two files that can't be of one data set."""
    return SeveralSetsError(
        f"These seem to be of different data sets:\n- {first}\n- {second}\nKeep one per folder, "
        "or pick one by how its name starts: load_dataset(name, folder). If they are one data "
        "set, name its splits train and test, and a split's parts train-1 and train-2."
    )


def _is_copy(array: FileArray, earlier: list[FileArray]) -> bool:
    """Whether the array repeats an earlier one of its split. If not, they must be shards of it."""
    split = array.source.split
    rival = None
    for other in earlier:
        if other.source.split != split or other.is_images != array.is_images:
            continue
        is_shard = split and are_shards(str(array.source.path), str(other.source.path))
        # Two shards may well have the same labels, so there only the images show a copy.
        if (array.is_images or not is_shard) and _equal(array.values, other.values):
            return True
        if not is_shard:
            rival = other
    if rival:
        raise several_sets(rival.source, array.source)
    return False


def _without_copies(arrays: Iterable[FileArray]) -> list[FileArray]:
    """Each array once. torchvision, for one, keeps every file both packed and unpacked."""
    kept: list[FileArray] = []
    copies = set()
    for array in arrays:
        if array.source in copies or _is_copy(array, kept):
            copies.add(array.source)
        else:
            kept.append(array)
            check_size(sum(one.values.nbytes for one in kept), f"The data set of {array.source}")
    return kept


def _share_one_scale(arrays: list[FileArray]) -> None:
    """Each deep image was scaled by its own depth. Put them all on the scale of the deepest."""
    deepest = max(depth for array in arrays for depth in array.depths)
    for array in arrays:
        for index, depth in enumerate(array.depths):
            if depth:
                array.values[index] >>= deepest - depth


def _images_and_labels(arrays: list[FileArray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The arrays of each kind. There must be some of both."""
    images = [array.values for array in arrays if array.is_images]
    labels = [array.values for array in arrays if not array.is_images]
    if not images or not labels:
        raise NotImagesError(
            f"{arrays[0].source} has no {'labels' if images else 'images'} with it. Name the "
            "folder that holds both. In a CSV file, each row needs its label, in a column called "
            "'label'."
        )
    return images, labels


def _joined(arrays: list[FileArray]) -> Split:
    """The arrays of one split, end to end."""
    image_shards, label_shards = _images_and_labels(arrays)
    origins = sorted({array.source.origin for array in arrays})
    origin = " and ".join(origins[:2])
    if len({shard.shape[1:] for shard in image_shards}) > 1:
        raise DataError(f"{origin} hold images of different sizes. Keep one data set per folder.")
    images = np.concatenate(image_shards) if len(image_shards) > 1 else image_shards[0]
    labels = np.concatenate(label_shards)
    if len(images) != len(labels):
        raise DataError(
            f"{origin}: there are {len(images):,} images but {len(labels):,} labels. Check that "
            "they belong together."
        )
    if not np.ptp(images, axis=(0, 2, 3)).any():
        raise DataError(f"{origin}: every image is blank. Check how they were saved.")
    return Split(origin, images, labels)


def _has_labels(arrays: list[FileArray]) -> bool:
    """Hugging Face marks a withheld label with -1."""
    return any(not array.is_images and (array.values != -1).any() for array in arrays)


def into_splits(arrays: Iterable[FileArray]) -> list[Split]:
    """The training images and then, if there are labelled ones, the test images."""
    arrays = _without_copies(arrays)
    _images_and_labels(arrays)  # without both, these files are not the data set
    _share_one_scale(arrays)
    by_split = defaultdict(list)
    for array in arrays:
        by_split[array.source.split].append(array)
    if list(by_split) == [None]:
        return [_joined(arrays)]
    if None in by_split:
        raise SeveralSetsError(
            f"{by_split[None][0].source} belongs to no split. Put 'train' or 'test' in its name, "
            "or pick the other files by how their names start: load_dataset(name, folder)."
        )
    if "train" not in by_split:
        raise DataError(
            f"{arrays[0].source} has no training images with it. Name a folder that holds both, "
            "with 'train' in the training images' path."
        )
    train = _joined(by_split["train"])
    for name in ("test", "validation"):
        if _has_labels(by_split[name]):
            return [train, _joined(by_split[name])]
    return [train]


def hold_out(whole: Split) -> list[Split]:
    """Training and test images, where the test images are every fifth of each class."""
    origin = whole.origin
    images = whole.images
    labels = whole.labels
    warnings.warn(f"{origin} has no labelled test images, so a fifth is held out.", stacklevel=4)
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        held[members[4::5]] = True
    if not held.any():
        raise DataError(f"{origin} has too few images to hold any out. Give 5 or more per class.")
    test = Split(origin, images[held], labels[held])
    kept = np.flatnonzero(~held)
    for new, old in enumerate(kept):  # moving them up in place saves a copy of them all
        images[new] = images[old]
    return [Split(origin, images[: len(kept)], labels[kept]), test]
