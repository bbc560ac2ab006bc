"""Opening data files wherever they are: loose, gzipped or in an archive.

Archives are read in place and never unpacked, so they can't write anywhere.
"""

import gzip
import io
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from paperlib.errors import DataError

SIZE_LIMIT = 4 * 2**30
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile)


def check_size(size: int, what: object) -> None:
    if size > SIZE_LIMIT:
        raise DataError(
            f"{what} claims {size / 2**30:,.1f} GiB, above the limit of {SIZE_LIMIT // 2**30} GiB "
            "for data held in memory. If the file is not damaged, use a part of it."
        )


@contextmanager
def _explained(what: object) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DataError(f"{what} is truncated or damaged ({error}). Download it again.") from error
    except (PermissionError, FileNotFoundError) as error:
        raise DataError(f"Can't read {what}: {error.strerror}. Check the file or link.") from error


@dataclass(frozen=True)
class Source:
    """One file. `path` is relative to what the user named; `origin` is for messages."""

    path: PurePosixPath
    origin: str
    open_raw: Callable[[], Any]

    def __str__(self) -> str:
        return self.origin

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """The content, decompressed if it is gzipped, whatever its name says."""
        with _explained(self), self.open_raw() as raw:
            gzipped = raw.read(2) == b"\x1f\x8b"
            raw.seek(0)
            yield gzip.GzipFile(fileobj=raw) if gzipped else raw

    def head(self) -> bytes:
        with self.opened() as file:
            return file.read(512)

    def read(self) -> bytes:
        content = io.BytesIO()
        with self.opened() as file:
            while chunk := file.read(2**20):
                check_size(content.tell() + len(chunk), self)
                content.write(chunk)
        return content.getvalue()


def read_exactly(file: IO[bytes], size: int, source: Source) -> bytearray:
    content = bytearray()
    while len(content) < size and (chunk := file.read(min(2**20, size - len(content)))):
        content += chunk
    if len(content) < size:
        raise DataError(
            f"{source} is truncated: it lacks {size - len(content):,} bytes. Download it again."
        )
    return content


def _members(archive: Source) -> list[Source] | None:
    """The files in a tar or zip archive, or None for any other file (an .npz included)."""
    head, contents, total = archive.head(), {}, 0
    if head[257:262] == b"ustar":
        with archive.opened() as file, tarfile.open(fileobj=file, mode="r|") as tar:
            for member in tar:
                check_size(total := total + member.size, archive)
                if member.isfile() and (opened := tar.extractfile(member)):
                    contents[member.name] = opened.read()
    elif head.startswith(b"PK\x03\x04"):
        with archive.opened() as file, zipfile.ZipFile(file) as packed:
            entries = [entry for entry in packed.infolist() if not entry.is_dir()]
            check_size(sum(entry.file_size for entry in entries), archive)
            if all(entry.filename.endswith(".npy") for entry in entries):
                return None
            contents = {entry.filename: packed.read(entry) for entry in entries}
    else:
        return None
    return [
        Source(PurePosixPath(name), f"{name} in {archive}", partial(io.BytesIO, content))
        for name, content in sorted(contents.items())
    ]


def _is_clutter(path: PurePosixPath) -> bool:
    return any(part.startswith((".", "__MACOSX")) and part != ".." for part in path.parts)


def loose_files(root: Path) -> list[Source]:
    """The file `root`, or the files below the folder `root`."""
    if root.is_file():
        return [Source(PurePosixPath(root.name), str(root), partial(root.open, "rb"))]
    found = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for path in sorted(Path(folder, name) for name in names if not name.startswith(".")):
            relative = PurePosixPath(path.relative_to(root).as_posix())
            found.append(Source(relative, str(path), partial(path.open, "rb")))
    return found


def unpacked(sources: list[Source]) -> list[Source]:
    """`sources`, with each archive replaced by its members."""
    found = []
    for source in sources:
        members = _members(source)
        found += [source] if members is None else members
    return [source for source in found if not _is_clutter(source.path)]
