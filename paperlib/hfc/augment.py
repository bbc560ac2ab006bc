"""Augmentation with a draw per image, batched on the images' device and with no host sync.

Each step takes images (B, C, H, W) and an optional generator, and returns new images of that shape.
"""

from collections.abc import Callable

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from paperlib.hfc.image_check import check_batch


def _draw(sample: Callable[..., Tensor], images: Tensor, generator: Generator | None) -> Tensor:
    """One number for each image, from `torch.rand` or `torch.randn`."""
    device = images.device if generator is None else generator.device
    return sample(len(images), generator=generator, device=device).to(images.device)


def _amount(images: Tensor, generator: Generator | None) -> Tensor:
    """The paper's share of a range: normal with σ = 0.33, clamped to [-1, 1]."""
    return (0.33 * _draw(torch.randn, images, generator)).clamp(-1, 1)


def _resample(images: Tensor, cos: Tensor, sin: Tensor, stretch: Tensor) -> Tensor:
    """Read each pixel from a position turned and stretched about the centre."""
    side = images.shape[-1]
    x = (2 * torch.arange(side, device=images.device) + 1) / side - 1
    y = x[:, None]
    cos, sin, stretch = (value[:, None, None] for value in (cos, sin, stretch))
    grid = torch.stack([stretch * (cos * x - sin * y), sin * x + cos * y], dim=-1)
    return F.grid_sample(images, grid.to(images.dtype), align_corners=False)


def _pick(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """For each image, the given rows (B, H) and columns (B, W)."""
    images = torch.take_along_dim(images, rows[:, None, :, None], dim=2)
    return torch.take_along_dim(images, columns[:, None, None, :], dim=3)


def margins(images: Tensor) -> Tensor:
    """Blank pixels above, below, left and right of each image's ink: (B, 4)."""
    ink = images[:, 0] > 0
    rows, columns = ink.any(2), ink.any(1)
    sides = [rows, rows.flip(1), columns, columns.flip(1)]
    return torch.stack([(side.cumsum(1) == 0).sum(1) for side in sides], dim=1)


def rotate(images: Tensor, generator: Generator | None = None) -> Tensor:
    """Turn half of the images, by up to 30 degrees."""
    angle = torch.deg2rad(30 * _amount(images, generator))
    chosen = _draw(torch.rand, images, generator) < 0.5
    turned = _resample(images, angle.cos(), angle.sin(), torch.ones_like(angle))
    return torch.where(chosen[:, None, None, None], turned, images)


def translate(images: Tensor, generator: Generator | None = None) -> Tensor:
    """Shift each digit by whole pixels within its own margins."""
    side = images.shape[-1]
    above, below, left, right = margins(images).unbind(1)
    sources = []
    for before, after in ((above, below), (left, right)):
        amount = _amount(images, generator)  # its sign is the paper's coin toss
        shift = (amount * torch.where(amount < 0, before, after)).round().long()
        sources.append((torch.arange(side, device=images.device) - shift[:, None]) % side)
    return _pick(images, *sources)


def narrow(images: Tensor, generator: Generator | None = None) -> Tensor:
    """Compress each image's width by up to 25%, about the centre."""
    scale = 1 - 0.25 * _amount(images, generator).abs()
    return _resample(images, torch.ones_like(scale), torch.zeros_like(scale), 1 / scale)


def erase(images: Tensor, generator: Generator | None = None) -> Tensor:
    """Blank a 4×4 patch inside the central 20×20 pixels."""
    pixels = torch.arange(images.shape[-1], device=images.device)
    bands = []
    for _ in ("rows", "columns"):
        start = 4 + (17 * _draw(torch.rand, images, generator)).long()[:, None]
        bands.append((pixels >= start) & (pixels < start + 4))
    rows, columns = bands
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0)


def crop_and_flip(images: Tensor, generator: Generator | None = None) -> Tensor:
    """The usual CIFAR augmentation: pad by 4, crop at random, mirror half of the images."""
    sources = []
    for side in images.shape[2:]:
        start = (9 * _draw(torch.rand, images, generator)).long()[:, None]
        sources.append(torch.arange(side, device=images.device) + start)
    rows, columns = sources
    mirrored = _draw(torch.rand, images, generator)[:, None] < 0.5
    columns = torch.where(mirrored, columns.flip(1), columns)
    return _pick(F.pad(images, (4, 4, 4, 4)), rows, columns)


STEPS = {step.__name__: step for step in (rotate, translate, narrow, erase, crop_and_flip)}


def augment_digits(images: Tensor, generator: Generator | None = None) -> Tensor:
    """Rotate, translate, narrow and erase each digit at random (HFC paper, section 3.2).

    Args:
        images: floats in [0, 1], (B, 1, 28, 28).
        generator: the source of random numbers; by default, torch's own.

    Returns:
        New images with the same shape, dtype and device.
    """
    check_batch(images, (1, 28, 28), "augment_digits", may_wait=False)
    result = images.to(torch.promote_types(images.dtype, torch.float32))
    for step in (rotate, translate, narrow, erase):
        result = step(result, generator)
    return result.clamp(0, 1).to(images.dtype)
