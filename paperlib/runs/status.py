"""How far an experiment has got."""

import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import pandas as pd

from paperlib.errors import DataMissingError, NewerFormatError
from paperlib.runs.record import Record
from paperlib.runs.rows import find_record, rows
from paperlib.runs.store import Store
from paperlib.runs.trial import Trial

# Spelled out here, since the readers' own lists load torch.
_PUBLISHED = ("mnist", "fashion-mnist", "cifar10", "cifar100", "voc2007", "voc2011", "voc2012")


class Survey:
    """Takes the place of `run` in an experiment, and counts instead of training."""

    def __init__(self, store: Store, run: str | None) -> None:
        self.store = store
        self.run = run or ""
        self.counted: dict[tuple[object, ...], str] = {}
        self.searching = False  # if so, more trials follow once their rates are chosen
        files = [*store.root.glob("records/*"), *store.root.glob("checkpoints/*")]
        self._designs = {path.name.rsplit("-", 2)[0] for path in files}
        self._designs |= {name.rpartition("_")[0] for name in self._designs}  # of any edition

    @cached_property
    def _inputs(self) -> Any:
        from paperlib.runs.inputs import Inputs  # loads torch

        return Inputs({}, download=False)

    def _look_up(self, trial: Trial) -> tuple[Record | None, float]:
        """Its record, and the share of its steps that a checkpoint holds."""
        # Any other data gets its name, and so its trial gets its design, only as it is loaded.
        is_published = trial.data.name in _PUBLISHED and not trial.data.stand_in
        if is_published and trial.design not in self._designs:
            return None, 0
        try:
            key = self._inputs.job(trial, self.run).key
        except DataMissingError:  # so its name is all that there is to tell by
            return find_record(trial, self.store, self._inputs.code(trial, self.run)), 0
        return self.store.read(key), self.store.share_done(key)

    def _find(self, trial: Trial) -> Record | None:
        try:
            record, share = self._look_up(trial)
        except NewerFormatError as error:
            warnings.warn(f"{error}.", stacklevel=1)
            record, share = None, 0
        state = "done" if record else "partial" if share else "missing"
        name = (trial.design, trial.seed, trial.data.image_size, trial.is_own and str(trial))
        self.counted[name] = state
        self.searching |= not (record or trial.data.tested)
        return record

    def __call__(self, trials: Iterable[Trial]) -> pd.DataFrame:
        trials = list(trials)
        return rows(trials, [self._find(trial) for trial in trials])

    def take_counts(self) -> tuple[int, int, int, bool]:
        """Done, partial and missing since the last call, and whether a search is unfinished."""
        states, searching = list(self.counted.values()), self.searching
        self.counted, self.searching = {}, False
        return states.count("done"), states.count("partial"), states.count("missing"), searching
