"""How a model is trained. The rate and the decay are pure functions, so a resume is exact."""

import inspect
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from paperlib.errors import SettingsError, check_choice

OPTIMIZERS = ("sgd", "adam", "adamw")
SCHEDULES = ("cosine", "constant", "one_cycle", "steps", "exponential")
STATISTICS = ("default", "authors", "recomputed", "both")
PRECISIONS = ("auto", "float32", "bfloat16")
AUGMENTATIONS = ("rotate", "translate", "narrow", "erase", "crop_and_flip", "crop", "mirror")

# Each number's kind, least value and limit.
_RANGES = {
    "rate": (Real, math.ulp(0), math.inf, "a number above 0"),
    "epochs": (Integral, 1, math.inf, "a whole number, 1 or more"),
    "batch": (Integral, 1, math.inf, "a whole number, 1 or more"),
    "weight_decay": (Real, 0, math.inf, "a number, 0 or more"),
    "average": (Real, 0, 1, "a number from 0 to below 1"),
    "evaluate_every": (Integral, 1, math.inf, "a whole number, 1 or more"),
    "warmup": (Integral, 0, math.inf, "a whole number, 0 or more"),
}


@dataclass(frozen=True)
class Recipe:
    """Everything about training but the model, the data and the seed. See docs/training.md."""

    optimizer: str = "adam"  # SGD has momentum 0.9
    rate: float = 1e-3
    schedule: str = "cosine"
    epochs: int = 10
    batch: int = 64
    weight_decay: float = 0.0
    drops: tuple[float, ...] = ()  # shares of the run at which "steps" divides the rate by 10
    augment: Callable[..., Any] | tuple[str, ...] = ()  # inputs -> inputs, or named steps
    standardize: bool = False  # to zero mean and unit variance per channel
    average: float = 0.0  # the decay of the weight average that is evaluated; 0 is none
    statistics: str = "default"  # BatchNorm's; see training.statistics
    evaluate_every: int = 1  # epochs; the last is always evaluated
    warmup: int = 0  # epochs over which the rate rises, before the schedule starts
    precision: str = "auto"
    loss: Callable[..., Any] | None = None  # (outputs, targets) -> a mean; None is cross-entropy
    metric: Callable[..., Any] | None = None  # (outputs, targets) -> a score; None is accuracy
    branch_step: str = "plain"  # SB layers move as far as plain ones, or as in the "paper"

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("schedule", self.schedule, SCHEDULES)
        check_choice("statistics", self.statistics, STATISTICS)
        check_choice("branch_step", self.branch_step, ("plain", "paper"))
        check_choice("precision", self.precision, PRECISIONS)
        for name, (kind, least, limit, allowed) in _RANGES.items():
            value = getattr(self, name)
            if not isinstance(value, kind) or not least <= value < limit:  # type: ignore[operator]
                raise SettingsError(f"{name}={value!r} is not valid. Allowed: {allowed}.")
            # NumPy's numbers would not go into a record.
            object.__setattr__(self, name, int(value) if kind is Integral else float(value))  # type: ignore[call-overload, arg-type]
        if not callable(self.augment):
            names = [self.augment] if isinstance(self.augment, str) else self.augment or ()
            steps = tuple(check_choice("augment", name, AUGMENTATIONS) for name in names)
            object.__setattr__(self, "augment", steps)
        for name in ("loss", "metric", "augment"):
            value = getattr(self, name)
            if isinstance(value, type) or not (
                callable(value) or value is None or name == "augment"
            ):
                raise SettingsError(f"{name}={value!r} is not a function, or an instance to call.")
            if name != "augment" and _takes_targets_first(value):
                raise SettingsError(
                    f"The {name} takes the targets first, as scikit-learn's do. Wrap it, as in "
                    "lambda outputs, targets: f1_score(targets, outputs.argmax(1))."
                )
        if self.standardize not in (False, True):
            raise SettingsError(f"standardize={self.standardize!r} is not True or False.")
        object.__setattr__(self, "standardize", bool(self.standardize))
        if self.warmup > self.epochs:
            raise SettingsError(f"warmup={self.warmup} counts epochs, and epochs={self.epochs}.")
        drops: Any = tuple(self.drops) if isinstance(self.drops, Iterable) else [None]
        if not all(isinstance(drop, Real) and 0 < float(drop) < 1 for drop in drops):
            raise SettingsError(
                f"drops={self.drops!r} must be shares of the run, as in (0.5, 0.8)."
            )
        if bool(drops) != (self.schedule == "steps"):
            raise SettingsError('schedule="steps" and drops go together. Give both, or neither.')
        object.__setattr__(self, "drops", tuple(map(float, drops)))

    @property
    def takes_any_targets(self) -> bool:
        """Neither cross-entropy nor accuracy is used, so there need be no classes."""
        return self.loss is not None and self.metric is not None


def _takes_targets_first(function: Any) -> bool:
    try:
        first, *_ = inspect.signature(function).parameters
    except (TypeError, ValueError):  # None, or a built-in
        return False
    return bool(re.fullmatch(r"\w+_true|targets?|labels?", first))


def as_recipe(given: object, metric: Callable[..., Any] | None = None) -> Recipe:
    if not isinstance(given, Recipe | None):
        raise SettingsError(f"Expected a Recipe, as in Recipe(epochs=5), not {given!r}.")
    recipe = given or Recipe()
    return recipe if metric is None else replace(recipe, metric=metric)


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    rising = recipe.warmup * steps_per_epoch
    if step < rising:
        return recipe.rate * (step + 1) / rising
    done = (step - rising) / (steps_per_epoch * recipe.epochs - rising)
    if recipe.schedule == "exponential":  # HFC paper, section 3.3
        return max(recipe.rate * 0.98 ** (step // steps_per_epoch), 1e-6)
    if recipe.schedule == "cosine":
        return recipe.rate * (1 + math.cos(math.pi * done)) / 2
    if recipe.schedule == "one_cycle":
        return recipe.rate * min(0.04 + 0.96 * done / 0.2, (1 - done) / 0.8)
    if recipe.schedule == "steps":
        return recipe.rate * 0.1 ** sum(done >= drop for drop in recipe.drops)
    return recipe.rate


def average_decay(recipe: Recipe, step: int) -> float:
    """The decay starts low, so that the average soon forgets the initial weights."""
    return min(recipe.average, (1 + step) / (10 + step))
