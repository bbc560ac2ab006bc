"""A device that is not there: its tensors hold CPU values, and it refuses what a GPU would.

Importing this changes torch for good, so it runs as a script, which prints what went wrong in each
of its cases as JSON. torch's meta device and fake tensors would let misplaced tensors pass.
"""

import json
import traceback
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import torch
from families import FAMILIES, job_of
from torch import nn
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from paperlib import Recipe, SBLinear, fit
from paperlib.hfc import augment
from paperlib.runs import paper_training
from paperlib.runs.train import train
from paperlib.runs.trainers import make_trainer
from paperlib.sb import masks
from paperlib.training.classification import Classification
from paperlib.training.randomness import TrialContext
from paperlib.training.step import TrainingStep
from paperlib.voc import networks, tasks


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend("pretend", Backend())
DEVICE, CPU, aten = torch.device("pretend:0"), torch.device("cpu"), torch.ops.aten
CROSSING = (aten.copy_, aten._to_copy, aten.index, aten.index_put_)  # may take a CPU's tensor
WAITING = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = (values.shape, values.stride(), values.storage_offset())
        remote = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        remote.values_on_cpu = values
        return remote

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return compute(op, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()


class Rules(TorchDispatchMode):
    in_step = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return compute(op, args, kwargs or {})


def check_as_cuda_would(op, args, given, to_cpu):
    local = [x for x in given if torch.is_tensor(x) and x.is_cpu and x.ndim]  # one number may pass
    local += [x for x in given if isinstance(x, torch.Generator)]
    assert not local or op.overloadpacket in CROSSING, f"{op} mixes devices"
    if op.overloadpacket is aten.index:
        assert not args[0].is_cpu, f"{op} mixes devices"
        waits = any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        waits = any(tag in op.tags for tag in WAITING)
    assert not (Rules.in_step and (waits or local or to_cpu)), f"{op} waits for the device"


def check_as_mps_would(op, args, results):
    assert all(getattr(x, "dtype", None) != torch.float64 for x in results), f"{op} gives float64"
    if op.overloadpacket is aten.native_batch_norm:  # an error in the backward pass would abort
        assert args[0].is_contiguous(), "BatchNorm's input is not contiguous"
    if op.overloadpacket is aten._adaptive_avg_pool2d:
        sides = zip(args[0].shape[2:], args[1], strict=True)
        assert all(max(pair) % min(pair) == 0 for pair in sides), "pooled sizes don't divide"


def compute(op, args, kwargs):
    given, target = tree_leaves((args, kwargs)), kwargs.get("device")
    remote = any(isinstance(x, Remote) for x in given)
    if not remote and getattr(target, "type", None) != DEVICE.type:
        return op(*args, **kwargs)
    to_cpu = target == CPU or (op is aten.copy_.default and args[0].is_cpu)
    check_as_cuda_would(op, args, given, to_cpu)
    on_cpu = (args, kwargs | {"device": CPU} if target else kwargs)
    local_args, local_kwargs = tree_map_only(Remote, lambda x: x.values_on_cpu, on_cpu)
    result = op(*local_args, **local_kwargs)
    if to_cpu or result is None:
        return result
    check_as_mps_would(op, local_args, tree_leaves(result))
    result = tree_map_only(torch.Tensor, Remote, result)
    return return_and_correct_aliasing(op, args, kwargs, result) if remote else result


def allocate(size, stride, dtype=None, **_):
    return Remote(torch.empty_strided(size, stride, dtype=dtype))


def upload(source, target, non_blocking=False):
    assert not Rules.in_step, "an upload waits for the device"
    target.values_on_cpu.copy_(source)
    return target


kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")  # torch.tensor() bypasses modes
kernels.impl("empty_strided", allocate)
kernels.impl("_copy_from", upload)
plain_step = TrainingStep.__call__
plain_context = TrialContext.__init__
# Values are drawn on the CPU, so a context's own branches for CUDA and MPS don't run.
TrialContext.__init__ = lambda context, _, *rest: plain_context(context, CPU, *rest)


def watched_step(step, *given):
    """The first step may set things up. VOC's are eager, and may wait."""
    with patch.object(Rules, "in_step", step.task.fixed_shapes and step.eager_steps > 0):
        plain_step(step, *given)


TrainingStep.__call__ = watched_step


def finish(job):
    *_, (record, weights) = train(job, DEVICE, bool)
    assert record["environment"]["device"] == "pretend" and not record["diverged"]
    return record["history"], weights


def trains_and_resumes(family):
    job = job_of(FAMILIES[family])
    halfway = make_trainer(job, DEVICE)
    halfway.advance(1)
    assert finish(replace(job, saved=halfway.save())) == finish(job), "resuming changed it"


def fits_own_model():
    def make_model():
        return nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), SBLinear(8, 2))

    images, labels = torch.rand(8, 4, 4, 3).permute(0, 3, 1, 2), torch.arange(8) % 2
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0]))
    with patch("paperlib.comparing.fit.find_devices", lambda _: [str(DEVICE)]):
        recipe = Recipe(epochs=2, batch=4, loss=loss, standardize=True, average=0.9)
        run = fit(make_model, (images, labels) * 2, recipe)
    assert all(weight.is_cpu for weight in run.model.parameters()) and not run.diverged


def then(owner, name, change):
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *given, **options: change(original(*given, **options)))


# A fault's family, and how it is planted.
FAULTS = {
    "masks left on the CPU": ("mlp3", then(masks, "draw_mask", torch.Tensor.cpu)),
    "a draw uploaded in each step": (
        "hfc",
        patch.object(augment, "_draw", lambda draw, x, _: draw(len(x)).to(x.device)),
    ),
    "a constant made in each step": (
        "hfc",
        then(augment, "_amount", lambda x: x * torch.tensor([1.0], device=x.device)),
    ),
    "the loss read in each step": (
        "cnn",
        then(Classification, "loss", lambda loss: loss if loss.isfinite() else None),
    ),
    "a boolean index": ("cnn", then(Classification, "loss", lambda x: x[None][x[None] > 0].sum())),
    "moments restored on the CPU": (
        "hfc",
        then(torch, "empty_like", lambda x: torch.empty(x.shape)),
    ),
    "a picture left on the CPU": ("fcn", then(tasks.VOCTask, "_picture", torch.Tensor.cpu)),
    "channels-last": ("resnet", patch.object(paper_training, "CHANNELS_LAST_ON", ("pretend",))),
    "pooling 2 to 7": (
        "vgg_classifier",
        patch.object(networks, "_PoolToSeven", partial(nn.AdaptiveAvgPool2d, 7)),
    ),
}


def failure(case, *patches):
    try:
        with ExitStack() as stack:
            for context in (Rules(), *patches):
                stack.enter_context(context)
            case()
    except Exception:
        return traceback.format_exc()


if __name__ == "__main__":
    found = {family: failure(partial(trains_and_resumes, family)) for family in FAMILIES}
    found["own model"] = failure(fits_own_model)
    for name, (family, fault) in FAULTS.items():
        found[name] = failure(partial(trains_and_resumes, family), fault)
    print(json.dumps(found))
