"""Every experiment by name. Each is also a notebook's, except full_width, pretrained and study."""

from collections.abc import Callable
from dataclasses import dataclass, fields

from paperlib.errors import SettingsError, choices
from paperlib.experiments import hfc, sb_cifar, sb_mnist, sb_voc, study
from paperlib.experiments.settings import Settings
from paperlib.runs.search import expand
from paperlib.runs.trial import Trial

_OPTIONAL = (
    "stages",
    "validation",
    "dataset",
    "image_size",
    "networks",
    "variants",
    "rates",
    "weights",
)


@dataclass(frozen=True)
class Experiment:
    plan: Callable[[Settings], list[Trial]]
    takes: tuple[str, ...] = ()  # which of the optional settings it uses


_MERGES = Experiment(hfc.merges)
EXPERIMENTS = {
    "table2": Experiment(hfc.merges, ("validation", "dataset", "image_size", "variants")),
    "table3": _MERGES,
    "fig3_4_curves": _MERGES,
    "fig5_troublesome_digits": _MERGES,
    "fig6_7_branch_weights": _MERGES,
    "table4_5": _MERGES,
    "full_width": Experiment(hfc.full_width, ("variants",)),
    "sb_table1": Experiment(
        sb_mnist.table1, ("dataset", "image_size", "networks", "variants", "rates")
    ),
    "sb_fig2_vsr": Experiment(sb_mnist.figure2, ("rates",)),
    "sb_fig3_dead_neurons": Experiment(sb_mnist.figure3, ("rates",)),
    "sb_fig4_branch_similarity": Experiment(sb_mnist.figure4),
    "sb_table2": Experiment(sb_cifar.table2, ("dataset", "image_size", "variants", "rates")),
    "sb_table3": Experiment(sb_cifar.table3, ("dataset", "image_size", "variants", "rates")),
    "sb_fig5_branch_count": Experiment(
        sb_cifar.figure5,
        (
            "dataset",
            "image_size",
        ),
    ),
    "sb_table4": Experiment(sb_cifar.table4, ("dataset", "image_size", "networks", "variants")),
    "sb_table5": Experiment(sb_voc.table5, ("dataset", "variants", "weights")),
    "sb_table6": Experiment(sb_voc.table6, ("dataset", "variants", "weights")),
    "sb_table7": Experiment(sb_voc.table7, ("dataset", "variants", "weights")),
    "pretrained": Experiment(sb_cifar.pretrained, ("variants", "rates")),
    "study": Experiment(study.every_stage, ("stages",)),
    "beyond": Experiment(hfc.beyond, ("variants",)),
}


def parameters(name: str) -> list[str]:
    """The settings that an experiment uses."""
    unused = set(_OPTIONAL) - set(EXPERIMENTS[name].takes)
    return [setting.name for setting in fields(Settings) if setting.name not in unused]


def plan(name: str, settings: Settings) -> list[Trial]:
    if name not in EXPERIMENTS:
        raise SettingsError(f"There is no experiment {name!r}. {choices(name, EXPERIMENTS)}")
    for setting in _OPTIONAL:
        if getattr(settings, setting) and setting not in EXPERIMENTS[name].takes:
            raise SettingsError(
                f"{name} does not use {setting}. It uses: {', '.join(parameters(name))}."
            )
    return EXPERIMENTS[name].plan(settings)


def in_study(name: str) -> bool:
    designs = {trial.spec.design for trial in study.every_stage(Settings())}
    return any(trial.spec.design in designs for trial in plan(name, Settings("cpu")))


def how_to_run(name: str) -> str:
    """The command that trains an experiment at full size, and its cost."""
    ours = plan(name, Settings("cpu"))
    profile = "cpu" if in_study(name) else "paper"
    trials = expand(plan(name, Settings(profile)), lambda _: None)
    specs = {trial.spec.key: trial.spec for trial in trials}.values()
    cost = f"of up to {max(spec.recipe.epochs for spec in specs)} epochs, on a GPU"
    if profile == "cpu":
        hours = sum(map(study.usual_seconds, specs)) / 2 / 3600
        cost = f"in about {hours:.1f} hours on two cores with bfloat16, else at least twice that"
        if any(t.search and t.search.control and t.search.stretches for t in ours):
            cost += ". If its positive control fails, the schedule doubles, and so does the time"
    return f"`paperlib run {name} --profile {profile}` trains its {len(specs)} trials {cost}."
