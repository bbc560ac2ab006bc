"""One training step: augmentation, forward, backward, optimizer and weight average."""

import copy
from functools import partial

import torch
from torch import Tensor, nn

from paperlib.errors import SettingsError, TrainingError
from paperlib.sb.param_groups import branch_param_groups
from paperlib.training.checkpoint import State, load_state
from paperlib.training.recipe import Recipe
from paperlib.training.task import Task

EAGER_STEPS_BEFORE_CAPTURE = 3  # cuDNN picks its kernels, and the optimizer makes its state


class CaptureError(TrainingError):
    """A graph's capture failed. That leaves torch's CUDA state broken, so the process must end."""


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for bfloat16."""
    if device.type == "cuda":  # torch.cuda.is_bf16_supported would ask the current GPU
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def _optimizer(model: nn.Module, recipe: Recipe, graphed: bool) -> torch.optim.Optimizer:
    """The recipe's optimizer. Each group's "lr" starts as its share of the schedule's rate."""
    if recipe.branch_step == "plain":
        groups = branch_param_groups(model, 1.0, recipe.optimizer, weight_decay=recipe.weight_decay)
    else:
        groups = [{"params": model.parameters(), "lr": 1.0, "weight_decay": recipe.weight_decay}]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, fused=True)
    return torch.optim.Adam(
        groups, decoupled_weight_decay=recipe.optimizer == "adamw", fused=True, capturable=graphed
    )


class TrainingStep:
    """Trains `model` on a batch of the task in each call: eagerly or, if `graphed`, by a replay.

    A CUDA graph freezes Python numbers, so all that changes between steps is written into tensors.
    """

    def __init__(
        self, task: Task, model: nn.Module, batch: int, precision: str, graphed: bool
    ) -> None:
        self.task = task
        self.model = model
        self.graphed = graphed
        self.graph: torch.cuda.CUDAGraph | None = None
        self.eager_steps = 0
        self.autocast = torch.autocast(
            task.device.type,
            torch.bfloat16,
            enabled=precision == "bfloat16",
            cache_enabled=not graphed,  # a graph forbids the cache
        )
        self.average = copy.deepcopy(model).requires_grad_(False) if task.recipe.average else None

        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not self.trained:
            raise SettingsError("The model has no parameter that requires a gradient.")
        self.optimizer = _optimizer(model, task.recipe, graphed)
        if task.recipe.optimizer == "sgd":  # when fused, it makes these only if all are missing
            for parameter in self.trained:
                self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self.shares = [group["lr"] for group in self.optimizer.param_groups]

        zeros = partial(torch.zeros, device=task.device)
        self.indices = zeros(batch, dtype=torch.long)
        self.rate = zeros(len(self.shares))  # of each group
        self.decay = zeros(())
        self.loss_sum = zeros(())

    def __call__(self, indices: Tensor, rate: float, decay: float) -> None:
        """Train on those examples at that learning rate. `decay` is the weight average's."""
        self.indices.copy_(indices)
        self.decay.fill_(decay)
        for index, group in enumerate(self.optimizer.param_groups):
            own_rate = rate * self.shares[index]
            group["lr"] = self.rate[index].fill_(own_rate) if self.graphed else own_rate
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
        with self.autocast:
            loss = self.task.loss(self.model, inputs, targets)
        loss.backward()
        self.optimizer.step()
        with torch.no_grad():
            self.loss_sum += loss
            if self.average is not None:  # average += (1 - decay) × (live - average)
                averaged: list[Tensor] = list(self.average.parameters())
                gaps = torch._foreach_sub(list(self.model.parameters()), averaged)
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
        """Zero the momentum of dead units before it is denormal, which slows a CPU 20 times."""
        for moments in self.optimizer.state.values():
            for moment in moments.values():
                moment.masked_fill_(moment.abs() < 1e-30, 0)

    def state(self) -> dict[str, State]:
        """All of its tensors that a checkpoint must hold, in named groups."""
        moments = {
            f"{index}.{name}": value
            for index, parameter in enumerate(self.trained)
            for name, value in self.optimizer.state.get(parameter, {}).items()
        }
        return {
            "model": self.model.state_dict(),
            "average": self.average.state_dict() if self.average is not None else {},
            "optimizer": moments,
            "step": {"loss_sum": self.loss_sum},
        }

    def restore(self, state: dict[str, State]) -> None:
        """Go on from a checkpoint's copy of `state()`."""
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
