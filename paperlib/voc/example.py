"""One image of a VOCdevkit folder: reading its picture, annotation and mask, and checking them."""

import io
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from paperlib.errors import DataError, choices

CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip
UNLABELLED = 255
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_MASK_ADVICE = (
    "Save it as an 8-bit grey PNG of class numbers: 0 for background, 1 (aeroplane) to 20 "
    "(tvmonitor), and 255 for pixels to ignore."
)


@dataclass(frozen=True)
class Example:
    """One image, still encoded, with its objects."""

    jpeg: bytes
    boxes: np.ndarray  # (objects, 4): left, top, right, bottom, as edges counted from 0
    labels: np.ndarray  # (objects,): indices into CLASSES
    difficult: np.ndarray  # (objects,)
    mask_png: bytes | None = None  # 0 is background, 1 to 20 the classes, 255 unlabelled


def _decoded(path: Path) -> tuple[bytes, Image.Image]:
    content = path.read_bytes()
    try:
        picture = Image.open(io.BytesIO(content))
        picture.load()
    except (OSError, SyntaxError) as error:
        raise DataError(f"{path} is not a whole picture. Replace it.") from error
    return content, picture


def _objects(path: Path, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The boxes, labels and difficult marks in the annotation of a picture of that size."""
    try:
        objects = ElementTree.parse(path).findall("object")
        boxes = [
            [float(item.findtext(f"bndbox/{edge}", "")) for edge in _EDGES] for item in objects
        ]
        difficult = [int(item.findtext("difficult") or 0) for item in objects]
    except (ElementTree.ParseError, ValueError) as error:
        raise DataError(
            f"{path} is not a VOC annotation ({error}). Each object needs numbers for its bndbox's "
            "xmin, ymin, xmax and ymax, and 0 or 1 for difficult."
        ) from error
    names = [item.findtext("name", "").strip().lower() for item in objects]
    width, height = size
    for name, (xmin, ymin, xmax, ymax) in zip(names, boxes, strict=True):
        if name not in CLASSES:
            raise DataError(f"{path} has {name!r}, which is no VOC class. {choices(name, CLASSES)}")
        # Tools count from 0 or from 1, so a pixel either way is no fault.
        inside = 0 <= xmin <= xmax <= width + 1 and 0 <= ymin <= ymax <= height + 1
        if not inside or max(xmax, ymax) <= 1:  # as when they are shares of the picture
            raise DataError(
                f"{path} has a {name} from ({xmin:g}, {ymin:g}) to ({xmax:g}, {ymax:g}). Give its "
                f"top left and bottom right corners, in pixels of its {width}×{height} picture."
            )
    return (
        np.array(boxes, np.float32).reshape(-1, 4) - np.array([1, 1, 0, 0], np.float32),
        np.array([CLASSES.index(name) for name in names], np.int64),
        np.array(difficult, bool),
    )


def _voc_colour(number: int) -> list[int]:
    """VOC's palette deals a number's bits out to red, green and blue, from the top bit down."""
    colour = [0, 0, 0]
    for bit in range(8):
        if number & 2**bit:
            colour[bit % 3] += 128 >> (bit // 3)
    return colour


def _mask(path: Path, size: tuple[int, int], labels: np.ndarray) -> bytes:
    """The file's content, once it is sure to hold the class numbers of a picture's pixels."""
    content, mask = _decoded(path)
    if mask.size != size:
        raise DataError(f"{path} has the size {mask.size}. Give it its picture's, {size}.")
    if mask.mode not in ("L", "P"):
        raise DataError(f"{path} has pixels of mode {mask.mode}. {_MASK_ADVICE}")
    numbers = np.flatnonzero(mask.histogram()).tolist()
    if palette := mask.getpalette():  # a PNG optimizer keeps the colours, and renumbers them
        for number in numbers:
            if palette[3 * number : 3 * number + 3] not in (_voc_colour(number), [number] * 3):
                raise DataError(f"{path} has a palette that is not VOC's. {_MASK_ADVICE}")
    classes = set(numbers) - {0, UNLABELLED}
    if max(classes, default=0) > len(CLASSES) or (UNLABELLED in numbers and not classes):
        raise DataError(f"{path} holds the values {numbers}. {_MASK_ADVICE}")
    if len(labels) and classes.isdisjoint(labels + 1):
        raise DataError(f"{path} lacks its annotation's classes, {labels + 1}. {_MASK_ADVICE}")
    return content


def read_example(root: Path, name: str, with_mask: bool) -> Example:
    """The image called `name` in a year's folder, such as VOC2012. A fault names its file."""
    jpeg, picture = _decoded(root / "JPEGImages" / f"{name}.jpg")
    boxes, labels, difficult = _objects(root / "Annotations" / f"{name}.xml", picture.size)
    mask = None
    if with_mask:
        mask = _mask(root / "SegmentationClass" / f"{name}.png", picture.size, labels[~difficult])
    return Example(jpeg, boxes, labels, difficult, mask)
