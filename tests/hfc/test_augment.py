"""Each step is measured from its effect on a probe image."""

import pytest
import torch

from paperlib import augment_digits, load_dataset
from paperlib.hfc import augment

DRAWS = 6000
CENTRED = torch.arange(28) - 13.5


def applied(step, image):
    return step(image.expand(DRAWS, 1, 28, 28), torch.Generator().manual_seed(0))[:, 0]


def block(rows, columns):
    image = torch.zeros(28, 28)
    image[slice(*rows), slice(*columns)] = 1
    return image


def centre_of_ink(images):
    return [(images.sum(axis) * CENTRED).sum(1) / images.sum((1, 2)) for axis in (2, 1)]


def test_half_of_the_images_turn_by_a_normal_share_of_30_degrees():
    dot = block((12, 16), (21, 25))
    turned = applied(augment.rotate, dot)
    changed = (turned != dot).any(2).any(1)
    angles = torch.atan2(*centre_of_ink(turned[changed])).rad2deg()
    assert changed.float().mean().item() == pytest.approx(0.5, abs=0.03)
    assert angles.std().item() == pytest.approx(9.9, abs=0.4)
    assert abs(angles.mean()) < 0.6 and 27 < angles.abs().max() < 30.2


def test_shifts_are_a_normal_share_of_the_margin_on_that_side():
    image = block((2, 8), (20, 28))
    assert augment.margins(image[None, None]).tolist() == [[2, 20, 20, 0]]
    moved = augment.margins(applied(augment.translate, image)[:, None]).float()
    down, right = moved[:, 0] - 2, moved[:, 2] - 20
    half_of_the_mean_share = 0.33 * (2 / torch.pi) ** 0.5 / 2
    assert down.clamp(min=0).mean().item() == pytest.approx(20 * half_of_the_mean_share, rel=0.07)
    assert right.mean().item() == pytest.approx(-20 * half_of_the_mean_share, rel=0.07)
    assert down.min() == -2 and right.max() == 0
    assert torch.corrcoef(torch.stack([down, right]))[0, 1].abs() < 0.05


def test_translation_never_loses_ink_or_wraps_it_around():
    digits = load_dataset("mnist").train_images[:20_000].float()
    generator = torch.Generator().manual_seed(0)
    digits = augment.rotate(digits, generator)
    shifted = augment.translate(digits, generator)
    assert shifted.flatten(1).sort().values.equal(digits.flatten(1).sort().values)
    spans = [augment.margins(images).view(-1, 2, 2).sum(2) for images in (digits, shifted)]
    assert spans[0].equal(spans[1]) and (shifted != digits).flatten(1).any(1).float().mean() > 0.6


def test_width_shrinks_by_a_normal_share_of_a_quarter():
    image = block((4, 24), (2, 26))
    narrowed = applied(augment.narrow, image)
    lost = 1 - narrowed.sum((1, 2)) / image.sum()
    assert lost.mean().item() == pytest.approx(0.25 * 0.33 * (2 / torch.pi) ** 0.5, abs=0.005)
    assert lost.min() > -1e-4 and 0.22 < lost.max() < 0.26
    assert (narrowed.sum(2) > 0.01).eq(image.sum(1) > 0).all(), "the height changed"


def test_a_4_by_4_patch_is_erased_anywhere_in_the_central_20_by_20():
    holes = 1 - applied(augment.erase, torch.ones(28, 28))
    above, below, left, right = augment.margins(holes[:, None]).T
    assert (holes.sum((1, 2)) == 16).all()
    assert (above + below == 24).all() and (left + right == 24).all()
    for start in (above, left):
        counts = start.bincount()
        assert len(counts) == 21 and not counts[:4].any()
        assert (counts[4:] / (DRAWS / 17) - 1).abs().max() < 0.2


def test_cifar_crops_shift_by_up_to_four_and_half_are_mirrored():
    down, right = centre_of_ink(applied(augment.crop_and_flip, block((13, 15), (20, 22))))
    assert down.unique().tolist() == list(range(-4, 5))
    assert right.abs().unique().tolist() == list(range(3, 12))
    assert (right < 0).float().mean().item() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_whole_is_seeded_and_leaves_its_input_alone(dtype):
    images = block((8, 20), (10, 18)).to(dtype).repeat(50, 1, 1, 1)
    first, second = (augment_digits(images, torch.Generator().manual_seed(1)) for _ in range(2))
    assert first.equal(second) and first.dtype == dtype and 0 <= first.min() <= first.max() <= 1
    assert len(first.float().unique(dim=0)) == 50 and len(images.float().unique(dim=0)) == 1


def test_no_value_is_read_on_the_host():
    """A meta tensor has no values, so a host sync or a branch on data would raise."""
    assert augment_digits(torch.empty(120, 1, 28, 28, device="meta")).shape == (120, 1, 28, 28)


def test_uint8_pixels_are_refused_with_the_fix():
    with pytest.raises(ValueError, match="images / 255"):
        augment_digits(torch.zeros(2, 1, 28, 28, dtype=torch.uint8))
