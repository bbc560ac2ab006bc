"""The SB paper's trials on CIFAR-10 and CIFAR-100 (section 4.2)."""

from dataclasses import replace
from itertools import product
from typing import Any

from paperlib.data.selection import Data
from paperlib.experiments.sb_mnist import RATES, SHARED_RATE, VARIANTS, at_each_rate, sgd
from paperlib.experiments.settings import Scale, Settings
from paperlib.runs.trial import Trial
from paperlib.training.spec import Recipe, Spec

TABLE2_SCALES = {
    "smoke": Scale(width=1 / 16, images=512, epochs=2, trials=1, test=240),
    "quick": Scale(width=0.125, images=10_000, epochs=3, trials=1),
    "cpu": Scale(width=0.125, images=10_000, epochs=20, trials=1),
    "paper": Scale(width=1, images=0, epochs=164, trials=5),
}
TABLE3_SCALES = {
    "smoke": Scale(width=1 / 16, images=200, epochs=4, trials=1, test=240),
    "quick": Scale(width=0.125, images=500, epochs=80, trials=1),
    "cpu": Scale(width=0.125, images=500, epochs=80, trials=3),
    "paper": Scale(width=1, images=500, epochs=1000, trials=5),
}
TABLE4_SCALES = {
    "smoke": Scale(width=1 / 16, images=128, epochs=1, trials=1, test=120),
    "quick": Scale(width=0.25, images=5000, epochs=3, trials=1, test=2000),
    "cpu": Scale(width=0.25, images=5000, epochs=8, trials=1, test=2000),
    "paper": Scale(width=1, images=0, epochs=164, trials=5),
}
BLOCKS_PER_STAGE = {"smoke": 1, "quick": 3, "cpu": 3, "paper": 18}


def _recipe(scale: Scale) -> Recipe:
    return replace(sgd(SHARED_RATE, scale), weight_decay=1e-4, augment=("crop_and_flip",))


def _cnn_trials(
    settings: Settings,
    scale: Scale,
    variants: dict[str, dict[str, Any]],
    recipe: Recipe,
    balanced: bool = False,
) -> list[Trial]:
    rates = settings.chosen_rates(RATES if settings.profile == "paper" else [SHARED_RATE])
    data = Data(settings.dataset or "cifar10", scale.images, scale.test, balanced=balanced)
    trials: list[Trial] = []
    for variant in settings.chosen("variants", variants):
        spec = Spec(data, "cifar_cnn", {"width": scale.width} | variants[variant], recipe)
        trials += at_each_rate(
            spec, {"variant": variant}, rates, settings.seeds(scale), len(rates) > 1
        )
    return trials


def table2(settings: Settings) -> list[Trial]:
    scale = settings.scale(TABLE2_SCALES)
    recipe = replace(_recipe(scale), evaluate_every=3)
    return _cnn_trials(settings, scale, {name: {"variant": name} for name in VARIANTS}, recipe)


def table3(settings: Settings) -> list[Trial]:
    """1% of the training images. Batches of 100 use all 500 in every epoch."""
    scale = settings.scale(TABLE3_SCALES)
    recipe = replace(_recipe(scale), batch=100, evaluate_every=100)
    variants = {name: {"variant": name} for name in ("baseline", "DO", "SB", "SB+DO")}
    return _cnn_trials(settings, scale, variants, recipe, balanced=True)


def figure5(settings: Settings) -> list[Trial]:
    """Branches in the first dense layer only."""
    scale = settings.scale(TABLE2_SCALES)
    variants = {str(count): {"variant": "SB", "branches": (count, 0)} for count in (2, 4, 8)}
    one_rate = replace(settings, rates=str(SHARED_RATE))
    return _cnn_trials(one_rate, scale, variants, _recipe(scale))


def table4(settings: Settings) -> list[Trial]:
    """With the recipe of the first author's public CIFAR code."""
    scale = settings.scale(TABLE4_SCALES)
    recipe = replace(
        _recipe(scale), rate=0.1, schedule="steps", drops=(81 / 164, 122 / 164), evaluate_every=4
    )
    data = Data(settings.dataset or "cifar100", scale.images, scale.test)
    networks = settings.chosen("networks", ["resnet", "mobilenet"])
    variants = settings.chosen("variants", ["baseline", "DO", "SB"])
    trials = []
    for seed, network, variant in product(settings.seeds(scale), networks, variants):
        options = {"variant": variant, "width": scale.width}
        if network == "resnet":
            options["blocks"] = BLOCKS_PER_STAGE[settings.profile]
        trials.append(
            Trial(
                Spec(data, network, options, recipe, seed), {"network": network, "variant": variant}
            )
        )
    return trials
