"""`load_dataset`: finding a data set, and checking what was found."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from paperlib import paths
from paperlib.data import published, voc
from paperlib.data.arrays import resized
from paperlib.data.dataset import Dataset, Labelled
from paperlib.data.files import USE_LESS
from paperlib.data.identify import read_splits
from paperlib.data.published import PUBLISHED, published_name, recognize
from paperlib.data.splits import Split, hold_out
from paperlib.errors import DataError, SettingsError, check_count, choices


def _as_tensors(split: Split, classes: np.ndarray) -> Labelled:
    """The images, and each label as its position among the sorted `classes`."""
    is_class = np.isin(split.labels, classes)
    if not is_class.all():
        first = is_class.argmin()
        raise DataError(
            f"{split.origin}: image {first + 1} has the label {split.labels[first]}, which is out "
            f"of range: the classes are {classes[0]} to {classes[-1]}. Correct the label, or check "
            "that these are the right files."
        )
    return torch.from_numpy(split.images), torch.from_numpy(classes.searchsorted(split.labels))


def _dataset(name: str, train: Split, test: Split, classes: np.ndarray) -> Dataset:
    if train.images.shape[1:] != test.images.shape[1:]:
        raise DataError(
            f"{train.origin} and {test.origin} differ in image size or colour. Pass an "
            "image_size, or make both grey or both colour."
        )
    return Dataset(
        name,
        *_as_tensors(train, classes),
        *_as_tensors(test, classes),
        len(classes),
        class_names=tuple(map(str, classes)),
    )


def _load_own(place: Path, name: str, side: int | None) -> Dataset:
    """A user's own data set. A `name` picks it from among several in one folder."""
    splits = read_splits([place], name, side)
    train, test = hold_out(splits[0]) if len(splits) == 1 else splits
    classes, counts = np.unique(train.labels, return_counts=True)
    if classes.dtype.kind == "i":
        # A negative number is no class, nor is one that occurs once, far past the others.
        stray = (counts == 1) & (classes > len(classes))
        classes = classes[(classes >= 0) & ~stray]
    if len(classes) < 2:
        raise DataError(
            f"{train.origin} has fewer than two classes. Its labels must be names, or whole "
            "numbers from 0 up."
        )
    name = name or place.resolve().name.partition(".")[0]
    if published_name(name):  # only its content can earn it that name
        name += "-own"
    dataset = _dataset(name, train, test, classes)
    return replace(dataset, name=recognize(dataset) or name)


def _load_published(places: list[Path], name: str, side: int | None) -> Dataset:
    """A published data set. It is `complete` only if it is verified, and is not resized."""
    official = PUBLISHED[name]
    place = places[0]
    splits = read_splits(places, name, None)
    if len(splits) == 1:
        raise DataError(
            f"{place} has no labelled test images of {name}. Add them, or pass the path alone, as "
            "load_dataset(path), to hold some training images out."
        )
    train, test = splits
    dataset = _dataset(name, train, test, np.arange(official.classes))
    found = recognize(dataset)
    if found not in (name, None):
        raise DataError(f"{place} holds {found}, not {name}. Load it by that name.")
    shape = train.images.shape[1:]
    if shape != official.shape:
        raise DataError(
            f"{place} is not {name}: its images have shape {shape}, not {official.shape}. To load "
            "your own data, pass its path alone."
        )
    verified = found == name if official.checksum else official.has_size_of(dataset)
    return replace(
        dataset,
        train_images=torch.from_numpy(resized(train.images, side, name)),
        test_images=torch.from_numpy(resized(test.images, side, name)),
        complete=verified and side in (None, shape[1]),
    )


def load_dataset(
    name: str | Path,
    path: str | Path | None = None,
    *,
    download: bool = True,
    image_size: int | None = None,
) -> Any:
    """Load a published data set, or your own images.

    Args:
        name: "mnist", "fashion-mnist", "cifar10", "cifar100", "voc2007", "voc2011" or "voc2012";
            or the path of your own data.
        path: a file or folder to read in place of the data folder. docs/data.md lists the formats.
        download: whether to fetch Fashion-MNIST or CIFAR if it is not on disk.
        image_size: stretch every image to a square with this side, in pixels, as it is read.

    Returns:
        A `Dataset` of tensors or, for a VOCdevkit folder, a `VOC`.
    """
    if image_size is not None:
        check_count("image_size", image_size, 2)
    known = published_name(name) if isinstance(name, str) else None
    place = Path(path or name).expanduser()
    if known and path is None:
        place = paths.data_folder()
    elif not place.exists():
        hint = "Check the path." if path else choices(name, [*published.NAMES, "a path"])
        raise DataError(f"There is no data set or path called {str(path or name)!r}. {hint}")

    if known not in PUBLISHED and (known or voc.find_year(place)):
        if image_size:
            raise SettingsError("PASCAL VOC's pictures keep their sizes. Leave image_size out.")
        return voc.load_voc(place, known or "voc*")
    try:
        if not known:
            return _load_own(place, str(name) if path else "", image_size)
        if path:
            return _load_published(published.named_in(place, known) or [place], known, image_size)
        return _load_published(published.locate(known, download), known, image_size)
    except MemoryError as error:
        raise DataError(f"{path or name} needs more memory than is free. {USE_LESS}") from error
