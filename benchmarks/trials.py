"""Each paper's main trial, at full size on MNIST."""

from dataclasses import replace
from typing import Any

import torch

from paperlib import Data, Net, Recipe, Trial
from paperlib.runs.inputs import Inputs
from paperlib.runs.trainers import make_trainer
from paperlib.training.trainer import Trainer

_AUGMENTATION = ("rotate", "translate", "narrow", "erase")
_AUTHORS = Recipe("adam", 1e-3, "exponential", 300, 120, augment=_AUGMENTATION, average=0.999)
HFC = Trial(Net("hfc", {"merge": "equal"}), Data("mnist"), replace(_AUTHORS, statistics="authors"))
SB = Trial(
    Net("mlp3", {"variant": "SB"}),
    Data("mnist"),
    Recipe("sgd", 0.01, "cosine", 100, 128, standardize=True, branch_step="paper"),
)


def scaled(trial: Trial, width: float, data: Data, **recipe: Any) -> Trial:
    network = Net(trial.net.name, {**trial.net.options, "width": width})
    return replace(trial, model=network, data=data, recipe=replace(trial.recipe, **recipe))


def trainer_of(trial: Trial, device: torch.device, **job: Any) -> Trainer:
    """As a worker makes it."""
    return make_trainer(replace(Inputs({}).job(trial, ""), **job), device)
