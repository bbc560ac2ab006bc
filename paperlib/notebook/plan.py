"""A profile's real values, and how a notebook's parameters change them."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from paperlib.data.selection import Data
from paperlib.errors import SettingsError, check_choice, choices
from paperlib.training.recipe import Recipe

# Each parameter that a notebook may have: its kind, and its meaning.
PARAMETERS: dict[str, tuple[type, str]] = {
    "profile": (str, "smoke, quick, cpu or paper; table2 also has short"),
    "trials": (int, "trials (seeds) per variant"),
    "epochs": (int, "epochs per trial"),
    "width": (float, "multiplies the network's filters and units"),
    "images": (int, "training images to use"),
    "validation": (int, "training images to hold out, to select an epoch on"),
    "seed": (int, "the first trial's seed"),
    "dataset": (str, "a data set's name, or the path of your own"),
    "image_size": (int, "resize images to this side while reading them"),
    "networks": (str, "networks to train, separated by commas"),
    "variants": (str, "variants to train, separated by commas"),
    "rates": (str, "learning rates to try, separated by commas"),
    "weights": (str, "a file of VGG-16 weights, in place of torchvision's"),
    "precision": (str, "auto, float32 or bfloat16"),
    "device": (str, "auto, cpu, mps, cuda or cuda:N"),
    "backend": (str, "local or ray"),
    "workers": (int, "CPU trials at a time; 0 is one per core"),
    "trials_per_gpu": (int, "trials that share each GPU's process"),
    "minutes": (float, "stop after this long; run again to go on"),
}
_OF_A_RUN = ("device", "backend", "workers", "trials_per_gpu", "minutes", "images")


@dataclass(frozen=True)
class Plan:
    """The values that an experiment is run with. What they mean is up to the experiment."""

    data: Data
    recipe: Recipe
    width: float = 1
    seeds: Sequence[int] = (0,)
    variants: Sequence[str] = ()
    networks: Sequence[str] = ()
    datasets: Sequence[str] = ()  # for a table with several; each takes the place of data's name
    rates: Sequence[float] | Mapping[str, Sequence[float]] = ()  # for all, or by variant
    beyond: Mapping[str, tuple[float, float]] | None = None  # see `tune`
    weights: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)  # whatever else the experiment needs

    @property
    def rates_by_variant(self) -> dict[str, Sequence[float]]:
        """As `tune` takes them. A variant that has none gets the recipe's rate."""
        rates = self.rates
        by_name = rates if isinstance(rates, Mapping) else dict.fromkeys(self.variants, rates)
        return {name: by_name.get(name) or [self.recipe.rate] for name in self.variants}


def _number(name: str, given: Any, kind: type) -> Any:
    try:
        value = math.nan if isinstance(given, bool) else float(given)
    except (TypeError, ValueError):
        value = math.nan
    if not 0 <= value < 2**31 or (kind is int and not value.is_integer()):
        what = "a whole number" if kind is int else "a number"
        raise SettingsError(f"{name}={given!r} is not valid. Allowed: {what}, 0 or more.")
    return kind(value)


def parsed(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set, each in its own kind: papermill and argparse may deliver text."""
    values = {}
    for name, (kind, _) in PARAMETERS.items():
        if (value := parameters.get(name)) is None or value == "":
            continue
        if kind is str:
            value = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        elif not (value := _number(name, value, kind)) and name not in ("seed", "trials_per_gpu"):
            continue  # 0 leaves it to the profile
        values[name] = value
    return values


def _entries(text: str) -> list[str]:
    return list(dict.fromkeys(entry.strip() for entry in text.split(",") if entry.strip()))


def _spelled(name: str, text: str, allowed: Iterable[str]) -> list[str]:
    spelling = {entry.lower(): entry for entry in allowed}
    given = [entry.lstrip("+") for entry in _entries(text)]
    for entry in given or [text]:
        if entry.lower() not in spelling:
            raise SettingsError(f"{name} has {entry!r}. {choices(entry, spelling.values())}")
    return list(dict.fromkeys(spelling[entry.lower()] for entry in given))


def changed(plan: Plan, values: Mapping[str, Any], profiles: Iterable[Plan] = ()) -> Plan:
    """`plan` under `parsed` parameters, which may name any variant or network of `profiles`."""

    def picked(**names: str) -> dict[str, Any]:
        return {target: values[name] for target, name in names.items() if name in values}

    data = picked(name="dataset", train="images", validation="validation", image_size="image_size")
    changes = picked(width="width", weights="weights")
    if "dataset" in values and values["dataset"] != plan.data.name:
        data["stand_in"] = False
    if "dataset" in values and plan.datasets:
        is_path = Path(values["dataset"]).expanduser().exists()
        changes["datasets"] = [values["dataset"]] if is_path else _entries(values["dataset"])
    if "seed" in values or "trials" in values:
        first = values.get("seed", plan.seeds[0])
        changes["seeds"] = range(first, first + values.get("trials", len(plan.seeds)))
    for name in {"variants", "networks"} & set(values):
        allowed = (entry for profile in (plan, *profiles) for entry in getattr(profile, name))
        changes[name] = _spelled(name, values[name], allowed)
    if "rates" in values:
        rates = sorted({_number("rates", rate, float) for rate in _entries(values["rates"])})
        if not rates or 0 in rates:
            raise SettingsError("rates must be above 0, as in 0.01,0.03.")
        changes |= {"rates": rates, "beyond": None}
    recipe = picked(epochs="epochs", precision="precision")
    return replace(
        plan, data=replace(plan.data, **data), recipe=replace(plan.recipe, **recipe), **changes
    )


def plan_for(profiles: Mapping[str, Plan], values: Mapping[str, Any]) -> Plan:
    profile = check_choice("profile", values.get("profile", "quick"), profiles)
    return changed(profiles[profile], values, profiles.values())


def runner_for(values: Mapping[str, Any], **options: Any) -> Any:
    from paperlib.runs.run import Runner  # torch loads only once the values are valid

    return Runner(**{name: values[name] for name in _OF_A_RUN if name in values} | options)


def choose(
    profiles: Mapping[str, Plan], parameters: Mapping[str, Any], run: str | None = None
) -> tuple[Plan, Any]:
    """The plan that `parameters` ask for, and a function that trains trials as they ask.

    A notebook passes its globals(). Trials with your own code are reused only under a `run` name.
    """
    values = parsed(parameters)
    # nbval can't pass parameters. papermill drops this variable when it is given a profile.
    if os.environ.get("PAPERLIB_SMOKE") and values.get("profile", "quick") == "quick":
        values["profile"] = "smoke"
    return plan_for(profiles, values), runner_for(values, run=run, announce=True)
