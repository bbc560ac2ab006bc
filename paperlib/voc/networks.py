"""VGG-16 for PASCAL VOC (SB paper, section 4.3): branches in fc7, dropout after fc6 and fc7."""

import hashlib
import pickle
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import VGG16_Weights, vgg
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor
from torchvision.ops import MultiScaleRoIAlign

from paperlib.data.download import fetch
from paperlib.errors import DataError
from paperlib.sb.convert import add_branches
from paperlib.sb.networks import regularizers
from paperlib.voc.example import CLASSES

Weights = dict[str, Tensor]
_FILE_CHECKSUM = "sha256:397923af8e79cdbb6a7127f12361acd7a2f83e06b05044ddf496e83de57a5bf0"
_RENAMED = {"fc6": "classifier.0", "fc7": "classifier.3"}


def _layers(width: float, variant: str, sliding: bool = False) -> nn.Sequential:
    """The convolutions, fc6 and fc7. With `sliding`, the last two slide over the image."""
    plan = [step if step == "M" else max(1, round(int(step) * width)) for step in vgg.cfgs["D"]]
    channels, units = int(plan[-2]), max(1, round(4096 * width))
    fc6, fc7 = (
        (nn.Conv2d(channels, units, 7, padding=3), nn.Conv2d(units, units, 1))
        if sliding
        else (nn.Linear(channels * 49, units), nn.Linear(units, units))
    )
    dropped = 0.5 if "DO" in variant else 0
    layers: OrderedDict[str, nn.Module] = OrderedDict(features=vgg.make_layers(plan))
    layers["flatten"] = nn.Identity() if sliding else nn.Flatten()
    for name, layer in (("fc6", fc6), ("fc7", fc7)):
        layers[name] = layer
        layers[f"after_{name}"] = nn.Sequential(nn.ReLU(), nn.Dropout(dropped))
    return nn.Sequential(layers)


def _source_name(name: str) -> str:
    layer, _, kind = name.rpartition(".")
    return f"{_RENAMED.get(layer, layer)}.{kind}"


def _trunk(width: float, variant: str, weights: Weights | None, sliding: bool) -> nn.Sequential:
    trunk = _layers(width, variant, sliding)
    with torch.no_grad():
        for name, parameter in trunk.named_parameters():
            if weights is not None:
                parameter.copy_(weights[_source_name(name)].reshape(parameter.shape))
            elif name.endswith("weight"):
                nn.init.kaiming_normal_(parameter, nonlinearity="relu")
            else:
                parameter.zero_()
    return add_branches(trunk, "fc7") if "SB" in regularizers(variant) else trunk


def _units(trunk: nn.Sequential) -> int:
    return len(trunk.get_parameter("fc6.weight"))


class _PoolToSeven(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        if all(side % 7 == 0 for side in maps.shape[2:]):
            return F.adaptive_avg_pool2d(maps, 7)
        # MPS refuses other sizes (pytorch#96056). Only the small profiles have them.
        return F.adaptive_avg_pool2d(maps.cpu(), 7).to(maps.device)


def classifier(width: float, variant: str, side: int, weights: Weights | None = None) -> nn.Module:
    trunk = _trunk(width, variant, weights, sliding=False)
    fc8 = nn.Linear(_units(trunk), len(CLASSES))
    return nn.Sequential(trunk[0], _PoolToSeven(), trunk[1:], fc8)


def _in_float32(_: nn.Module, __: Any, outputs: Any) -> Any:
    if isinstance(outputs, Tensor):
        return outputs.float()
    return type(outputs)(_in_float32(_, __, output) for output in outputs)


def faster_rcnn(width: float, variant: str, side: int, weights: Weights | None = None) -> nn.Module:
    """As Ren et al. (2015) set it up, for images whose shorter side is scaled to `side`."""
    trunk = _trunk(width, variant, weights, sliding=False)
    backbone = nn.Sequential(*list(trunk[0].children())[:-1])  # without the last pooling
    backbone.out_channels = len(backbone.get_parameter("28.weight"))  # type: ignore[assignment]
    if weights is not None:
        backbone[:10].requires_grad_(False)  # the first two blocks
    anchor_sides = tuple(round(size * side / 600) for size in (128, 256, 512))
    detector = FasterRCNN(
        backbone,
        min_size=side,
        max_size=side * 5 // 3,
        rpn_anchor_generator=AnchorGenerator((anchor_sides,), ((0.5, 1.0, 2.0),)),
        rpn_pre_nms_top_n_train=12_000,
        rpn_pre_nms_top_n_test=6000,
        rpn_post_nms_top_n_test=300,
        box_roi_pool=MultiScaleRoIAlign(["0"], output_size=7, sampling_ratio=2),
        box_head=trunk[1:],
        box_predictor=FastRCNNPredictor(_units(trunk), len(CLASSES) + 1),
        box_batch_size_per_image=128,
        box_nms_thresh=0.3,
    )
    # torchvision gives anchors the features' type, and proposals and true boxes the offsets'.
    # In bfloat16, a coordinate above 512 is a multiple of 4.
    for source in (backbone, detector.rpn.head):
        source.register_forward_hook(_in_float32)
    return detector


class FCN32s(nn.Module):
    """Class scores at a stride of 32, upsampled bilinearly (Long et al., 2015)."""

    def __init__(
        self, width: float, variant: str, side: int, weights: Weights | None = None
    ) -> None:
        super().__init__()
        self.trunk = _trunk(width, variant, weights, sliding=True)
        self.score = nn.Conv2d(_units(self.trunk), len(CLASSES) + 1, 1)
        nn.init.zeros_(self.score.weight)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        scores = self.score(self.trunk(F.pad(images, (0, -width % 32, 0, -height % 32))))
        return F.interpolate(scores, scale_factor=32, mode="bilinear")[..., :height, :width]


VOC_MODELS: dict[str, Callable[..., nn.Module]] = {
    "vgg_classifier": classifier,
    "faster_rcnn": faster_rcnn,
    "fcn": FCN32s,
}


def load_vgg16_weights(file: str) -> tuple[Weights, str]:
    """ImageNet weights and their checksum, from `file` or else from torchvision's cache or site."""
    url = VGG16_Weights.IMAGENET1K_V1.url
    cached = Path(torch.hub.get_dir(), "checkpoints", Path(url).name)
    path = Path(file).expanduser() if file else cached
    if not file and not path.exists():
        fetch([url], _FILE_CHECKSUM, path)
    advice = "Name a state dict of torchvision's vgg16, saved as .pth or .safetensors."
    try:
        with path.open("rb") as opened:
            is_safetensors = opened.read(9)[8:] == b"{"
        weights = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise DataError(f"{path} holds more than tensors, so it is not loaded. {advice}") from error
    except Exception as error:  # torch.load raises almost anything on a file that is not its own
        raise DataError(f"Can't read {path} ({error}). {advice}") from error
    with torch.device("meta"):
        shapes = {_source_name(name): x.shape for name, x in _layers(1, "").named_parameters()}
    digest = hashlib.sha256()
    for name, shape in shapes.items():
        if not isinstance(weights, dict) or getattr(weights.get(name), "shape", None) != shape:
            raise DataError(f"{path} lacks {name} of shape {tuple(shape)}. {advice}")
        digest.update(weights[name].detach().float().contiguous().numpy().data)
    return {name: weights[name] for name in shapes}, digest.hexdigest()
