"""Which reader each file needs, judged by its content, and which files are the data set."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from paperlib.data.arrays import NotImagesError, Piece, SeveralSetsError, resized
from paperlib.data.files import Source, check_size
from paperlib.data.names import plain, split_of
from paperlib.data.readers import cifar, csv_table, folders, idx, npz, parquet, pickles, pictures
from paperlib.data.splits import into_splits, is_new, same_content, several_sets
from paperlib.errors import DataError

_DOCUMENTS = (".html", ".htm", ".md", ".txt", ".json", ".xml", ".ipynb", ".py", ".svg")
_EMNIST = r"emnist-(balanced|byclass|bymerge|digits|letters|mnist)-(train|test)(-images|\.csv)"


def _format(source: Source) -> str | None:
    head, suffix = source.head(), source.path.suffix.lower()
    if idx.is_idx(head) and (suffix != ".bin" or head[2:5:2] == b"\x08\0"):  # or CIFAR, by chance
        return "idx"
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)", head, re.IGNORECASE):
        if suffix in _DOCUMENTS:
            return None
        raise DataError(
            f"{source} is a web page, not data: its download failed. Delete it and try again."
        )
    if pictures.is_picture(head, suffix):
        return "picture"
    if head.startswith(b"PK\x03\x04"):
        return "npz" if b".npy" in head else None
    if head.startswith((b"PAR1", b"\x93NUMPY")):
        return "parquet" if head[0] == ord("P") else "npy"
    if re.match(rb"\x80[\x02-\x05]", head) or ".pkl" in source.path.suffixes:
        return "pickle"
    if suffix == ".bin":
        return "cifar"  # the format has no signature
    if (suffix == ".txt" or suffix not in _DOCUMENTS) and csv_table.is_csv(
        head, source.path.suffixes
    ):
        return None if 0 < csv_table.Table(source).width < 16 else "csv"  # too narrow for images
    if re.search(r"\.(npz|npy|parquet)$|ubyte", source.path.name) or (suffix == ".gz" and not head):
        raise DataError(f"{source} is empty, damaged or not what its name says. Download it again.")
    return None


def _each(reader: Callable[[Source], list[Piece]], sources: list[Source]) -> Iterator[Piece]:
    """Files of other things are passed over, unless a split would then lack a part."""
    faults = {}
    for source in sources:
        try:
            pieces = reader(source)
        except NotImagesError as error:
            faults[source] = error
            continue
        for piece in pieces:
            if piece.images is not None and re.match(_EMNIST, source.path.name):  # it is transposed
                piece = replace(piece, images=np.ascontiguousarray(piece.images.swapaxes(2, 3)))
            yield piece
    in_splits = [source for source in faults if split_of(source.path.name)]
    if len(faults) == len(sources):
        raise faults[(in_splits or sources)[0]]
    if in_splits:
        raise DataError(str(faults[in_splits[0]]))


def _distinct(pieces: Iterable[Piece], place: object, side: int | None) -> list[Piece]:
    """At the size asked for, and without copies."""
    kept = list[Piece]()
    for piece in pieces:
        if piece.images is not None:
            piece = replace(piece, images=resized(piece.images, side, piece.origin))
        if is_new(piece, kept):
            kept.append(piece)
            check_size(sum(one.images.nbytes for one in kept if one.images is not None), place)
    return kept


def _only_set(sources: list[Source], place: object, side: int | None) -> list[Piece]:
    """Every format is read. Those that give images and labels must all give the same."""
    readers: dict[str, Callable[[list[Source]], Iterable[Piece]]] = {
        "idx": partial(_each, idx.read_idx),
        "cifar": partial(_each, cifar.read_cifar_binary),
        "pickle": partial(_each, pickles.read_pickle),
        "npz": partial(_each, npz.read_npz),
        "parquet": partial(_each, partial(parquet.read_parquet, side=side)),
        "csv": partial(_each, csv_table.read_csv),
        "picture": partial(folders.read_class_folders, side=side),
        "npy": partial(_each, npz.read_npy),
    }
    by_format = defaultdict(list)
    for source in sources:
        by_format[_format(source)].append(source)
    found = list[Piece]()
    faults = []
    for kind, reader in readers.items():
        if not by_format[kind]:
            continue
        try:
            splits = into_splits(_distinct(reader(by_format[kind]), place, side))
        except NotImagesError as error:
            faults.append(str(error))
            continue
        if found and not (len(found) == len(splits) and all(map(same_content, found, splits))):
            raise several_sets(found[0], splits[0])
        found = splits
    if found:
        return found
    faults.append(
        f"Found no images in {place}. Use IDX files, .npz, .npy, CSV with 16 or more pixels a row, "
        "parquet, CIFAR batches, a VOCdevkit folder or a folder per class, loose or in one tar or "
        "zip archive."
    )
    suffixes = {"".join(s.path.suffixes[-2:]) or s.path.name for s in by_format[None]}
    if unread := sorted(suffixes - {*_DOCUMENTS, ".csv"}):
        faults[0] += f" paperlib does not read the format of its {', '.join(unread[:5])} files."
    raise DataError(faults[0])


def read_splits(sources: list[Source], place: object, name: str, side: int | None) -> list[Piece]:
    """The training images among `sources` and then, if there are labelled ones, the test images.

    Args:
        place: where the sources are, for messages.
        name: picks one of several data sets, by how the name of its files or folder starts.
        side: stretch every image to a square with this side.
    """
    try:
        return _only_set(sources, place, side)
    except SeveralSetsError:
        named = [s for s in sources if any(plain(p).startswith(plain(name)) for p in s.path.parts)]
        if len(named) in (0, len(sources)):
            raise
    return _only_set(named, place, side)
