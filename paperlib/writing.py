"""Writing a file so that it is either whole or absent."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from paperlib.errors import StoreError

# Windows refuses to replace a file while another process, such as a virus scanner, has it open.
PAUSES = (0.05, 0.2, 1, 4) if os.name == "nt" else ()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folder of `path`, and explain any failure to write there."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        fix = "Make the folder writable"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            fix = "Free some space"
        elif error.errno in (errno.ENOSYS, errno.ENOLCK):
            fix = "Use a file system that has locks (flock)"
        elif error.filename2 and isinstance(error, PermissionError):
            fix = "Close the program that has it open"
        raise StoreError(
            f"Can't write {path}: {error.strerror}. {fix}, or set PAPERLIB_OUTPUT to another "
            "folder, then run again. What was saved before is intact."
        ) from error


def write_whole(path: Path, content: bytes, writer: str = "") -> None:
    """Write a draft beside `path`, and then rename it.

    Processes that hold no lock on `path` keep their drafts apart by a `writer` name each.
    """
    draft = path.with_name(f"{path.name}{writer}.partial")
    with writing(path):
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            for pause in PAUSES:
                with suppress(PermissionError):
                    draft.replace(path)
                    return
                time.sleep(pause)
            draft.replace(path)
        finally:
            with suppress(OSError):
                draft.unlink()
