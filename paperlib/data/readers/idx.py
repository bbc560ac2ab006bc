"""IDX files, the format of MNIST and its relatives."""

import math

import numpy as np

from paperlib.data.arrays import Piece, as_labels, image_piece
from paperlib.data.files import Source, check_size
from paperlib.errors import DataError

_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_idx(head: bytes) -> bool:
    return len(head) > 3 and head[:2] == b"\0\0" and head[2] in _TYPES and 1 <= head[3] <= 4


def read_idx(source: Source) -> list[Piece]:
    """The file's images or its labels. Its header gives their size before any is read."""
    with source.opened() as file:
        code, dimensions = file.read(4)[2:]
        shape = [int.from_bytes(file.read(4)) for _ in range(dimensions)]
        size = math.prod(shape) * np.dtype(_TYPES[code]).itemsize
        check_size(size, source)
        content = bytearray()
        while len(content) <= size and (chunk := file.read(2**20)):
            content += chunk
    if not size or len(content) != size:
        raise DataError(
            f"{source} is truncated, or longer than its header says. Download it again."
        )
    array = np.frombuffer(content, _TYPES[code]).reshape(shape)
    if array.shape[1:] == (8,) and code == 12:  # QMNIST: the class, then notes on the writer
        array = array[:, 0]
    if array.ndim == 1 or (array.ndim == 2 and "label" in source.path.name):
        return [Piece(str(source), str(source.path), labels=as_labels(array, source))]
    return [image_piece(str(source), str(source.path), array, None)]
