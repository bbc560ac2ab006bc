"""The training loop. `fit`, `compare` and the papers' trials all run this one."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from paperlib.errors import SettingsError
from paperlib.runs.probes import Probe
from paperlib.sb.calibration import recalibrate
from paperlib.sb.copying import copy_model
from paperlib.training import checkpoint, statistics
from paperlib.training.devices import choose_precision, has_bfloat16, tune_model
from paperlib.training.randomness import Lane
from paperlib.training.recipe import average_decay, learning_rate
from paperlib.training.step import Step
from paperlib.training.task import MakeModel, Task


@dataclass
class Progress:
    """The part of a trial's state that is not tensors."""

    total_steps: int
    threads: int
    precision: str
    started: str | None = field(default=None, compare=False)  # in UTC; not before format 4
    steps: int = 0
    seconds: float = 0.0
    diverged: int = 0  # the epoch in which the loss stopped being finite
    history: dict[str, list[Any]] = field(default_factory=dict)  # a column per measurement
    epochs: dict[str, int] = field(default_factory=dict)  # "final", "best" and "selected"
    wrong: dict[str, Any] = field(default_factory=dict)  # wrong test predictions at those epochs


def own_model(make_model: MakeModel) -> nn.Module:
    """A copy, since `make_model` may hand out parts of one pretrained network every time."""
    if isinstance(make_model, nn.Module) or not callable(make_model):
        raise SettingsError(
            f"Expected a function that makes a model, not a {type(make_model).__name__}, so that "
            "each seed gets its own weights. To start from this one, pass lambda: model."
        )
    seed = torch.initial_seed()
    if not isinstance(model := make_model(), nn.Module):
        raise SettingsError(f"The function must return an nn.Module, not {type(model).__name__}.")
    if torch.initial_seed() != seed:
        raise SettingsError(
            "The function that makes the model sets torch's seed, so all seeds would start alike. "
            "Remove that call. For a part that must stay fixed, use a torch.Generator."
        )
    return copy_model(model, {})


def _frozen(model: nn.Module) -> list[nn.Module]:
    """The parts that were put in evaluation mode, and whose parameters are all frozen."""
    resting = (module for module in model.modules() if not module.training)
    return [part for part in resting if {w.requires_grad for w in part.parameters()} == {False}]


def _precision(progress: Progress, task: Task) -> str:
    """A trial keeps the precision that it began with, where the hardware can."""
    wanted, device = progress.precision, task.device
    if wanted == "auto":  # only the papers' networks are known to lose nothing by rounding
        return choose_precision(wanted, device) if task.tuned else "float32"
    if wanted != "bfloat16" or device.type == "mps" or has_bfloat16(device):
        return wanted
    if progress.steps:
        return "bfloat16, then float32"
    raise SettingsError(
        f"This {device.type} device has no bfloat16 instructions, and imitating them can be 30 "
        "times slower. Set precision to auto or float32."
    )


class Trainer:
    """One trial, advanced a few steps at a time so that it can be saved, paused or interleaved."""

    def __init__(
        self,
        make_model: MakeModel,
        task: Task,
        seed: int = 0,
        *,
        probes: Mapping[str, Probe] | None = None,
        saved: bytes | None = None,
        graphed: bool = False,
    ) -> None:
        self.task, self.recipe, self.seed, self.probes = task, task.recipe, seed, probes or {}
        self.batch = min(self.recipe.batch, task.sizes["train"])
        self.steps_per_epoch = task.sizes["train"] // self.batch  # a short last batch is dropped
        self.lane = Lane(task.device, seed, task.fixed_shapes)
        self._order: Tensor | None = None
        self.test_outputs: Tensor | None = None
        state, progress = checkpoint.decode(saved) if saved else ({}, {})
        if progress:
            torch.set_num_threads(progress["threads"])  # the order of sums depends on it
        with self.lane.entered():
            self.lane.seed_python(step=0)
            model = tune_model(make_model(), task.device) if task.tuned else own_model(make_model)
            self.model = self.evaluated = task.prepared(model).to(task.device)
            if not state:
                recalibrate(self.model, (task.examples(rows)[0] for rows in self._batches(0)[:8]))
            self._frozen = _frozen(model)
            self._train_mode()
            if any(map(is_lazy, [*model.parameters(), *model.buffers()])):
                with torch.no_grad():  # a batch gives lazy layers their shapes
                    task.loss(self.model, *task.examples(torch.arange(self.batch)))
            self.progress = Progress(**progress) if progress else self._start()
            self.progress.precision = _precision(self.progress, task)
            if self.recipe.statistics in ("authors", "both"):
                statistics.start_authors_statistics(self.model)
            graphed = graphed and task.fixed_shapes
            self.step = Step(task, self.model, self.batch, self.progress.precision, graphed)
            if state:
                self.step.restore(state)
        if state:
            self.lane.restore(state["random"])

    def _start(self) -> Progress:
        steps = self.steps_per_epoch * self.recipe.epochs
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return Progress(steps, torch.get_num_threads(), self.recipe.precision, now)

    def _train_mode(self) -> None:
        self.model.train()
        for part in self._frozen:
            part.eval()

    @property
    def finished(self) -> bool:
        return self.progress.steps == self.progress.total_steps or bool(self.progress.diverged)

    def advance(self, steps: int) -> None:
        with self.lane.entered():
            while steps and not self.finished:
                steps, step = steps - 1, self.progress.steps
                epoch, position = divmod(step, self.steps_per_epoch)
                rate = learning_rate(self.recipe, step, self.steps_per_epoch)
                self.lane.seed_python(step + 1)
                self.step(self._batches(epoch)[position], rate, average_decay(self.recipe, step))
                self.progress.steps += 1
                if step % 128 == 127 and not self.task.tuned:  # 0.9¹²⁸ leaves 1e-30 normal
                    self.step.drop_tiny_moments()
                if position + 1 == self.steps_per_epoch:
                    self._end_epoch(epoch + 1)

    def _batches(self, epoch: int) -> Tensor:
        """This epoch's shuffle. It depends on the seed alone, so variants see the same batches."""
        if self._order is None:
            generator = torch.Generator().manual_seed(1_000_003 * (self.seed + 1) + epoch)
            order = torch.randperm(self.task.sizes["train"], generator=generator)
            self._order = order[: self.steps_per_epoch * self.batch].to(self.task.device)
        return self._order.view(-1, self.batch)

    def wait(self) -> None:
        """Until the device has done the steps so far."""
        with self.lane.entered():
            self.step.loss_sum.item()

    def _end_epoch(self, epoch: int) -> None:
        loss = self.step.loss_sum.item() / self.steps_per_epoch
        row: dict[str, Any] = {"epoch": epoch, "train_loss": round(loss, 6)}
        self.step.loss_sum.zero_()
        self._order, wrong = None, None
        due = epoch % self.recipe.evaluate_every == 0 or self.finished
        if due and math.isfinite(loss):
            wrong = self._evaluate(row)
            self._train_mode()
        losses = [row[name] for name in row.keys() - self.probes.keys() if name.endswith("_loss")]
        if not all(map(math.isfinite, losses)):
            self.progress.diverged, self.progress.epochs, self.progress.wrong = epoch, {}, {}
        elif due:
            self._note(row, wrong)

    def _model_to_evaluate(self, policy: str) -> nn.Module:
        if self.step.average is None and policy == "default":
            return self.model.eval()
        model = copy_model(self.model, {})  # only parameters are averaged
        if self.step.average is not None:
            torch._foreach_copy_(list(model.parameters()), list(self.step.average.parameters()))
        statistics.set_statistics(model, policy, self.task, self.progress.steps)
        return model.eval()

    @torch.no_grad()
    def _evaluate(self, row: dict[str, Any]) -> dict[str, list[int]] | None:
        """Adds scores to `row`, and returns the test mistakes. Scoring is always in float32."""

        def add(name: str, score: float, loss: float | None) -> None:
            row[f"{name}_score"] = score
            if loss is not None:
                row[f"{name}_loss"] = round(loss, 6)

        both, test = self.recipe.statistics == "both", None
        self.evaluated = self._model_to_evaluate("authors" if both else self.recipe.statistics)
        if "validation" in self.task.sizes:
            held_out = self.task.evaluate(self.evaluated, "validation")
            add("validation", held_out.score, held_out.loss)
        if "test" in self.task.sizes:
            test = self.task.evaluate(self.evaluated, "test")
            add("test", test.score, test.loss)
            self.test_outputs = test.outputs
        if both and test:
            if test.logged:
                add("logged", *test.logged)
            self.evaluated = self._model_to_evaluate("recomputed")
            fresh = self.task.evaluate(self.evaluated, "test")
            add("recomputed", fresh.score, fresh.loss)
        row.update({name: probe(self.evaluated) for name, probe in self.probes.items()})
        return test.wrong if test else None

    def _note(self, row: dict[str, Any], wrong: dict[str, list[int]] | None) -> None:
        progress = self.progress
        for name, value in row.items():
            progress.history.setdefault(name, []).append(value)
        progress.epochs["final"] = row["epoch"]
        for choice, column in (("best", "test_score"), ("selected", "validation_score")):
            if scores := progress.history.get(column):  # a user's metric may give NaN
                best = np.nan_to_num(scores, nan=-math.inf).argmax()
                progress.epochs[choice] = progress.history["epoch"][best]
        if wrong is not None:
            known = progress.wrong | {str(row["epoch"]): wrong}
            progress.wrong = {str(kept): known[str(kept)] for kept in progress.epochs.values()}

    def save(self) -> bytes:
        self.wait()
        groups = self.step.state() | {"random": self.lane.state()}
        return checkpoint.encode(groups, asdict(self.progress))
