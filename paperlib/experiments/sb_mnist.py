"""The SB paper's trials on MNIST and Fashion-MNIST (section 4.1)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from paperlib.data.selection import Data
from paperlib.experiments.settings import Scale, Settings
from paperlib.runs.trial import Trial
from paperlib.training.spec import Recipe, Spec

DATASETS = ("mnist", "fashion-mnist")
NETWORKS = ("mlp3", "mlp5", "cnn")
VARIANTS = ("baseline", "DO", "BN", "DO+BN", "SB", "SB+DO", "SB+BN")
MAXOUT = ("DO+Maxout", "SB+Maxout")
RATES = (0.01, 0.03, 0.1)
SHARED_RATE = 0.03  # the best of RATES on validation, averaged over the recorded MLP3 variants
VALIDATION = 5000

TABLE1_SCALES = {
    "smoke": Scale(width=1 / 16, images=1024, epochs=2, trials=1, test=500),
    "quick": Scale(width=0.25, images=5000, epochs=10, trials=1),
    "cpu": Scale(width=0.25, images=10_000, epochs=15, trials=3),
    "paper": Scale(width=1, images=0, epochs=100, trials=5),
}
OTHER_CELLS_ON_CPU = Scale(width=0.25, images=5000, epochs=8, trials=1)
FIGURE4_SCALES = {  # five new SB layers stay at chance for several hundred steps
    "smoke": Scale(width=1 / 16, images=512, epochs=2, trials=1, test=500),
    "quick": Scale(width=0.25, images=10_000, epochs=30, trials=1),
    "cpu": Scale(width=1, images=10_000, epochs=20, trials=1),
    "paper": Scale(width=1, images=0, epochs=100, trials=5),
}


def sgd(rate: float, scale: Scale) -> Recipe:
    return Recipe("sgd", rate, "cosine", scale.epochs, batch=128, standardize=True)


def at_each_rate(
    spec: Spec, labels: dict[str, str], rates: Sequence[float], seeds: range, sweep: bool
) -> Iterator[Trial]:
    """Repeat `spec` for each rate and seed, with validation scores if there is a rate to choose.

    A trial on part of the training set holds out other images for free. One on all of it can't,
    so each rate gets one more trial, which is used for choosing and is not reported.
    """
    for rate in rates:
        rated = replace(spec, recipe=replace(spec.recipe, rate=rate))
        held_out = (
            replace(rated, data=replace(spec.data, validation=VALIDATION)) if sweep else rated
        )
        if sweep and not spec.data.train:
            yield Trial(
                replace(held_out, seed=seeds[0]), labels | {"rate": rate, "reported": False}
            )
        for seed in seeds:
            reported = replace(held_out if spec.data.train else rated, seed=seed)
            yield Trial(reported, labels | {"rate": rate, "reported": True})


def _datasets(settings: Settings, default: Sequence[str]) -> list[str]:
    if settings.dataset and Path(settings.dataset).expanduser().exists():
        return [settings.dataset]
    return [name.strip() for name in settings.dataset.split(",") if name.strip()] or list(default)


def table1(settings: Settings) -> list[Trial]:
    whole = settings.profile in ("cpu", "paper")
    datasets = _datasets(settings, DATASETS if whole else DATASETS[:1])
    networks = settings.chosen("networks", NETWORKS, NETWORKS if whole else NETWORKS[:1])
    trials: list[Trial] = []
    for dataset, network in product(datasets, networks):
        headline = (dataset, network) == ("mnist", "mlp3")
        reduced = settings.profile == "cpu" and not headline
        scale = settings.scale({"cpu": OTHER_CELLS_ON_CPU} if reduced else TABLE1_SCALES)
        usual = VARIANTS + MAXOUT if headline and whole else VARIANTS
        rates = settings.chosen_rates([SHARED_RATE] if reduced else RATES)
        for variant in settings.chosen("variants", VARIANTS + MAXOUT, usual):
            spec = Spec(
                Data(dataset, scale.images, scale.test),
                network,
                {"variant": variant, "width": scale.width},
                sgd(SHARED_RATE, scale),
                probes=("activations",) if headline else (),
            )
            labels = {"dataset": dataset, "network": network, "variant": variant}
            trials += at_each_rate(spec, labels, rates, settings.seeds(scale), sweep=True)
    return trials


def _mlp3_trials(settings: Settings, variants: str) -> list[Trial]:
    part = replace(settings, dataset="mnist", networks="mlp3", variants=variants)
    return [trial for trial in table1(part) if trial.labels["reported"]]


def figure2(settings: Settings) -> list[Trial]:
    return _mlp3_trials(settings, "DO,SB,DO+BN,SB+BN")


def figure3(settings: Settings) -> list[Trial]:
    return _mlp3_trials(settings, "baseline,DO,SB,SB+DO")


def figure4(settings: Settings) -> list[Trial]:
    """MLP5 with branches in every layer, and its baseline, at three sizes."""
    scale = settings.scale(FIGURE4_SCALES)
    trials = []
    for seed, units, variant in product(settings.seeds(scale), (1024, 256, 64), ("SB", "baseline")):
        options = {"variant": variant, "width": scale.width * units / 1024, "every_layer": True}
        data = Data("mnist", scale.images, scale.test)
        probes = ("branch_similarity",) if variant == "SB" else ()
        spec = Spec(data, "mlp5", options, sgd(SHARED_RATE, scale), seed, probes)
        trials.append(
            Trial(spec, {"units": max(1, round(units * scale.width)), "variant": variant})
        )
    return trials
