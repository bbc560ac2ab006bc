"""Errors that a user can act on. Each message names the cause and the fix."""

import operator
from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches
from typing import Any


class PaperlibError(Exception):
    """The base of our errors. The command line prints one without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """Make Jupyter and papermill show the message and its notes alone."""
        return [f"{type(self).__name__}: {self}", *getattr(self, "__notes__", ())]


class SettingsError(PaperlibError, ValueError):
    """A notebook parameter or a command-line flag is not valid."""


class DataError(PaperlibError, ValueError):
    """A data file is damaged, ambiguous or unsuitable."""


class DataMissingError(DataError, FileNotFoundError):
    """A data set is not on disk and could not be downloaded."""


class StoreError(PaperlibError):
    """A record or checkpoint can't be read or written."""


class NewerFormatError(StoreError):
    """A file is from a later paperlib. It is not damaged, so it must be left alone."""


class TrainingError(PaperlibError):
    """A trial ended without a result."""


class TimeIsUp(TrainingError):
    """A run's minutes ended before it had a result to show."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. The message says how to go on."""

    def _render_traceback_(self) -> list[str]:
        return [f"Stopped. {self}"]


def choices(given: object, allowed: Collection[str]) -> str:
    """The end of a message about a name that is not one of `allowed`."""
    listed = f"Allowed: {', '.join(allowed)}."
    close = get_close_matches(str(given), allowed, n=1)
    return f"Did you mean {close[0]!r}? {listed}" if close else listed


def check_choice(name: str, given: str, allowed: Collection[str]) -> str:
    """Return `given` if it is one of `allowed`. Otherwise raise an error that lists them."""
    if given not in list(allowed):  # a dict would raise a TypeError if it were given a list
        raise SettingsError(f"{name}={given!r} is not valid. {choices(given, allowed)}")
    return given


def check_count(name: str, given: Any, least: int) -> int:
    """Return `given` as an int. Raise an error unless it is a whole number, `least` or more."""
    with suppress(TypeError):
        if operator.index(given) >= least:
            return int(given)
    raise SettingsError(f"{name}={given!r} is not valid. Allowed: a whole number, {least} or more.")


def check_format(found: int, newest_known: int) -> None:
    """Refuse a record or a checkpoint whose format is newer than this paperlib's."""
    if found > newest_known:
        raise NewerFormatError(
            f"has format {found}, and this paperlib reads up to format {newest_known}. "
            "Upgrade paperlib to use it"
        )
