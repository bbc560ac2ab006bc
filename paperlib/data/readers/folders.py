"""A folder per class. As in torchvision's ImageFolder, the first folder under a split names it."""

import posixpath
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np

from paperlib.data.arrays import NotImagesError, Piece, SeveralSetsError
from paperlib.data.files import Source
from paperlib.data.names import split_of
from paperlib.data.readers.pictures import decode
from paperlib.errors import DataError

_LAYOUT = "Use one folder per class, as in train/cat/1.png and train/dog/2.png."
Splits = dict[str, list[tuple[Source, str]]]  # a split's folder -> its pictures and their classes


def _without_copies(pictures: list[Source]) -> list[Source]:
    """Without any archive whose pictures are all unpacked too, or in an earlier archive."""
    by_archive = defaultdict(list)
    for picture in pictures:
        by_archive[picture.archive].append(picture)
    by_name = defaultdict[object, list[Source]](list)
    kept = dict[PurePosixPath, Source]()

    def has_twin(picture: Source) -> bool:
        return any(picture.read() == other.read() for other in by_name[picture.path.parts[-2:]])

    for _, members in sorted(by_archive.items()):  # loose files first
        if all(map(has_twin, members)):
            continue
        for picture in members:
            if other := kept.get(picture.path):
                raise DataError(f"{other} and {picture} are of two versions of one set. Keep one.")
            kept[picture.path] = picture
            by_name[picture.path.parts[-2:]].append(picture)
    return list(kept.values())


def _in_splits(pictures: list[Source]) -> Splits:
    """A picture belongs to the innermost folder that names a split and has folders in it."""
    splits = defaultdict(list)
    for picture in pictures:
        parts = picture.path.parts
        if depths := [depth for depth, name in enumerate(parts[:-2], start=1) if split_of(name)]:
            splits["/".join(parts[: depths[-1]])].append((picture, parts[depths[-1]]))
    return splits


def _unsplit(pictures: list[Source]) -> Splits:
    """With no split's name to mark them, the classes are the first folders that differ."""
    top = posixpath.commonpath([picture.path.parent for picture in pictures])
    rows = []
    inner = dict[str, str]()  # the folder inside each class, if there is one
    for picture in pictures:
        if not (below := picture.path.parent.relative_to(top).parts):
            continue
        name, *deeper = below
        if split_of(name):
            raise NotImagesError(f"{picture} is in {name}/, which has no class folders. {_LAYOUT}")
        if deeper and inner.setdefault(name, deeper[0]) != deeper[0]:
            raise SeveralSetsError(
                f"Can't tell whether {name}/, which holds {picture}, is a class or a data set. If "
                "a class, move the class folders into one called train. If a data set, name it."
            )
        rows.append((picture, name))
    return {"": rows}


def read_class_folders(pictures: list[Source], side: int | None) -> Iterator[Piece]:
    """A piece for each split's folder, with its pictures stretched to `side` if that is set."""
    pictures = _without_copies(pictures)
    splits = _in_splits(pictures) or _unsplit(pictures)
    sources = [source for rows in splits.values() for source, _ in rows]
    names = [name for rows in splits.values() for _, name in rows]
    if len(set(names)) < 2:
        raise NotImagesError(f"{pictures[0]} is not in one of two or more class folders. {_LAYOUT}")
    if left := set(pictures) - set(sources):
        warnings.warn(
            f"{len(left):,} picture(s), such as {min(map(str, left))}, are left out: they are in "
            "no class folder of a split.",
            stacklevel=2,
        )
    images, depths = decode(((str(one), one.read()) for one in sources), len(sources), side)
    labels = np.array(names).astype(np.int64 if all(map(str.isdecimal, names)) else str)
    start = 0
    for folder, rows in splits.items():
        span = slice(start, start + len(rows))
        origin = f"the folder of {sources[start]}"
        yield Piece(origin, folder, images[span], labels[span], depths[span])
        start = span.stop
