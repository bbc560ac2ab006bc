"""One training step: augmentation, forward, backward, optimizer and weight average."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from paperlib.errors import SettingsError, TrainingError
from paperlib.sb.param_groups import branch_param_groups
from paperlib.training.checkpoint import Groups, load_state, state_with_numbers
from paperlib.training.recipe import Recipe
from paperlib.training.task import Task

EAGER_STEPS_BEFORE_CAPTURE = 3  # cuDNN picks its kernels, and the optimizer makes its state
OPTIMIZERS: dict[str, Any] = {
    "sgd": partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}


class CaptureError(TrainingError):
    """It leaves torch's generator, allocator and stream mid-capture, so the process must end."""


def _groups(model: nn.Module, recipe: Recipe) -> list[dict[str, Any]]:
    """The optimizer's groups, in which "lr" is a share of the schedule's rate."""
    if recipe.branch_step == "plain":
        return branch_param_groups(model, 1.0, recipe.optimizer, weight_decay=recipe.weight_decay)
    return [{"params": list(model.parameters()), "lr": 1.0, "weight_decay": recipe.weight_decay}]


class Step:
    """Runs eagerly or, on CUDA, as a replayed graph.

    A graph freezes Python numbers, so all that changes between steps is written into tensors.
    """

    def __init__(
        self, task: Task, model: nn.Module, batch: int, precision: str, graphed: bool
    ) -> None:
        recipe, device = task.recipe, task.device
        self.task, self.model, self.graphed = task, model, graphed
        self.autocast = partial(
            torch.autocast,
            device.type,
            torch.bfloat16,
            enabled=precision == "bfloat16",
            cache_enabled=not graphed,  # a graph forbids the cache
        )
        self.average = copy.deepcopy(model).requires_grad_(False) if recipe.average else None
        self.indices = torch.zeros(batch, dtype=torch.long, device=device)
        self.decay = torch.zeros((), device=device)
        self.loss_sum = torch.zeros((), device=device)
        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        options: dict[str, Any] = {"fused": True}
        if not self.trained:
            raise SettingsError("The model has no parameter that requires a gradient.")
        if recipe.optimizer != "sgd":
            options["capturable"] = graphed
        self.optimizer = OPTIMIZERS[recipe.optimizer](_groups(model, recipe), **options)
        if recipe.optimizer == "sgd":  # when fused, it makes these only if all are missing
            for parameter in self.trained:
                self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self.shares = [group["lr"] for group in self.optimizer.param_groups]
        self.rate = torch.zeros(len(self.shares), device=device)  # each group's, for a graph
        self.graph: torch.cuda.CUDAGraph | None = None
        self.eager_steps = 0

    def __call__(self, indices: Tensor, rate: float, decay: float) -> None:
        self.indices.copy_(indices)
        self.decay.fill_(decay)
        for index, group in enumerate(self.optimizer.param_groups):
            own = rate * self.shares[index]
            group["lr"] = self.rate[index].fill_(own) if self.graphed else own
        if self.graphed and self.graph is None and self.eager_steps >= EAGER_STEPS_BEFORE_CAPTURE:
            self._capture()
        if self.graph is not None:
            self.graph.replay()
        else:
            self._compute()
            self.eager_steps += 1

    def _compute(self) -> None:
        self.optimizer.zero_grad()
        inputs, targets = self.task.examples(self.indices)
        with self.autocast():
            loss = self.task.loss(self.model, inputs, targets)
        loss.backward()
        self.optimizer.step()
        with torch.no_grad():
            self.loss_sum += loss
            if self.average is not None:
                live: list[Tensor] = list(self.model.parameters())
                averaged: list[Tensor] = list(self.average.parameters())
                gaps = torch._foreach_sub(live, averaged)
                torch._foreach_mul_(gaps, 1 - self.decay)
                torch._foreach_add_(averaged, gaps)

    def _capture(self) -> None:
        try:
            graph = torch.cuda.CUDAGraph()
            self.optimizer.zero_grad()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                self._compute()
        except RuntimeError as error:
            cause = error.__context__ or error  # ending a broken capture raises a vaguer error
            raise CaptureError(f"CUDA graph capture failed ({cause})") from error
        self.graph = graph

    def drop_tiny_moments(self) -> None:
        """A dead unit's momentum decays into denormals, on which a CPU is 20 times as slow."""
        for moments in self.optimizer.state.values():
            for moment in moments.values():
                moment.masked_fill_(moment.abs() < 1e-30, 0)

    def state(self) -> Groups:
        moments = {
            f"{index}.{name}": value
            for index, parameter in enumerate(self.trained)
            for name, value in self.optimizer.state.get(parameter, {}).items()
        }
        return {
            "model": self.model.state_dict() if self.task.tuned else state_with_numbers(self.model),
            "average": self.average.state_dict() if self.average is not None else {},
            "optimizer": moments,
            "step": {"loss_sum": self.loss_sum},
        }

    def restore(self, state: Groups) -> None:
        load_state(self.model, state["model"])
        if self.average is not None:
            load_state(self.average, state["average"])
        self.loss_sum.copy_(state["step"]["loss_sum"])
        for label, value in state.get("optimizer", {}).items():
            index, name = label.split(".")
            parameter = self.trained[int(index)]
            # A fused optimizer needs its moments in the parameter's own memory layout.
            like = self.loss_sum if name == "step" else parameter
            self.optimizer.state[parameter][name] = torch.empty_like(like).copy_(value)
