"""The HFC authors' published results for their 96 trials (Apache-2.0).

Their files are not part of this project. Summaries of them are, in results/authors/.
"""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from paperlib import paths
from paperlib.data.download import fetch
from paperlib.errors import DataError, DataMissingError
from paperlib.writing import write_whole

URL = "https://raw.githubusercontent.com/AdamByerly/BMCNNwHFCs/6a3acc4b3056cc7e3a9045429df1261ce533a9ec/data/"
FOLDERS = {"equal": "not_learnable", "random": "learnable_rand_init", "ones": "learnable_ones_init"}
SHA256 = {
    "not_learnable/ensemble_data.txt":
        "319214ceddd6931b058dcad0ef8c4e1b0cbfdf6dcd80080247599637c93e8edd",
    "not_learnable/ensemble_info.xlsx":
        "6039f00180cd1936937884d0d13c7b45ebf97ac5084bd39e504936ae714d6341",
    "learnable_rand_init/ensemble_data.txt":
        "b2da1ad9e7c34eb605cbbb75239cf55ddf0cb4117826bd98b1283032753d753b",
    "learnable_rand_init/ensemble_info.xlsx":
        "223ff61e2ddd4ece676140087af738456c6ba43a114530eecdd2e0c313e8815e",
    "learnable_ones_init/ensemble_data.txt":
        "5ba478d2b6c0bd3ee1ddfb14f6fd2a03493f7d500e7286b6cd3867d7723c0b57",
    "learnable_ones_init/ensemble_info.xlsx":
        "ac8667c58f928c024221967555aad10357291d7449a94af08cd29491529a16fd",
    "summary_info.xlsx": "bcdeacfbe3f7ddf6e767c1b04a0f4f1677e0dd5986d281ab5efdc1f5dcc392c9",
}  # fmt: skip
# The files only count the digits that every model got wrong alike; section 4.3 names them.
_NEVER_RIGHT = [1901, 2130, 2293, 6576]
_UNANIMOUS_ERRORS = {"equal": [3422], "random": [2597], "ones": [2597, 3422]}


def file(name: str) -> Path:
    """Find one of the authors' files in the data folder, or download it there.

    Args:
        name: a key of `SHA256`, such as "summary_info.xlsx".

    Returns:
        Its path, once its checksum is verified.
    """
    path = paths.data_folder() / "hfc-authors" / name
    if not path.exists():
        return fetch([URL + name], f"sha256:{SHA256[name]}", path)
    if hashlib.sha256(path.read_bytes()).hexdigest() != SHA256[name]:
        raise DataError(
            f"{path} is not the authors' file: its checksum differs. Delete it to fetch it again."
        )
    return path


def predictions(merge: str, labels: np.ndarray) -> pd.DataFrame:
    """Read what each trial predicted at its best epoch.

    Args:
        merge: "equal", "random" or "ones".
        labels: MNIST's test labels. The files list only the digits on which trials disagree.

    Returns:
        A row per trial, by name, and a column per test digit. -1 is an unknown wrong class.
    """
    text = file(f"{FOLDERS[merge]}/ensemble_data.txt").read_text().strip()
    _, disputed, _, *trials = map(str.split, text.splitlines())
    table = np.tile(labels, (len(trials), 1))
    table[:, _NEVER_RIGHT + _UNANIMOUS_ERRORS[merge]] = -1  # which wrong class is not published
    table[:, np.array(disputed, int)] = np.array([trial[1:] for trial in trials], int)
    return pd.DataFrame(table, [int(trial[0]) for trial in trials])


def curves(merge: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read the test accuracy and loss that the trials logged.

    Args:
        merge: "equal", "random" or "ones".

    Returns:
        Accuracy in percent, and loss. Each has a row per trial and a column per epoch from 1.
    """
    sheets = pd.read_excel(
        file(f"{FOLDERS[merge]}/ensemble_info.xlsx"), ["Top1s", "Losses"], index_col=0, nrows=32
    )
    accuracy, loss = (
        sheet.iloc[:, 1:].set_axis(range(1, 301), axis=1) for sheet in sheets.values()
    )
    return 100 * accuracy, loss


def branch_weights() -> dict[str, np.ndarray]:
    """Read the branch weights that the trials ended with.

    Returns:
        An array (trials, 3) for each of the learned merges, "ones" and "random".
    """
    sheet = pd.read_excel(file("summary_info.xlsx"), "Final Branch Weights")
    return {
        "ones": sheet.filter(like="_ones/").to_numpy(),
        "random": sheet.filter(like="_rand/").to_numpy(),
    }


def summary(name: str, compute: Callable[[], dict[str, Any]] | None = None) -> dict[str, Any]:
    """Summarize the authors' files or, without them, read the summary that a rebuild recorded.

    Args:
        name: the summary's name in results/authors/.
        compute: makes the summary from the files. Without it, the recorded one is read.

    Returns:
        The summary as JSON gives it, rounded to hide differences between machines.
    """
    path = paths.results_folder() / "authors" / f"{name}.json"
    if compute is None:
        return json.loads(path.read_bytes())
    try:
        text = json.dumps(compute(), default=lambda numbers: numbers.tolist())
    except DataMissingError:
        if not path.exists():
            raise
        print("The authors' files are not available: this page shows our summary of them.")
        return summary(name)
    found = json.loads(text, parse_float=lambda digits: round(float(digits), 6))
    if os.environ.get("PAPERLIB_REBUILD"):
        write_whole(path, f"{json.dumps(found)}\n".encode())
    return found
