"""A folder of records, weights and checkpoints."""

import json
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from paperlib.errors import NewerFormatError, StoreError
from paperlib.runs.record import Record, decode, encode
from paperlib.writing import write_whole, writing


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def record_path(self, key: str) -> Path:
        return self.root / "records" / f"{key}.json"

    def weights_path(self, key: str) -> Path:
        return self.root / "weights" / f"{key}.safetensors"

    def checkpoint_path(self, key: str) -> Path:
        return self.root / "checkpoints" / f"{key}.safetensors"

    def lock_path(self, key: str) -> Path:
        return self.root / "locks" / f"{key}.lock"

    def read(self, key: str, warn: bool = True) -> Record | None:
        """None if the record is absent, or it or its weights are damaged. Raises if too new."""
        path = self.record_path(key)
        try:
            record = decode(path.read_bytes(), key)
            if (path := self.weights_path(key)).exists():  # records are often copied alone
                _check_weights(path, record.get("weights_crc32"))
            return record
        except (FileNotFoundError, NotADirectoryError):
            return None
        except NewerFormatError as error:
            raise NewerFormatError(f"{path} {error}") from None
        except (StoreError, OSError) as error:
            problem = f"can't be read ({error.strerror})" if isinstance(error, OSError) else error
            if warn:
                warnings.warn(f"{path} {problem}. Its trial must be trained again.", stacklevel=1)
            return None

    def write(self, record: Record, weights: bytes | None = None) -> None:
        key = record["key"]
        if weights is not None:
            record = record | {"weights_crc32": zlib.crc32(weights)}
            write_whole(self.weights_path(key), weights)
        if self.record_path(key).exists():
            _set_aside(self.record_path(key))
        write_whole(self.record_path(key), encode(record))
        for ending in (".safetensors", ".safetensors.partial"):
            with suppress(OSError):  # a leftover does no harm, since the record comes first
                self.checkpoint_path(key).with_suffix(ending).unlink()

    def write_checkpoint(self, key: str, content: bytes) -> None:
        write_whole(self.checkpoint_path(key), content)

    def read_checkpoint(self, key: str) -> bytes | None:
        """None if it is absent or damaged. Raises if it is too new."""
        from paperlib.training import checkpoint  # loads torch

        if not (path := self.checkpoint_path(key)).is_file():
            return None
        try:
            checkpoint.decode(content := path.read_bytes())
        except NewerFormatError as error:
            raise NewerFormatError(f"{path} {error}") from None
        except StoreError as error:
            message = f"{path} {error}. It is kept as {_set_aside(path)}; the trial starts again."
            warnings.warn(message, stacklevel=1)
            return None
        return content

    def share_done(self, key: str) -> float:
        """Of an unfinished trial's steps, from its checkpoint's header."""
        try:
            with safe_open(self.checkpoint_path(key), framework="numpy") as file:
                progress = json.loads(file.metadata()["progress"])
            return progress["steps"] / progress["total_steps"]
        except (OSError, SafetensorError, KeyError, TypeError, ValueError):
            return 0.0

    def check_writable(self) -> None:
        """So that a run fails before it trains, not when it has something to save."""
        for folder in ("records", "weights", "checkpoints", "locks"):
            with writing(self.root / folder / "*"):
                tempfile.TemporaryFile(dir=self.root / folder).close()

    @contextmanager
    def lock(self, key: str) -> Iterator[bool]:
        """Whether the trial's lock was free, and is now held. It ends with its process."""
        # A soft lock would outlive a killed job, and hang every later run.
        lock = FileLock(self.lock_path(key), fallback_to_soft=False)
        with writing(self.lock_path(key)), suppress(Timeout):
            lock.acquire(blocking=False)
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def is_free(self, key: str) -> bool:
        with self.lock(key) as held:
            return held


def _check_weights(path: Path, crc32: int | None) -> None:
    try:
        safe_open(path, framework="numpy")  # checks its length against its header
    except SafetensorError as error:
        raise StoreError(f"is damaged ({error})") from error
    if crc32 not in (None, zlib.crc32(path.read_bytes())):
        raise StoreError("is damaged (its checksum does not match)")


def _set_aside(path: Path) -> str:
    with writing(path):
        return path.replace(path.with_suffix(".damaged")).name
