"""Arrays that figures and the ledger both read from records."""

import numpy as np
import pandas as pd

from paperlib.runs.record import Record


def predictions_of(trials: pd.DataFrame, labels: np.ndarray, when: str) -> np.ndarray:
    """(trials, test images) at the "final" or "best" epoch. `labels` are the whole test set's."""
    rows = []
    for record in trials.record:
        wrong, row = (
            record["wrong"][str(record["epochs"][when])],
            labels[: record["images"]["test"]].copy(),
        )
        row[wrong["indices"]] = wrong["predictions"]
        rows.append(row)
    return np.array(rows)


def variance_shift_ratios(record: Record) -> np.ndarray:
    """The SB paper's Eq. 10 for each hidden neuron that varies in training."""
    layers = record["probes"]["activations"]
    training, test = (
        np.concatenate([layer[f"{mode}_variance"] for layer in layers])
        for mode in ("training", "test")
    )
    return (training - test)[training > 0] / training[training > 0]


def neuron_counts(record: Record) -> dict[str, float]:
    """For the second layer. Near-dead is our term for firing on some images, but under 1%."""
    layer, images = record["probes"]["activations"][1], record["images"]["test"]
    active = np.array(layer["images_active"])
    return {
        "dead": (active == 0).sum(),
        "near-dead": ((active > 0) & (active < images / 100)).sum(),
        "active per image": active.sum() / images,
    }
