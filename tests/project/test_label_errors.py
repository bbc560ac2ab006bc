import json
from pathlib import Path

from paperlib import load_dataset


def test_the_raters_votes_belong_to_our_test_digits():
    file = json.loads((Path(__file__).parents[2] / "results/label_errors.json").read_text("utf-8"))
    rows = [dict(zip(file["columns"], row, strict=True)) for row in file["data"]]
    labels = load_dataset("mnist").test_labels
    assert len(rows) == 100 and all(labels[row["index"]] == row["label"] for row in rows)
    assert sum(row["votes_label"] < 3 for row in rows) == 15, "the source reports 15 errors"
