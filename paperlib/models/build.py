"""From a spec's network name and options to a module."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from paperlib.errors import DataError
from paperlib.models import sb_small
from paperlib.models.hfc import HFCNet
from paperlib.models.hfc_variants import changed

_SMALLEST_SIDE = {"cnn": 16, "cifar_cnn": 4, "resnet": 4, "mobilenet": 4}


def check_images(network: str, shape: Sequence[int]) -> None:
    """Refuse images of `shape` (channels, height, width) that `network` can't take."""
    channels, height, width = shape
    if network == "hfc" and tuple(shape) != (1, 28, 28):
        needed = "28×28 images with one channel"
    elif network in ("resnet", "mobilenet") and channels != 3:
        needed = "colour images"
    elif min(height, width) < _SMALLEST_SIDE.get(network, 1):
        needed = f"images of at least {_SMALLEST_SIDE[network]} pixels a side"
    else:
        return
    raise DataError(
        f"The {network} network needs {needed}; these are {height}×{width} with {channels} "
        "channel(s). Convert them, or use sb_table1, whose mlp3 and mlp5 take any size."
    )


def build_classifier(name: str, shape: Sequence[int], classes: int, **options: Any) -> nn.Module:
    if name == "hfc":
        change = options.pop("change", None)
        network = HFCNet(classes=classes, **options)
        return changed(network, change) if change else network
    if name in ("mlp3", "mlp5"):
        return sb_small.mlp(shape, classes, int(name[-1]), **options)
    if name == "cnn":
        return sb_small.mnist_cnn(shape, classes, **options)
    if name == "cifar_cnn":
        return sb_small.cifar_cnn(shape, classes, **options)
    from paperlib.models import sb_deep  # torchvision is slow to import

    return (sb_deep.resnet if name == "resnet" else sb_deep.mobilenet)(classes, **options)
