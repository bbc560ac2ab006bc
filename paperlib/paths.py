"""The folders for data, output, notebooks and recorded results."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


def is_checkout(folder: Path) -> bool:
    """Whether `folder` is the root of a clone of this project."""
    return (folder / "notebooks").is_dir() and (folder / "paperlib" / "paths.py").is_file()


def _named_by(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None


def checkout() -> Path | None:
    """The repository that holds the running notebook, this package, or the working folder."""
    first_guess = _named_by("PAPERLIB_CHECKOUT") or PACKAGE.parent
    candidates = [first_guess, Path.cwd(), *Path.cwd().parents]
    return next(filter(is_checkout, candidates), None)


def _users_folder(kind: str, on_linux: str) -> Path:
    """Our folder in the user's "cache" or "data" folder."""
    try:
        import platformdirs
    except ImportError:  # a cluster's node, running from a clone
        base = _named_by(f"XDG_{kind.upper()}_HOME") or Path.home() / on_linux
        return base / "paperlib"
    return getattr(platformdirs, f"user_{kind}_path")("paperlib", appauthor=False)


def data_folder() -> Path:
    """Where data sets are looked for, and downloaded to."""
    return _named_by("PAPERLIB_DATA") or _users_folder("cache", ".cache")


def output_folder() -> Path:
    """Where a user's own runs go."""
    home = checkout() or _users_folder("data", ".local/share")
    return _named_by("PAPERLIB_OUTPUT") or home / "output"


def notebooks_folder() -> Path:
    """The notebooks as they were shipped. A wheel carries a copy of them."""
    return (checkout() or PACKAGE) / "notebooks"


def results_folder() -> Path:
    """Find our recorded results.

    Returns:
        A clone's results/, or else the copy of it that the installed package carries.
    """
    return (checkout() or PACKAGE) / "results"
