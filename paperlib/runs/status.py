"""How far a list of trials has got, judged from a store's files alone."""

from dataclasses import dataclass
from functools import cache
from statistics import mean

from paperlib.runs.store import Store
from paperlib.runs.trial import Trial


@dataclass(frozen=True)
class Status:
    done: int
    partial: int
    missing: int
    seconds_left: float | None  # for one worker; None until a trial has been timed


class Survey:
    """Reads each file of a store at most once, however many experiments share it."""

    def __init__(self, store: Store) -> None:
        self.store, self.records, self.checkpoints = store, store.keys(), store.keys("checkpoints")
        self._record_seconds = cache(lambda key: (store.read_or_skip(key) or {}).get("seconds"))

    def _timing(self, trial: Trial) -> tuple[float, float] | None:
        """The share of the trial that is done, and the seconds that all of it takes."""
        spec = trial.spec
        for seed, key in self.records.get(spec.design, ()):
            if seed == spec.seed and (seconds := self._record_seconds(key)) is not None:
                return 1, seconds
        for seed, key in self.checkpoints.get(spec.design, ()):
            if seed == spec.seed and (progress := self.store.checkpoint_progress(key)):
                share = progress["steps"] / progress["total_steps"]
                return share, progress["seconds"] / share
        return None

    def status(self, trials: list[Trial]) -> Status:
        timings = [(trial.spec.design, self._timing(trial)) for trial in trials]
        timed = {design: timing[1] for design, timing in timings if timing}
        shares = [timing[0] if timing else 0 for _, timing in timings]
        typical = mean(timed.values()) if timed else 0
        left = sum(
            (1 - share) * timed.get(design, typical)
            for share, (design, _) in zip(shares, timings, strict=True)
        )
        done, missing = shares.count(1), shares.count(0)
        return Status(done, len(trials) - done - missing, missing, left if timed else None)
