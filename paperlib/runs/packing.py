"""Sending jobs to a worker, with a user's code as it is now.

Pickle would send only a function's name. The worker would import its module anew, and lose what
the user had set on it. So the user's modules are sent by value, and the worker may not import them.
"""

import io
import pickle
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import _lru_cache_wrapper, cache, lru_cache
from pathlib import Path
from types import ModuleType

import cloudpickle

from paperlib.errors import PaperlibError, SettingsError, TrainingError
from paperlib.runs.job import Job

_NEVER_SENT = ("paperlib", "torch")  # even from a clone
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", ".cache"}  # torch.hub's code is in the last
_SET_BY_IMPORT = ("__builtins__", "__loader__", "__path__", "__spec__")
_pickling = threading.Lock()  # cloudpickle has one list of modules for all threads


class PackedJobs:
    """Jobs on their way to a worker."""

    def __init__(self, jobs: list[Job]) -> None:
        trials = [job.trial for job in jobs]
        self.names = " or ".join(map(str, trials))
        # Only the trials hold code. The data stays out of their pickle, which would copy it.
        self.without_trials = [replace(job, trial=None) for job in jobs]  # type: ignore[arg-type]
        self.modules = _users_modules()
        try:
            self.pickled_trials = _pickle_by_value(trials, self.modules)
        except Exception as error:
            raise SettingsError(
                f"Your code can't be sent to a worker ({self.names}): {error}. Make that object "
                "inside your function, or train in this process with workers=None."
            ) from error

    @contextmanager
    def unpacked(self) -> Iterator[list[Job]]:
        """In a worker: the jobs, to be trained inside the `with` block."""
        for name in self.modules:
            sys.modules.pop(name, None)  # an earlier job may have imported it
        sys.meta_path.insert(0, self)  # see find_spec
        try:
            pairs = zip(self.without_trials, pickle.loads(self.pickled_trials), strict=True)
            yield [replace(job, trial=trial) for job, trial in pairs]
        except PaperlibError:
            raise
        except Exception:  # a traceback, and many an error, would not survive the way back
            raise TrainingError(
                f"A trial failed ({self.names}):\n{traceback.format_exc()}"
            ) from None
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        """Refuse to import a user's module. Python calls this before each import."""
        if name in self.modules:
            raise SettingsError(
                f"A worker would import {name} anew, and lose whatever you set on it. Import it at "
                "the top of your file and not inside a function, or train in this process with "
                "workers=None."
            )


def _users_modules() -> set[str]:
    """The names of the loaded Python modules that belong to no installed library."""
    names = set()
    for name, module in sys.modules.copy().items():
        spec = getattr(module, "__spec__", None)
        if not spec or spec.name != name or name.partition(".")[0] in _NEVER_SENT:
            continue
        # A package with no __init__.py has folders in place of a file.
        places = [spec.origin] if spec.has_location else spec.submodule_search_locations
        if places and any(map(_is_users, places)):
            names.add(name)
    return names


@cache
def _is_users(place: str) -> bool:
    path = Path(place)
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    is_installed = _LIBRARY_FOLDERS.intersection(path.parts)
    return path.suffix in (".py", "") and not (is_standard or is_installed)


def _pickle_by_value(value: object, modules: set[str]) -> bytes:
    """A pickle of `value` that holds whatever it uses of `modules`, and not only their names."""
    file = io.BytesIO()
    with _pickling, ExitStack() as undo:
        for name in modules - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        _Pickler(file).dump(value)
    return file.getvalue()


class _Module:
    """Stands for a module. Its attributes are its functions' globals, as a real one's are."""

    def __init__(self, namespace: dict[str, object]) -> None:
        self.__dict__ = namespace


class _Pickler(cloudpickle.Pickler):
    """Mends two things that cloudpickle does not carry by value: modules, and cached functions."""

    def reducer_override(self, value: object) -> object:
        by_value = cloudpickle.list_registry_pickle_by_value
        # cloudpickle's own copy is cut off from its functions, and can't be in an import cycle.
        if isinstance(value, ModuleType) and value.__name__ in by_value():
            functions_globals = self.globals_ref.setdefault(id(vars(value)), {})
            attributes = {name: x for name, x in vars(value).items() if name not in _SET_BY_IMPORT}
            return _Module, (functions_globals,), attributes
        if isinstance(value, _lru_cache_wrapper) and value.__module__ in by_value():
            return lru_cache(**value.cache_parameters()), (value.__wrapped__,)
        return super().reducer_override(value)
