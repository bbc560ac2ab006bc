"""Classifying images that are held on the device."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperlib.data.augment import STEPS
from paperlib.data.dataset import Labelled
from paperlib.models.build import build_classifier
from paperlib.training.devices import autocast
from paperlib.training.spec import Spec
from paperlib.training.task import Evaluation, Task


class Classification(Task):
    metric = "accuracy"
    fixed_shapes = True

    def __init__(
        self, spec: Spec, parts: dict[str, Labelled], classes: int, device: torch.device
    ) -> None:
        super().__init__(spec, {name: len(part[1]) for name, part in parts.items()}, device)
        self.classes = classes
        self.parts = {name: (x.to(device), y.to(device)) for name, (x, y) in parts.items()}
        self.mean = self.deviation = torch.empty(0)
        if spec.recipe.standardize:
            sample = self.parts["train"][0][:10_000] / 256
            deviation, self.mean = torch.std_mean(sample, dim=(0, 2, 3), keepdim=True)
            self.deviation = deviation.clamp(min=1 / 256)

    def build_model(self) -> nn.Module:
        shape = self.parts["train"][0].shape[1:]
        return build_classifier(self.spec.network, shape, self.classes, **self.spec.options)

    def _inputs(self, pixels: Tensor, augment: tuple[str, ...] = ()) -> Tensor:
        images = pixels / 256  # as the HFC authors do
        for step in augment:
            images = STEPS[step](images, None)
        if self.spec.recipe.standardize:
            images = (images - self.mean) / self.deviation
        return images.contiguous(memory_format=torch.channels_last)

    def loss(self, model: nn.Module, indices: Tensor) -> Tensor:
        pixels, labels = self.parts["train"]
        images = self._inputs(pixels[indices], self.spec.recipe.augment)
        with autocast(self.device):
            return F.cross_entropy(model(images), labels[indices])

    def batches(self, part: str, limit: int | None = None) -> Iterator[Tensor]:
        pixels = self.parts[part][0][:limit]
        # Small batches stay in a CPU's cache. Even ones never leave BatchNorm a single image.
        size = 120 if self.device.type == "cpu" else 2000
        for batch in pixels.tensor_split(-(-len(pixels) // size)):
            yield self._inputs(batch)

    def evaluate(self, model: nn.Module, part: str) -> Evaluation:
        with autocast(self.device):
            logits = torch.cat([model(images) for images in self.batches(part)]).float()
        labels, predictions = self.parts[part][1], logits.argmax(1)
        wrong = (predictions != labels).nonzero()[:, 0]
        return Evaluation(
            score=100 * (len(labels) - len(wrong)) / len(labels),
            loss=F.cross_entropy(logits, labels).item(),
            wrong={"indices": wrong.tolist(), "predictions": predictions[wrong].tolist()},
        )
