"""A spec, with its place in an experiment."""

from dataclasses import dataclass
from typing import Any

from paperlib.training.spec import Spec


@dataclass(frozen=True)
class Trial:
    spec: Spec
    labels: dict[str, Any]  # its row and column in a table; "variant" is what is compared

    @property
    def cell(self) -> str:
        """What the trial shares with its repeats, in words."""
        shown = [str(value) for name, value in self.labels.items() if name != "reported"]
        tuning = [] if self.labels.get("reported", True) else ["for validation"]
        return " ".join([*dict.fromkeys([self.spec.data.name, self.spec.network, *shown]), *tuning])

    def __str__(self) -> str:
        return f"{self.cell}, seed {self.spec.seed}"
