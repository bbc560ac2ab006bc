"""Small generated data sets, so that `smoke` runs without the real ones.

They test the code and say nothing about either paper. Their names start with "stand-in".
"""

import io
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from paperlib.data.dataset import Dataset, Labelled
from paperlib.data.published import PUBLISHED, Published, published_name
from paperlib.data.voc import UNLABELLED, VOC, Example


def _patterns(like: Published, count: int) -> Labelled:
    """Each class has its own horizontal bands, under noise."""
    channels, height, _ = like.shape
    bands = np.random.default_rng(0).integers(192, size=(like.classes, channels, 2, 1))
    patterns = bands.repeat(height // 2, axis=2)
    noise = np.random.default_rng(count).integers(64, size=(count, *like.shape))
    labels = torch.arange(count) % like.classes
    return torch.tensor(patterns[labels] + noise).byte(), labels


def _encoded(picture: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind)
    return file.getvalue()


def _square(index: int) -> Example:
    """A coloured square on grey. Its colour is its class."""
    label = index % 3
    left = 8 + 4 * index
    top = 40 - 3 * index
    box = (left, top, left + 72, top + 72)
    picture = Image.new("RGB", (160, 128), "grey")
    picture.paste(("red", "lime", "blue")[label], box)
    mask = Image.new("L", picture.size)
    ImageDraw.Draw(mask).rectangle((left - 1, top - 1, *box[2:]), label + 1, UNLABELLED)
    objects = (np.array([box], np.float32), np.array([label]), np.array([False]))
    return Example(_encoded(picture, "JPEG"), *objects, _encoded(mask, "PNG"))


class _Squares(VOC):
    """Each training list has the same eight pictures, and each other list the same four."""

    complete = False
    checksum = "8ff8a242"  # part of its records' names

    def examples(self, list_name: str, limit: int = 0) -> list[Example]:
        indices = range(8) if "train" in list_name else range(8, 12)
        return list(map(_square, indices[: limit or None]))


@cache
def load_stand_in(name: str) -> Dataset | VOC:
    """A generated data set with the shapes and classes of the published one of that name."""
    name = published_name(name) or name
    own_name = f"stand-in-{name}"
    if name not in PUBLISHED:
        return _Squares(own_name, Path(), {})
    like = PUBLISHED[name]
    return Dataset(
        own_name, *_patterns(like, 1300), *_patterns(like, 500), like.classes, complete=False
    )
