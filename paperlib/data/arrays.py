"""Turning arrays, in the shapes and types that people save, into images and labels."""

import math
from dataclasses import dataclass

import numpy as np

from paperlib.errors import DataError


@dataclass(frozen=True)
class Piece:
    """What one file holds: images uint8 (N, C, H, W), labels (N,), or both."""

    origin: str
    name: str  # searched for words such as "train" and "test"
    images: np.ndarray | None = None
    labels: np.ndarray | None = None

    def __post_init__(self) -> None:
        if (
            self.images is not None
            and self.labels is not None
            and len(self.images) != len(self.labels)
        ):
            raise DataError(
                f"{self.origin}: there are {len(self.images):,} images but {len(self.labels):,} "
                "labels. Check that they belong together."
            )


def image_shape(values: int) -> tuple[int, int, int] | None:
    """The square image, grey or colour, that a flat row of so many values stands for."""
    shapes = [(channels, *[math.isqrt(values // channels)] * 2) for channels in (1, 3)]
    return next(((c, h, w) for c, h, w in shapes if values and c * h * w == values), None)


def as_images(array: np.ndarray, origin: object) -> np.ndarray:
    if array.ndim == 2 and (shape := image_shape(array.shape[1])):
        array = array.reshape(-1, *shape)
    elif array.ndim == 3:
        array = array[:, None]
    elif array.ndim == 4 and array.shape[3] in (1, 3) and array.shape[1] not in (1, 3):
        array = array.transpose(0, 3, 1, 2)
    if (
        array.ndim != 4
        or array.shape[1] not in (1, 3)
        or array.dtype.kind not in "buif"
        or not array.size
    ):
        raise DataError(
            f"{origin} holds {array.dtype} of shape {array.shape}, which are not images. Use "
            "numbers of shape (N, H, W), (N, H, W, C) or (N, C, H, W), with 1 or 3 channels."
        )
    if array.dtype != np.uint8:
        low, high = array.min(), array.max()
        if array.dtype.kind in "bf" and low >= 0 and high <= 1:
            array = np.rint(array * 255.0)
        elif not (low >= 0 and high <= 255 and (array == np.rint(array)).all()):
            raise DataError(
                f"{origin} has pixels from {low:g} to {high:g}. Use whole numbers from 0 to 255, "
                "or fractions from 0 to 1."
            )
    return np.ascontiguousarray(array, np.uint8)


def as_labels(array: np.ndarray, origin: object) -> np.ndarray:
    """Whole numbers or class names. A single column and one-hot rows are accepted too."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(1)
    if array.ndim == 1 and array.dtype.kind in "US":
        return array.astype(str)
    numeric = array.ndim == 1 and array.dtype.kind in "buif"
    if not numeric or not (np.isfinite(array) & (array == np.rint(array))).all():
        raise DataError(f"{origin}: the labels must be one whole number or name for each image.")
    return array.astype(np.int64)
