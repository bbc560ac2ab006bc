"""The full-size study of docs/study.md: the `cpu` trials of several experiments, in order."""

from collections.abc import Callable
from dataclasses import replace

from paperlib.experiments import hfc, sb_cifar, sb_mnist
from paperlib.experiments.settings import Settings
from paperlib.runs.cost import usual_step_seconds
from paperlib.runs.spec import Spec
from paperlib.runs.trial import Trial

STAGES: dict[str, Callable[[Settings], list[Trial]]] = {
    "MLP3 on MNIST": lambda settings: sb_mnist.table1(replace(settings, dataset="mnist")),
    "HFC for 20 epochs": hfc.merges,
    "1% of CIFAR-10": sb_cifar.table3,
    "branch similarity": sb_mnist.figure4,
    "a pretrained block": sb_cifar.pretrained,
    "all of CIFAR-10": lambda settings: sb_cifar.table2(settings) + sb_cifar.figure5(settings),
    "Fashion-MNIST": lambda settings: sb_mnist.table1(replace(settings, dataset="fashion-mnist")),
}


def by_stage(settings: Settings) -> dict[str, list[Trial]]:
    numbered = {str(number): name for number, name in enumerate(STAGES, 1)}
    return {
        f"{number} {numbered[number]}": STAGES[numbered[number]](replace(settings, profile="cpu"))
        for number in settings.chosen("stages", numbered)
    }


def every_stage(settings: Settings) -> list[Trial]:
    return [trial for trials in by_stage(settings).values() for trial in trials]


def usual_seconds(spec: Spec) -> float:
    """About what a trial of the study takes one core in bfloat16. float32 takes twice that."""
    data, recipe = spec.data, spec.recipe
    images = data.train or (50_000 if spec.network == "cifar_cnn" else 60_000) - data.validation
    return usual_step_seconds(spec) * (images // recipe.batch) * recipe.epochs
