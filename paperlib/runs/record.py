"""A record: the JSON that one finished trial leaves behind. docs/records.md lists its fields."""

import hashlib
import json
import subprocess
from functools import cache
from typing import Any

from paperlib.errors import StoreError
from paperlib.formats import RECORD_FORMAT, check_format
from paperlib.paths import PACKAGE
from paperlib.training.spec import Spec

Record = dict[str, Any]


@cache
def _commit() -> str | None:
    """The commit that this code is from, if it runs in a checkout."""

    def git(*arguments: str) -> str:
        command = ["git", "-C", str(PACKAGE), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        git("ls-files", "--error-unmatch", "paths.py")  # not some repository around an environment
        return git("rev-parse", "HEAD") + ("-dirty" if git("status", "--porcelain", ".") else "")
    except (OSError, subprocess.CalledProcessError):
        return None


def make_record(spec: Spec, data: dict[str, Any], measurements: dict[str, Any]) -> Record:
    head = {"format": RECORD_FORMAT, "key": spec.key, "commit": _commit()}
    return head | {"spec": spec.as_json(), "data": data} | measurements


def _lines(record: Record) -> list[str]:
    """A line per field: compact, yet readable in a diff."""
    return [
        f'"{name}": {json.dumps(value, separators=(",", ":"))}' for name, value in record.items()
    ]


def _digest(lines: list[str]) -> str:
    return hashlib.sha256("".join(sorted(lines)).encode()).hexdigest()


def encode(record: Record) -> bytes:
    lines = _lines(record)
    return ("{\n" + ",\n".join([*lines, f'"sha256": "{_digest(lines)}"']) + "\n}\n").encode()


def decode(content: bytes, key: str) -> Record:
    try:
        record = json.loads(content)
        check_format(record["format"], RECORD_FORMAT)
        if record.pop("sha256") != _digest(_lines(record)):
            raise ValueError("its checksum does not match")
        if record["key"] != key:
            raise ValueError(f"it is the record of {record['key']}")
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f"is damaged ({error})") from error
    return record


def score(record: Record, when: str = "final", part: str = "test") -> float:
    """The score in percent at the "final", "best" or "selected" epoch; NaN if not measured."""
    history = record["history"]
    if when not in record["epochs"] or f"{part}_score" not in history:
        return float("nan")
    return history[f"{part}_score"][history["epoch"].index(record["epochs"][when])]
