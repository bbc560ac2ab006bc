"""A VOC image's files are read right, or the one at fault is named."""

import numpy as np
import pytest
from PIL import Image

from paperlib import load_dataset
from paperlib.errors import DataError

CAT = np.zeros((30, 40), np.uint8)
CAT[4:21, 9:31] = 255
CAT[5:20, 10:30] = 8
GREY = Image.fromarray(CAT)


def painted(numbers):
    """In VOC's palette, where a cat is dark red and an outline cream."""
    mask = Image.fromarray(numbers)
    mask.putpalette([0, 0, 0] * 8 + [64, 0, 0] + [0, 0, 0] * 246 + [224, 224, 192])
    return mask


def example(root, mask=GREY, name="cat", box=(11, 6, 30, 20), more="", length=None):
    for folder in ("Annotations", "JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        (root / folder).mkdir(parents=True)
    (root / "ImageSets/Segmentation/train.txt").write_text("tom")
    GREY.save(jpeg := root / "JPEGImages/tom.jpg")
    jpeg.write_bytes(jpeg.read_bytes()[:length])
    mask.save(root / "SegmentationClass/tom.png")
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
    (root / "Annotations/tom.xml").write_text(
        f"<annotation><object><name>{name}</name>{more}<bndbox>{corners}</bndbox></object>"
        "</annotation>"
    )
    return load_dataset(root).examples("Segmentation/train")[0]


@pytest.mark.parametrize("mask", [GREY, GREY.convert("P"), painted(CAT)])
def test_a_mask_of_class_numbers_is_read(mask, tmp_path):
    found = example(tmp_path, mask, name=" Cat")
    assert found.mask_png == (tmp_path / "SegmentationClass/tom.png").read_bytes()
    assert found.boxes.tolist() == [[10, 5, 30, 20]] and found.labels.tolist() == [7]


BLACK_AND_WHITE = np.where(CAT == 8, 255, 0).astype(np.uint8)
FAULTS = {
    "0 and 255": ({"mask": Image.fromarray(BLACK_AND_WHITE)}, r"tom.png holds .*\[0, 255\]"),
    "0 and 255 in the palette": ({"mask": painted(BLACK_AND_WHITE)}, r"tom.png .*\[0, 255\]"),
    "0 and 1": ({"mask": Image.fromarray(BLACK_AND_WHITE // 255)}, r"tom.png lacks .* \[8\]"),
    "colours": ({"mask": painted(CAT).convert("RGB")}, "tom.png .* mode RGB"),
    "colours made grey": ({"mask": painted(CAT).convert("L")}, r"tom.png .*\[0, 19, 220\]"),
    "renumbered": ({"mask": painted(CAT).convert("RGB").quantize()}, "tom.png has a palette"),
    "a small mask": ({"mask": GREY.crop((0, 0, 20, 15))}, r"tom.png .*\(20, 15\).*\(40, 30\)"),
    "another class": ({"name": "helmet"}, "tom.xml has 'helmet'"),
    "corners swapped": ({"box": (30, 6, 11, 20)}, r"tom.xml has a cat at \[30.0, 6.0"),
    "outside": ({"box": (110, 60, 300, 200)}, "tom.xml .* 40×30 picture"),
    "shares": ({"box": (0.2, 0.2, 0.7, 0.6)}, "tom.xml .* in pixels"),
    "nan": ({"box": (11, 6, "nan", 20)}, "tom.xml has a cat"),
    "no number": ({"box": (11, 6, "", 20)}, "tom.xml is not a VOC annotation"),
    "difficult in words": ({"more": "<difficult>True</difficult>"}, "tom.xml .* 0 or 1"),
    "a short picture": ({"length": -30}, "tom.jpg is not a whole picture"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_file_is_named(fault, tmp_path):
    changes, message = FAULTS[fault]
    with pytest.raises(DataError, match=message):
        example(tmp_path, **changes)
