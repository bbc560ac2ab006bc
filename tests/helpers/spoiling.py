"""Faults for a worker to suffer before it trains. As with CUDA's, its process never recovers."""

import os

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from paperlib.runs import devices, train, workers


class Broken(TorchDispatchMode):
    def __torch_dispatch__(self, *_, **__):
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")


def lose_the_device_at_seed_1(*arguments):
    def make_trainer(job, device, as_usual=train.make_trainer):
        if job.trial.seed == 1:
            Broken().__enter__()
        return as_usual(job, device)

    train.make_trainer = make_trainer
    return workers._work(*arguments)


def die_at_seed_1(*arguments):
    def make_trainer(job, device, as_usual=train.make_trainer):
        if job.trial.seed == 1:
            os._exit(1)
        return as_usual(job, device)

    train.make_trainer = make_trainer
    return workers._work(*arguments)


def fail_to_capture(*arguments):
    def refuse():
        torch.rand = torch.randint = None  # the generator is left capturing, and the rest works
        raise RuntimeError("operation not permitted when stream is capturing")

    devices.GRAPHS_ON = ("cpu",)
    torch.cuda.CUDAGraph = refuse
    return workers._work(*arguments)


def die(times, packed, store, *arguments):
    if len(list(store.root.glob("death-*"))) < times:
        (store.root / f"death-{os.getpid()}").touch()
        os._exit(1)
    return workers._work(packed, store, *arguments)
