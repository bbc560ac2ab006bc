"""Opening data files wherever they are: loose, compressed or in an archive.

Archives are read in place and never unpacked, so they can't write anywhere.
"""

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from paperlib.data.names import split_of, stem
from paperlib.errors import DataError

SIZE_LIMIT = 4 * 2**30
SMALLER = "Use a part of it or, for pictures, a small image_size."
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_COMPRESSIONS = {rb"\x1f\x8b": gzip, rb"\xfd7zXZ": lzma, rb"BZh\d1AY": bz2}
_ZIP_BASED = (".pt", ".pth", ".ckpt", ".keras", ".xlsx", ".docx", ".pptx", ".ods", ".odt")


def check_size(size: int, what: object) -> None:
    """Fail now, not after minutes of reading."""
    if size > SIZE_LIMIT:
        raise DataError(
            f"{what} is above the limit of {SIZE_LIMIT // 2**30} GiB for data held in memory: it "
            f"needs {size / 2**30:,.1f} GiB or more. {SMALLER}"
        )


@dataclass(frozen=True)
class Source:
    """One file. `path` is relative to what the user named; `origin` is for messages."""

    path: PurePosixPath
    origin: str
    open_raw: Callable[[], Any]
    archive: str = ""

    def __str__(self) -> str:
        return self.origin

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """The content, decompressed whatever its name says. A browser may compress it again."""
        try:
            with self.open_raw() as file:
                for _ in range(3):
                    head = file.read(8)
                    file.seek(0)
                    for signature, module in _COMPRESSIONS.items():
                        file = module.open(file) if re.match(signature, head) else file
                yield file
        except (*_DAMAGE, OSError) as error:
            if cause := getattr(error, "strerror", None):
                raise DataError(f"Can't read {self}: {cause}. Check the file or link.") from error
            raise DataError(
                f"{self} is truncated or damaged ({error}). Download it again."
            ) from error
        except RuntimeError as error:  # zipfile's, for a password or a compression that it lacks
            raise DataError(f"Can't read {self}: {error}. Unpack the archive first.") from error

    def head(self) -> bytes:
        with self.opened() as file:
            return file.read(512)

    def read(self) -> bytes:
        """The whole content. Seeking measures it first, and holds none of it in memory."""
        with self.opened() as file:
            check_size(file.seek(0, os.SEEK_END), self)
        with self.opened() as file:
            return file.read()


def _members(archive: Source, keep_open: ExitStack) -> dict[str, Callable[[], Any]]:
    """How to open each file in a tar or zip archive. Empty for other files, an .npz included."""
    head = archive.head()
    members = dict[str, Callable[[], Any]]()
    if head[257:262] == b"ustar":  # it is quick to read only in its own order, so it is held whole
        with archive.opened() as file, tarfile.open(fileobj=file, mode="r:") as tar:
            total = 0
            for member in tar:  # only the headers, so that a refusal takes no memory
                total += member.size
                check_size(total, archive)
            for member in tar:
                if member.isfile() and (opened := tar.extractfile(member)):
                    members[member.name] = partial(io.BytesIO, opened.read())
    elif head.startswith(b"PK\x03\x04") and archive.path.suffix.lower() not in _ZIP_BASED:
        packed = zipfile.ZipFile(keep_open.enter_context(archive.opened()))
        names = [name for name in packed.namelist() if not name.endswith("/")]
        if not all(name.endswith(".npy") for name in names):
            members = {name: partial(packed.open, name) for name in names}
    return members


def _is_clutter(path: PurePosixPath) -> bool:
    return any(part.startswith((".", "__MACOSX")) and part != ".." for part in path.parts)


def _loose_files(root: Path) -> Iterator[Source]:
    if root.is_file():
        yield Source(PurePosixPath(root.name), str(root), partial(root.open, "rb"))
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(name for name in names if not name.startswith(".")):
            path = Path(folder, name)  # sorted as text, since Windows sorts paths without case
            relative = PurePosixPath(path.relative_to(root).as_posix())
            yield Source(relative, str(path), partial(path.open, "rb"))


def find_sources(places: list[Path], keep_open: ExitStack) -> list[Source]:
    """The files at or below `places`, with an archive's members where unpacking would put them."""
    found = []
    files = [source for place in places for source in _loose_files(place)]
    for source in files:
        members = _members(source, keep_open)
        names = sorted(name for name in members if not _is_clutter(PurePosixPath(name)))
        folder, own_name = source.path.parent, stem(source.path.name)
        tops = {PurePosixPath(name).parts[0] for name in names}
        if len(files) > 1 and (len(tops) > 1 or split_of(own_name)):
            folder /= own_name
        for name in names:
            found.append(Source(folder / name, f"{name} in {source}", members[name], str(source)))
        if not members and not _is_clutter(source.path):
            found.append(source)
    return found
