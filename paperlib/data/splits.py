"""Putting the pieces of one data set together, as its training and test images."""

import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np

from paperlib.data.arrays import NotImagesError, Piece, SeveralSetsError
from paperlib.data.names import are_shards, split_of
from paperlib.errors import DataError


def _equal(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.shape == second.shape and all(map(np.array_equal, first, second))


def same_content(first: Piece, second: Piece) -> bool:
    return _equal(first.images, second.images) and _equal(first.labels, second.labels)


def several_sets(first: Piece, second: Piece) -> SeveralSetsError:
    return SeveralSetsError(
        f"These seem to be of different data sets:\n- {first.origin}\n- {second.origin}\nKeep one "
        "per folder, or pick one by how its name starts: load_dataset(name, folder). If they are "
        "one data set, name its splits train and test, and a split's parts train-1 and train-2."
    )


def is_new(piece: Piece, earlier: list[Piece]) -> bool:
    """False for a copy, such as torchvision keeps. Part of another data set is an error."""
    split = split_of(piece.name)
    rivals = []
    for other in earlier:
        if split_of(other.name) != split or (piece.images is None) != (other.images is None):
            continue
        is_shard = split is not None and are_shards(piece.name, other.name)
        # Two shards may well have the same labels, so there only the images show a copy.
        if same_content(piece, other) and not (is_shard and piece.images is None):
            return False
        if not is_shard:
            rivals.append(other)
    if rivals:
        raise several_sets(rivals[0], piece)
    return True


def _level(pieces: list[Piece]) -> None:
    """Each deep image was scaled by its own depth. Put them all on the scale of the deepest."""
    deep = [(p.images, p.depths) for p in pieces if p.images is not None and p.depths is not None]
    deepest = max((int(depths.max()) for _, depths in deep), default=0)
    for images, depths in deep:
        for at in np.flatnonzero(depths):
            images[at] >>= deepest - int(depths[at])


def _check_paired(pieces: list[Piece]) -> None:
    for part in ("images", "labels"):
        if all(getattr(piece, part) is None for piece in pieces):
            raise NotImagesError(
                f"{pieces[0].origin} has no {part} with it. Name the folder that holds both. In a "
                "CSV file, each row needs its label, in a column called 'label'."
            )


def _joined(pieces: list[Piece]) -> Piece:
    _check_paired(pieces)
    origin = " and ".join(piece.origin for piece in pieces[:2])
    images = [piece.images for piece in pieces if piece.images is not None]
    labels = [piece.labels for piece in pieces if piece.labels is not None]
    if len({array.shape[1:] for array in images}) > 1:
        raise DataError(f"{origin} hold images of different sizes. Keep one data set per folder.")
    whole = np.concatenate(images) if len(images) > 1 else images[0]
    if (whole.min((0, 2, 3)) == whole.max((0, 2, 3))).all():
        raise DataError(
            f"{origin}: every image is blank, with all pixels at {whole.flat[0]}. Check how they "
            "were saved."
        )
    return Piece(origin, "", whole, np.concatenate(labels))


def into_splits(pieces: list[Piece]) -> list[Piece]:
    """The training images and then, if there are labelled ones, the test images."""
    _check_paired(pieces)
    _level(pieces)
    groups = defaultdict(list)
    for piece in pieces:
        groups[split_of(piece.name)].append(piece)
    if list(groups) == [None]:
        return [_joined(pieces)]
    if None in groups:
        raise SeveralSetsError(
            f"{groups[None][0].origin} belongs to no split. Put 'train' or 'test' in its name, or "
            "pick the other files by how their names start: load_dataset(name, folder)."
        )
    if "train" not in groups:
        raise DataError(
            f"{pieces[0].origin} has no training images with it. Name a folder that holds both, "
            "with 'train' in the training images' path."
        )
    for split in ("test", "validation"):  # Hugging Face marks a withheld label with -1
        if any(piece.labels is not None and (piece.labels != -1).any() for piece in groups[split]):
            return [_joined(groups["train"]), _joined(groups[split])]
    return [_joined(groups["train"])]


def hold_out(piece: Piece) -> tuple[Piece, Piece]:
    """Every fifth image of each class. The rest move up in place, which saves a copy of them."""
    images, labels = piece.images, piece.labels
    assert images is not None and labels is not None
    warnings.warn(
        f"{piece.origin} has no labelled test images, so a fifth is held out.", stacklevel=4
    )
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        held[np.flatnonzero(labels == label)[4::5]] = True
    if not held.any():
        raise DataError(
            f"{piece.origin} has too few images to hold any out. Give 5 or more per class."
        )
    test, kept = replace(piece, images=images[held], labels=labels[held]), np.flatnonzero(~held)
    for new, old in enumerate(kept):
        images[new] = images[old]
    return replace(piece, images=images[: len(kept)], labels=labels[kept]), test
