"""PASCAL VOC's three tasks. `side` sets the size that images are scaled to."""

import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms import v2

from paperlib.errors import DataError, SettingsError, check_choice
from paperlib.training.recipe import Recipe
from paperlib.training.task import Evaluation, Task
from paperlib.voc import metrics
from paperlib.voc.example import CLASSES, UNLABELLED, Example

_STANDARDIZE = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])  # ImageNet's


class VOCTask(Task):
    tuned = True

    def __init__(
        self, parts: dict[str, list[Example]], side: int, recipe: Recipe, device: torch.device
    ) -> None:
        super().__init__(recipe, {name: len(part) for name, part in parts.items()}, device)
        if callable(recipe.augment) or recipe.loss or recipe.metric or recipe.standardize:
            raise SettingsError(
                "A VOC task has its own loss, metric and standardizing, and augments only by "
                '"crop" and "mirror". Leave loss, metric, standardize and an augment function out '
                "of its recipe."
            )
        self.steps = [check_choice("augment", step, ("crop", "mirror")) for step in recipe.augment]
        self.parts = parts
        self.side = side

    def _picture(self, example: Example) -> Tensor:
        pixels = np.array(Image.open(io.BytesIO(example.jpeg)).convert("RGB"))
        return torch.from_numpy(pixels).to(self.device).permute(2, 0, 1) / 255

    def _input(self, example: Example) -> Tensor:
        return self._picture(example)

    def _drawn(self, indices: Tensor) -> list[tuple[Example, bool]]:
        """Those training examples, and whether to mirror each."""
        mirrored = (torch.rand(len(indices)) < 0.5) & ("mirror" in self.steps)
        examples = [self.parts["train"][index] for index in indices.tolist()]
        return list(zip(examples, mirrored.tolist(), strict=True))

    def batches(self, part: str, limit: int | None = None) -> Iterator[Tensor]:
        return (self._input(example)[None] for example in self.parts[part][:limit])


def _mirror(tensor: Tensor, mirrored: bool) -> Tensor:
    return tensor.flip(-1) if mirrored else tensor


def _present(example: Example) -> np.ndarray:
    present = np.zeros(len(CLASSES), np.float32)
    present[example.labels[example.difficult]] = -1
    present[example.labels[~example.difficult]] = 1
    return present


class MultiLabel(VOCTask):
    metric = "mAP"

    def _input(self, example: Example, cropped: bool = False) -> Tensor:
        size = (self.side, self.side)
        fit = v2.RandomResizedCrop(size, scale=(0.5, 1)) if cropped else v2.Resize(size)
        return _STANDARDIZE(fit(self._picture(example)))

    def examples(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        drawn, cropped = self._drawn(indices), "crop" in self.steps
        images = torch.stack([_mirror(self._input(item, cropped), flip) for item, flip in drawn])
        present = torch.from_numpy(np.stack([_present(item) for item, _ in drawn])).to(self.device)
        return images, present

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        logits = model(inputs).float()
        losses = F.binary_cross_entropy_with_logits(logits, targets.clamp(0), reduction="none")
        return (losses * (targets >= 0)).sum(1).mean()

    def evaluate(self, model: nn.Module, part: str) -> Evaluation:
        scores = torch.cat([model(images) for images in self.batches(part)]).cpu().numpy()
        if np.isnan(scores).any():  # it diverged
            return Evaluation(math.nan)
        present = np.stack([_present(example) for example in self.parts[part]])
        return Evaluation(metrics.classification_map(scores, present))


class Detection(VOCTask):
    metric = "mAP"

    def examples(self, indices: Tensor) -> tuple[list[Tensor], list[dict[str, Tensor]]]:
        images, targets = [], []
        for example, mirrored in self._drawn(indices):
            image, easy = _mirror(self._picture(example), mirrored), ~example.difficult
            boxes = torch.from_numpy(example.boxes[easy]).to(self.device)
            if mirrored:
                boxes[:, [0, 2]] = image.shape[-1] - boxes[:, [2, 0]]
            labels = torch.from_numpy(example.labels[easy] + 1).to(self.device)  # 0 is background
            images.append(image)
            targets.append({"boxes": boxes, "labels": labels})
        return images, targets

    def loss(self, model: nn.Module, inputs: list[Tensor], targets: list[Any]) -> Tensor:
        return torch.stack([loss.float() for loss in model(inputs, targets).values()]).sum()

    def evaluate(self, model: nn.Module, part: str) -> Evaluation:
        detections = []
        for images in self.batches(part):
            found = {name: values.cpu().numpy() for name, values in model(images)[0].items()}
            detections.append(found | {"labels": found["labels"] - 1})
        return Evaluation(metrics.detection_map(detections, self.parts[part]))


class Segmentation(VOCTask):
    """Images keep their own size if `side` is 0. They are always scored at their own size."""

    metric = "mIoU"

    def _input(self, example: Example) -> Tensor:
        picture = self._picture(example)
        return _STANDARDIZE(v2.functional.resize(picture, [self.side]) if self.side else picture)

    def _mask(self, example: Example) -> np.ndarray:
        if example.mask_png is None:
            raise DataError('Only lists such as "Segmentation/train" have masks. Use those.')
        return np.array(Image.open(io.BytesIO(example.mask_png)))

    def examples(self, indices: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        images, masks = [], []
        for example, mirrored in self._drawn(indices):
            image = _mirror(self._input(example), mirrored)[None]
            mask = _mirror(torch.from_numpy(self._mask(example)).to(self.device), mirrored)
            mask = F.interpolate(mask[None, None], image.shape[2:], mode="nearest-exact")[0].long()
            images.append(image)
            masks.append(mask)
        return images, masks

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
