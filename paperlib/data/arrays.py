"""Turning arrays, in the shapes and types that people save, into images and labels."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from PIL import Image

from paperlib.data.files import check_size
from paperlib.errors import DataError


class NotImagesError(DataError):
    """A file holds something else. That is a fault only if the data set is not found beside it."""


class SeveralSetsError(DataError):
    """A folder holds more than one data set."""


@dataclass(frozen=True, eq=False)
class Piece:
    """What one file holds: images uint8 (N, C, H, W), labels (N,), or both."""

    origin: str
    name: str  # searched for words such as "train" and "test"
    images: np.ndarray | None = None
    labels: np.ndarray | None = None
    depths: np.ndarray | None = None  # (N,): the bits that each image had, or 0; see `to_8_bits`

    def __post_init__(self) -> None:
        if self.images is None or self.labels is None:
            return
        if len(self.images) != len(self.labels):
            raise DataError(
                f"{self.origin}: there are {len(self.images):,} images but {len(self.labels):,} "
                "labels. Check that they belong together."
            )


def image_shape(values: int) -> tuple[int, int, int] | None:
    """The square image, grey or colour, that a flat row of so many values stands for."""
    for channels in (1, 3):
        side = math.isqrt(values // channels)
        if side and channels * side**2 == values:
            return channels, side, side
    return None


def _unflattened(rows: np.ndarray, shape: tuple[int, int, int], origin: object) -> np.ndarray:
    """Colour rows go plane by plane or pixel by pixel. The wrong order makes pictures rough."""
    planes = rows.reshape(-1, *shape)
    if shape[0] == 1:
        return planes
    pixels = rows.reshape(-1, *shape[1:], 3).transpose(0, 3, 1, 2)
    by_plane, by_pixel = (
        sum(np.abs(np.diff(images[:200].astype(float), axis=axis)).sum() for axis in (2, 3))
        for images in (planes, pixels)
    )
    if by_pixel < 0.8 * by_plane:
        return pixels
    if by_plane > 0.8 * by_pixel:
        warnings.warn(
            f"{origin}: the order of the colour values is unclear, so each row is read as all red, "
            "all green, then all blue. To be sure, save arrays of shape (N, H, W, 3).",
            stacklevel=2,
        )
    return planes


def to_8_bits(values: np.ndarray) -> tuple[np.ndarray, int]:
    """The top 8 of the bits in use, and their number: 16-bit files often hold only 10 or 12."""
    depth = max(8, 2 * math.ceil(int(values.max()).bit_length() / 2))
    return (values >> (depth - 8)).astype(np.uint8), depth


def checked_pixels(values: np.ndarray, origin: object) -> tuple[np.ndarray, bool]:
    """As uint8, and whether they were scaled up from the range 0 to 1."""
    low, high = float(values.min()), float(values.max())
    scaled = low >= 0 and high <= 1
    if values.dtype == np.uint8 and not scaled:
        return values, False
    pixels = np.empty(values.shape, np.uint8)
    for start in range(0, len(values), 256):  # in blocks, to keep the temporary arrays small
        block = values[start : start + 256]
        if not (scaled or (low >= 0 and high <= 255 and (block == np.rint(block)).all())):
            raise DataError(
                f"{origin} has pixels from {low:g} to {high:g}. Use whole numbers from 0 to 255, "
                "or fractions from 0 to 1."
            )
        pixels[start : start + 256] = np.rint(block * 255.0) if scaled else block
    return pixels, scaled


def image_piece(origin: str, name: str, array: np.ndarray, labels: np.ndarray | None) -> Piece:
    numeric = array.size and array.dtype.kind in "buif"
    if numeric and array.ndim == 2 and (shape := image_shape(array.shape[1])):
        array = _unflattened(array, shape, origin)
    elif array.ndim == 3:
        array = array[:, None]
    elif array.ndim == 4 and array.shape[3] in (1, 3) and array.shape[1] not in (1, 3):
        array = array.transpose(0, 3, 1, 2)
    if not numeric or array.ndim != 4 or array.shape[1] not in (1, 3):
        raise NotImagesError(
            f"{origin} holds {array.dtype} of shape {array.shape}, which are not images. Use "
            "numbers of shape (N, H, W), (N, H, W, C) or (N, C, H, W), with 1 or 3 channels."
        )
    depths = None
    if array.dtype.name == "uint16":
        array, depth = to_8_bits(array)
        depths = np.full(len(array), depth)
    images = np.require(checked_pixels(array, origin)[0], requirements=["C", "W"])
    return Piece(origin, name, images, labels, depths)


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


def stretched(picture: Image.Image, side: int | None) -> Image.Image:
    """Stretched, not cropped, so that no part of it is lost. Pillow's filter antialiases."""
    return picture.resize((side, side), Image.Resampling.BILINEAR) if side else picture


def resized(images: np.ndarray, side: int | None, origin: object) -> np.ndarray:
    if not side or images.shape[2:] == (side, side):
        return images
    check_size(math.prod(images.shape[:2]) * side**2, origin)
    result = np.empty((*images.shape[:2], side, side), np.uint8)
    for plane in np.ndindex(*images.shape[:2]):
        result[plane] = np.asarray(stretched(Image.fromarray(images[plane]), side))
    return result
