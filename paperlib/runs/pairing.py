"""Checking that a user's loss or metric pairs each output with its own target.

`outputs - targets` sets every output against every target if one is (n, 1) and the other (n,), and
torch raises no error. Such a function gives itself away: its value stays the same when the outputs
change places. So before its first use, each function is tried on a few rows, in place and moved.
"""

import copy
import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from paperlib.errors import SettingsError
from paperlib.training.classification import Parts
from paperlib.training.recipe import Criterion, Recipe


def checked(recipe: Recipe, parts: Parts, device: torch.device) -> Recipe:
    """`recipe`, with any loss and metric of the user's wrapped in their checks."""
    _, targets = parts["train"]
    if recipe.loss:
        recipe = replace(recipe, loss=CheckedLoss(_on(device, recipe.loss), targets))
    if recipe.metric:
        wrapper = _SearchMetric if "validation" in parts else CheckedMetric
        recipe = replace(recipe, metric=wrapper(recipe.metric, targets))
    return recipe


def _on(device: torch.device, loss: Criterion) -> Criterion:
    """A loss that is a module may hold class weights, which must be float32 and on the device."""
    if not isinstance(loss, nn.Module):
        return loss
    loss = copy.deepcopy(loss)
    for name, buffer in loss.named_buffers(recurse=False):
        if name.endswith("weight"):
            setattr(loss, name, buffer.float())
    return loss.to(device)


class _Paired:
    """Gives `function` its outputs in the shape that it needs. `targets` are for training."""

    def __init__(self, function: Criterion, targets: Tensor) -> None:
        self.function = function
        first_column = targets.reshape(len(targets), -1)[:, 0]
        _, distinct = np.unique(first_column.cpu(), return_index=True)
        self.sample = targets[distinct[:: len(distinct) // 8 or 1]]  # about 8, or all there are
        self.reshapes: bool | None = None  # whether it needs the outputs in the targets' shape

    def value(self, outputs: Tensor, targets: Tensor) -> Any:
        """What the function returns. The first call checks it."""
        if self.reshapes is None:
            few_outputs = outputs[:64].detach()
            few_targets = targets[:64]
            self.reshapes = self._needs_reshaping(few_outputs, few_targets)
            self._check(self._shaped(few_outputs, few_targets), few_targets)
        return self.function(self._shaped(outputs, targets), targets)

    def _shaped(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.view_as(targets) if self.reshapes else outputs

    def _needs_reshaping(self, outputs: Tensor, targets: Tensor) -> bool:
        if not outputs.numel() == targets.numel() == len(targets):
            return False
        reshaped = outputs.view_as(targets)
        return self._sensitivity(reshaped, targets) > self._sensitivity(outputs, targets)

    def _check(self, outputs: Tensor, targets: Tensor) -> None:
        """Refuse a function that broadcasts. It is given five outputs with only four targets.

        One that pairs rows fails on that, and its NaN is close to nothing. One that broadcasts
        gives the same value for the targets in another order, and another for other targets.
        """
        five_outputs = self._perfect(outputs)[[-1, 0, 0, 0, 0]]
        usual = self._try(five_outputs, self.sample[[0, 0, 0, -1]])
        reordered = self._try(five_outputs, self.sample[[-1, 0, 0, 0]])
        with_others = self._try(five_outputs, self.sample[[0, -1, -1, -1]])
        if usual.isclose(reordered, atol=0) and not usual.isclose(with_others, atol=0):
            raise SettingsError(
                "A loss or metric sets every output against every target, as (n, 1) against (n,) "
                f"does. A row of outputs has shape {tuple(outputs.shape[1:])}, and a target "
                f"{tuple(targets.shape[1:])}. Give both one shape in it, as with flatten()."
            )

    def _sensitivity(self, outputs: Tensor, targets: Tensor) -> float:
        """How much it minds which row an output is in.

        Real outputs may all be equal, and perfect ones may hit log(0), so both are tried.
        """
        real = self._in_place_and_moved(outputs, targets)
        perfect = self._in_place_and_moved(self._perfect(outputs), self.sample)
        return torch.stack([real, perfect]).nan_to_num().diff().abs().sum().item()

    def _in_place_and_moved(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Two values: with each output in its own row, and with each in the next row."""
        return torch.stack([self._try(outputs, targets), self._try(outputs.roll(1, 0), targets)])

    def _perfect(self, like: Tensor) -> Tensor:
        """What a perfect model would return for the sample, in rows like those of `like`."""
        width = like[0].numel()
        rows = self.sample.reshape(len(self.sample), -1)
        if rows.shape[1] != width:  # a logit for each class, or several guesses at one number
            rows = rows[:, :1] if rows.is_floating_point() else rows == torch.arange(width)
        return rows.to(like).expand(-1, width).reshape(-1, *like.shape[1:])

    def _try(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Its value, or NaN if it fails. A module's state and the random numbers are left alone."""
        is_module = isinstance(self.function, nn.Module)
        function = copy.deepcopy(self.function) if is_module else self.function
        try:
            with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
                value = function(outputs.clone(), targets.to(outputs.device, copy=True))
            return torch.as_tensor(value).cpu().double().reshape(())
        except Exception:  # a real fault is raised again by the real call
            return torch.tensor(math.nan, dtype=torch.float64)


class CheckedLoss(_Paired):
    """A user's loss, which must give a mean and have nothing of its own to train."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        try:
            loss = self.value(outputs, targets)
        except (SettingsError, torch.OutOfMemoryError):
            raise
        except (RuntimeError, ValueError) as error:
            raise SettingsError(
                f"The loss failed on outputs {tuple(outputs.shape)} and {targets.dtype} targets "
                f"{tuple(targets.shape)} ({error}). It must return a mean. With a loss and a "
                "metric, floats in y stay floats, and whole numbers are int64 classes."
            ) from error
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise SettingsError('The loss must return the mean, as a tensor: reduction="mean".')
        return loss.squeeze()

    def _check(self, outputs: Tensor, targets: Tensor) -> None:
        if self._try(outputs, targets).requires_grad:
            raise SettingsError(
                "The loss has parameters of its own, and only the model's are trained. Move them "
                "into the model, or freeze them with requires_grad_(False)."
            )
        super()._check(outputs, targets)


class CheckedMetric(_Paired):
    """A user's metric, which must give one number."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> float:
        score = torch.as_tensor(self.value(outputs, targets), dtype=torch.float64)
        if score.numel() != 1:
            raise SettingsError(f"The metric must return one number, not {score.numel()}.")
        return score.item()


class _SearchMetric(CheckedMetric):
    """A metric that chooses a learning rate, so higher must be better."""

    def _check(self, outputs: Tensor, targets: Tensor) -> None:
        super()._check(outputs, targets)
        right, wrong = self._in_place_and_moved(self._perfect(outputs), self.sample)
        if right < wrong and not right.isclose(wrong, atol=0):
            raise SettingsError(
                "The metric is lower for better outputs, so the worst rate would win. Negate "
                "it: metric=lambda outputs, targets: -error(outputs, targets)."
            )
