"""Checks, on tiny networks, that a replayed CUDA graph trains as the eager step does."""

import warnings
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor, nn

from paperlib.sb.networks import mlp
from paperlib.training.classification import Classification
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
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (640, 1, 28, 28), dtype=torch.uint8, generator=generator)
    task = Classification({"train": (images, torch.arange(640) % 10)}, 10, recipe, device, True)
    make_model = partial(mlp, (1, 28, 28), 10, 3, variant, 1 / 16)
    trainer = Trainer(make_model, task, saved=saved, graphed=graphed)
    trainer.advance(0 if saved else EAGER_STEPS_BEFORE_CAPTURE + 1)
    return trainer


def _weights(trainer: Trainer, model: nn.Module | None = None) -> Tensor:
    with trainer.lane.entered():
        return nn.utils.parameters_to_vector((model or trainer.model).parameters()).detach().cpu()


def _repeat_step(trainer: Trainer, rate: float, decay: float) -> float:
    """Step on the previous batch again, and return its loss."""
    with trainer.lane.entered():
        trainer.step.loss_sum.zero_()
        trainer.step(trainer.step.indices.clone(), rate, decay)
        return trainer.step.loss_sum.item()


def _end_alike(first: Trainer, second: Trainer) -> bool:
    start = _weights(first)
    first.advance(8)
    second.advance(8)
    return bool(_weights(first).dist(_weights(second)) < 0.1 * _weights(first).dist(start))


def agrees_with_eager(device: torch.device) -> bool:
    for kind in (("BN", _SGD), ("baseline", _ADAM)):
        graphed, eager = _trainer(device, *kind), _trainer(device, *kind, graphed=False)
        if graphed.step.graph is None or not _end_alike(graphed, eager):
            return False
    return True


def draws_change_between_replays(device: torch.device) -> bool:
    """With frozen weights and one batch, only masks or augmentation can change the loss."""
    trainers = _trainer(device, "SB", _SGD), _trainer(device, "BN", _AUGMENTED)
    return all(len({_repeat_step(trainer, 0, 1) for _ in range(4)}) > 2 for trainer in trainers)


def rate_and_average_advance(device: torch.device) -> bool:
    trainer = _trainer(device, "BN", _SGD)
    averaged = partial(_weights, trainer, trainer.step.average)
    live_before, averaged_before = _weights(trainer), averaged()
    _repeat_step(trainer, rate=0, decay=1)
    held = _weights(trainer).equal(live_before) and averaged().equal(averaged_before)
    _repeat_step(trainer, rate=0.1, decay=0)
    followed = averaged().allclose(_weights(trainer), atol=1e-6)
    return held and followed and not _weights(trainer).equal(live_before)


def resumes(device: torch.device) -> bool:
    trainer = _trainer(device, "SB", _SGD)
    return _end_alike(trainer, _trainer(device, "SB", _SGD, saved=trainer.save()))


CHECKS = [agrees_with_eager, draws_change_between_replays, rate_and_average_advance, resumes]


@cache
def graphs_work(device: torch.device) -> bool:
    """A `CaptureError` passes through, since this process can then train nothing."""
    try:
        failure = next((check.__name__ for check in CHECKS if not check(device)), None)
    except RuntimeError as error:
        failure = str(error)
    if failure:
        warnings.warn(f"Training is eager: CUDA graphs failed a check ({failure}).", stacklevel=2)
    return failure is None
