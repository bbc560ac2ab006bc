"""IDX files, the format of MNIST and Fashion-MNIST."""

import math
import struct

import numpy as np

from paperlib.data.files import Source, check_size, read_exactly
from paperlib.errors import DataError


def is_idx(head: bytes) -> bool:
    return head[:3] == b"\0\0\x08" and head[3:4] in (b"\x01", b"\x03", b"\x04")


def read_idx(source: Source) -> np.ndarray:
    with source.opened() as file:
        dimensions = read_exactly(file, 4, source)[3]
        shape = struct.unpack(f">{dimensions}I", read_exactly(file, 4 * dimensions, source))
        check_size(math.prod(shape), source)
        content = read_exactly(file, math.prod(shape), source)
        if file.read(1):
            raise DataError(f"{source} is longer than its header says. Download it again.")
    return np.frombuffer(content, np.uint8).reshape(shape)
