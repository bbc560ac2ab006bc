"""What a worker is given, and what it gives back."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from paperlib.runs.edition import LOADED
from paperlib.runs.trial import Trial


@dataclass(frozen=True)
class Job:
    """A trial with all that it needs, so that it can run on a machine that shares no disk."""

    trial: Trial
    key: str
    parts: dict[str, Any]
    about_data: dict[str, Any]
    source: str = LOADED  # the hash of the code that named it
    pretrained: dict[str, torch.Tensor] | None = None
    precision: str = "auto"  # in place of the recipe's "auto"
    threads: int = 1
    graphs: bool = True  # whether the step may be a CUDA graph
    saved: bytes | None = None  # a checkpoint to go on from


class Finished(NamedTuple):
    record: dict[str, Any]
    weights: bytes | None
