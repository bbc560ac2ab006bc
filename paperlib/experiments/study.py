"""The full-size study of docs/study.md: the `cpu` trials of several experiments, in order."""

from collections.abc import Callable
from dataclasses import replace

from paperlib.experiments import hfc, sb_cifar, sb_mnist
from paperlib.experiments.settings import Settings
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
# For planning, until a trial has been timed: one core's seconds in bfloat16 for an epoch of 60,000
# images at width 1, without branches and with them. cifar_cnn's are scaled from half width.
_EPOCH_SECONDS = {
    "mlp3": (7, 49),
    "mlp5": (13, 97),
    "cnn": (16, 155),
    "hfc": (415, 415),
    "cifar_cnn": (580, 770),
    "resnet18_block": (145, 1380),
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
    variant, data = spec.options.get("variant", ""), spec.data
    images = data.train or (50_000 if spec.network == "cifar_cnn" else 60_000) - data.validation
    size = max(spec.options["width"] ** 2, 0.05) * (2 if "Maxout" in variant else 1)
    each = _EPOCH_SECONDS[spec.network]["SB" in variant] * size / 60_000
    return each * (images - images % spec.recipe.batch) * spec.recipe.epochs
