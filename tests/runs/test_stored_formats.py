"""What a release stored must open in every later one. Never rewrite the files in stored/."""

import json
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
import safetensors.torch
import torch
from tiny_runs import HFC, MLP, keys, mnist, run

from paperlib import HFCNet, Net
from paperlib.errors import StoreError
from paperlib.runs.edition import source_hash
from paperlib.runs.record import decode, score
from paperlib.runs.store import Store
from paperlib.training.checkpoint import decode as decode_checkpoint
from paperlib.training.checkpoint import encode as encode_checkpoint

STORED = Path(__file__).parents[1] / "stored"
FINISHED = replace(
    HFC, model=Net("hfc", {"merge": "ones", "width": 1 / 128}), probes=("branch_weights", "weights")
)
HALF_DONE = replace(MLP, model=Net("mlp3", {"variant": "SB+BN", "width": 1 / 1024}))


@pytest.mark.parametrize(
    ("version", "started"), [("1", None), ("2", None), ("4", "2027-01-02T14:16:37+00:00")]
)
def test_a_store_of_each_format(version, started, tmp_path):
    store = Store(shutil.copytree(STORED / version, tmp_path / version))
    (record_file,), (checkpoint,) = (
        store.root.glob(f"{kind}/*") for kind in ("records", "checkpoints")
    )
    content = record_file.read_bytes()
    halfway = decode_checkpoint(checkpoint.read_bytes())[1]
    assert 0 < store.share_done(checkpoint.stem) < 1

    assert keys(run(store.root, [FINISHED, HALF_DONE])) == [record_file.stem, checkpoint.stem]
    assert record_file.read_bytes() == content and not list(store.root.glob("*/*.damaged"))
    resumed = store.read(checkpoint.stem)
    assert resumed["steps"] == 12 and resumed["started"] == started
    assert resumed["history"]["train_loss"][:1] == halfway["history"]["train_loss"]

    model = HFCNet(**FINISHED.model.options).eval()
    model.load_state_dict(safetensors.torch.load_file(store.weights_path(record_file.stem)))
    right = model(mnist().test_images[:100] / 256).argmax(1) == mnist().test_labels[:100]
    assert right.sum().item() == pytest.approx(score(store.read(record_file.stem)))


def test_a_record_of_format_3_is_reused_with_its_weights(tmp_path):
    rows = run(shutil.copytree(STORED / "3", tmp_path / "3"), [FINISHED])
    assert rows.reused.all() and rows.record[0]["format"] == 3 and rows.record[0]["weights_crc32"]


def test_a_new_record_names_its_source_and_its_start(tmp_path):
    before = datetime.now(UTC).replace(microsecond=0)
    record = run(tmp_path, [HALF_DONE]).record[0]
    assert record["format"] == 4 and record["source"] == source_hash()
    assert before <= datetime.fromisoformat(record["started"]) <= datetime.now(UTC)


@pytest.mark.parametrize("path", sorted(STORED.rglob("*-*-*-*.json")), ids=lambda path: path.stem)
def test_a_reformatted_record_is_sound_and_an_edited_one_is_not(path):
    """As `jq -S .` writes it: sorted keys, indented, and 1 for 1.0."""
    plain = json.loads(
        path.read_bytes(), parse_float=lambda x: int(x[:-2]) if x.endswith(".0") else float(x)
    )
    text = json.dumps(plain, sort_keys=True, indent=2)
    assert decode(text.encode(), path.stem) == decode(path.read_bytes(), path.stem)
    if plain["format"] == 1:  # which is read unchecked
        return
    plain["history"]["test_score"][-1] += 0.01
    with pytest.raises(StoreError, match="checksum"):
        decode(json.dumps(plain).encode(), path.stem)


def test_a_checkpoint_is_safetensors_whatever_its_tensors_are():
    tensors = {
        "odd": torch.tensor([True, False, True]),
        "half": torch.ones(3, dtype=torch.bfloat16),
        "empty": torch.zeros(0, 2),
        "count": torch.tensor(7),
        "strided": torch.rand(4, 4, 3, 3).to(memory_format=torch.channels_last).requires_grad_(),
    }
    content = encode_checkpoint({"model": tensors}, {"steps": 1})
    expected = {f"model/{name}": x for name, x in tensors.items()}
    torch.testing.assert_close(safetensors.torch.load(content), expected, rtol=0, atol=0)
    assert decode_checkpoint(content)[1]["steps"] == 1
