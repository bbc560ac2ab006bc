import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from digit_pictures import drawn, saved, snapshot, transparent
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage
from torch.nn import functional as F

from benchmarks.digits import (
    cropped,
    cut_from_form,
    enlarged,
    fading,
    on_paper,
    on_table,
    photo,
    shaded,
    side_by_side,
)
from paperlib import HFCNet, load_dataset, prepare_digit


@pytest.fixture(scope="module")
def read():
    network = HFCNet.pretrained().requires_grad_(False)
    return lambda pictures: network(torch.cat([*map(prepare_digit, pictures)])).argmax(1)


def framed(ink, mode, colour):
    frame = Image.new(mode, (ink.width + 50, ink.height + 40), colour)
    frame.paste(on_paper(ink, "lightgrey", "navy"), (15, 25))
    return frame


def with_stray_marks(ink):
    page = Image.new("L", (400, 300))
    page.paste(ink, (5, 5))
    for corner in ((380, 280), (135, 20)):
        ImageDraw.Draw(page).circle(corner, 2, 255)
    return on_paper(page)


def in_shadow(ink):
    pixels = np.array(on_paper(ink, "gainsboro").convert("L"))
    pixels[:, : ink.width // 2] //= 2
    return Image.fromarray(pixels)


CONDITIONS = {
    "grey paper": lambda ink: on_paper(ink, "grey"),
    "yellow ink": lambda ink: on_paper(ink, "white", "yellow"),
    "chalk": lambda ink: on_paper(ink, "darkgreen", "white"),
    "transparent, dark": transparent,
    "transparent, light": lambda ink: transparent(ink, "white"),
    "transparent margin": lambda ink: framed(ink, "RGBA", (0, 0, 0, 0)),
    "on a table": lambda ink: framed(ink, "RGB", "saddlebrown"),
    "stray marks": with_stray_marks,
    "shadow": in_shadow,
    "photo": lambda ink: snapshot(ink, np.random.default_rng(0)),
    "palette": lambda ink: saved(on_paper(ink), "GIF"),
    "16 bits": lambda ink: saved(Image.fromarray(60_000 - 200 * np.asarray(ink, "uint16")), "PNG"),
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_conditions_hardly_change_the_result(condition):
    for digit in (1, 4, 8):
        ink = drawn(digit, np.random.default_rng(digit), side=160)
        clean, ours = prepare_digit(on_paper(ink)), prepare_digit(CONDITIONS[condition](ink))
        assert torch.cosine_similarity(clean.flatten(), ours.flatten(), dim=0) > 0.9


@pytest.mark.parametrize("pen", [0.001, 0.08, 0.18])
def test_drawn_digits_have_mnists_form_and_are_read(pen, read):
    rng = np.random.default_rng(1)
    pictures = [on_paper(drawn(digit, rng, 200, pen)) for digit in range(10)]
    assert read(pictures).tolist() == list(range(10))
    image = prepare_digit(pictures[7])
    assert image.shape == (1, 1, 28, 28) and image.dtype == torch.float32
    assert image.min() == 0 and 0.95 < image.max() <= 1
    ink = image[0, 0].numpy()
    assert max(ink.any(0).sum(), ink.any(1).sum()) == 20
    assert ndimage.center_of_mass(ink) == pytest.approx((14, 14), abs=0.5)


def test_photos_of_mnist_digits_are_read(read):
    mnist, rng = load_dataset("mnist"), np.random.default_rng(0)
    photos = [photo(enlarged(image, 80), rng) for image in mnist.test_images[-30:]]
    assert (read(photos) == mnist.test_labels[-30:]).sum() >= 29


def likeness(picture, ink):
    """Centring rounds to whole pixels, so two images may lie one apart."""
    ours, clean = prepare_digit(picture), prepare_digit(on_paper(ink))
    return (F.conv2d(ours, clean, padding=1).max() / ours.norm() / clean.norm()).item()


def ruler_drawn(*strokes, size=(200, 200), pen=3):
    """Perfectly straight strokes are the hardest to tell from a ruling."""
    ink = Image.new("L", size)
    for stroke in strokes:
        ImageDraw.Draw(ink).line(stroke, 255, pen)
    return ink


STRAIGHT = {
    "one": ruler_drawn([100, 40, 100, 160]),
    "one with a foot": ruler_drawn([80, 60, 100, 40, 100, 160], [65, 160, 135, 160]),
    "two": ruler_drawn([55, 40, 145, 40, 55, 160, 145, 160]),
    "open four": ruler_drawn([60, 55, 60, 115, 150, 115], [120, 40, 120, 160]),
    "crossed seven": ruler_drawn([60, 40, 140, 40, 90, 160], [70, 100, 155, 100]),
}
RULINGS = {
    "one line": [[0, 128, 200, 135]],
    "ruled": [[0, y, 200, y + 10] for y in (12, 68, 124, 180)],
    "squared": [line for at in (20, 75, 130, 185) for line in ([0, at, 200, at], [at, 0, at, 200])],
    "box": [[25, 15, 175, 20, 172, 185, 22, 180, 25, 15]],
    "corner of a box": [[30, 0, 30, 175, 200, 175]],
}


@pytest.mark.parametrize("ruling", RULINGS)
def test_lines_as_dark_as_the_pen_go_and_the_digit_stays(ruling):
    for name, ink in STRAIGHT.items():
        page = ruler_drawn(*RULINGS[ruling], pen=2)
        page.paste(255, mask=ink)
        assert likeness(on_paper(page), ink) > 0.85, name


def test_a_stroke_along_a_paler_line_stays():
    page = on_paper(ruler_drawn(*([0, y, 200, y] for y in (40, 100, 160))), pen="steelblue")
    page.paste("black", mask=STRAIGHT["two"])
    assert likeness(page, STRAIGHT["two"]) > 0.95


@pytest.mark.parametrize("name", [name for name in STRAIGHT if name != "one"])
def test_straight_strokes_are_not_taken_for_lines(name):
    kept = on_paper(cropped(STRAIGHT[name]))
    assert likeness(kept, STRAIGHT[name]) > 0.9
    wanted, (rows, columns) = kept.width / kept.height, prepare_digit(kept)[0, 0].nonzero().T
    assert len(columns.unique()) / len(rows.unique()) == pytest.approx(wanted, abs=0.15)


@pytest.mark.parametrize("lines", ["ruled", "squared", "box"])
def test_photos_of_mnist_digits_on_lines_are_read(lines, read):
    mnist, rng = load_dataset("mnist"), np.random.default_rng(0)
    photos = [photo(enlarged(image, 130), rng, lines) for image in mnist.train_images[:8]]
    assert (read(photos) == mnist.train_labels[:8]).sum() >= 7


@pytest.mark.parametrize("colours", [("white", "black"), ("black", "white"), ("wheat", "navy")])
def test_a_bold_digit_cropped_to_its_ink_is_as_it_is_with_a_margin(colours):
    for digit in (0, 5, 8):
        ink = drawn(digit, np.random.default_rng(digit), side=120, pen=0.15)
        assert likeness(on_paper(cropped(ink), *colours), ink) > 0.9


@pytest.mark.parametrize("colours", [("white", "black"), ("black", "white")])
def test_an_upright_one_that_fills_its_crop_is_read(colours, read):
    ones = [cropped(enlarged(load_dataset("mnist").test_images[at])) for at in (14, 74, 154)]
    assert read([on_paper(ink, *colours) for ink in ones]).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("digits", "gap"), [((4, 2), 0.1), ((4, 2), 3), ((1, 1), 0.3), ((2, 0, 2), -0.05)]
)
def test_several_digits_are_refused(digits, gap):
    first, *others = (drawn(digit, np.random.default_rng(0), 120) for digit in digits)
    for other in others:
        first = side_by_side(first, other, gap)
    with pytest.raises(ValueError, match="several digits"):
        prepare_digit(on_paper(first))


def test_one_digit_in_two_strokes_is_one_digit(read):
    four = ruler_drawn([70, 40, 62, 118, 112, 118], [126, 40, 122, 160], pen=6)
    five = ruler_drawn([75, 50, 72, 95, 125, 105, 125, 145, 65, 160], [92, 42, 140, 38], pen=6)
    nought = drawn(0, np.random.default_rng(0), 200)
    nought.paste(0, (96, 0, 104, 200))
    assert read(map(on_paper, [four, five, nought])).tolist() == [4, 5, 0]


@pytest.mark.parametrize("scene", [on_table, shaded, cut_from_form, fading])
def test_the_digit_is_told_from_what_lies_around_it(scene):
    rng = np.random.default_rng(0)
    for digit in (0, 2, 7):
        ink = drawn(digit, rng, side=160, pen=0.05)
        assert likeness(scene(ink, rng), ink) > 0.85, digit


def test_chalk_on_a_slate_on_a_light_table_is_read(read):
    rng = np.random.default_rng(0)
    assert read([ImageOps.invert(on_table(drawn(3, rng, 160), rng))]) == 3


@pytest.mark.parametrize(
    "strokes",
    [
        ([30, 30, 18, 90, 70, 88], [52, 42, 48, 140]),
        ([60, 45, 28, 45, 28, 80, 58, 80], [60, 45, 57, 140]),
        ([20, 35, 55, 35, 22, 92, 90, 92],),
    ],
    ids=["four", "nine", "two"],
)
def test_a_stroke_that_reaches_the_edge_stays(strokes):
    ink = ruler_drawn(*strokes, size=(90, 140), pen=4)
    assert likeness(on_paper(ink), ImageOps.expand(ink, 30)) > 0.9


def test_pencil_in_a_black_frame_is_read(read):
    cell = on_paper(drawn(6, np.random.default_rng(0), 150), pen="darkgrey")
    assert read([ImageOps.expand(cell, 3, "black")]) == 6


def test_a_path_is_read_as_its_image_is(tmp_path):
    picture = on_paper(drawn(2, np.random.default_rng(0)))
    picture.save(path := tmp_path / "two.png")
    assert prepare_digit(path).equal(prepare_digit(picture))
    assert prepare_digit(str(path)).equal(prepare_digit(picture))


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (Image.new("RGB", (90, 60), "white"), "blank"),
        (Image.new("RGBA", (90, 60)), "blank"),
        (Image.new("L", (1, 1)), "blank"),
        (photo(Image.new("L", (150, 150)), np.random.default_rng(0)), "blank"),
        (framed(Image.new("L", (99, 99)), "RGBA", (0, 0, 0, 0)), "blank"),
        (on_paper(ruler_drawn(*RULINGS["ruled"])), "blank"),
        (on_paper(ruler_drawn(*RULINGS["box"])), "blank"),
        (with_stray_marks(Image.new("L", (9, 9))), "blank"),
        (shaded(Image.new("L", (150, 150)), np.random.default_rng(0)), "blank"),
        (on_table(Image.new("L", (150, 150)), np.random.default_rng(0)), "blank"),
        ("missing.png", re.escape(f"no picture at {Path.cwd() / 'missing.png'}")),
        (io.BytesIO(b"<html>"), "PNG or JPEG"),
        (io.BytesIO(saved(Image.linear_gradient("L"), "JPEG").read()[:900]), "truncated"),
        (np.zeros((28, 28)), "fromarray"),
    ],
)
def test_bad_pictures_are_explained(picture, message):
    with pytest.raises(ValueError, match=message):
        prepare_digit(picture)
