"""PASCAL VOC, from a VOCdevkit folder."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from paperlib.data.files import check_size
from paperlib.data.selection import Data
from paperlib.errors import DataError, DataMissingError, SettingsError
from paperlib.voc.example import CLASSES, Example, read_example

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


@dataclass(frozen=True, eq=False)
class VOC:
    name: str
    root: Path
    lists: dict[str, list[str]]  # "Main/train" and so on -> image names
    classes = len(CLASSES)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {len(images):,}" for name, images in self.lists.items())
        return f"VOC({self.name!r}, {sizes}{'' if self.complete else ', partial'})"

    @property
    def complete(self) -> bool:
        official = OFFICIAL_LISTS.get(self.name, {})
        return all(len(self.lists.get(name, ())) == size for name, size in official.items())

    @cached_property
    def checksum(self) -> str:
        """Of the lists, the annotations, and the sizes of the pictures."""
        digest = hashlib.sha256(repr(self.lists).encode())
        for path in _matches(self.root, "Annotations/*.xml"):
            digest.update(path.read_bytes())
        for folder in ("JPEGImages", "SegmentationClass"):
            sizes = [path.stat().st_size for path in _matches(self.root, f"{folder}/[!.]*")]
            digest.update(repr(sizes).encode())
        return digest.hexdigest()

    def description(self) -> dict[str, Any]:
        sizes = {name: len(images) for name, images in self.lists.items()}
        return {"name": self.name, "complete": self.complete, "classes": self.classes} | sizes

    def examples(self, list_name: str, limit: int = 0) -> list[Example]:
        """The first `limit` examples of a list such as "Main/train"; 0 is all."""
        if not self.lists.get(list_name):
            advice = _advice(self.name, self.root.parents[1])
            raise DataError(f"{self.root} lacks ImageSets/{list_name}.txt. {advice}")
        names = self.lists[list_name][: limit or None]
        try:
            pictures = [self.root / "JPEGImages" / f"{name}.jpg" for name in names]
            check_size(sum(path.stat().st_size for path in pictures), self.root)
            return [
                read_example(self.root, name, with_mask=list_name.startswith("Segmentation"))
                for name in names
            ]
        except OSError as error:
            raise DataError(
                f"{list_name} needs {error.filename}. Unpack the archive again."
            ) from error

    def split(self, wanted: Data) -> dict[str, list[Example]]:
        """The parts "train" and, unless it is kept out, "test"."""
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
    year = name if name in _ARCHIVES else "voc2012"
    urls = " and ".join(f"{_SITE}/{year}/{archive}" for archive in _ARCHIVES[year])
    return f"Download {urls} and unpack in {folder}."


def find_year(folder: Path, name: str) -> Path | None:
    """The latest year's folder that fits `name` ("voc2007", or "voc*"), at or below `folder`."""
    depths = ("", "VOCdevkit/", "*/VOCdevkit/")
    below = [path for depth in depths for path in _matches(folder, depth + name.upper())[::-1]]
    fits_itself = name == "voc*" or folder.resolve().name.lower() == name
    candidates = [folder, *below] if fits_itself else below
    return next((path.resolve() for path in candidates if (path / "ImageSets").is_dir()), None)


def load_voc(folder: Path, name: str) -> VOC:
    if (root := find_year(folder, name)) is None:
        raise DataMissingError(f"{name} is not in {folder}. {_advice(name, folder)}")
    lists = {
        f"{task}/{part}": path.read_text("utf-8-sig").split()
        for task in ("Main", "Segmentation")
        for part in ("train", "val", "trainval", "test")
        if (path := root / "ImageSets" / task / f"{part}.txt").is_file()
    }
    return VOC(root.name.lower(), root, lists)
