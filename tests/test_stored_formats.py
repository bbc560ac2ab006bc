"""What a release stored must open in every later one. Never rewrite the files in stored/."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
from tiny_runs import HFC, MLP, mnist, run

from paperlib import HFCNet
from paperlib.runs.record import score
from paperlib.runs.store import Store

FINISHED = replace(
    HFC, options={"merge": "ones", "width": 1 / 128}, probes=("branch_weights", "weights")
)
HALF_DONE = replace(MLP, options={"variant": "SB+BN", "width": 1 / 1024})


def test_format_1(tmp_path):
    store = Store(shutil.copytree(Path(__file__).parent / "stored" / "1", tmp_path / "1"))
    (record_file,), (checkpoint,) = (
        store.root.glob(f"{kind}/*") for kind in ("records", "checkpoints")
    )
    content, halfway = record_file.read_bytes(), store.checkpoint_progress(checkpoint.stem)

    assert run(store.root, [FINISHED, HALF_DONE]).done == {record_file.stem, checkpoint.stem}
    assert record_file.read_bytes() == content and not list(store.root.glob("*/*.damaged"))
    resumed = store.read(checkpoint.stem)
    assert resumed["steps"] == 12
    assert resumed["history"]["train_loss"][:1] == halfway["history"]["train_loss"]

    model = HFCNet(**FINISHED.options).eval()
    model.load_state_dict(safetensors.torch.load_file(store.weights_path(record_file.stem)))
    right = model(mnist().test_images[:100] / 256).argmax(1) == mnist().test_labels[:100]
    assert right.sum().item() == pytest.approx(score(store.read(record_file.stem)))
