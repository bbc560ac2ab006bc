"""Small generated data sets, so that `smoke` runs without the real ones.

They test the code and say nothing about either paper. Their names start with "stand-in".
"""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from paperlib.data.dataset import Dataset, Labelled
from paperlib.data.published import PUBLISHED, Published, published_name
from paperlib.data.voc import CLASSES, UNLABELLED, VOC, load_voc


def _patterns(like: Published, count: int) -> Labelled:
    """Each class has its own horizontal bands, under noise."""
    channels, height, _ = like.shape
    bands = np.random.default_rng(0).integers(192, size=(like.classes, channels, 2, 1))
    patterns = bands.repeat(height // 2, axis=2)
    noise = np.random.default_rng(count).integers(64, size=(count, *like.shape))
    labels = torch.arange(count) % like.classes
    return torch.tensor(patterns[labels] + noise).byte(), labels


@cache
def _devkit() -> tempfile.TemporaryDirectory[str]:
    """One coloured square per image, on grey; its colour is its class. Deleted at exit."""
    folder = tempfile.TemporaryDirectory(prefix="paperlib-stand-in-")
    root = Path(folder.name)
    names = [f"{index:06}" for index in range(12)]
    for part in ("JPEGImages", "Annotations", "SegmentationClass"):
        (root / part).mkdir()
    for index, name in enumerate(names):
        label = index % 3
        left = 8 + 4 * index
        top = 40 - 3 * index
        right = left + 72
        bottom = top + 72
        square = (left, top, right, bottom)
        image = Image.new("RGB", (160, 128), "grey")
        image.paste(("red", "lime", "blue")[label], square)
        image.save(root / f"JPEGImages/{name}.jpg")
        mask = Image.new("L", image.size)
        mask.paste(UNLABELLED, (left - 1, top - 1, right + 1, bottom + 1))
        mask.paste(label + 1, square)
        mask.save(root / f"SegmentationClass/{name}.png")
        (root / f"Annotations/{name}.xml").write_text(
            f"<annotation><object><name>{CLASSES[label]}</name><difficult>0</difficult><bndbox>"
            f"<xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{right}</xmax>"
            f"<ymax>{bottom}</ymax></bndbox></object></annotation>"
        )
    for lists in (root / "ImageSets/Main", root / "ImageSets/Segmentation"):
        lists.mkdir(parents=True)
        for part in ("train", "trainval", "val", "test"):
            members = names[:8] if part.startswith("train") else names[8:]
            (lists / f"{part}.txt").write_text("\n".join(members))
    return folder


@cache
def load_stand_in(name: str) -> Dataset | VOC:
    """A generated data set with the shapes and classes of the published one of that name."""
    name = published_name(name) or name
    own_name = f"stand-in-{name}"
    if name not in PUBLISHED:
        return replace(load_voc(Path(_devkit().name)), name=own_name)
    like = PUBLISHED[name]
    return Dataset(
        own_name,
        *_patterns(like, 1300),
        *_patterns(like, 500),
        like.classes,
        complete=False,
        class_names=tuple(map(str, range(like.classes))),
    )
