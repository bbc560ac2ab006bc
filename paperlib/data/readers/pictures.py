"""Encoded pictures, decoded to what a viewer shows."""

import io
import re
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageOps, ImageStat

from paperlib.data.arrays import stretched, to_8_bits
from paperlib.data.files import check_size
from paperlib.errors import DataError

_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*", b"P5\n", b"P6\n")
_SUFFIXES = r"\.(png|jpe?g|bmp|tiff?|webp|p[bgpf]m|jp2|avif|hei[cf])"


def is_picture(head: bytes, suffix: str) -> bool:
    bitmap = head.startswith(b"BM") and head[6:10] == bytes(4)
    signed = head.startswith(_SIGNATURES) or head[8:12] == b"WEBP" or bitmap
    return signed or re.fullmatch(_SUFFIXES, suffix) is not None


def _low_bytes(content: bytes) -> np.ndarray:
    """Pillow keeps the high bytes of 16-bit colour. Told the other byte order, it keeps the low."""

    def swapped(mode: str) -> str:
        return "RGB;16L" if mode == "RGB;16B" else "RGB;16B"

    picture = Image.open(io.BytesIO(content))
    for at, tile in enumerate(picture.tile):
        args = tile.args or ""
        args = swapped(args) if isinstance(args, str) else (swapped(args[0]), *args[1:])
        picture.tile[at] = tile._replace(args=args)
    return np.asarray(ImageOps.exif_transpose(picture))


def _opaque(picture: Image.Image) -> Image.Image:
    """On black or white: whichever the file hides under its transparency, if the ink shows."""
    picture = picture.convert("RGBA")
    alpha, colour = picture.getchannel("A"), picture.convert("RGB")
    if alpha.getextrema()[0] == 255:
        return colour
    white = sum(ImageStat.Stat(colour, ImageOps.invert(alpha)).mean) >= 3 * 128
    if alpha.getbbox():
        ink = np.asarray(colour)[np.asarray(alpha) >= alpha.getextrema()[1] / 2]  # type: ignore[operator]
        contrast = (255 - ink if white else ink).max(1).mean()
        white = white if contrast >= 128 else not white
    return Image.composite(colour, Image.new("RGB", colour.size, "white" if white else 0), alpha)


def _pixels(content: bytes, origin: str, side: int | None) -> tuple[np.ndarray, int]:
    """(H, W, 3) or, if grey, (H, W, 1); and the depth that it had, or 0 for plain 8 bits."""
    picture: Image.Image = Image.open(io.BytesIO(content))
    depth, deep_colour = 0, "'RGB;16" in str(getattr(picture, "tile", ""))
    if side:  # a JPEG decodes several times faster at a fraction of its size
        picture.draft(None, (4 * side, 4 * side))
    ImageOps.exif_transpose(picture, in_place=True)
    if deep_colour or picture.mode[0] in "IF":  # convert() would clip these
        values = np.asarray(picture)
        if deep_colour:
            values = values.astype(np.uint16) << 8 | _low_bytes(content)
        if not np.array_equal(values, whole := values.astype(np.uint16)):
            raise DataError(
                f"{origin} has pixels from {values.min():g} to {values.max():g}, and no clear "
                "scale. Use whole numbers from 0 to 65,535."
            )
        values, depth = to_8_bits(whole)
        picture = Image.fromarray(values)
    picture = _opaque(picture) if picture.has_transparency_data else picture
    pixels = np.asarray(stretched(picture.convert("RGB"), side))
    return (pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels), depth


def decode(
    pictures: Iterable[tuple[str, bytes]], count: int, side: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Images (N, C, H, W), with one channel if no picture has colour, and their depths."""
    images, depths = np.empty((0, 0, 0, 0), np.uint8), np.zeros(count, int)
    for at, (origin, content) in enumerate(pictures):
        try:
            pixels, depths[at] = _pixels(content, origin, side)
        except DataError:
            raise
        except Image.DecompressionBombError as error:
            raise DataError(f"{origin} is too large ({error}). Shrink it first.") from error
        except (OSError, SyntaxError, ValueError) as error:
            raise DataError(
                f"{origin} is not a whole picture in a format that Pillow reads (it lacks HEIC and "
                "floating-point colour). Convert it to PNG or JPEG, or remove it."
            ) from error
        height, width, channels = pixels.shape
        if at and (height, width) != images.shape[2:]:
            raise DataError(
                f"{origin} is {width}×{height} pixels, but those before it are {images.shape[3]}×"
                f"{images.shape[2]}. Pass an image_size, such as 32, to resize them all."
            )
        if channels > images.shape[1]:  # the first picture, or the first with colour
            check_size(count * pixels.size, f"{origin}, {count:,} times,")
            earlier, images = images[:at], np.empty((count, channels, height, width), np.uint8)
            if at:
                images[:at] = earlier
            del earlier
        images[at] = pixels.transpose(2, 0, 1)
    if images.max() == 1:
        images *= 255
    return images, depths
