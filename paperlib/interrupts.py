"""Deciding what Ctrl-C does for a while."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_interrupt(handler: Callable | signal.Handlers) -> Iterator[None]:
    """Let `handler` take Ctrl-C inside the block. Only the main thread can set one."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def interrupt_deferred() -> Iterator[None]:
    """Hold back a Ctrl-C until the block has ended."""
    pressed = []
    with on_interrupt(lambda *_: pressed.append(True)):
        yield
    if pressed:
        raise KeyboardInterrupt
