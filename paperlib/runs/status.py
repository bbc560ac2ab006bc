"""How far a list of trials has got."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import median
from typing import TYPE_CHECKING

from paperlib.errors import DataError
from paperlib.runs.record import Record
from paperlib.runs.search import expand
from paperlib.runs.spec import Spec
from paperlib.runs.store import Store
from paperlib.runs.trial import Trial

if TYPE_CHECKING:
    from paperlib.runs.inputs import Inputs


@dataclass(frozen=True)
class Status:
    done: int
    partial: int
    missing: int
    outdated: int  # of the missing: those that were trained on other data, or by other code
    seconds_left: float | None  # for one worker; None until a trial of each size is timed


class Survey:
    """Reads each file of a store at most once, however many experiments share it."""

    def __init__(self, store: Store, make_inputs: Callable[[], "Inputs"], own_data: bool) -> None:
        self.store, self.own_data = store, own_data
        self._inputs, self._read = cache(make_inputs), cache(store.read_or_skip)
        self.files: dict[tuple[str, int], list[str]] = {}
        for folder in ("records", "checkpoints"):
            for name, files in store.keys(folder).items():
                for seed, key in files:
                    design = re.sub("_[0-9a-f]{8}$", "", name)  # of any edition
                    self.files.setdefault((design, seed), []).append(key)

    def _key(self, trial: Trial) -> tuple[str, bool]:
        """Its key, and whether there are files of the same trial under any key.

        Data and code are looked at only if there is a file to check them against.
        """
        stored = self.files.get((trial.spec.design, trial.spec.seed))
        if not stored and not self.own_data:  # their content decides what they are called
            return "", False
        try:
            spec = self._inputs().resolve(trial).spec
        except DataError:
            if self.own_data or not stored:
                raise
            return stored[0], True  # the data is not at hand, so there is nothing to tell by
        return spec.key, (spec.design, spec.seed) in self.files

    def _record(self, trial: Trial) -> Record | None:
        key, stored = self._key(trial)
        return self._read(key) if stored else None

    def status(
        self,
        planned: Sequence[Trial],
        cost: Callable[[Spec], float] | None = None,
        counted: Sequence[Trial] = (),
    ) -> Status:
        """`cost` gives the usual seconds of a trial, for those unlike any that was timed.

        What it shares with the trials `counted` is left out.
        """
        ours, others = (
            {(t.spec.design, t.spec.seed): t for t in expand(some, self._record)}
            for some in (planned, counted)
        )
        trials = [trial for name, trial in ours.items() if name not in others]
        shares, outdated = [], 0
        paces: dict[str, list[float]] = {}  # seconds an epoch, by network
        paces_by_size: dict[int, list[float]] = {}  # an epoch of 500 images can't time one of all
        for trial in trials:
            (key, stored), share, seconds = self._key(trial), 0.0, 0.0
            stored &= not trial.pending
            if stored and (record := self._read(key)):
                share, seconds = 1, 0 if record.get("diverged") else record["seconds"]
            elif stored and (progress := self.store.checkpoint_progress(key)):
                share, seconds = progress["steps"] / progress["total_steps"], progress["seconds"]
            if share and seconds:
                pace = seconds / share / trial.spec.recipe.epochs
                paces.setdefault(_network(trial), []).append(pace)
                paces_by_size.setdefault(trial.spec.data.train, []).append(pace)
            outdated += stored and not share
            shares.append(share)

        def whole(trial: Trial) -> float:
            if own := paces.get(_network(trial)):
                return min(own) * trial.spec.recipe.epochs  # the least disturbed by other work
            if cost:
                return cost(trial.spec)
            return median(paces_by_size[trial.spec.data.train]) * trial.spec.recipe.epochs

        left = None
        unfinished = [(share, t) for share, t in zip(shares, trials, strict=True) if share < 1]
        if cost or all(t.spec.data.train in paces_by_size for _, t in unfinished):
            left = sum((1 - share) * whole(t) for share, t in unfinished)
        done, missing = shares.count(1), shares.count(0)
        return Status(done, len(shares) - done - missing, missing, outdated, left)


def _network(trial: Trial) -> str:
    return f"{trial.spec.network} {trial.spec.options} {trial.spec.data}"
