"""Where the evaluated network's BatchNorm statistics come from.

"default" and "authors" are running means of the live network's, at torch's pace and at the HFC
authors'. "recomputed" measures the evaluated network itself. "both" scores the last two.
"""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from paperlib.training.task import Task, call

AUTHORS_DECAY = 0.9997
RECOMPUTED_ON = 2400  # unaugmented training images


def _norms(model: nn.Module) -> list[_BatchNorm]:
    """Those that gather statistics. A frozen one is in evaluation mode."""
    norms = (module for module in model.modules() if isinstance(module, _BatchNorm))
    return [norm for norm in norms if norm.track_running_stats and norm.training]


def start_authors_statistics(model: nn.Module) -> None:
    """Start the running statistics at zero, to be bias-corrected when read, as Adam's moments are.

    The momentum then never changes, which a CUDA graph requires.
    """
    for norm in _norms(model):
        norm.momentum = 1 - AUTHORS_DECAY
        norm.get_buffer("running_mean").zero_()
        norm.get_buffer("running_var").zero_()


def correct_authors_statistics(model: nn.Module, steps: int) -> None:
    """Undo the pull towards zero in a copy of the live network, which has taken `steps` steps."""
    for norm in _norms(model):
        for name in ("running_mean", "running_var"):
            norm.get_buffer(name).div_(1 - AUTHORS_DECAY**steps)


def recompute_statistics(model: nn.Module, task: Task) -> None:
    """Measure the statistics anew in a copy of the live network, which is in training mode."""
    norms = _norms(model)
    model.eval()  # so that only BatchNorm, and no mask, is in training mode
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None  # a plain mean of the batches
        norm.train()
    for inputs in task.batches("train", RECOMPUTED_ON):
        call(model, inputs)
