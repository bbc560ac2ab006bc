"""Learning from examples that are held on the device: images, rows of numbers, or tokens."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paperlib.errors import SettingsError, check_choice
from paperlib.hfc.augment import STEPS
from paperlib.training.recipe import Recipe
from paperlib.training.standardized import Standardized, as_numbers, measure
from paperlib.training.task import Evaluation, Inputs, Task, call, each

Parts = dict[str, tuple[Inputs, Tensor]]  # the inputs and targets of "train", "test" and so on


class Classification(Task):
    """Cross-entropy and accuracy. With a recipe's own loss and metric, targets may be any numbers.

    Args:
        parts: the inputs and targets of "train" and, optionally, "validation" and "test".
        recipe: how to train.
        device: where to hold the examples.
    """

    layout = torch.contiguous_format  # of a batch in memory

    def __init__(self, parts: Parts, recipe: Recipe, device: torch.device) -> None:
        super().__init__(recipe, {name: len(y) for name, (_, y) in parts.items()}, device)
        self.metric = "score" if recipe.metric else "accuracy"
        self.criterion = recipe.loss or F.cross_entropy
        self.scoring_batch = recipe.batch
        self.inputs = {name: each(self._held, x) for name, (x, _) in parts.items()}
        self.targets = {name: y.to(device) for name, (_, y) in parts.items()}
        self.given_inputs = parts["train"][0]
        if not callable(recipe.augment):
            for step in recipe.augment:
                check_choice("augment", step, STEPS)
                if isinstance(self.given_inputs, dict) or self.given_inputs.ndim != 4:
                    raise SettingsError(
                        f"augment={step!r} needs images: (examples, channels, H, W)."
                    )

    def _held(self, inputs: Tensor) -> Tensor:
        """On the device. Floats are rounded to float32, unless they are standardized first."""
        if inputs.is_floating_point() and not self.recipe.standardize:
            inputs = inputs.float()
        return inputs.to(self.device)

    def _drawn(self, part: str, rows: Tensor) -> Inputs:
        return each(lambda inputs: as_numbers(inputs[rows]), self.inputs[part])

    def for_model(self, inputs: Tensor) -> Tensor:
        """The last thing that is done to a batch before the model gets it."""
        if not isinstance(inputs, Tensor):
            raise SettingsError(f"augment must return tensors, not {type(inputs).__name__}.")
        # `contiguous` would leave the strides of one channel as they are.
        return inputs.clone(memory_format=self.layout)

    def prepared(self, model: nn.Module) -> nn.Module:
        return Standardized(model, measure(self.given_inputs)) if self.recipe.standardize else model

    def examples(self, indices: Tensor) -> tuple[Inputs, Tensor]:
        inputs = self._drawn("train", indices)
        if callable(self.recipe.augment):
            inputs = self.recipe.augment(inputs)
        else:
            for step in self.recipe.augment:
                inputs = STEPS[step](inputs, None)  # type: ignore[arg-type]  # they are images
        return each(self.for_model, inputs), self.targets["train"][indices]

    def logits(self, model: nn.Module, inputs: Inputs) -> Tensor:
        """The model's outputs for a batch, in float32."""
        return call(model, inputs).float()

    def loss(self, model: nn.Module, inputs: Inputs, targets: Tensor) -> Tensor:
        return self.criterion(self.logits(model, inputs), targets)

    def batches(self, part: str, limit: int | None = None) -> Iterator[Inputs]:
        every_row = torch.arange(self.sizes[part], device=self.device)[:limit]
        # Batches of even size never leave BatchNorm a single example.
        for rows in every_row.tensor_split(math.ceil(len(every_row) / self.scoring_batch)):
            yield each(self.for_model, self._drawn(part, rows))

    def outputs(self, model: nn.Module, part: str) -> Tensor:
        """The model's outputs for a whole part."""
        return torch.cat([self.logits(model, inputs) for inputs in self.batches(part)])

    def evaluate(self, model: nn.Module, part: str) -> Evaluation:
        logits = self.outputs(model, part)
        loss = self.criterion(logits, self.targets[part]).item()
        logits = logits.cpu()
        labels = self.targets[part].cpu()
        if self.recipe.metric:
            # A metric may refuse what a diverged model gives.
            score = float(self.recipe.metric(logits, labels)) if math.isfinite(loss) else math.nan
            return Evaluation(score, loss, outputs=logits)

        predictions = logits.argmax(1)
        wrong = (predictions != labels).nonzero()[:, 0]
        # HFC's authors test in batches of their training size, and log the mean of their means.
        scores = 100.0 * (predictions == labels)
        losses = F.cross_entropy(logits, labels, reduction="none")
        batches = torch.stack([scores, losses]).split(self.recipe.batch, dim=1)
        batch_means = torch.stack([batch.mean(1) for batch in batches])
        return Evaluation(
            score=100 * (len(labels) - len(wrong)) / len(labels),
            loss=loss,
            wrong={"indices": wrong.tolist(), "predictions": predictions[wrong].tolist()},
            logged=Evaluation(*batch_means.mean(0).tolist()),
        )

    def chance(self) -> dict[str, float]:
        if self.recipe.metric:
            return {}
        shares = {name: y.cpu().bincount() / len(y) for name, y in self.targets.items()}
        chance = {name: round(100 * share.max().item(), 4) for name, share in shares.items()}
        if self.recipe.loss is None:  # the entropy of the labels
            chance["loss"] = round(torch.special.entr(shares["train"]).sum().item(), 4)
        return chance
