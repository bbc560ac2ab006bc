"""Where progress is shown: in the cell, or on the terminal when no one is watching the cell."""

import sys
from typing import TextIO

from tqdm import tqdm


def _cell_is_watched() -> bool | None:
    """True in JupyterLab, False where no one could answer, as under papermill, and else None."""
    try:
        return sys.modules["IPython"].get_ipython().kernel.get_parent()["content"]["allow_stdin"]
    except (KeyError, AttributeError):  # no IPython, no kernel, or no running cell
        return None


def _terminal() -> TextIO:
    """The kernel's real standard error. Jupyter copies `sys.__stderr__` into the cell too."""
    try:
        return open(sys.stderr.fileno(), "w", buffering=1, errors="replace", closefd=False)
    except OSError:  # this kernel copies nothing, as on Windows
        return sys.__stderr__ or sys.stderr


def say_on_terminal(text: str) -> None:
    """If no one is watching the cell, print `text` on the terminal that started it."""
    if _cell_is_watched() is False:
        print(f"\n{text}", file=_terminal())


def say(text: str) -> None:
    """Print `text`, and repeat it on the terminal if no one is watching the cell."""
    print(text)
    say_on_terminal(text)


def progress_bar(total: int, done: float = 0) -> tqdm:
    """A bar of `total` steps, wherever the user can see it."""
    screen = sys.stderr
    if _cell_is_watched():
        screen = sys.stdout  # Jupyter paints stderr red
    elif _cell_is_watched() is False:
        screen = _terminal()
    return tqdm(
        total=total,
        initial=done,
        file=screen,
        smoothing=0,
        mininterval=1 if screen.isatty() or screen is sys.stdout else 5,
        bar_format="{desc} {percentage:3.0f}%|{bar:20}| {elapsed} gone, {remaining} left",
    )
