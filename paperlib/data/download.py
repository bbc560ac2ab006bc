"""Downloads that are verified, and take their final name only when whole."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from paperlib.errors import DataMissingError

TIMEOUTS = (4, 20)  # seconds to connect, since a firewall may drop it without a word, and to read
RETRIES = 2


def fetch(urls: Sequence[str], checksum: str, target: Path) -> Path:
    """Download one file to `target`, and return that path.

    Args:
        urls: the file's addresses, which are tried in turn.
        checksum: what the file must have, such as "sha256:…" or "md5:…".
        target: where to save it. If it is there already, with that checksum, nothing is fetched.
    """
    name = target.name
    advice = f"Download {urls[0]} and save it as {target}."
    if os.environ.get("PAPERLIB_OFFLINE"):
        raise DataMissingError(f"{name} is missing, and PAPERLIB_OFFLINE is set. {advice}")
    try:
        import pooch
    except ImportError:
        message = f"{name} is missing, and fetching it needs pooch. {advice}"
        raise DataMissingError(message) from None

    def download(url: str, temporary: str, _: object) -> None:
        Path(temporary).unlink()  # pooch made it private; made anew, it follows the umask
        downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=TIMEOUTS)
        downloader(url, temporary, None)

    pooch.get_logger().setLevel("WARNING")
    causes = ""
    for url in urls:
        mirror = pooch.Pooch(
            target.parent, "", registry={name: checksum}, urls={name: url}, retry_if_failed=RETRIES
        )
        try:
            return Path(mirror.fetch(name, downloader=download))
        except (OSError, ValueError) as error:
            cause = re.sub(r"\S+@", "", str(error))  # a proxy's address may hold a password
            causes += f"- {url}: {cause}\n"
    raise DataMissingError(f"{name} could not be downloaded.\n{causes}{advice}")
