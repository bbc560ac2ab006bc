"""Finding a data set, and checking what was found."""

import re
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch

from paperlib import paths
from paperlib.data.arrays import Piece, resized
from paperlib.data.dataset import Dataset
from paperlib.data.download import fetch
from paperlib.data.files import SMALLER, find_sources
from paperlib.data.identify import read_splits
from paperlib.data.names import plain
from paperlib.data.published import PUBLISHED, recognize
from paperlib.data.splits import hold_out
from paperlib.errors import DataError, DataMissingError, SettingsError, choices
from paperlib.voc import data as voc

SYSTEM_FOLDER = Path("/usr/share/datasets")  # where Debian's dataset-fashion-mnist installs


def published_name(name: str) -> str | None:
    """The usual spelling of a published data set's name: "FashionMNIST" gives "fashion-mnist"."""
    return {plain(known): known for known in [*PUBLISHED, *voc.OFFICIAL_LISTS]}.get(plain(name))


def _named_in(folder: Path, name: str) -> list[Path]:
    """The subfolder of `folder` that is named after the data set or, failing that, such files."""
    entries = sorted(folder.iterdir(), key=str) if folder.is_dir() else []
    named = [entry for entry in entries if re.match(rf"{plain(name)}(?!\d)", plain(entry.name))]
    return [entry for entry in named if entry.is_dir() and any(entry.iterdir())][:1] or [
        entry for entry in named if entry.is_file()
    ]


def _locate(name: str, download: bool) -> list[Path]:
    if name == "mnist":
        return [paths.PACKAGE / "data" / "mnist"]
    published, data_folder = PUBLISHED[name], paths.data_folder()
    targets = [data_folder / published.folder / file for file, _ in published.files]
    present = [path.exists() or path.with_suffix("").exists() for path in targets]
    unfinished = bool(published.folder) and targets[0].parent.is_dir() and not all(present)
    ours = [] if unfinished else _named_in(data_folder, name)
    if found := ours or _named_in(SYSTEM_FOLDER, name):
        return found
    if not download:
        raise DataMissingError(f"{name} is not in {data_folder}. Pass download=True to fetch it.")
    try:
        return [
            fetch([mirror + file for mirror in published.mirrors], f"md5:{md5}", target)
            for (file, md5), target in zip(published.files, targets, strict=True)
        ]
    except DataMissingError as error:
        others = "".join(
            f" Do the same for {path.name}." for path in targets[1:] if not path.exists()
        )
        raise DataMissingError(f"{error}{others} PAPERLIB_DATA moves the data folder.") from None


def _own_classes(train: Piece) -> np.ndarray:
    """The training labels, without negative numbers or a stray one far past the others."""
    assert train.labels is not None
    classes, counts = np.unique(train.labels, return_counts=True)
    if classes.dtype.kind == "i":
        stray = (counts == 1) & (classes > len(classes))
        classes = classes[(classes >= 0) & ~stray]
    if len(classes) < 2:
        raise DataError(
            f"{train.origin} has fewer than two classes. Its labels must be names, or whole "
            "numbers from 0 up."
        )
    return classes


def _read(
    places: list[Path], name: str, pick: str, side: int | None, classes: np.ndarray | None = None
) -> Dataset:
    with ExitStack() as archives:
        splits = read_splits(find_sources(places, archives), places[0], pick, side)
    if len(splits) == 1 and classes is not None:
        raise DataError(
            f"{places[0]} has no labelled test images of {name}. Add them, or pass the path alone, "
            "as load_dataset(path), to hold some training images out."
        )
    train, test = hold_out(splits[0]) if len(splits) == 1 else splits
    classes = _own_classes(train) if classes is None else classes
    tensors = []
    for piece in (train, test):
        assert piece.images is not None and piece.labels is not None
        if len(outside := np.flatnonzero(~np.isin(piece.labels, classes))):
            raise DataError(
                f"{piece.origin}: image {outside[0] + 1} has the label {piece.labels[outside[0]]}, "
                f"which is out of range: {name} has the classes {classes[0]} to {classes[-1]}. "
                "Correct the label, or check that these are the right files."
            )
        tensors += [
            torch.from_numpy(piece.images),
            torch.from_numpy(classes.searchsorted(piece.labels)),
        ]
    if tensors[0].shape[1:] != tensors[2].shape[1:]:
        raise DataError(
            f"{train.origin} and {test.origin} differ in image size or colour. Pass an "
            "image_size, or make both grey or both colour."
        )
    images, labels, test_images, test_labels = tensors
    class_names = tuple(map(str, classes))
    return Dataset(name, images, labels, test_images, test_labels, len(classes), True, class_names)


def _load_published(name: str, places: list[Path], side: int | None) -> Dataset:
    published = PUBLISHED[name]
    dataset = _read(places, name, name, None, np.arange(published.classes))
    found, shape = recognize(dataset), tuple(dataset.train_images.shape[1:])
    if found not in (name, None):
        raise DataError(
            f"{places[0]} holds {found}, not {name}. Name {name}'s files, or load {found!r}."
        )
    if shape != published.shape:
        raise DataError(
            f"{places[0]} is not {name}: its images have shape {shape}, not {published.shape}. "
            "To load your own data, pass its path alone."
        )
    if found is None and places[0].is_relative_to(paths.PACKAGE):
        raise DataError(f"The copy of MNIST in {places[0]} has been altered. Reinstall paperlib.")
    verified = found == name if published.checksum else published.has_size_of(dataset)
    if side in (None, shape[1]):
        return replace(dataset, complete=verified)
    train, test = (
        torch.from_numpy(resized(images.numpy(), side, name))
        for images in (dataset.train_images, dataset.test_images)
    )
    return replace(dataset, train_images=train, test_images=test, complete=False)


def load_dataset(
    name: str | Path,
    path: str | Path | None = None,
    *,
    download: bool = True,
    image_size: int | None = None,
) -> Any:
    """Load a data set as a `Dataset` of tensors, or PASCAL VOC as a `VOC`.

    Args:
        name: "mnist", "fashion-mnist", "cifar10", "cifar100", "voc2007", "voc2011" or "voc2012";
            or the path of your own data.
        path: a file or folder to read in place of the data folder. docs/data.md lists the formats.
        download: whether to fetch Fashion-MNIST or CIFAR if it is not on disk.
        image_size: stretch every image to a square with this side, in pixels, as it is read.
    """
    if image_size is not None and not (isinstance(image_size, Integral) and image_size > 1):
        raise SettingsError(f"image_size must be a whole number above 1, not {image_size!r}.")
    known = published_name(name) if isinstance(name, str) else None
    place = None if known and path is None else Path(path or name).expanduser()
    if place is not None and not place.exists():
        hint = "" if path else " " + choices(name, [*PUBLISHED, *voc.OFFICIAL_LISTS, "a path"])
        raise DataError(f"There is no data set or path called {str(path or name)!r}.{hint}")
    if known not in PUBLISHED and (known or place is None or voc.find_year(place, "voc*")):
        if image_size:
            raise SettingsError("PASCAL VOC's pictures keep their sizes. Leave image_size out.")
        return voc.load_voc(place or paths.data_folder(), known or "voc*")
    try:
        if known:
            found = (
                _locate(known, download) if place is None else _named_in(place, known) or [place]
            )
            return _load_published(known, found, image_size)
        assert place is not None
        own_name = str(name) if path else place.resolve().name.partition(".")[0]
        own_name += "-own" if published_name(own_name) else ""
        dataset = _read([place], own_name, str(name) if path else "", image_size)
    except MemoryError as error:
        raise DataError(f"{place or name} needs more memory than is free. {SMALLER}") from error
    return replace(dataset, name=recognize(dataset) or dataset.name)
