"""The task that a Ray worker runs, driven here without Ray."""

import math
from contextlib import suppress
from dataclasses import replace

import torch
from tiny_runs import MLP, mnist

from paperlib.runs import packing, ray_workers
from paperlib.runs.inputs import Inputs
from paperlib.runs.job import Checkpoint, Finished, Progress


def test_it_can_be_resumed_with_send_as_ray_does(monkeypatch):
    monkeypatch.setenv("PAPERLIB_CHECKPOINT_SECONDS", "0")
    # These two would change the test's own process.
    monkeypatch.setattr(ray_workers, "tune_process", lambda: None)
    monkeypatch.setattr(packing, "_users_modules", set)
    job = replace(Inputs({"mnist": mnist()}).job(MLP, ""), threads=torch.get_num_threads())
    task = ray_workers._work(packing.PackedJobs([job]), "cpu", math.inf)
    messages = [next(task)]
    with suppress(StopIteration):
        while True:
            messages.append(task.send("what Ray says of the last one"))
    assert [type(message) for message in messages[:2]] == [Progress, Checkpoint]
    assert isinstance(messages[-1], Finished) and messages[-1].record["steps"] == 12
