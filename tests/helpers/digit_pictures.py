"""Pictures like those that people bring: digits drawn with a pen, in a range of conditions."""

import io

import numpy as np
from PIL import ExifTags, Image, ImageDraw
from scipy.interpolate import make_interp_spline

from benchmarks.digits import on_paper

# Each stroke is a smooth curve through its points, given as x and y from 0 to 9.
STROKES = [
    ["40 12 16 49 76 72 40"],
    ["50 49"],
    ["12 40 72 55 19", "19 89"],
    ["11 40 62 34", "34 76 59 18"],
    ["20 05", "05 85", "61 69"],
    ["70 20", "20 14", "14 54 77 49 18"],
    ["60 23 17 49 77 45 17"],
    ["10 80", "80 39"],
    ["40 12 44 77 49 17 44 72 40"],
    ["72 40 12 34 72", "72 59"],
]


def drawn(digit, rng, side=300, pen=0.08):
    """The ink's coverage, with a shaky hand. `pen` is a share of the digit's height."""
    canvas, slant = Image.new("L", (side, side)), rng.uniform(-0.1, 0.25)
    shake = {point: rng.normal(0, 0.25, 2) for point in " ".join(STROKES[digit]).split()}
    for stroke in STROKES[digit]:
        points = np.array([shake[xy] + [int(xy[0]), int(xy[1])] for xy in stroke.split()])
        curve = make_interp_spline(np.linspace(0, 1, len(points)), points, min(2, len(points) - 1))
        x, y = (curve(np.linspace(0, 1, 60)) - 4.5).T
        line = side / 2 + side / 13 * np.stack([0.85 * x - slant * y, y], axis=1)
        width = max(1, round(pen * side * 9 / 13))
        ImageDraw.Draw(canvas).line(line.ravel().tolist(), 255, width, "curve")
    return canvas


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    file.seek(0)
    return file


def transparent(ink, colour="black"):
    image = Image.new("RGB", ink.size, colour)
    image.putalpha(ink)
    return saved(image, "PNG")


def snapshot(ink, rng):
    """Off centre on grey paper, in coloured ink, unevenly lit, grainy, and stored on its side."""
    page = Image.new("L", (2 * ink.width, 3 * ink.height // 2))
    page.paste(ink, (rng.integers(ink.width), rng.integers(ink.height // 2)))
    paper = tuple(rng.integers(150, 220) + rng.integers(-10, 10, 3))
    pixels = np.asarray(on_paper(page, paper, str(rng.choice(["navy", "firebrick", "darkgreen"]))))
    light = np.linspace(*rng.permutation([0.6, 1.0]), page.width)[:, None]
    pixels = (pixels * light + rng.normal(0, 5, pixels.shape)).clip(0, 255).astype(np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(Image.fromarray(pixels).rotate(90, expand=True), "JPEG", quality=70, exif=exif)
