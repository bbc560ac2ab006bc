"""Pixels are what a viewer shows, at the size asked for."""

import struct
import zlib

import data_files as files
import numpy as np
import pytest
from data_files import assert_holds, encoded, sample, write
from PIL import Image

from paperlib import load_dataset
from paperlib.errors import DataError, SettingsError

RAMP = np.arange(256).reshape(16, 16)
COLOUR_RAMP = np.dstack([RAMP, RAMP.T, 255 - RAMP])


def load(folder, content, suffix="png", others=None, **options):
    """The pictures train/a, train/b and test/a, as (H, W, C). The last two hold `others`."""
    contents = {"train/a": content, "train/b": others or content, "test/a": others or content}
    write(folder, {f"{place}/1.{suffix}": content for place, content in contents.items()})
    data = load_dataset(folder, **options)
    return [image.permute(1, 2, 0).numpy() for image in (*data.train_images, *data.test_images)]


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_turns_a_picture_upright(suffix, orientation, turns, tmp_path):
    upright, exif = COLOUR_RAMP[:10].astype(np.uint8), Image.Exif()
    exif[0x0112] = orientation
    content = encoded(np.rot90(upright, turns), suffix, exif=exif, lossless=True)
    np.testing.assert_array_equal(load(tmp_path, content, suffix)[0], upright)


@pytest.mark.parametrize(
    ("ink", "hidden", "background"),
    [
        ((0, 0, 0), 0, 255),
        ((0, 0, 0), 255, 255),
        ((255, 255, 255), 0, 0),
        ((255, 255, 255), 255, 0),
        ((255, 0, 0), 0, 0),
        ((20, 20, 70), 0, 255),
    ],
)
def test_ink_shows_on_a_transparent_background(ink, hidden, background, tmp_path):
    pixels = np.full((4, 4, 4), (hidden, hidden, hidden, 0), np.uint8)
    pixels[1], pixels[2] = (*ink, 255), (*ink, 51)
    image = load(tmp_path, encoded(pixels))[0]
    assert (image[0] == background).all() and (image[1] == ink).all()
    assert (image[2] == np.rint(0.2 * np.array(ink) + 0.8 * background)).all()


def test_a_palettes_transparency_counts(tmp_path):
    picture = Image.fromarray(np.eye(4, dtype=np.uint8))
    picture.putpalette([0, 0, 0] * 2)
    for place in ("train/a", "train/b", "test/a"):
        (tmp_path / place).mkdir(parents=True)
        picture.save(tmp_path / place / "1.png", transparency=0)
    np.testing.assert_array_equal(load_dataset(tmp_path).test_images[0, 0], 255 - 255 * np.eye(4))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(("suffix", "dtype"), [("png", "u2"), ("tiff", ">u2"), ("tiff", "i4")])
def test_deep_pictures_share_one_scale(bits, suffix, dtype, tmp_path):
    bright, dark = (encoded((x << bits - 8).astype(dtype), suffix) for x in (RAMP, RAMP // 32))
    images = np.squeeze(load(tmp_path, bright, suffix, others=dark))
    np.testing.assert_array_equal(images, [RAMP, RAMP // 32, RAMP // 32])


def test_a_12_bit_pgm(tmp_path):
    content = b"P5\n16 16\n4095\n" + (RAMP * 16 + 8).astype(">u2").tobytes()
    np.testing.assert_array_equal(load(tmp_path, content, "pgm")[0].squeeze(), RAMP)


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_deep_colour(bits, tmp_path):
    rows = b"".join(b"\0" + row.tobytes() for row in (COLOUR_RAMP << bits - 8).astype(">u2"))
    header = struct.pack(">2I5B", 16, 16, 16, 2, 0, 0, 0)
    content = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    )
    np.testing.assert_array_equal(load(tmp_path, content)[0], COLOUR_RAMP)


def test_whole_numbers_in_a_floating_point_picture(tmp_path):
    content = encoded(RAMP.astype(np.float32), "tiff")
    np.testing.assert_array_equal(load(tmp_path, content, "tiff")[0].squeeze(), RAMP)


@pytest.mark.parametrize(
    ("first", "others", "message"),
    [
        (RAMP - 100, RAMP, "pixels from -100 to 155"),
        (RAMP / 100, RAMP, "pixels from 0 to 2.55"),
        (RAMP / 255, RAMP, "from 0 to 1, and no clear scale"),
        (RAMP * 0, RAMP * 0, "every image is blank"),
    ],
)
def test_pictures_without_a_clear_scale(first, others, message, tmp_path):
    first, others = (encoded(values.astype(np.float32), "tiff") for values in (first, others))
    with pytest.raises(DataError, match=message):
        load(tmp_path, first, "tiff", others)


FORMS = [files.npz, files.parquet, files.class_folders]


@pytest.mark.parametrize("form", [*FORMS, files.idx, files.csv])
def test_zeros_and_ones_are_black_and_white(form, tmp_path):
    data = sample((6, 6))
    masks = data.mapped(lambda images: images % 2)
    assert_holds(load_dataset(write(tmp_path, form(masks))), masks.mapped(lambda x: x * 255))


@pytest.mark.parametrize("form", FORMS)
def test_dark_test_images_keep_the_training_images_scale(form, tmp_path):
    data = sample((6, 6))
    data = data._replace(x_test=data.x_test // 16)
    deep = data.mapped(lambda images: images.astype(np.uint16) * 16)
    assert_holds(load_dataset(write(tmp_path, form(deep))), data)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["by pixel", "by plane"])
@pytest.mark.parametrize("form", [files.npz, files.csv])
def test_flat_colour_rows_in_either_order(form, axes, tmp_path):
    data = sample((2, 2, 3)).mapped(lambda images: images.repeat(4, 1).repeat(4, 2))
    flat = data.mapped(lambda images: images.transpose(axes).reshape(len(images), -1))
    assert_holds(load_dataset(write(tmp_path, form(flat))), data)


def test_flat_noise_is_read_plane_by_plane_with_a_warning(tmp_path):
    data = sample((8, 8, 3))
    flat = data.mapped(lambda images: images.transpose(0, 3, 1, 2).reshape(len(images), -1))
    with pytest.warns(UserWarning, match="all red, all green"):
        assert_holds(load_dataset(write(tmp_path, files.npz(flat))), data)


def test_colour_after_grey(tmp_path):
    grey, colour = encoded(RAMP.astype(np.uint8)), encoded(COLOUR_RAMP.astype(np.uint8))
    images = load(tmp_path, grey, others=colour)
    np.testing.assert_array_equal(images, [np.dstack([RAMP] * 3), COLOUR_RAMP, COLOUR_RAMP])


def test_image_size_brings_photos_to_one_size(tmp_path):
    halves = np.uint8([[0], [200]])
    wide, tall = (encoded(np.kron(halves, np.ones(s, "u1")), "jpeg") for s in [(160, 640), (32, 9)])
    with pytest.raises(DataError, match="Pass an image_size"):
        load(tmp_path, wide, "jpg", tall)
    images = np.array(load(tmp_path, wide, "jpg", tall, image_size=8))
    assert images.shape == (3, 8, 8, 1)
    assert images[:, :3].max() <= 2 and np.abs(images[:, 5:] - 200.0).max() <= 2


@pytest.mark.parametrize("form", FORMS)
def test_image_size_gives_the_same_in_every_format(form, tmp_path):
    data = sample((9, 12, 3))
    small = data.mapped(
        lambda x: np.stack([Image.fromarray(y).resize((5, 5), Image.BILINEAR) for y in x])
    )
    assert_holds(load_dataset(write(tmp_path, form(data)), image_size=5), small)


def test_a_resized_published_set_is_marked_and_has_another_checksum():
    same, small = (load_dataset("mnist", image_size=side) for side in (28, 14))
    assert same.complete and not small.complete and same.checksum != small.checksum
    assert small.test_images.shape == (10_000, 1, 14, 14)


@pytest.mark.parametrize("size", [0, -3, 2.5, "32", (8, 8), True])
def test_an_image_size_that_is_no_side(size):
    with pytest.raises(SettingsError, match=r"image_size=.* a whole number, 2 or more"):
        load_dataset("mnist", image_size=size)
