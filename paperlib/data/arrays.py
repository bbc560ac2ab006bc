"""Turning arrays, in the shapes and types that people save, into images and labels."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from paperlib.data.files import Source, check_size
from paperlib.errors import DataError


class NotImagesError(DataError):
    """A file holds something else. That is a fault only if the data set is not found beside it."""


class SeveralSetsError(DataError):
    """A folder holds more than one data set."""


@dataclass(eq=False)
class FileArray:
    """The images, or the labels, that one file holds."""

    source: Source
    values: np.ndarray  # images are uint8 (N, C, H, W), and labels are (N,)
    depths: Sequence[int] = ()  # the bits that each image had before `to_8_bits`, or else 0

    @property
    def is_images(self) -> bool:
        """True for images, and False for labels."""
        return self.values.ndim == 4


def image_shape(length: int) -> tuple[int, int, int] | None:
    """The shape of the square image, grey or colour, that a flat row of this length stands for."""
    for channels in (1, 3):
        side = math.isqrt(length // channels)
        if side and channels * side**2 == length:
            return channels, side, side
    return None


def _roughness(images: np.ndarray) -> float:
    """How much neighbouring pixels differ, in the first 200 images."""
    sample = images[:200].astype(float)
    return sum(np.abs(np.diff(sample, axis=axis)).sum() for axis in (2, 3))


def _unflattened(rows: np.ndarray, source: Source) -> np.ndarray:
    """Flat rows as (N, C, H, W), if they are as long as a square image."""
    shape = image_shape(rows.shape[1])
    if not shape:
        return rows
    channels, side, _ = shape
    by_plane = rows.reshape(-1, *shape)
    if channels == 1:
        return by_plane
    # Colour rows go plane by plane or pixel by pixel. The wrong order makes pictures rough.
    by_pixel = rows.reshape(-1, side, side, 3).transpose(0, 3, 1, 2)
    if _roughness(by_pixel) < 0.8 * _roughness(by_plane):
        return by_pixel
    if _roughness(by_plane) > 0.8 * _roughness(by_pixel):
        warnings.warn(
            f"{source}: the order of the colour values is unclear, so each row is read as all red, "
            "all green, then all blue. To be sure, save arrays of shape (N, H, W, 3).",
            stacklevel=2,
        )
    return by_plane


def to_8_bits(values: np.ndarray) -> tuple[np.ndarray, int]:
    """The top 8 of the bits in use, and how many are in use: 16-bit files often hold 10 or 12."""
    bits = int(values.max()).bit_length()
    depth = max(8, bits + bits % 2)
    return (values >> (depth - 8)).astype(np.uint8), depth


def checked_pixels(values: np.ndarray, origin: object) -> np.ndarray:
    """Whole numbers from 0 to 255, or fractions from 0 to 1, as uint8 from 0 to 255."""
    low = values.min()
    high = values.max()
    if values.dtype == np.uint8 and high > 1:
        return values
    pixels = np.empty(values.shape, np.uint8)
    for start in range(0, len(values), 256):  # in blocks, to keep the temporary arrays small
        rows = slice(start, start + 256)
        block = values[rows]
        if 0 <= low <= high <= 1:
            pixels[rows] = np.rint(block * 255.0)
        elif 0 <= low <= high <= 255 and (block == np.rint(block)).all():
            pixels[rows] = block
        else:
            raise DataError(
                f"{origin} has pixels from {low:g} to {high:g}. Use whole numbers from 0 to 255, "
                "or fractions from 0 to 1."
            )
    return pixels


def as_images(array: np.ndarray, source: Source) -> FileArray:
    """Flat rows, or images with their channels first, last or absent, as uint8 (N, C, H, W)."""
    numeric = array.size and array.dtype.kind in "buif"
    if numeric and array.ndim == 2:
        array = _unflattened(array, source)
    elif array.ndim == 3:
        array = array[:, None]
    elif array.ndim == 4 and array.shape[3] in (1, 3) and array.shape[1] not in (1, 3):
        array = array.transpose(0, 3, 1, 2)
    if not numeric or array.ndim != 4 or array.shape[1] not in (1, 3):
        raise NotImagesError(
            f"{source} holds {array.dtype} of shape {array.shape}, which are not images. Use "
            "numbers of shape (N, H, W), (N, H, W, C) or (N, C, H, W), with 1 or 3 channels."
        )
    depth = 0
    if array.dtype.name == "uint16":
        array, depth = to_8_bits(array)
    images = np.require(checked_pixels(array, source), requirements=["C", "WRITEABLE"])
    return FileArray(source, images, [depth] * len(images))


def as_labels(array: np.ndarray, source: Source) -> FileArray:
    """Whole numbers or class names, as (N,). A single column and one-hot rows are accepted too."""
    if array.shape[1:] == (1,):
        array = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(1)
    if array.ndim == 1 and array.dtype.kind in "US":
        return FileArray(source, array.astype(str))
    numeric = array.ndim == 1 and array.dtype.kind in "buif"
    if not numeric or not (np.isfinite(array) & (array == np.rint(array))).all():
        raise DataError(f"{source}: the labels must be one whole number or name for each image.")
    return FileArray(source, array.astype(np.int64))


def stretched(picture: Image.Image, side: int) -> Image.Image:
    """The picture as a square. It is not cropped, so no part is lost, and Pillow antialiases it."""
    return picture.resize((side, side), Image.Resampling.BILINEAR)


def resized(images: np.ndarray, side: int | None, origin: object) -> np.ndarray:
    """Images (N, C, H, W), each stretched to a square if `side` is given."""
    count, channels, height, width = images.shape
    if not side or height == width == side:
        return images
    check_size(count * channels * side**2, origin)
    result = np.empty((count, channels, side, side), np.uint8)
    for plane in np.ndindex(count, channels):
        result[plane] = np.asarray(stretched(Image.fromarray(images[plane]), side))
    return result
