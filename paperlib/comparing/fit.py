"""Training one model, here and now."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd
import torch
from torch import nn

from paperlib.comparing.examples import as_dataset
from paperlib.data.selection import Data
from paperlib.errors import Interrupted, SettingsError
from paperlib.screen import progress_bar
from paperlib.training.classification import Classification
from paperlib.training.devices import find_devices
from paperlib.training.heap import reusing_memory
from paperlib.training.recipe import Recipe, as_recipe
from paperlib.training.task import MakeModel
from paperlib.training.trainer import Trainer

_OWN_COLUMNS = re.compile("epoch|train_loss|(test|logged|recomputed)_(score|loss)")


@dataclass(frozen=True, repr=False)
class Run:
    model: nn.Module  # as last evaluated: in eval mode, on the CPU
    history: pd.DataFrame  # a row per evaluated epoch
    diverged: bool
    precision: str
    class_names: tuple[Any, ...]  # the label that each output stands for

    def __repr__(self) -> str:
        if self.diverged:
            return "Run(diverged)"
        score, epochs = self.history.test_score.iloc[-1], self.history.index[-1]
        return f"Run(test score {score:.4g} after {epochs} epochs)"


def fit(
    make_model: MakeModel,
    data: Any,
    recipe: Recipe | None = None,
    seed: int = 0,
    *,
    device: str | torch.device = "auto",
    measures: Mapping[str, Callable[[nn.Module], Any]] | None = None,
    metric: Callable[..., Any] | None = None,
) -> Run:
    """Train `make_model()` under `seed`, and score it on the test set after each epoch.

    `data` is a data set's name or path, what `load_dataset` returns, or
    (x_train, y_train, x_test, y_test). Each of `measures` adds a column to the history.
    `metric`, a function of (outputs, targets) where higher is better, replaces accuracy.
    """
    recipe, measures = as_recipe(recipe, metric), measures or {}
    if not isinstance(seed, Integral):
        raise SettingsError(f"seed={seed!r} is not a whole number.")
    if not isinstance(measures, Mapping) or not all(map(callable, measures.values())):
        raise SettingsError("measures must map columns' names to functions of the model.")
    if taken := [name for name in measures if _OWN_COLUMNS.fullmatch(str(name))]:
        raise SettingsError(f"The history has its own {taken[0]}. Rename it in measures.")
    dataset = as_dataset(data, recipe.takes_any_targets)
    where = torch.device(find_devices(str(device))[0])
    task = Classification(dataset.split(Data(dataset.name)), dataset.classes, recipe, where)
    trainer = Trainer(make_model, task, int(seed), probes=measures)
    progress = trainer.progress
    try:
        with progress_bar(progress.total_steps) as bar, reusing_memory():
            while not trainer.finished:
                trainer.advance(1)
                if scores := progress.history.get("test_score"):
                    bar.set_description_str(f"test {task.metric} {scores[-1]:.4g}", refresh=False)
                bar.update()
    except KeyboardInterrupt:
        raise Interrupted("fit keeps nothing. Use compare for trials that resume.") from None
    if progress.diverged:
        message = f"Training diverged in epoch {progress.diverged}. Try a rate below {recipe.rate}."
        warnings.warn(message, stacklevel=2)
    history = pd.DataFrame({"epoch": [], "test_score": []} | progress.history).set_index("epoch")
    trainer.model.zero_grad()
    model = trainer.evaluated.cpu().eval()
    return Run(model, history, bool(progress.diverged), progress.precision, dataset.labels)
