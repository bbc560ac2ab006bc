"""The SB paper's CIFAR-100 networks (section 4.2), from torchvision's parts."""

from collections.abc import Iterable

from torch import nn
from torchvision.models import MobileNetV2
from torchvision.models.resnet import Bottleneck

from paperlib.errors import check_choice
from paperlib.sb.convert import branched_like
from paperlib.sb.networks import scaled


def _regularize(model: nn.Module, names: Iterable[str], variant: str) -> nn.Module:
    check_choice("variant", variant, ("baseline", "DO", "SB"))
    for name in names:
        conv = model.get_submodule(name)
        if variant == "SB":
            model.set_submodule(name, branched_like(conv))
        elif variant == "DO":
            model.set_submodule(name, nn.Sequential(conv, nn.Dropout(0.5)))
    return model


def resnet(classes: int, variant: str, width: float = 1.0, blocks: int = 18) -> nn.Module:
    """The paper's "ResNet-110", which has 164 layers with 18 bottleneck blocks per stage.

    Args:
        classes: the number of logits.
        variant: "baseline", or "DO" or "SB" to regularize the last convolution.
        width: multiplies the number of filters.
        blocks: the number of blocks in each of the three stages.

    Returns:
        A network from images (B, 3, H, W) to logits (B, classes).
    """
    channels = base = scaled(16, width)
    body = nn.Sequential()
    for stage in range(3):
        planes = base * 2**stage
        stride = 2 if stage else 1
        projection = nn.Conv2d(channels, 4 * planes, 1, stride, bias=False)
        shortcut = nn.Sequential(projection, nn.BatchNorm2d(4 * planes))
        body.append(Bottleneck(channels, planes, stride, shortcut))
        channels = 4 * planes
        body.extend(Bottleneck(channels, planes) for _ in range(blocks - 1))
    stem = nn.Sequential(nn.Conv2d(3, base, 3, 1, 1, bias=False), nn.BatchNorm2d(base), nn.ReLU())
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))
    return _regularize(nn.Sequential(stem, body, head), [f"1.{len(body) - 1}.conv3"], variant)


def mobilenet(classes: int, variant: str, width: float = 1.0) -> nn.Module:
    """MobileNetV2 with its first two strides removed, as is usual for 32×32 images.

    Args:
        classes: the number of logits.
        variant: "baseline", or "DO" or "SB" to regularize the last two depthwise convolutions.
        width: multiplies the number of filters.

    Returns:
        A network from images (B, 3, H, W) to logits (B, classes).
    """
    model = MobileNetV2(classes, width_mult=width, dropout=0.0)
    for name in ("features.0.0", "features.2.conv.1.0"):
        model.get_submodule(name).stride = (1, 1)
    return _regularize(model, ["features.16.conv.1.0", "features.17.conv.1.0"], variant)
