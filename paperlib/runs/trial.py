"""A spec, with its place in an experiment."""

from dataclasses import dataclass
from typing import Any

from paperlib.training.spec import Spec


@dataclass(frozen=True)
class Trial:
    spec: Spec
    labels: dict[str, Any]  # its row and column in a table; "variant" is what is compared

    def __str__(self) -> str:
        shown = [str(value) for value in self.labels.values() if not isinstance(value, bool)]
        return f"{' '.join(shown)}, seed {self.spec.seed}"
