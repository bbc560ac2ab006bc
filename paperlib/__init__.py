"""A reproducible companion to the HFC and StochasticBranch papers.

The core needs only torch, NumPy and safetensors:

    hfc.network, hfc.augment   the HFC network and its augmentation
    sb.layers                  the SB layer, with sb.masks, sb.param_groups and sb.stand_in
    training                   the trainer, with its recipe, step and task

Everything else is tooling, which the core never imports.

The names in `__all__` are the public interface. They load on first use, so that the command line
starts quickly and the layers bring in nothing but torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paperlib.comparing.compare import compare as compare
    from paperlib.comparing.fit import fit as fit
    from paperlib.data.load import load_dataset as load_dataset
    from paperlib.data.selection import Data as Data
    from paperlib.hfc.augment import augment_digits as augment_digits
    from paperlib.hfc.digit import prepare_digit as prepare_digit
    from paperlib.hfc.ensembles import search_ensembles as search_ensembles
    from paperlib.hfc.network import FilterCapsules as FilterCapsules
    from paperlib.hfc.network import HFCNet as HFCNet
    from paperlib.notebook.cells import experiment_of as experiment_of
    from paperlib.notebook.plan import Plan as Plan
    from paperlib.notebook.plan import choose as choose
    from paperlib.runs.rows import our_rows as our_rows
    from paperlib.runs.rows import recorded as recorded
    from paperlib.runs.runner import run as run
    from paperlib.runs.trial import Net as Net
    from paperlib.runs.trial import Trial as Trial
    from paperlib.runs.tune import best_rates as best_rates
    from paperlib.runs.tune import tune as tune
    from paperlib.sb.convert import add_branches as add_branches
    from paperlib.sb.convert import collapse as collapse
    from paperlib.sb.layers import SBConv2d as SBConv2d
    from paperlib.sb.layers import SBLinear as SBLinear
    from paperlib.sb.measuring import branch_similarity as branch_similarity
    from paperlib.sb.measuring import neuron_statistics as neuron_statistics
    from paperlib.sb.param_groups import branch_param_groups as branch_param_groups
    from paperlib.training.recipe import Recipe as Recipe
    from paperlib.training.standardized import Standardized as Standardized

__version__ = "0.3.0"

_HOMES = {
    "Data": "data.selection",
    "FilterCapsules": "hfc.network",
    "HFCNet": "hfc.network",
    "Net": "runs.trial",
    "Plan": "notebook.plan",
    "Recipe": "training.recipe",
    "SBConv2d": "sb.layers",
    "SBLinear": "sb.layers",
    "Standardized": "training.standardized",
    "Trial": "runs.trial",
    "add_branches": "sb.convert",
    "augment_digits": "hfc.augment",
    "best_rates": "runs.tune",
    "branch_param_groups": "sb.param_groups",
    "branch_similarity": "sb.measuring",
    "choose": "notebook.plan",
    "collapse": "sb.convert",
    "compare": "comparing.compare",
    "experiment_of": "notebook.cells",
    "fit": "comparing.fit",
    "load_dataset": "data.load",
    "neuron_statistics": "sb.measuring",
    "our_rows": "runs.rows",
    "prepare_digit": "hfc.digit",
    "recorded": "runs.rows",
    "run": "runs.runner",
    "search_ensembles": "hfc.ensembles",
    "tune": "runs.tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'paperlib' has no attribute {name!r}")
    return getattr(import_module(f"paperlib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
