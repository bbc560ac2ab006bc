"""The papers' networks in their fastest form, which they are known to survive unchanged."""

import torch
from torch import Tensor, nn

from paperlib.hfc.winograd import use_winograd
from paperlib.runs.pairing import checked
from paperlib.training.classification import Classification, Parts
from paperlib.training.recipe import Recipe
from paperlib.training.standardized import as_numbers

# Not MPS, where BatchNorm's gradients are wrong for channels-last input (pytorch#175189).
CHANNELS_LAST_ON = ("cpu", "cuda")
STANDARDIZED_BY = 10_000  # training images


def tune_model(model: nn.Module, device: torch.device) -> nn.Module:
    """Move `model` to `device` in its fastest form there, and return it."""
    layout = torch.channels_last if device.type in CHANNELS_LAST_ON else torch.preserve_format
    model.to(device, memory_format=layout)  # type: ignore[call-overload]
    use_winograd(model)
    if device.type == "cpu":
        for conv in model.modules():
            if isinstance(conv, nn.Conv2d) and conv.kernel_size == (1, 1) and max(conv.stride) > 1:
                _stride_by_slicing(conv)
    return model


def _stride_by_slicing(conv: nn.Conv2d) -> None:
    """oneDNN corrupts memory in a narrow, strided, channels-last 1×1 convolution (oneDNN#6035)."""
    down, across = conv.stride
    conv.stride = (1, 1)
    conv.register_forward_pre_hook(lambda _, inputs: inputs[0][..., ::down, ::across])


class PaperClassification(Classification):
    """Images for a network from `tune_model`.

    As in the recorded trials, each batch is standardized here, and the network stays unwrapped.
    """

    fixed_shapes = True

    def __init__(self, parts: Parts, recipe: Recipe, device: torch.device) -> None:
        super().__init__(parts, checked(recipe, parts, device), device)
        self.scoring_batch = 120 if device.type == "cpu" else 2000  # 120 stay in a CPU's cache
        if device.type in CHANNELS_LAST_ON:
            self.layout = torch.channels_last
        if recipe.standardize:
            images = as_numbers(self.inputs["train"][:STANDARDIZED_BY])  # type: ignore[index]
            deviation, self.mean = torch.std_mean(images, dim=[0, 2, 3], keepdim=True)
            self.deviation = deviation.clamp(min=1 / 256)  # one step of a pixel

    def prepared(self, model: nn.Module) -> nn.Module:
        return model

    def for_model(self, inputs: Tensor) -> Tensor:
        if self.recipe.standardize and isinstance(inputs, Tensor):
            inputs = (inputs - self.mean) / self.deviation
        return super().for_model(inputs)
