"""Sending jobs to a worker, with a user's code as it is now."""

import pickle
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from paperlib.errors import PaperlibError, SettingsError, TrainingError
from paperlib.runs import pickling
from paperlib.runs.job import Job
from paperlib.runs.train import Spoiled


class Parcel:
    """Jobs on their way to a worker.

    Pickle would send only a function's name, and the worker would import its module anew. So the
    user's modules are sent by value, and the worker may not import them.
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.names = " or ".join(str(job.trial) for job in jobs)
        # The data goes apart from the pickle, which would be one more copy of it.
        self.fields: list[dict[str, Any]] = [vars(job) | {"trial": None} for job in jobs]
        self.modules = pickling.users_modules()
        try:
            self.trials = pickling.dumps([job.trial for job in jobs], self.modules)
        except Exception as error:
            raise SettingsError(
                f"Your code can't be sent to a worker ({self.names}): {error}. Make that object "
                "inside your function, or train in this process with workers=None."
            ) from error

    @contextmanager
    def opened(self) -> Iterator[list[Job]]:
        """In a worker: the jobs, to be trained inside the `with` block."""
        for name in self.modules:
            sys.modules.pop(name, None)  # an earlier job may have imported it
        sys.meta_path.insert(0, self)
        try:
            pairs = zip(self.fields, pickle.loads(self.trials), strict=True)
            yield [Job(**fields | {"trial": trial}) for fields, trial in pairs]
        except (PaperlibError, Spoiled):
            raise
        except Exception:  # a traceback, and many an error, would not survive the way back
            message = f"A trial failed ({self.names}):\n{traceback.format_exc()}"
            raise TrainingError(message) from None
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        """Python asks this before each import."""
        if name in self.modules:
            raise SettingsError(
                f"A worker would import {name} anew, and lose whatever you set on it. Import it at "
                "the top of your file and not inside a function, or train in this process with "
                "workers=None."
            )
