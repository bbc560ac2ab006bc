"""How often prepare_digit leads to the right digit: python -m benchmarks.digits [zip.test.gz]

The handwriting is real. The paper, rulings, tables and shadows around MNIST's are generated.
"""

import argparse
import io
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from PIL import ExifTags, Image, ImageDraw, ImageFilter, ImageOps
from sklearn.datasets import load_digits

from paperlib import HFCNet, load_dataset, prepare_digit
from paperlib.errors import DataError

Colour = str | tuple[int, ...]
PENS = ["navy", "firebrick", "darkgreen", "#333333"]
RULINGS = ["#78a5c3", "#a0b4c8", "#909090", "#404040"]  # the last is as dark as a pen


def enlarged(pixels: torch.Tensor, side: int = 200) -> Image.Image:
    """An MNIST image as ink: here and below, a greyscale image of how much is covered."""
    return Image.fromarray(pixels[0].numpy()).resize((side, side), Image.Resampling.BICUBIC)


def on_paper(ink: Image.Image, paper: Colour = "white", pen: Colour = "black") -> Image.Image:
    return Image.composite(Image.new("RGB", ink.size, pen), Image.new("RGB", ink.size, paper), ink)


def cropped(ink: Image.Image) -> Image.Image:
    return ink.crop(ink.point(lambda value: value > 64).getbbox())


def photo(ink: Image.Image, rng: Generator, lines: str = "") -> Image.Image:
    """Off centre on "ruled", "squared", "box" or plain paper: tilted, unevenly lit and grainy."""
    width, height = ink.width + ink.height, 3 * ink.height // 2
    left, top = int(rng.integers(ink.height)), int(rng.integers(ink.height // 2))
    ruling, pitch = Image.new("L", (3 * width, 3 * width)), int(ink.height * rng.uniform(0.25, 0.7))
    ruler, thickness = ImageDraw.Draw(ruling), int(rng.integers(1, 4))
    for at in range(rng.integers(pitch), ruling.width, pitch):
        if lines in ("ruled", "squared"):
            ruler.line((0, at, ruling.width, at), 255, thickness)
        if lines == "squared":
            ruler.line((at, 0, at, ruling.width), 255, thickness)
    if lines == "box":
        corners = np.add((left, top) * 2, width) + np.array([0.1, 0.05, 0.9, 0.95]) * (ink.size * 2)
        ruler.rectangle(corners.tolist(), None, 255, thickness)
    middle = (width + left + ink.width / 2, width + top + ink.height / 2)
    ruling = ruling.rotate(rng.uniform(-6, 6), Image.Resampling.BILINEAR, center=middle)
    ruling = ruling.crop((width, width, 2 * width, width + height))
    paper = tuple(rng.integers(180, 240) + rng.integers(-10, 10, 3))
    page = on_paper(ruling, paper, str(rng.choice(RULINGS)))
    page.paste(str(rng.choice(PENS)), (left, top), ink)

    first, last = rng.permutation([0.6, 1.0])
    light = np.linspace(first, last, width)[:, None]
    pixels = np.asarray(page.filter(ImageFilter.GaussianBlur(0.6))) * light
    pixels = (pixels + rng.normal(0, 5, pixels.shape)).clip(0, 255).astype(np.uint8)
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6  # stored on its side, as phones do
    Image.fromarray(pixels).rotate(90, expand=True).save(file, "JPEG", quality=70, exif=exif)
    return Image.open(file)


def on_table(ink: Image.Image, rng: Generator) -> Image.Image:
    """On a sheet that lies askew on a table of any shade."""
    sheet = ImageOps.expand(ink, tuple(rng.integers(ink.height // 2, size=4).tolist()))
    sheet = on_paper(sheet, "ivory", str(rng.choice(PENS)))
    table = tuple(rng.integers(40, 190) + np.array([25, 0, -25]))
    sheet = sheet.rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR, True, fillcolor=table)
    return ImageOps.expand(sheet, tuple(rng.integers(ink.height, size=4).tolist()), table)


def shaded(ink: Image.Image, rng: Generator) -> Image.Image:
    """With a shadow over one side of the picture, or one corner."""
    page = on_paper(ImageOps.expand(ink, ink.height // 3), "ivory", str(rng.choice(PENS)))
    y, x = np.indices((page.height, page.width)) / page.height - 0.5
    angle = rng.uniform(0, 2 * np.pi)
    depth = x * np.cos(angle) + y * np.sin(angle) - rng.uniform(-0.2, 0.4)
    light = 1 - rng.uniform(0.2, 0.5) * (depth / rng.uniform(0.01, 0.1)).clip(0, 1)
    return Image.fromarray((np.asarray(page) * light[..., None]).astype(np.uint8))


def cut_from_form(ink: Image.Image, rng: Generator) -> Image.Image:
    """In a cell that was cut out badly: the ink reaches one edge, and a side of the box shows."""
    margins = rng.permutation([0, *rng.integers(ink.height // 6, ink.height // 3, size=3)])
    cell = on_paper(ImageOps.expand(cropped(ink), tuple(margins.tolist())), "ivory", "navy")
    x = rng.uniform(0, 8) if margins[0] else cell.width - rng.uniform(0, 8)
    top = rng.choice([0, cell.height // 5])
    ImageDraw.Draw(cell).line((x, top, x + rng.uniform(-4, 4), cell.height), "#303030", 4)
    return cell


def fading(ink: Image.Image, rng: Generator) -> Image.Image:
    """From a pen that leaves a third of its ink in an upright band of the digit."""
    across = np.linspace(0, 1, ink.width) - rng.uniform(0.4, 0.6)
    flow = 1 - 0.67 * np.exp(-((across / 0.1) ** 2))
    return on_paper(Image.fromarray((np.asarray(ink) * flow).astype(np.uint8)), "ivory", "navy")


def side_by_side(first: Image.Image, second: Image.Image, gap: float) -> Image.Image:
    """`gap` is a share of the digits' height."""
    first, second = cropped(first), cropped(second)
    page = Image.new("L", (first.width + second.width + round(gap * first.height), first.height))
    page.paste(first)
    page.paste(second, (page.width - second.width, (first.height - second.height) // 2))
    return ImageOps.expand(page, first.height // 4)


def outcomes(pictures: Iterable[Image.Image], labels: Iterable[int]) -> Counter[str]:
    network, found = HFCNet.pretrained().requires_grad_(False), Counter[str]()
    for picture, label in zip(pictures, labels, strict=True):
        try:
            found["right" if network(prepare_digit(picture)).argmax() == label else "wrong"] += 1
        except DataError as error:
            found["called several" if "one digit" in str(error) else "called blank"] += 1
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "usps", nargs="?", help="zip.test.gz of The Elements of Statistical Learning"
    )
    if usps := parser.parse_args().usps:
        rows = np.loadtxt(usps)
        greys = (127.5 * (1 - rows[:, 1:])).round().astype(np.uint8).reshape(-1, 16, 16)
        for name, part in (("first 500", slice(500)), ("the rest", slice(500, None))):
            print(f"USPS, {name}:", outcomes(map(Image.fromarray, greys[part]), rows[part, 0]))

    scans = load_digits()  # 8 × 8 pixels from 0 to 16
    greys = (255 - 255 * scans.images[:300] / 16).astype(np.uint8)
    print("scikit-learn's digits:", outcomes(map(Image.fromarray, greys), scans.target[:300]))

    mnist, rng = load_dataset("mnist"), np.random.default_rng(0)
    inks, labels = [*map(enlarged, mnist.test_images[:200])], mnist.test_labels[:200].tolist()
    conditions: dict[str, Callable[[Image.Image], Image.Image]] = {
        "cropped, dark on white": lambda ink: on_paper(cropped(ink)),
        "cropped, white on black": cropped,
        **{
            f"photo, {lines or 'plain'}": partial(photo, rng=rng, lines=lines)
            for lines in ("", "ruled", "squared", "box")
        },
    }
    for name, condition in conditions.items():
        print(f"MNIST, {name}:", outcomes(map(condition, inks), labels))
    pairs = map(side_by_side, inks, inks[1:] + inks[:1], rng.uniform(0.05, 0.5, len(inks)))
    print("MNIST, two digits:", outcomes(map(on_paper, pairs), [-1] * len(inks)))
    for scene in (on_table, shaded, cut_from_form, fading):
        pictures = (scene(ink, rng) for ink in inks[:100])
        print(f"MNIST, {scene.__name__}:", outcomes(pictures, labels[:100]))


if __name__ == "__main__":
    main()
