"""The ensemble search, a large store and a long run."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from benchmarks.timing import cpu_seconds, fresh_process, peak_megabytes, seconds
from benchmarks.trials import HFC, scaled
from paperlib import Data, load_dataset, paths, recorded
from paperlib.errors import DataMissingError
from paperlib.hfc import authors
from paperlib.runs.inputs import Inputs
from paperlib.runs.runner import Runner
from paperlib.runs.status import TrialCounter
from paperlib.runs.store import Store


def _search(predictions: np.ndarray, labels: np.ndarray, cache: str) -> str:
    os.environ["NUMBA_CACHE_DIR"] = cache  # empty, so that the first call compiles
    from paperlib.hfc.ensembles import search_ensembles

    cold, warm, every = (
        seconds(lambda least=least: search_ensembles(predictions, labels, least))  # type: ignore[misc]
        for least in (9982, 9982, 0)
    )
    return (
        f"{cold:.1f} s with compilation, then {warm:.1f} s; {every:.1f} s to count every score; "
        f"{peak_megabytes():,.0f} MB"
    )


def ensemble_search() -> str:
    """The time and memory of a search over the HFC authors' 32 models, in a new process."""
    labels = load_dataset("mnist").test_labels.numpy()
    try:
        predictions = authors.predictions("random", labels).to_numpy()
    except DataMissingError as error:
        return f"not measured: {error}"
    with tempfile.TemporaryDirectory() as cache, fresh_process() as process:
        return process.submit(_search, predictions, labels, cache).result()


def large_store(count: int = 3000) -> str:
    """Copies of one recorded HFC trial, stretched to 300 epochs, in a temporary folder."""
    shipped = Store(paths.results_folder())
    record = shipped.read(min(shipped.root.glob("records/hfc-*.json")).stem)
    assert record is not None
    history = {name: (values * 300)[:300] for name, values in record["history"].items()}
    trials = [replace(HFC, seed=seed) for seed in range(count)]
    with tempfile.TemporaryDirectory() as root, patch("paperlib.runs.inputs.edition", str):
        store = Store(Path(root))
        inputs = Inputs({})
        for job in (inputs.job(trial, "") for trial in trials):
            store.write(record | {"key": job.key, "spec": job.trial.spec(), "history": history})
        found: list[int] = []
        status = cpu_seconds(lambda: found.append(len(TrialCounter(store, None)(trials))))
        with patch.object(paths, "results_folder", lambda: store.root):
            reading = cpu_seconds(lambda: found.append(len(recorded(trials))))
    assert found == [count, count]
    return f"`status` {status:.1f} CPU s, `recorded` {reading:.1f} CPU s"


def long_run(counts: tuple[int, ...] = (50, 150, 300)) -> str:
    """The memory of a run and its worker after each of `counts` small trials."""
    small = scaled(HFC, 1 / 8, Data("mnist", 120, 120), epochs=1)
    figures = []
    with tempfile.TemporaryDirectory() as root:
        runner = Runner("cpu", workers=1, output=root)
        for count in counts:  # one worker trains them all
            runner(replace(small, seed=seed) for seed in range(count))
            family = [psutil.Process(), *psutil.Process().children()]
            resident = sum(process.memory_info().rss for process in family)
            figures.append(f"{resident / 1e6:,.0f} MB after {count}")
        runner.close()
    return ", ".join(figures)


def main() -> None:
    """Print the three measurements."""
    print(f"Ensemble search of 32 models: {ensemble_search()}.")
    print(f"Small trials, in all of a run's processes: {long_run()}.")
    print(f"With 3,000 records: {large_store()}.")
