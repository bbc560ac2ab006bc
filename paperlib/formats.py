"""The versions of what paperlib stores. Every released version must stay readable."""

from paperlib.errors import StoreError

CHECKPOINT_FORMAT = 4
RECORD_FORMAT = 4


class NewerFormatError(StoreError):
    """The file is not damaged, so it must be left alone."""


def check_format(found: int, newest_known: int) -> None:
    if found > newest_known:
        raise NewerFormatError(
            f"has format {found}, and this paperlib reads up to format {newest_known}. "
            "Upgrade paperlib to use it"
        )
