"""Small generated data sets, so that `smoke` runs without the real ones.

They test the code and say nothing about either paper. Their names start with "stand-in".
"""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from paperlib.data.dataset import Dataset, Labelled
from paperlib.data.load import published_name
from paperlib.data.published import PUBLISHED
from paperlib.voc.data import load_voc
from paperlib.voc.example import CLASSES, UNLABELLED


def _patterns(name: str, count: int) -> Labelled:
    """Each class has its own horizontal bands, under noise."""
    (channels, height, width), classes = PUBLISHED[name].shape, PUBLISHED[name].classes
    bands = np.random.default_rng(0).integers(0, 192, (classes, channels, 2, 1))
    labels = np.arange(count) % classes
    noise = np.random.default_rng(count).integers(0, 64, (count, channels, height, width))
    return torch.tensor(bands.repeat(height // 2, 2)[labels] + noise).byte(), torch.tensor(labels)


@cache
def _devkit() -> tempfile.TemporaryDirectory[str]:
    """One coloured square per image, on grey; its colour is its class. Deleted at exit."""
    folder = tempfile.TemporaryDirectory(prefix="paperlib-stand-in-")
    root, names = Path(folder.name), [f"{index:06}" for index in range(12)]
    for part in ("JPEGImages", "Annotations", "SegmentationClass"):
        (root / part).mkdir()
    for index, name in enumerate(names):
        label = index % 3
        left, top = 8 + 4 * index, 40 - 3 * index
        right, bottom = left + 72, top + 72
        square = (left, top, right, bottom)
        image = Image.new("RGB", (160, 128), "grey")
        image.paste(("red", "lime", "blue")[label], square)
        image.save(root / "JPEGImages" / f"{name}.jpg")
        mask = Image.new("L", image.size)
        mask.paste(UNLABELLED, (left - 1, top - 1, right + 1, bottom + 1))
        mask.paste(label + 1, square)
        mask.save(root / "SegmentationClass" / f"{name}.png")
        (root / "Annotations" / f"{name}.xml").write_text(
            f"<annotation><object><name>{CLASSES[label]}</name><difficult>0</difficult><bndbox>"
            f"<xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{right}</xmax>"
            f"<ymax>{bottom}</ymax></bndbox></object></annotation>"
        )
    for lists in (root / "ImageSets" / "Main", root / "ImageSets" / "Segmentation"):
        lists.mkdir(parents=True)
        for part in ("train", "trainval", "val", "test"):
            members = names[:8] if part.startswith("train") else names[8:]
            (lists / f"{part}.txt").write_text("\n".join(members))
    return folder


@cache
def load_stand_in(source: str) -> Any:
    name = published_name(source) or source
    if name not in PUBLISHED:
        return replace(load_voc(Path(_devkit().name), "voc*"), name=f"stand-in-{name}")
    tensors, classes = (*_patterns(name, 1300), *_patterns(name, 500)), PUBLISHED[name].classes
    class_names = tuple(map(str, range(classes)))
    return Dataset(f"stand-in-{name}", *tensors, classes, complete=False, class_names=class_names)
