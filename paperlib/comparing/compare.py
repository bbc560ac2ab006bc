"""Does one model beat another? The papers' protocol, for any models."""

import shutil
import signal
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor, nn

from paperlib.comparing import bootstrap
from paperlib.comparing.comparison import Comparison
from paperlib.comparing.examples import as_dataset
from paperlib.data.selection import Data
from paperlib.errors import Interrupted, PaperlibError, SettingsError, StoreError, check_choice
from paperlib.interrupts import on_interrupt
from paperlib.runs.record import Record, score
from paperlib.runs.run import Runner
from paperlib.runs.trainers import OUTPUTS
from paperlib.runs.trial import Trial
from paperlib.runs.tune import best_rates, for_search
from paperlib.training.checkpoint import load_state
from paperlib.training.heap import reusing_memory
from paperlib.training.pairing import Paired
from paperlib.training.randomness import Lane
from paperlib.training.recipe import Recipe, as_recipe
from paperlib.training.standardized import Standardized
from paperlib.training.task import MakeModel
from paperlib.training.trainer import own_model


def _recipes(models: Mapping[str, MakeModel], given: Any, metric: Any) -> dict[str, Recipe]:
    if not isinstance(given, Mapping):
        given = dict.fromkeys(models, given)
    if set(given) != set(models):
        raise SettingsError(f"recipe must be a Recipe, or map each of {list(models)} to one.")
    recipes = {name: as_recipe(given[name], metric) for name in models}
    if len({id(recipe.metric) for recipe in recipes.values()}) > 1:
        raise SettingsError("The variants must share one metric. Give it to compare.")
    return recipes


def _train(
    runner: Runner, variants: dict[str, Trial], seeds: range, rates: list[float]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of the rate search, and of the trials that are reported.

    Each seed chooses on held-out rows of its own. One choice for all would move them all alike,
    and no interval would show it.
    """

    def trial(variant: str, rate: float, seed: int) -> Trial:
        first = variants[variant]
        return replace(first, recipe=replace(first.recipe, rate=rate), seed=seed)

    tries = product(seeds, variants, rates if len(rates) > 1 else [])
    held_out = [for_search(trial(variant, rate, seed)) for seed, variant, rate in tries]
    searched = runner(replace(t, data=replace(t.data, redrawn=True)) for t in held_out)
    wanted = []
    for seed in seeds:
        best = best_rates(searched[searched.seed == seed])
        for variant, first in variants.items():
            given = rates[0] if rates else first.recipe.rate
            wanted.append(trial(variant, best.get(variant, given), seed))
    return searched, runner(wanted)


@contextmanager
def _telling_how_to_go_on(runner: Runner) -> Iterator[None]:
    advice = f'To go on from the trials so far, call it again with run="{runner.name}".'
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(advice) from None
    except Exception as error:
        if runner.run or runner.name in str(error):
            raise
        if isinstance(error, PaperlibError):  # Jupyter shows these without their notes
            error.args = (f"{error}\n{advice}",)
        else:
            error.add_note(advice)
        raise


def _read(path: Path) -> dict[str, Tensor]:
    if not path.exists():
        raise StoreError(f"{path} is gone. To train anew, give the run another name.")
    return safetensors.torch.load(path.read_bytes())


def compare(
    models: Mapping[str, MakeModel],
    data: Any,
    recipe: Recipe | Mapping[str, Recipe] | None = None,
    seeds: int = 5,
    rates: Sequence[float] | None = None,
    *,
    reference: str | None = None,
    metric: Callable[..., Any] | None = None,
    device: str | torch.device = "auto",
    workers: int | None = None,
    output: str | Path | None = None,
    run: str | None = None,
) -> Comparison:
    """Train each of `models` under the same seeds, and compare their test scores.

    With several `rates`, each seed of each variant chooses one on held-out training examples.
    Differences are from `reference`, by default the first variant. `workers` processes train at
    once; 0 is one per core. Every call trains anew, unless it names a `run` to go on with.
    """
    if not isinstance(models, Mapping) or not models or not all(isinstance(n, str) for n in models):
        raise SettingsError('models must map names to functions, as in {"plain": make_model}.')
    if not isinstance(seeds, Integral) or seeds < 1:
        raise SettingsError(f"seeds={seeds!r} is not valid. Allowed: a whole number, 1 or more.")
    reference = check_choice("reference", reference or next(iter(models)), models)
    models = dict(models)
    recipes = _recipes(models, recipe, metric)
    given: Any = [] if rates is None else rates if hasattr(rates, "__len__") else [rates]
    grid = sorted({Recipe(rate=rate).rate for rate in given})
    dataset = as_dataset(data, all(own.takes_any_targets for own in recipes.values()))
    if len(grid) > 1 and len(dataset.train_labels) < 10:
        raise SettingsError("Too few training examples to hold any out. Give one rate.")
    whole = Data(dataset.name, stratified=True)
    variants = {
        name: Trial(models[name], whole, own, probes=("weights",), labels={"variant": name})
        for name, own in recipes.items()
    }
    datasets = {dataset.name: dataset}
    runner = Runner(str(device), workers=workers, output=output, run=run, datasets=datasets)
    metric = recipes[reference].metric
    targets = dataset.test_labels
    scorer = metric and Paired(metric, dataset.train_labels)
    weights: dict[str, Path] = {}  # by key

    @torch.no_grad()
    def draws(record: Record, reused: bool) -> np.ndarray | None:
        if record["diverged"]:
            return None
        weights[record["key"]] = runner.store.weights_path(record["key"])
        if not scorer:
            wrong = record["wrong"][str(record["epochs"]["final"])]["indices"]
            return bootstrap.accuracy_draws(wrong, len(targets))
        outputs = _read(weights[record["key"]])[OUTPUTS]
        now = float(scorer(outputs.clone(), targets))
        if reused and not np.isclose(now, score(record), atol=0, equal_nan=True):
            raise SettingsError(f"run={run!r} was scored by another metric. Give another name.")
        return bootstrap.metric_draws(scorer, outputs, targets)

    def load(variant: str, record: Record) -> nn.Module:
        with (lane := Lane(torch.device("cpu"), record["spec"]["seed"])).entered():
            lane.seed_python(step=0)
            model = own_model(models[variant]).cpu()
        model = Standardized(model) if recipes[variant].standardize else model
        state = _read(weights[record["key"]])
        state.pop(OUTPUTS, None)
        load_state(model, state)
        return model.eval()

    with _telling_how_to_go_on(runner):
        with closing(runner), reusing_memory():
            searched, trials = _train(runner, variants, range(1, seeds + 1), grid)
        trials["draws"] = pd.Series(map(draws, trials.record, trials.reused), dtype=object)
        comparison = Comparison(trials, searched, reference, dataset.labels, load)
        if not run:  # its weights last only as long as the result
            folder = Path(tempfile.mkdtemp(prefix="unnamed-", dir=runner.store.root))
            weakref.finalize(load, shutil.rmtree, folder, ignore_errors=True)
            with on_interrupt(signal.SIG_IGN):  # with half of them moved, it could not go on
                for key, path in weights.items():
                    weights[key] = path.rename(folder / path.name)
    return comparison
