"""A folder per class. As in torchvision's ImageFolder, the first folder under a split names it."""

import posixpath
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from paperlib.data.arrays import FileArray, NotImagesError, SeveralSetsError
from paperlib.data.files import Source
from paperlib.data.names import split_of
from paperlib.data.readers.pictures import decode
from paperlib.errors import DataError

_LAYOUT = "Use one folder per class, as in train/cat/1.png and train/dog/2.png."
Classes = dict[Source, str]  # the name of each picture's class


def _without_copies(pictures: list[Source]) -> list[Source]:
    """Leave out each archive whose pictures are all unpacked too, or in an earlier archive."""
    by_archive = defaultdict(list)
    for picture in pictures:
        by_archive[picture.archive].append(picture)
    kept: dict[PurePosixPath, Source] = {}
    namesakes = defaultdict[object, list[Source]](list)  # by folder and file name: cat, 1.png

    def is_copy(picture: Source) -> bool:
        return any(picture.read() == other.read() for other in namesakes[picture.path.parts[-2:]])

    for _, members in sorted(by_archive.items()):  # loose files come first
        if all(map(is_copy, members)):
            continue
        for picture in members:
            if other := kept.get(picture.path):
                raise DataError(f"{other} and {picture} are of two versions of one set. Keep one.")
            kept[picture.path] = picture
            namesakes[picture.path.parts[-2:]].append(picture)
    return list(kept.values())


def _classes_by_split(pictures: list[Source]) -> dict[PurePosixPath, Classes]:
    """For each folder that names a split, the pictures in its class folders."""
    splits = defaultdict[PurePosixPath, Classes](dict)
    for picture in pictures:
        for folder in picture.path.parents:  # from the innermost outward
            if split_of(folder.parent.name):
                splits[folder.parent][picture] = folder.name
                break
    return splits


def _classes_without_splits(pictures: list[Source]) -> Classes:
    """With no split's name to mark them, the classes are the first folders that differ."""
    shared_folder = posixpath.commonpath([picture.path.parent for picture in pictures])
    classes = {}
    subfolders: dict[str, set[str]] = defaultdict(set)
    for picture in pictures:
        folders = picture.path.parent.relative_to(shared_folder).parts
        if not folders:  # it lies beside the class folders
            continue
        name = folders[0]
        if split_of(name):
            raise NotImagesError(f"{picture} is in {name}/, which has no class folders. {_LAYOUT}")
        # A class may keep its pictures in one subfolder. Several could be classes themselves.
        subfolders[name].update(folders[1:2])
        if len(subfolders[name]) > 1:
            raise SeveralSetsError(
                f"Can't tell whether {name}/, which holds {picture}, is a class or a data set. If "
                "a class, move the class folders into one called train. If a data set, name it."
            )
        classes[picture] = name
    return classes


def read_class_folders(pictures: list[Source], side: int | None) -> Iterator[FileArray]:
    """The images and labels of each split's folder, stretched to `side` if that is given."""
    pictures = _without_copies(pictures)
    splits = _classes_by_split(pictures) or {PurePosixPath(): _classes_without_splits(pictures)}
    classes: Classes = {}
    for members in splits.values():
        classes |= members
    names = list(classes.values())
    if len(set(names)) < 2:
        raise NotImagesError(f"{pictures[0]} is not in one of two or more class folders. {_LAYOUT}")
    if left_out := [picture for picture in pictures if picture not in classes]:
        warnings.warn(
            f"{len(left_out):,} picture(s), such as {left_out[0]}, are left out: they are in no "
            "class folder of a split.",
            stacklevel=2,
        )

    # All splits are decoded together, so that they get one size, scale and number of channels.
    contents = ((picture.origin, picture.read()) for picture in classes)
    images, depths = decode(contents, len(classes), side)
    labels = np.array(names)
    if all(map(str.isdecimal, names)):
        labels = labels.astype(np.int64)
    start = 0
    for folder, members in splits.items():
        first = next(iter(members))
        source = replace(first, path=folder, origin=f"the folder of {first}")
        rows = slice(start, start + len(members))
        yield FileArray(source, images[rows], depths[rows])
        yield FileArray(source, labels[rows])
        start = rows.stop
