"""The networks that a `Net` can name."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import nn

from paperlib.errors import DataError
from paperlib.hfc.variants import hfc
from paperlib.sb.networks import cifar_cnn, mlp, mnist_cnn


def _deep(name: str, shape: Sequence[int], classes: int, **options: object) -> nn.Module:
    from paperlib.sb import deep_networks  # torchvision is slow to import

    return getattr(deep_networks, name)(classes, **options)


# Each takes (input shape, classes, **options).
NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "hfc": hfc,
    "mlp3": partial(mlp, depth=3),
    "mlp5": partial(mlp, depth=5),
    "cnn": mnist_cnn,
    "cifar_cnn": cifar_cnn,
    "resnet": partial(_deep, "resnet"),
    "mobilenet": partial(_deep, "mobilenet"),
}
VOC_NETWORKS = ("vgg_classifier", "faster_rcnn", "fcn")  # see voc.networks
_SMALLEST_SIDE = {"cnn": 16, "cifar_cnn": 4, "resnet": 4, "mobilenet": 4}


def check_image_shape(network: str, shape: Sequence[int]) -> None:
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
        "channel(s). Convert them, set image_size, or use sb_table1, whose mlp3 and mlp5 take any."
    )
