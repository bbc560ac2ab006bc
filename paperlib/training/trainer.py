"""The training loop."""

import copy
import math
from dataclasses import asdict, dataclass, field
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from paperlib.errors import TrainingError
from paperlib.training import checkpoint, probes, schedule, statistics
from paperlib.training.devices import Lane, tune_model
from paperlib.training.step import Step
from paperlib.training.task import Task


@dataclass
class Progress:
    """The part of a trial's state that is not tensors."""

    total_steps: int
    threads: int
    steps: int = 0
    seconds: float = 0.0
    history: dict[str, list[Any]] = field(default_factory=dict)  # a column per measurement
    epochs: dict[str, int] = field(default_factory=dict)  # "final", "best" and "selected"
    wrong: dict[str, Any] = field(default_factory=dict)  # wrong test predictions at those epochs


class Trainer:
    """One trial, advanced a few steps at a time so that it can be saved, paused or interleaved."""

    def __init__(self, task: Task, saved: bytes | None = None, graphed: bool = False) -> None:
        self.task, self.spec, self.recipe = task, task.spec, task.spec.recipe
        self.batch = min(self.recipe.batch, task.sizes["train"])
        self.steps_per_epoch = task.sizes["train"] // self.batch  # a short last batch is dropped
        self.progress = Progress(self.steps_per_epoch * self.recipe.epochs, torch.get_num_threads())
        state: checkpoint.Groups = {}
        if saved is not None:
            state, progress = checkpoint.decode(saved)
            self.progress = Progress(**progress)
            torch.set_num_threads(self.progress.threads)  # the order of sums depends on it
        self.lane = Lane(task.device, self.spec.seed)
        self._order: Tensor | None = None
        with self.lane.entered():
            self.model = tune_model(task.build_model(), task.device).train()
            if self.recipe.statistics == "authors":
                statistics.start_authors_statistics(self.model)
            self.step = Step(task, self.model, self.batch, graphed and task.fixed_shapes)
            if state:
                self.step.restore(state)
        if state:
            self.lane.restore(state["random"])
        self.evaluated = self.model

    @property
    def finished(self) -> bool:
        return self.progress.steps == self.progress.total_steps

    def advance(self, steps: int) -> None:
        with self.lane.entered():
            for _ in range(min(steps, self.progress.total_steps - self.progress.steps)):
                step = self.progress.steps
                epoch, position = divmod(step, self.steps_per_epoch)
                rate = schedule.learning_rate(self.recipe, step, self.steps_per_epoch)
                decay = schedule.average_decay(self.recipe, step)
                self.step(self._batches(epoch)[position], rate, decay)
                self.progress.steps += 1
                if position + 1 == self.steps_per_epoch:
                    self._end_epoch(epoch + 1)

    def _batches(self, epoch: int) -> Tensor:
        """This epoch's shuffle. It depends on the seed alone, so variants see the same batches."""
        if self._order is None:
            generator = torch.Generator().manual_seed(1_000_003 * (self.spec.seed + 1) + epoch)
            order = torch.randperm(self.task.sizes["train"], generator=generator)
            self._order = order[: self.steps_per_epoch * self.batch].to(self.task.device)
        return self._order.view(-1, self.batch)

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise TrainingError(
                f"the loss became {loss} by step {self.progress.steps:,}, so no result is stored. "
                f"Try a learning rate below {self.recipe.rate}"
            )
        return loss

    def check_loss(self) -> None:
        """Wait for the device, and stop a trial that has diverged."""
        with self.lane.entered():
            self._finite(self.step.loss_sum.item())

    def _end_epoch(self, epoch: int) -> None:
        train_loss = self._finite(self.step.loss_sum.item()) / self.steps_per_epoch
        self.step.loss_sum.zero_()
        self._order = None
        if epoch % self.recipe.evaluate_every == 0 or self.finished:
            self._evaluate(epoch, train_loss)
            self.model.train()

    def _model_to_evaluate(self) -> nn.Module:
        if self.step.average is None and self.recipe.statistics == "default":
            return self.model.eval()
        model = copy.deepcopy(self.model) if self.step.average is None else self.step.average
        statistics.set_statistics(model, self.model, self.task, self.progress.steps)
        return model.eval()

    @torch.no_grad()
    def _evaluate(self, epoch: int, train_loss: float) -> None:
        self.evaluated, progress = self._model_to_evaluate(), self.progress
        row: dict[str, Any] = {"epoch": epoch, "train_loss": round(train_loss, 6)}
        for part in ("validation", "test"):
            if part in self.task.sizes:
                result = self.task.evaluate(self.evaluated, part)
                row[f"{part}_score"] = result.score
                if result.loss is not None:
                    row[f"{part}_loss"] = round(self._finite(result.loss), 6)
        for name, probe in probes.EACH_EVALUATION.items():
            if name in self.spec.probes:
                row[name] = probe(self.evaluated, self.task)
        for name, value in row.items():
            progress.history.setdefault(name, []).append(value)

        progress.epochs["final"] = epoch
        for choice, column in (("best", "test_score"), ("selected", "validation_score")):
            if scores := progress.history.get(column):
                progress.epochs[choice] = progress.history["epoch"][scores.index(max(scores))]
        if result.wrong is not None:
            progress.wrong[str(epoch)] = result.wrong
            progress.wrong = {
                str(kept): progress.wrong[str(kept)] for kept in progress.epochs.values()
            }

    def save(self) -> bytes:
        self.check_loss()
        groups = self.step.state() | {"random": self.lane.state()}
        return checkpoint.encode(groups, asdict(self.progress))

    def final_probes(self) -> dict[str, Any]:
        wanted = {
            name: probe for name, probe in probes.AT_THE_END.items() if name in self.spec.probes
        }
        with self.lane.entered(), torch.no_grad():
            return {name: probe(self.evaluated, self.task) for name, probe in wanted.items()}

    def weights(self) -> bytes | None:
        """The network as it was last evaluated, as safetensors, if the spec asks to keep it."""
        if "weights" not in self.spec.probes:
            return None
        return safetensors.torch.save(checkpoint.portable(self.evaluated.state_dict()))
