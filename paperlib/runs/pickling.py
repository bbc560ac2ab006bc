"""Pickling a user's code by value, so that what was set on its modules goes with it."""

import io
import sys
import sysconfig
import threading
from contextlib import ExitStack
from functools import _lru_cache_wrapper, cache, lru_cache
from pathlib import Path
from types import ModuleType

import cloudpickle

_NEVER_SENT = ("paperlib", "torch")  # even from a clone
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", ".cache"}  # torch.hub's code is in the last
_OF_THE_IMPORT = ("__builtins__", "__loader__", "__path__", "__spec__")
_pickling = threading.Lock()  # cloudpickle has one list of modules for all threads


@cache
def _is_users(place: str) -> bool:
    path = Path(place)
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return path.suffix in (".py", "") and not (is_standard or _LIBRARY_FOLDERS & set(path.parts))


def users_modules() -> set[str]:
    """The names of the loaded Python modules that belong to no installed library."""
    names = set()
    for name, module in sys.modules.copy().items():
        spec = getattr(module, "__spec__", None)
        if spec and spec.name == name and name.partition(".")[0] not in _NEVER_SENT:
            places = [spec.origin] if spec.has_location else spec.submodule_search_locations
            if any(map(_is_users, places or ())):
                names.add(name)
    return names


class _Module:
    """Stands for a module. Its attributes are its functions' globals, as a real one's are."""

    def __init__(self, namespace: dict[str, object]) -> None:
        self.__dict__ = namespace


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> object:
        by_value = cloudpickle.list_registry_pickle_by_value
        # cloudpickle's own copy is cut off from its functions, and can't be in an import cycle.
        if isinstance(value, ModuleType) and value.__name__ in by_value():
            namespace = self.globals_ref.setdefault(id(vars(value)), {})
            state = {name: x for name, x in vars(value).items() if name not in _OF_THE_IMPORT}
            return _Module, (namespace,), state
        if isinstance(value, _lru_cache_wrapper) and value.__module__ in by_value():
            return lru_cache(**value.cache_parameters()), (value.__wrapped__,)
        return super().reducer_override(value)


def dumps(value: object, modules: set[str]) -> bytes:
    """A pickle of `value` that holds whatever it uses of `modules`, and not only their names."""
    with _pickling, ExitStack() as undo, io.BytesIO() as file:
        for name in modules - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        _Pickler(file).dump(value)
        return file.getvalue()
