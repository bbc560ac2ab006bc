"""Where progress is shown: in the cell, or on the terminal when no one is watching the cell."""

import sys

from tqdm import tqdm


def _cell_request() -> dict[str, object] | None:
    """What Jupyter was sent to execute the running cell, or None outside Jupyter."""
    try:
        return sys.modules["IPython"].get_ipython().kernel.get_parent().get("content", {})
    except (KeyError, AttributeError):  # no IPython, or one without a kernel
        return None


def is_headless() -> bool:
    """Whether a cell runs with no one watching it, as under papermill."""
    request = _cell_request()
    return request is not None and not request.get("allow_stdin")


def say_on_terminal(text: str) -> None:
    """If no one is watching the cell, print `text` on the terminal that started it."""
    if is_headless():
        print(f"\n{text}", file=sys.__stderr__, flush=True)


def say(text: str) -> None:
    """Print `text`, and repeat it on the terminal if no one is watching the cell."""
    print(text)
    say_on_terminal(text)


def progress_bar(total: int, done: float = 0) -> tqdm:
    """A bar of `total` steps, wherever the user can see it."""
    screen = sys.stderr
    if is_headless():
        screen = sys.__stderr__ or screen
    elif _cell_request():
        screen = sys.stdout  # Jupyter paints stderr red
    return tqdm(
        total=total,
        initial=done,
        file=screen,
        smoothing=0,
        mininterval=1 if screen.isatty() or screen is sys.stdout else 5,
        bar_format="{desc} {percentage:3.0f}%|{bar:20}| {elapsed} gone, {remaining} left",
    )
