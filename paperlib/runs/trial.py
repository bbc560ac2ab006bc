"""What a trial is, and what it is called.

Fields at their defaults stay out of a trial's name, so a new field orphans no record. For the same
reason a default must never change.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from paperlib.data.selection import Data
from paperlib.errors import SettingsError
from paperlib.training.recipe import Recipe

_ALWAYS_NAMED = ("optimizer", "rate", "schedule", "epochs", "batch")
_NEVER_NAMED = ("checksum", "image_size", "complete", "stand_in", "branch_step")


@dataclass(frozen=True)
class Net:
    """One of the papers' networks, as plain data. `weights` is a file of VGG-16's, for VOC."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)
    weights: str = ""


@dataclass(frozen=True, eq=False)
class Trial:
    model: Net | Callable[[], Any]  # or any function that makes an nn.Module
    data: Data
    recipe: Recipe
    seed: int = 0
    probes: tuple[str, ...] = ()  # measurements beside the scores; see training.probes
    labels: Mapping[str, Any] = field(default_factory=dict)  # become columns of its row

    def __post_init__(self) -> None:
        if not isinstance(self.data, Data) or not isinstance(self.recipe, Recipe):
            raise SettingsError('Give Trial a model, Data("name or path") and Recipe(), in order.')
        if not hasattr(self.seed, "__index__") or self.seed < 0:
            raise SettingsError(f"seed={self.seed!r} is not valid. Allowed: 0, 1, 2 and so on.")
        object.__setattr__(self, "seed", int(self.seed))

    @property
    def net(self) -> Net:
        return self.model if isinstance(self.model, Net) else Net("model")

    @property
    def is_own(self) -> bool:
        """Whether it runs code from outside the package, which no name can vouch for."""
        return not isinstance(self.model, Net) or any(map(callable, vars(self.recipe).values()))

    @property
    def _names_branches(self) -> bool:
        options = self.net.options
        return "SB" in options.get("variant", "") or "stochastic_branch" in options.values()

    @property
    def takes_corrected_rates(self) -> bool:
        """Whether `branch_step` may lower some of its rates. A user's model may have SB layers."""
        may_have_branches = self._names_branches or not isinstance(self.model, Net)
        return self.recipe.branch_step == "plain" and may_have_branches

    @property
    def variant(self) -> Any:
        return self.labels.get("variant", self.net.options.get("variant", self.net.name))

    def spec(self, defaults: bool = True) -> dict[str, Any]:
        """As a record holds it."""
        spec = {"data": self.data, "network": self.net.name, "options": self.net.options}
        spec |= {"recipe": self.recipe, "version": 1}
        if defaults or self.probes:
            spec["probes"] = self.probes
        return plain(spec | ({"seed": self.seed} if defaults else {}), defaults)

    @property
    def design(self) -> str:
        """Names what its repeats share: all but the seed, the code and the copy of the data."""
        spec = self.spec(defaults=False)
        if self.recipe.branch_step != "paper" and (self._names_branches or self.is_own):
            spec["recipe"]["branch_step"] = self.recipe.branch_step
        return f"{self.net.name}-{digest(spec)[:12]}"

    def key(self, edition: str = "") -> str:
        """Names its files, once its data is loaded. `edition` stands for its code."""
        return f"{self.design}{edition and '_'}{edition}-{self.data.checksum[:8]}-{self.seed}"

    @property
    def label(self) -> str:
        """In words, what its seeds share."""
        words = map(str, [self.data.name, self.net.name, self.variant, *self.labels.values()])
        return f"{' '.join(dict.fromkeys(words))} at rate {self.recipe.rate:g}"

    def __str__(self) -> str:
        return f"{self.label}, seed {self.seed}"


def digest(value: Any) -> str:
    """Of plain data, whatever the order of its keys, and with 1.0 the same as 1."""
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()


def plain(value: Any, defaults: bool = True) -> Any:
    """As JSON holds it. Without `defaults`, only the fields that go into a name."""
    if isinstance(value, float):  # first, since a record is mostly numbers
        return int(value) if value.is_integer() else value
    if isinstance(value, int | str):
        return value
    if callable(value):
        return "function"
    if is_dataclass(value):
        value = {
            part.name: getattr(value, part.name)
            for part in fields(value)
            if defaults
            or part.name in _ALWAYS_NAMED
            or (part.name not in _NEVER_NAMED and getattr(value, part.name) != part.default)
        }
    if isinstance(value, Mapping):
        return {name: plain(item, defaults) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, defaults) for item in value]
    return plain(value.tolist()) if hasattr(value, "tolist") else value  # NumPy's numbers
