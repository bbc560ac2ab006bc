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
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from paperlib.data.names import split_of, stem
from paperlib.errors import DataError

SIZE_LIMIT = 4 * 2**30
USE_LESS = "Use a part of it or, for pictures, a small image_size."
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_COMPRESSIONS = {rb"\x1f\x8b": gzip, rb"\xfd7zXZ": lzma, rb"BZh\d1AY": bz2}
_ZIP_BASED = r"(?i)\.(pt|pth|ckpt|keras|xlsx|docx|pptx|ods|odt)$"  # these are no archives
_HIDDEN = r"(^|/)(\.(?!\.?/)|__MACOSX)"  # but ./ and ../ hide nothing

Opener = Callable[[], IO]


def check_size(size: int, what: object) -> None:
    """Refuse `what` if its `size`, in bytes, is past the limit for data held in memory."""
    if size > SIZE_LIMIT:
        raise DataError(
            f"{what} is above the limit of {SIZE_LIMIT // 2**30} GiB for data held in memory: it "
            f"needs {size / 2**30:,.1f} GiB or more. {USE_LESS}"
        )


def _decompressed(file: IO[bytes]) -> IO[bytes]:
    """The file without its layers of compression. A browser may have added a second one."""
    for _ in range(3):
        head = file.read(8)
        file.seek(0)
        for signature, module in _COMPRESSIONS.items():
            if re.match(signature, head):
                file = module.open(file)
    return file


@dataclass(frozen=True)
class Source:
    """One file, loose or in an archive."""

    path: PurePosixPath  # relative to what the user named
    origin: str  # what messages call it
    open_raw: Opener
    archive: str = ""  # the archive that holds it, if any

    def __str__(self) -> str:
        return self.origin

    @property
    def split(self) -> str | None:
        """The split that its path names, if any."""
        return split_of(str(self.path))

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """The decompressed content. A failure to read it becomes an error that names the file."""
        try:
            with self.open_raw() as file:
                yield _decompressed(file)
        except _DAMAGE as error:
            if cause := getattr(error, "strerror", None):
                raise DataError(f"Can't read {self}: {cause}. Check the file or link.") from error
            raise DataError(
                f"{self} is truncated or damaged ({error}). Download it again."
            ) from error
        except RuntimeError as error:  # zipfile's, for a password or a compression that it lacks
            raise DataError(f"Can't read {self}: {error}. Unpack the archive first.") from error

    def head(self) -> bytes:
        """The first bytes of the content, which tell its format."""
        with self.opened() as file:
            return file.read(512)

    def read(self) -> bytes:
        """The whole content. Seeking measures it first, and holds none of it in memory."""
        with self.opened() as file:
            check_size(file.seek(0, os.SEEK_END), self)
        with self.opened() as file:
            return file.read()


def _tar_members(archive: Source) -> dict[str, Opener]:
    """A tar archive is quick to read only in its own order, so its files are held in memory."""
    members: dict[str, Opener] = {}
    with archive.opened() as file, tarfile.open(fileobj=file, mode="r:") as tar:
        total = 0
        for member in tar:  # only the headers, so that a refusal takes no memory
            total += member.size
            check_size(total, archive)
        for member in filter(tarfile.TarInfo.isfile, tar):
            if content := tar.extractfile(member):
                members[member.name] = partial(io.BytesIO, content.read())
    return members


def _members(source: Source, keep_open: ExitStack) -> dict[str, Opener]:
    """How to open each file in a tar or zip archive. Empty for other files, an .npz included."""
    head = source.head()
    if head.startswith(b"ustar", 257):
        return _tar_members(source)
    if head.startswith(b"PK\x03\x04") and not re.search(_ZIP_BASED, source.origin):
        archive = zipfile.ZipFile(keep_open.enter_context(source.opened()))
        names = [name for name in archive.namelist() if not name.endswith("/")]
        if not all(name.endswith(".npy") for name in names):
            return {name: partial(archive.open, name) for name in names}
    return {}


def _loose_files(root: Path) -> Iterator[Source]:
    """The file `root`, or the files below it that are not hidden."""
    if root.is_file():
        yield Source(PurePosixPath(root.name), str(root), partial(root.open, "rb"))
    # Names are sorted as text, since Windows sorts paths without case.
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = _visible(subfolders)
        for name in _visible(names):
            path = Path(folder, name)
            relative = PurePosixPath(path.relative_to(root).as_posix())
            yield Source(relative, str(path), partial(path.open, "rb"))


def _visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not re.search(_HIDDEN, name))


def find_sources(places: list[Path], keep_open: ExitStack) -> list[Source]:
    """The files at or below `places`, with an archive's members where unpacking would put them.

    Zip archives stay open until `keep_open` closes.
    """
    found = []
    files = [source for place in places for source in _loose_files(place)]
    for source in files:
        members = _members(source, keep_open)
        if not members:
            found.append(source)
            continue
        names = _visible(members)
        folder = source.path.parent
        own_name = stem(source.path.name)
        top_entries = {PurePosixPath(name).parts[0] for name in names}
        if len(files) > 1 and (len(top_entries) > 1 or split_of(own_name)):
            folder /= own_name  # beside other files, it unpacks into a folder of its own
        for name in names:
            found.append(Source(folder / name, f"{name} in {source}", members[name], source.origin))
    return found
