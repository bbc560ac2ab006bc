"""Where things are."""

import os
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent


def is_checkout(folder: Path) -> bool:
    return (folder / "notebooks").is_dir() and (folder / "paperlib" / "paths.py").is_file()


def _named_by(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None


def checkout() -> Path | None:
    """The repository that holds the running notebook, this package, or the working folder."""
    here = _named_by("PAPERLIB_CHECKOUT") or PACKAGE.parent
    return next(filter(is_checkout, [here, Path.cwd(), *Path.cwd().parents]), None)


def data_folder() -> Path:
    return _named_by("PAPERLIB_DATA") or platformdirs.user_cache_path("paperlib", appauthor=False)


def output_folder() -> Path:
    """Where a user's own runs go."""
    home = checkout() or platformdirs.user_data_path("paperlib", appauthor=False)
    return _named_by("PAPERLIB_OUTPUT") or home / "output"


def results_folder() -> Path:
    """The recorded results. A wheel carries a copy of them."""
    return (checkout() or PACKAGE) / "results"
