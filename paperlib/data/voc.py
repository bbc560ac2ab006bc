"""Reading PASCAL VOC from a VOCdevkit folder, and checking each image's files."""

import hashlib
import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from paperlib.data.files import check_size
from paperlib.data.selection import Data
from paperlib.errors import DataError, DataMissingError, SettingsError, choices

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
# The lists that the SB paper uses, and their official lengths.
OFFICIAL_LISTS = {
    "voc2007": {"Main/trainval": 5011, "Main/test": 4952},
    "voc2011": {"Segmentation/train": 1112, "Segmentation/val": 1111},
    "voc2012": {"Main/train": 5717, "Main/val": 5823},
}
_SITE = "https://thor.robots.ox.ac.uk/pascal/VOC"
_ARCHIVES = {
    "voc2007": ["VOCtrainval_06-Nov-2007.tar", "VOCtest_06-Nov-2007.tar"],
    "voc2011": ["VOCtrainval_25-May-2011.tar"],
    "voc2012": ["VOCtrainval_11-May-2012.tar"],
}


@dataclass(frozen=True)
class Example:
    """One image, still encoded, with its objects.

    Args:
        jpeg: the content of the picture's file.
        boxes: (objects, 4): left, top, right and bottom, as edges counted from 0.
        labels: (objects,): indices into `CLASSES`.
        difficult: (objects,): True for an object that scoring ignores.
        mask_png: the content of the mask's file, in a Segmentation list. 0 is background, 1 to 20
            are the classes, and 255 is unlabelled.
    """

    jpeg: bytes
    boxes: np.ndarray
    labels: np.ndarray
    difficult: np.ndarray
    mask_png: bytes | None = None


def _picture(path: Path) -> Image.Image:
    """The picture in a file. It is decoded, which shows whether it is whole."""
    content = io.BytesIO(path.read_bytes())
    try:
        picture = Image.open(content)
        picture.load()
    except (OSError, SyntaxError) as error:
        raise DataError(f"{path} is not a whole picture. Replace it.") from error
    return picture


def _objects(path: Path, width: int, height: int) -> tuple[np.ndarray, ...]:
    """The boxes, labels and difficult marks in the annotation of a picture of that size."""
    try:
        items = ElementTree.parse(path).findall("object")
        boxes = [[float(item.findtext(f"bndbox/{edge}", "")) for edge in _EDGES] for item in items]
        difficult = [int(item.findtext("difficult") or 0) for item in items]
    except (ElementTree.ParseError, ValueError) as error:
        raise DataError(
            f"{path} is not a VOC annotation ({error}). Each object needs numbers for its bndbox's "
            "xmin, ymin, xmax and ymax, and 0 or 1 for difficult."
        ) from error
    names = [item.findtext("name", "").strip().lower() for item in items]
    for name, box in zip(names, boxes, strict=True):
        if name not in CLASSES:
            raise DataError(f"{path} has {name!r}, which is no VOC class. {choices(name, CLASSES)}")
        xmin, ymin, xmax, ymax = box
        # Tools count from 0 or from 1, so a pixel either way is no fault.
        inside = 0 <= xmin <= xmax <= width + 1 and 0 <= ymin <= ymax <= height + 1
        if not inside or max(box) <= 1:  # as when they are shares of the picture
            raise DataError(
                f"{path} has a {name} at {box}. Give its top left and bottom right corners, in "
                f"pixels of its {width}×{height} picture."
            )
    edges = np.array(boxes, np.float32).reshape(-1, 4)
    edges[:, :2] -= 1  # VOC counts pixels from 1
    labels = np.array([CLASSES.index(name) for name in names], np.int64)
    return edges, labels, np.array(difficult, bool)


def _voc_colour(number: int) -> list[int]:
    """VOC's palette deals a number's bits out to red, green and blue, from the top bit down."""
    colour = [0, 0, 0]
    for bit in range(8):
        if number & 2**bit:
            colour[bit % 3] += 128 >> (bit // 3)
    return colour


def _mask(path: Path, size: tuple[int, int], expected: np.ndarray) -> bytes:
    """The content of a mask's file, which must hold class numbers, and some of those `expected`."""
    mask = _picture(path)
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
    if len(expected) and classes.isdisjoint(expected):
        raise DataError(f"{path} lacks its annotation's classes, {expected}. {_MASK_ADVICE}")
    return path.read_bytes()


def _read_example(root: Path, name: str, with_mask: bool) -> Example:
    """The image called `name` in a year's folder, such as VOC2012. A fault names its file."""
    jpeg = root / f"JPEGImages/{name}.jpg"
    size = _picture(jpeg).size
    boxes, labels, difficult = _objects(root / f"Annotations/{name}.xml", *size)
    mask = None
    if with_mask:
        mask = _mask(root / f"SegmentationClass/{name}.png", size, labels[~difficult] + 1)
    return Example(jpeg.read_bytes(), boxes, labels, difficult, mask)


@dataclass(frozen=True, eq=False)
class VOC:
    """One year of PASCAL VOC, as `load_dataset` returns it. Its images are read on demand.

    Args:
        name: such as "voc2012".
        root: the year's folder, such as VOCdevkit/VOC2012.
        lists: the names of the images in each list, such as "Main/train".
    """

    name: str
    root: Path
    lists: dict[str, list[str]]
    classes = len(CLASSES)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {len(images):,}" for name, images in self.lists.items())
        return f"VOC({self.name!r}, {sizes}{'' if self.complete else ', partial'})"

    @property
    def complete(self) -> bool:
        """Whether the lists that the SB paper uses have their official lengths."""
        official = OFFICIAL_LISTS.get(self.name, {})
        return all(len(self.lists.get(name, ())) == size for name, size in official.items())

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of the lists, the annotations, and the sizes of the pictures."""
        digest = hashlib.sha256(repr(self.lists).encode())
        for path in _matches(self.root, "Annotations/*.xml"):
            digest.update(path.read_bytes())
        for folder in ("JPEGImages", "SegmentationClass"):
            sizes = [path.stat().st_size for path in _matches(self.root, f"{folder}/[!.]*")]
            digest.update(repr(sizes).encode())
        return digest.hexdigest()

    def description(self) -> dict[str, Any]:
        """What a record says about the data set."""
        sizes = {name: len(images) for name, images in self.lists.items()}
        return {"name": self.name, "complete": self.complete, "classes": self.classes} | sizes

    def examples(self, list_name: str, limit: int = 0) -> list[Example]:
        """Read the images of one list, and check their files.

        Args:
            list_name: such as "Main/train". Those of "Segmentation" come with masks.
            limit: read only the first so many. 0 is all.

        Returns:
            An `Example` for each image, in the list's order.
        """
        if not self.lists.get(list_name):
            advice = _advice(self.name, self.root.parents[1])
            raise DataError(f"{self.root} lacks ImageSets/{list_name}.txt. {advice}")
        names = self.lists[list_name][: limit or None]
        try:
            sizes = [(self.root / f"JPEGImages/{name}.jpg").stat().st_size for name in names]
            check_size(sum(sizes), self.root)
            with_mask = list_name.startswith("Segmentation")
            return [_read_example(self.root, name, with_mask) for name in names]
        except OSError as error:
            raise DataError(
                f"{list_name} needs {error.filename}. Unpack the archive again."
            ) from error

    def split(self, wanted: Data, draw: int = 0) -> dict[str, list[Example]]:
        """The parts "train" and, unless it is kept out, "test". No `draw` changes them."""
        if len(wanted.lists) != 2 or wanted.validation or wanted.balanced:
            raise SettingsError(
                'VOC is split by its lists alone, as in lists=("Main/train", "Main/val"). Give '
                "two, and leave out validation and balanced."
            )
        train, test = wanted.lists
        parts = {"train": self.examples(train, wanted.train)}
        if wanted.tested:
            parts["test"] = self.examples(test, wanted.test)
        return parts


def _matches(folder: Path, pattern: str) -> list[Path]:
    """In one order on every system: Windows sorts paths without case."""
    return sorted(folder.glob(pattern), key=lambda path: path.parts)


def _advice(name: str, folder: Path) -> str:
    """How to get a year's files. A folder of one's own is pointed to the latest year's."""
    year = name if name in _ARCHIVES else "voc2012"
    urls = " and ".join(f"{_SITE}/{year}/{archive}" for archive in _ARCHIVES[year])
    return f"Download {urls} and unpack in {folder}."


def find_year(folder: Path, name: str = "voc*") -> Path | None:
    """The folder of the year called `name`, or else of the latest, at or below `folder`."""
    candidates = []
    if name in ("voc*", folder.resolve().name.lower()):
        candidates.append(folder)
    for parent in ("", "VOCdevkit/", "*/VOCdevkit/"):
        candidates += reversed(_matches(folder, parent + name.upper()))
    return next((path.resolve() for path in candidates if (path / "ImageSets").is_dir()), None)


def load_voc(folder: Path, name: str = "voc*") -> VOC:
    """The year called `name`, or else the latest, at or below `folder`. Only its lists are read."""
    root = find_year(folder, name)
    if not root:
        raise DataMissingError(f"{name} is not in {folder}. {_advice(name, folder)}")
    lists = {}
    for task in ("Main", "Segmentation"):
        for part in ("train", "val", "trainval", "test"):
            path = root / f"ImageSets/{task}/{part}.txt"
            if path.is_file():
                lists[f"{task}/{part}"] = path.read_text("utf-8-sig").split()
    return VOC(root.name.lower(), root, lists)
