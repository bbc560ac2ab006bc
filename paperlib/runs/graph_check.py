"""Checks, on tiny networks, that a replayed CUDA graph trains as the eager step does."""

import warnings
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor, nn

from paperlib.runs.devices import fastest_precision
from paperlib.runs.paper_training import PaperClassification, tune_model
from paperlib.sb.networks import mlp
from paperlib.training.recipe import Recipe
from paperlib.training.step import EAGER_STEPS_BEFORE_CAPTURE
from paperlib.training.trainer import Trainer

# Runs that are compared avoid what magnifies rounding: bfloat16, and Adam beside BatchNorm.
_SGD = Recipe("sgd", 0.01, "cosine", epochs=1, batch=32, average=0.9, precision="float32")
_ADAM = replace(_SGD, optimizer="adam", rate=1e-3)
_AUGMENTED = replace(_SGD, augment=("rotate", "translate", "erase"), precision="auto")


def _trainer(
    device: torch.device, variant: str, recipe: Recipe, graphed: bool = True, saved: bytes = b""
) -> Trainer:
    """A tiny MLP's trainer. Unless it goes on from `saved`, it has just replayed its first step."""
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (640, 1, 28, 28), dtype=torch.uint8, generator=generator)
    trainer = Trainer(
        lambda: tune_model(mlp((1, 28, 28), 10, 3, variant, 1 / 16), device),
        PaperClassification({"train": (images, torch.arange(640) % 10)}, recipe, device),
        saved=saved,
        graphed=graphed,
        auto_precision=fastest_precision(device),
    )
    if not saved:
        trainer.advance(EAGER_STEPS_BEFORE_CAPTURE + 1)
    return trainer


def _weights(trainer: Trainer, model: nn.Module | None = None) -> Tensor:
    """The parameters of `model`, by default the live one, as one vector."""
    with trainer.context.entered():
        return nn.utils.parameters_to_vector((model or trainer.model).parameters()).detach().cpu()


def _repeat_step(trainer: Trainer, rate: float, decay: float) -> float:
    """Step on the previous batch again, and return its loss."""
    with trainer.context.entered():
        trainer.step.loss_sum.zero_()
        trainer.step(trainer.step.indices.clone(), rate, decay)
        return trainer.step.loss_sum.item()


def _end_alike(first: Trainer, second: Trainer) -> bool:
    """Whether eight more steps leave them much nearer to each other than to where they were."""
    start = _weights(first)
    first.advance(8)
    second.advance(8)
    return bool(_weights(first).dist(_weights(second)) < 0.1 * _weights(first).dist(start))


def agrees_with_eager(device: torch.device) -> bool:
    """Whether there is a graph, and it moves the weights as the eager step does."""
    for variant, recipe in (("BN", _SGD), ("baseline", _ADAM)):
        graphed = _trainer(device, variant, recipe)
        eager = _trainer(device, variant, recipe, graphed=False)
        if graphed.step.graph is None or not _end_alike(graphed, eager):
            return False
    return True


def draws_change_between_replays(device: torch.device) -> bool:
    """Whether masks and augmentation are drawn anew. At a rate of 0, only they change the loss."""
    for variant, recipe in (("SB", _SGD), ("BN", _AUGMENTED)):
        trainer = _trainer(device, variant, recipe)
        losses = {_repeat_step(trainer, rate=0, decay=1) for _ in range(4)}
        if len(losses) <= 2:
            return False
    return True


def rate_and_average_advance(device: torch.device) -> bool:
    """Whether a replay uses the rate and the decay that it is given, not those of its capture."""
    trainer = _trainer(device, "BN", _SGD)
    average = trainer.step.average
    live_before = _weights(trainer)
    average_before = _weights(trainer, average)
    _repeat_step(trainer, rate=0, decay=1)
    held = _weights(trainer).equal(live_before) and _weights(trainer, average).equal(average_before)
    _repeat_step(trainer, rate=0.1, decay=0)
    moved = not _weights(trainer).equal(live_before)
    followed = _weights(trainer, average).allclose(_weights(trainer), atol=1e-6)
    return held and moved and followed


def resumes(device: torch.device) -> bool:
    """Whether a graphed trial goes on from its checkpoint as it would have without one."""
    trainer = _trainer(device, "SB", _SGD)
    return _end_alike(trainer, _trainer(device, "SB", _SGD, saved=trainer.save()))


CHECKS = [agrees_with_eager, draws_change_between_replays, rate_and_average_advance, resumes]


@cache
def graphs_work(device: torch.device) -> bool:
    """Whether all checks pass. A `CaptureError` goes through, since nothing can train after it."""
    try:
        failure = next((check.__name__ for check in CHECKS if not check(device)), None)
    except RuntimeError as error:
        failure = str(error)
    if failure:
        warnings.warn(f"Training is eager: CUDA graphs failed a check ({failure}).", stacklevel=2)
    return failure is None
