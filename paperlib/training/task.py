"""What the trainer needs to know about a learning problem."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from paperlib.training.spec import Spec


@dataclass(frozen=True)
class Evaluation:
    score: float  # in percent; higher is better
    loss: float | None = None
    wrong: dict[str, list[int]] | None = None  # "indices" and "predictions"


class Task(ABC):
    metric: str
    fixed_shapes = False  # True if every step has the same shapes and can be a CUDA graph

    def __init__(self, spec: Spec, sizes: dict[str, int], device: torch.device) -> None:
        self.spec, self.sizes, self.device = spec, sizes, device

    @abstractmethod
    def build_model(self) -> nn.Module:
        """A new model, on the CPU."""

    @abstractmethod
    def loss(self, model: nn.Module, indices: Tensor) -> Tensor:
        """The mean loss on those training examples, augmented."""

    @abstractmethod
    def batches(self, part: str, limit: int | None = None) -> Iterator[Tensor]:
        """The model's inputs for the first `limit` examples of a part, unaugmented."""

    @abstractmethod
    def evaluate(self, model: nn.Module, part: str) -> Evaluation:
        """Score a model that is in evaluation mode."""
