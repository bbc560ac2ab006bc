"""Learning from examples that are held on the device: images, rows of numbers, or tokens."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperlib.data.dataset import Labelled, each
from paperlib.errors import DataError, SettingsError, check_choice
from paperlib.hfc.augment import STEPS
from paperlib.training.devices import laid_out
from paperlib.training.pairing import Paired
from paperlib.training.recipe import Recipe
from paperlib.training.standardized import Standardized, as_numbers, measure
from paperlib.training.task import Evaluation, Task, call


class Classification(Task):
    """With a recipe's own loss and metric, the outputs and targets may be any numbers."""

    def __init__(
        self,
        parts: dict[str, Labelled],
        classes: int,
        recipe: Recipe,
        device: torch.device,
        tuned: bool = False,
    ) -> None:
        super().__init__(recipe, {name: len(part[1]) for name, part in parts.items()}, device)
        self.classes, self.tuned, self.fixed_shapes = classes, tuned, tuned
        self.metric = "score" if recipe.metric else "accuracy"
        self.parts = {name: (each(self._held, x), y.to(device)) for name, (x, y) in parts.items()}
        inputs, targets = parts["train"]
        loss = recipe.loss
        if isinstance(loss, nn.Module):  # it may hold class weights, of any type
            loss = copy.deepcopy(loss)
            for name, buffer in loss.named_buffers(recurse=False):
                setattr(loss, name, buffer.float() if name.endswith("weight") else buffer)
            loss.to(device)
        self.criterion: Callable[..., Any] = Paired(loss, targets) if loss else F.cross_entropy
        self.scorer = Paired(recipe.metric, targets) if recipe.metric else None
        for step in () if callable(recipe.augment) else recipe.augment:
            check_choice("augment", step, STEPS)
            if isinstance(inputs, dict) or inputs.ndim != 4:
                raise SettingsError(f"augment={step!r} needs images: (examples, channels, H, W).")
        if recipe.standardize and (isinstance(inputs, dict) or inputs.dtype == torch.int64):
            raise SettingsError(
                "standardize=True needs one array of floats, not tokens or a mapping."
            )
        self.statistics = measure(inputs) if recipe.standardize and not tuned else None
        if recipe.standardize and tuned:  # as in the recorded trials
            sample = as_numbers(self.parts["train"][0][:10_000])
            deviation, self.mean = torch.std_mean(sample, dim=[0, 2, 3], keepdim=True)
            self.deviation = deviation.clamp(min=1 / 256)  # of pixels

    def _held(self, inputs: Tensor) -> Tensor:
        rounded = inputs.is_floating_point() and not self.recipe.standardize
        return (inputs.float() if rounded else inputs).to(self.device)

    def prepared(self, model: nn.Module) -> nn.Module:
        return Standardized(model, self.statistics) if self.statistics else model

    def _finished(self, inputs: Tensor) -> Tensor:
        if not isinstance(inputs, Tensor):
            raise SettingsError(f"augment must return tensors, not {type(inputs).__name__}.")
        if self.recipe.standardize and self.tuned:
            inputs = (inputs - self.mean) / self.deviation
        return laid_out(inputs, self.tuned)

    def examples(self, indices: Tensor) -> Labelled:
        stored, labels = self.parts["train"]
        inputs, augment = each(lambda x: as_numbers(x[indices]), stored), self.recipe.augment
        if callable(augment):
            inputs = augment(inputs)
        else:
            for step in augment:
                inputs = STEPS[step](inputs, None)
        return each(self._finished, inputs), labels[indices]

    def logits(self, model: nn.Module, inputs: Any) -> Tensor:
        first = next(iter(inputs.values())) if isinstance(inputs, dict) else inputs
        try:
            outputs = call(model, inputs)
        except RuntimeError as error:
            if first.dtype != torch.int64 or "long" not in str(error).lower():
                raise
            raise SettingsError(
                f"Whole numbers reach the model as int64 tokens, and it failed ({error}). If they "
                "are counts or pixels, convert them to float32."
            ) from error
        logits = getattr(outputs, "logits", outputs)  # as transformers' models return them
        shape = tuple(logits.shape) if isinstance(logits, Tensor) else ()
        fits = self.recipe.takes_any_targets or (len(shape) == 2 and shape[1] >= self.classes)
        if shape[:1] != (len(first),) or not fits:
            wanted = "a row for each" if fits else "a logit for each class (labels count from 0)"
            raise SettingsError(
                f"The model returned {shape or type(outputs).__name__} for {len(first)} examples "
                f"of {self.classes} classes. It must return {wanted}."
            )
        return logits.float()

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        try:
            loss = self.criterion(outputs, targets)
        except (RuntimeError, ValueError) as error:
            if self.recipe.loss is None or isinstance(error, torch.OutOfMemoryError):
                raise
            raise SettingsError(
                f"The loss failed on outputs {tuple(outputs.shape)} and {targets.dtype} targets "
                f"{tuple(targets.shape)} ({error}). It must return a mean. With a loss and a "
                "metric, floats in y stay floats, and whole numbers are int64 classes."
            ) from error
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise SettingsError('The loss must return the mean, as a tensor: reduction="mean".')
        return loss.squeeze()

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        return self._loss(self.logits(model, inputs), targets)

    def batches(self, part: str, limit: int | None = None) -> Iterator[Tensor]:
        count, size = min(self.sizes[part], limit or self.sizes[part]), self.recipe.batch
        if self.tuned:  # small batches stay in a CPU's cache
            size = 120 if self.device.type == "cpu" else 2000
        # Even batches never leave BatchNorm a single example.
        for rows in torch.arange(count, device=self.device).tensor_split(-(-count // size)):
            yield each(lambda x: self._finished(as_numbers(x[rows])), self.parts[part][0])  # noqa: B023

    def outputs(self, model: nn.Module, part: str) -> Tensor:
        return torch.cat([self.logits(model, inputs) for inputs in self.batches(part)])

    def score(self, outputs: Tensor, targets: Tensor) -> float:
        """The recipe's metric, of tensors on the CPU."""
        assert self.scorer is not None
        score = torch.as_tensor(self.scorer(outputs, targets), dtype=torch.float64)
        if score.numel() != 1:
            raise SettingsError(f"The metric must return one number, not {score.numel()}.")
        return score.item()

    def evaluate(self, model: nn.Module, part: str) -> Evaluation:
        logits = self.outputs(model, part)
        lost = logits.isnan().view(len(logits), -1).any(1).nonzero()[:, 0].tolist()
        if lost and not self.tuned and self.outputs(model, "train").isfinite().all():
            raise DataError(
                f"The model's output is NaN for {len(lost)} {part} example(s), first number "
                f"{lost[0]}, but for no training example. Look for a division by zero or the like."
            )
        loss = self._loss(logits, self.parts[part][1]).item()
        logits, labels = logits.cpu(), self.parts[part][1].cpu()
        if self.scorer:
            if not math.isfinite(loss):  # a metric may refuse what a diverged model gives
                return Evaluation(math.nan, loss)
            score = self.score(logits, labels)
            if part == "validation" and self.scorer.lower_is_better(logits):
                raise SettingsError(
                    "The metric is lower for better outputs, so the worst rate would win. Negate "
                    "it: metric=lambda outputs, targets: -error(outputs, targets)."
                )
            return Evaluation(score, loss, outputs=logits)
        predictions = logits.argmax(1)
        wrong = (predictions != labels).nonzero()[:, 0]
        rows = [100.0 * (predictions == labels), F.cross_entropy(logits, labels, reduction="none")]
        # The HFC authors test in batches of their training size, and log the mean of their means.
        means = [batch.mean(1) for batch in torch.stack(rows).split(self.recipe.batch, dim=1)]
        return Evaluation(
            score=100 * (len(labels) - len(wrong)) / len(labels),
            loss=loss,
            wrong={"indices": wrong.tolist(), "predictions": predictions[wrong].tolist()},
            logged=tuple(torch.stack(means).mean(0).tolist()),
        )

    def chance(self) -> dict[str, float]:
        if self.scorer:
            return {}
        shares = {name: y.cpu().bincount() / len(y) for name, (_, y) in self.parts.items()}
        chance = {name: round(100 * share.max().item(), 4) for name, share in shares.items()}
        if self.recipe.loss is None:
            chance["loss"] = round(torch.special.entr(shares["train"]).sum().item(), 4)
        return chance
