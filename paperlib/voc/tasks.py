"""PASCAL VOC's three tasks: classification, detection and segmentation."""

import io
import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms import v2

from paperlib.data.voc import CLASSES, UNLABELLED, Example
from paperlib.errors import DataError, SettingsError, check_choice
from paperlib.training.recipe import Recipe
from paperlib.training.task import Evaluation, Task
from paperlib.voc import metrics

_STANDARDIZE = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])  # ImageNet's


class VOCTask(Task):
    """What the three tasks share. Pictures stay encoded until used, and are scaled to `side`."""

    augmentations: tuple[str, ...] = ("mirror",)  # what a recipe's `augment` may name

    def __init__(
        self, parts: dict[str, list[Example]], side: int, recipe: Recipe, device: torch.device
    ) -> None:
        super().__init__(recipe, {name: len(part) for name, part in parts.items()}, device)
        if callable(recipe.augment) or recipe.loss or recipe.metric or recipe.standardize:
            raise SettingsError(
                "A VOC task has its own loss, metric, standardizing and augmentations. Leave loss, "
                "metric, standardize and an augment function out of its recipe."
            )
        self.steps = [check_choice("augment", step, self.augmentations) for step in recipe.augment]
        self.parts = parts
        self.side = side

    def _picture(self, example: Example) -> Tensor:
        """The picture (3, H, W), from 0 to 1. A task adds the steps that its network needs."""
        picture = Image.open(io.BytesIO(example.jpeg)).convert("RGB")
        return v2.functional.pil_to_tensor(picture).to(self.device) / 255

    @abstractmethod
    def _training_pair(self, example: Example, mirrored: bool) -> tuple[Tensor, object]:
        """One training image and its target."""

    def examples(self, indices: Tensor) -> tuple[Any, Any]:
        mirrored = (torch.rand(len(indices)) < 0.5) & ("mirror" in self.steps)
        chosen = [self.parts["train"][index] for index in indices.tolist()]
        images, targets = zip(*map(self._training_pair, chosen, mirrored.tolist()), strict=True)
        return list(images), list(targets)

    def batches(self, part: str, limit: int | None = None) -> Iterator[Tensor]:
        return (self._picture(example)[None] for example in self.parts[part][:limit])


def _mirror(tensor: Tensor, mirrored: bool) -> Tensor:
    return tensor.flip(-1) if mirrored else tensor


def _present(example: Example) -> np.ndarray:
    """For each class: 1 if the image shows it, 0 if not, and -1 if only as a difficult object."""
    present = np.zeros(len(CLASSES), np.float32)
    present[example.labels[example.difficult]] = -1
    present[example.labels[~example.difficult]] = 1
    return present


class MultiLabel(VOCTask):
    """Which of the 20 classes an image shows. It is stretched to a square of `side`."""

    metric = "mAP"
    augmentations = ("crop", "mirror")

    def _picture(self, example: Example, cropped: bool = False) -> Tensor:
        size = (self.side, self.side)
        fit = v2.RandomResizedCrop(size, scale=(0.5, 1)) if cropped else v2.Resize(size)
        return _STANDARDIZE(fit(super()._picture(example)))

    def _training_pair(self, example: Example, mirrored: bool) -> tuple[Tensor, np.ndarray]:
        image = self._picture(example, cropped="crop" in self.steps)
        return _mirror(image, mirrored), _present(example)

    def examples(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        images, targets = super().examples(indices)
        return torch.stack(images), torch.as_tensor(np.stack(targets), device=self.device)

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        logits = model(inputs).float()
        losses = F.binary_cross_entropy_with_logits(logits, targets.clamp(0), reduction="none")
        counted = targets >= 0
        return (losses * counted).sum(1).mean()

    def evaluate(self, model: nn.Module, part: str) -> Evaluation:
        scores = torch.cat([model(images) for images in self.batches(part)]).cpu().numpy()
        if np.isnan(scores).any():  # it diverged
            return Evaluation(math.nan)
        present = [_present(example) for example in self.parts[part]]
        return Evaluation(metrics.classification_map(scores, present))


class Detection(VOCTask):
    """A box and a class for each object. The network scales and standardizes images itself."""

    metric = "mAP"

    def _training_pair(self, example: Example, mirrored: bool) -> tuple[Tensor, dict]:
        image = _mirror(self._picture(example), mirrored)
        easy = ~example.difficult
        boxes = torch.as_tensor(example.boxes[easy], device=self.device)
        if mirrored:
            boxes[:, [0, 2]] = image.shape[-1] - boxes[:, [2, 0]]
        labels = torch.as_tensor(example.labels[easy] + 1, device=self.device)  # 0 is background
        return image, {"boxes": boxes, "labels": labels}

    def loss(self, model: nn.Module, inputs: list[Tensor], targets: list[dict]) -> Tensor:
        losses = model(inputs, targets).values()  # in training, the network returns its losses
        return torch.stack([loss.float() for loss in losses]).sum()

    def evaluate(self, model: nn.Module, part: str) -> Evaluation:
        detections = []
        for images in self.batches(part):
            found = {name: values.cpu().numpy() for name, values in model(images)[0].items()}
            found["labels"] -= 1  # the network's 0 is background
            detections.append(found)
        return Evaluation(metrics.detection_map(detections, self.parts[part]))


class Segmentation(VOCTask):
    """A class for each pixel.

    An image's shorter side is scaled to `side`, unless that is 0. It is scored at its own size.
    """

    metric = "mIoU"

    def _picture(self, example: Example) -> Tensor:
        picture = super()._picture(example)
        if self.side:
            picture = v2.functional.resize(picture, [self.side])
        return _STANDARDIZE(picture)

    def _mask(self, example: Example) -> np.ndarray:
        if example.mask_png is None:
            raise DataError('Only lists such as "Segmentation/train" have masks. Use those.')
        return np.array(Image.open(io.BytesIO(example.mask_png)))

    def _training_pair(self, example: Example, mirrored: bool) -> tuple[Tensor, Tensor]:
        """Each is a batch of one, since images differ in size."""
        image = _mirror(self._picture(example), mirrored)
        mask = _mirror(torch.as_tensor(self._mask(example), device=self.device), mirrored)
        mask = F.interpolate(mask[None, None], image.shape[1:], mode="nearest-exact")
        return image[None], mask[0].long()

    def loss(self, model: nn.Module, inputs: list[Tensor], targets: list[Tensor]) -> Tensor:
        losses = []
        for image, mask in zip(inputs, targets, strict=True):
            total = F.cross_entropy(model(image), mask, ignore_index=UNLABELLED, reduction="sum")
            losses.append(total / mask.numel())
        return torch.stack(losses).mean()

    def evaluate(self, model: nn.Module, part: str) -> Evaluation:
        counts = []
        for example, images in zip(self.parts[part], self.batches(part), strict=True):
            truth = self._mask(example)
            scores = F.interpolate(model(images), truth.shape, mode="bilinear")[0]
            if scores.isnan().any():  # it diverged
                return Evaluation(math.nan)
            counts.append(metrics.confusion(scores.max(0).indices.cpu().numpy(), truth))
        return Evaluation(metrics.mean_iou(np.sum(counts, axis=0)))


TASKS: dict[str, type[MultiLabel | Detection | Segmentation]] = {
    "vgg_classifier": MultiLabel,
    "faster_rcnn": Detection,
    "fcn": Segmentation,
}
