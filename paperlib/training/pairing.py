"""Checking a user's loss or metric, by what it makes of right outputs and of misplaced ones."""

import copy
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from paperlib.errors import SettingsError


class Paired:
    """A function of (outputs, targets), kept from broadcasting (n, 1) against (n,).

    `targets` are those of the training set. The checks are made in the first call.
    """

    def __init__(self, function: Callable[..., Any], targets: Tensor) -> None:
        self.function = function
        _, first_rows = np.unique(targets.reshape(len(targets), -1)[:, 0].cpu(), return_index=True)
        self.sample = targets[first_rows[:: len(first_rows) // 8 or 1]]  # a few distinct ones
        self.reshapes: bool | None = None  # whether it needs the outputs in the targets' shape

    def __call__(self, outputs: Tensor, targets: Tensor) -> Any:
        if self.reshapes is None:
            self.reshapes = self._needs_reshaping(outputs[:64].detach(), targets[:64])
        return self.function(outputs.view_as(targets) if self.reshapes else outputs, targets)

    def lower_is_better(self, outputs: Tensor) -> bool:
        """Whether it is an error measure. `outputs` are any that the model gave."""
        shaped = outputs.view(-1, *self.sample.shape[1:]) if self.reshapes else outputs
        right, misplaced = self._in_and_out_of_place(self._right(shaped), self.sample)
        return bool(right < misplaced and not right.isclose(misplaced, atol=0))

    def _needs_reshaping(self, outputs: Tensor, targets: Tensor) -> bool:
        reshapes = False
        if outputs.numel() == targets.numel() == len(targets):
            reshaped = self._sensitivity(outputs.view_as(targets), targets)
            reshapes = reshaped > self._sensitivity(outputs, targets)
        shaped = outputs.view_as(targets) if reshapes else outputs
        if self._try(shaped, targets).requires_grad:
            raise SettingsError(
                "The loss has parameters of its own, and only the model's are trained. Move them "
                "into the model, or freeze them with requires_grad_(False)."
            )
        if self._broadcasts(shaped):
            raise SettingsError(
                "A loss or metric sets every output against every target, as (n, 1) against (n,) "
                f"does. A row of outputs has shape {tuple(outputs.shape[1:])}, and a target "
                f"{tuple(targets.shape[1:])}. Give both one shape in it, as with flatten()."
            )
        return reshapes

    def _broadcasts(self, like: Tensor) -> bool:
        """Then it takes five outputs with four targets, and minds which those are but not where."""
        outputs = self._right(like)[[-1, 0, 0, 0, 0]]
        usual = self._try(outputs, self.sample[[0, 0, 0, -1]])
        moved = self._try(outputs, self.sample[[-1, 0, 0, 0]])
        changed = self._try(outputs, self.sample[[0, -1, -1, -1]])
        return bool(usual.isclose(moved, atol=0) and not usual.isclose(changed, atol=0))

    def _right(self, like: Tensor) -> Tensor:
        """What a perfect model would return for the sample, in rows like those of `like`."""
        right = self.sample.to(like.device)
        if right[0].numel() == like[0].numel():
            return right.float().reshape(-1, *like.shape[1:])
        right = right.reshape(len(right), -1)[:, :1]
        if not right.is_floating_point():  # a logit for each class
            classes = torch.arange(like[0].numel(), device=like.device)
            right = (right == classes) * like.abs().max().clamp(min=1)
        return right.expand(-1, like[0].numel()).reshape(-1, *like.shape[1:])

    def _sensitivity(self, outputs: Tensor, targets: Tensor) -> float:
        """How much it minds which row an output is in. A function that broadcasts does not."""
        real = self._in_and_out_of_place(outputs, targets)
        made_up = self._in_and_out_of_place(self._right(outputs), self.sample)
        return torch.stack([real, made_up]).nan_to_num().diff().abs().sum().item()

    def _in_and_out_of_place(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return torch.stack([self._try(outputs.roll(rows, 0), targets) for rows in (0, 1)])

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
