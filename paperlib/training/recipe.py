"""How a model is trained. The rate and the decay are pure functions, so a resume is exact."""

import inspect
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from paperlib.errors import SettingsError, check_choice, check_count

Criterion = Callable[[Any, Any], Any]  # a loss or a metric, of (outputs, targets)

_AUGMENTATIONS = ("rotate", "translate", "narrow", "erase", "crop_and_flip", "crop", "mirror")
_CHOICES = {
    "optimizer": ("sgd", "adam", "adamw"),
    "schedule": ("cosine", "constant", "one_cycle", "steps", "exponential"),
    "statistics": ("default", "authors", "recomputed", "both"),
    "branch_step": ("plain", "paper"),
    "precision": ("auto", "float32", "bfloat16"),
}
# The least value of each whole number.
_COUNTS = {"epochs": 1, "batch": 1, "evaluate_every": 1, "warmup": 0}
# The least value of each real number, its limit, and those in words.
_RANGES = {
    "rate": (math.ulp(0), math.inf, "a number above 0"),
    "weight_decay": (0, math.inf, "a number, 0 or more"),
    "average": (0, 1, "a number from 0 to below 1"),
}


@dataclass(frozen=True)
class Recipe:
    """Everything about training but the model, the data and the seed.

    Args:
        optimizer: "adam", "adamw", or "sgd", which has momentum 0.9.
        rate: the learning rate of a plain layer, at its highest.
        schedule: "cosine", "constant", "one_cycle", "exponential" (× 0.98 an epoch) or "steps".
        epochs: the number of passes over the training set.
        batch: the number of examples in a step. A short last batch is dropped.
        weight_decay: that of a plain layer.
        drops: the shares of the run at which "steps" divides the rate by 10.
        augment: a function from a batch of inputs to another, or the names of built-in steps.
        standardize: whether to give each column or channel zero mean and unit variance.
        average: the decay of an average of the parameters, which is then evaluated. 0 is none.
        statistics: BatchNorm's in evaluation: "default", "authors", "recomputed" or "both".
        evaluate_every: the epochs between evaluations. The last is always evaluated.
        warmup: the epochs over which the rate rises, before the schedule starts.
        precision: "auto", "float32" or "bfloat16".
        loss: a function of (outputs, targets) that returns a mean. None is cross-entropy.
        metric: a function of (outputs, targets) where higher is better. None is accuracy.
        branch_step: "plain" lowers SB layers' rates until they move as far as plain ones. "paper"
            gives them `rate` itself.
    """

    optimizer: str = "adam"
    rate: float = 1e-3
    schedule: str = "cosine"
    epochs: int = 10
    batch: int = 64
    weight_decay: float = 0.0
    drops: tuple[float, ...] = ()
    augment: Callable[..., Any] | tuple[str, ...] = ()
    standardize: bool = False
    average: float = 0.0
    statistics: str = "default"
    evaluate_every: int = 1
    warmup: int = 0
    precision: str = "auto"
    loss: Criterion | None = None
    metric: Criterion | None = None
    branch_step: str = "plain"

    def __post_init__(self) -> None:
        # This gets round `frozen`, to store Python's own types. NumPy's would not go into a record.
        fields = vars(self)
        for name, choices in _CHOICES.items():
            check_choice(name, fields[name], choices)
        for name, least in _COUNTS.items():
            fields[name] = check_count(name, fields[name], least)
        for name, (lowest, limit, allowed) in _RANGES.items():
            value = fields[name]
            if not isinstance(value, Real) or not lowest <= float(value) < limit:
                raise SettingsError(f"{name}={value!r} is not valid. Allowed: {allowed}.")
            fields[name] = float(value)
        if self.warmup > self.epochs:
            raise SettingsError(f"warmup={self.warmup} counts epochs, and epochs={self.epochs}.")

        if self.standardize not in (False, True):
            raise SettingsError(f"standardize={self.standardize!r} is not True or False.")
        fields["standardize"] = bool(self.standardize)
        fields["drops"] = _shares(self.drops)
        if bool(self.drops) != (self.schedule == "steps"):
            raise SettingsError('schedule="steps" and drops go together. Give both, or neither.')

        if callable(self.augment):
            _check_function("augment", self.augment)
        else:
            steps = [self.augment] if isinstance(self.augment, str) else self.augment or ()
            fields["augment"] = tuple(check_choice("augment", s, _AUGMENTATIONS) for s in steps)
        for name in ("loss", "metric"):
            if fields[name] is not None:
                _check_function(name, fields[name])
                _check_outputs_come_first(name, fields[name])

    @property
    def takes_any_targets(self) -> bool:
        """Whether it uses neither cross-entropy nor accuracy, so that it needs no classes."""
        return self.loss is not None and self.metric is not None


def _shares(given: object) -> tuple[float, ...]:
    if isinstance(given, Iterable):
        drops = tuple(given)
        if all(isinstance(drop, Real) and 0 < float(drop) < 1 for drop in drops):
            return tuple(map(float, drops))
    raise SettingsError(f"drops={given!r} must be shares of the run, as in (0.5, 0.8).")


def _check_function(name: str, given: object) -> None:
    if isinstance(given, type) or not callable(given):
        raise SettingsError(f"{name}={given!r} is not a function, or an instance to call.")


def _check_outputs_come_first(name: str, function: Criterion) -> None:
    try:
        first, *_ = inspect.signature(function).parameters
    except (TypeError, ValueError):  # a built-in does not name its arguments
        return
    if re.fullmatch(r"\w+_true|targets?|labels?", first):
        raise SettingsError(
            f"The {name} takes the targets first, as scikit-learn's do. Wrap it, as in "
            "lambda outputs, targets: f1_score(targets, outputs.argmax(1))."
        )


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    """The recipe's rate in that step, counted from 0."""
    warmup_steps = recipe.warmup * steps_per_epoch
    if step < warmup_steps:
        return recipe.rate * (step + 1) / warmup_steps
    done = (step - warmup_steps) / (steps_per_epoch * recipe.epochs - warmup_steps)
    if recipe.schedule == "exponential":  # HFC paper, section 3.3
        return max(recipe.rate * 0.98 ** (step // steps_per_epoch), 1e-6)
    if recipe.schedule == "cosine":
        return recipe.rate * (1 + math.cos(math.pi * done)) / 2
    if recipe.schedule == "one_cycle":  # up from 4% in the first fifth, then down to 0
        return recipe.rate * min(0.04 + 0.96 * done / 0.2, (1 - done) / 0.8)
    if recipe.schedule == "steps":
        return recipe.rate * 0.1 ** sum(done >= drop for drop in recipe.drops)
    return recipe.rate


def average_decay(recipe: Recipe, step: int) -> float:
    """The average's decay in that step. It starts low, to forget the initial weights soon."""
    return min(recipe.average, (1 + step) / (10 + step))
