"""The binary formats that MNIST and its relatives (IDX) and CIFAR are published in."""

import math

import numpy as np

from paperlib.data.arrays import FileArray, NotImagesError, as_images, as_labels
from paperlib.data.files import Source, check_size
from paperlib.errors import DataError

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
CIFAR_SHAPE = (3, 32, 32)
CIFAR_PIXELS = 3072


def read_idx(source: Source) -> list[FileArray]:
    """The file's images or its labels. Its header gives their size before any is read."""
    with source.opened() as file:
        type_code, dimensions = file.read(4)[2:]
        dtype = np.dtype(_IDX_TYPES[type_code])
        shape = [int.from_bytes(file.read(4)) for _ in range(dimensions)]
        size = math.prod(shape) * dtype.itemsize
        check_size(size, source)
        content = bytearray()
        while len(content) <= size and (chunk := file.read(2**20)):
            content += chunk
    if not size or len(content) != size:
        raise DataError(
            f"{source} is truncated, or longer than its header says. Download it again."
        )
    array = np.frombuffer(content, dtype).reshape(shape)
    if shape[1:] == [8] and dtype == ">i4":  # QMNIST: the class, then notes on the writer
        array = array[:, 0]
    if array.ndim == 1 or (array.ndim == 2 and "label" in source.path.name):
        return [as_labels(array, source)]
    return [as_images(array, source)]


def read_cifar(source: Source) -> list[FileArray]:
    """A batch's images and labels.

    A row has one label byte (CIFAR-10) or a coarse and a fine one (CIFAR-100), and then pixels.
    """
    content = np.frombuffer(source.read(), np.uint8)
    for label_bytes in (1, 2):
        row_bytes = label_bytes + CIFAR_PIXELS
        if len(content) and len(content) % row_bytes == 0:
            rows = content.reshape(-1, row_bytes)
            images = rows[:, label_bytes:].reshape(-1, *CIFAR_SHAPE)
            return [as_images(images, source), as_labels(rows[:, label_bytes - 1], source)]
    raise NotImagesError(
        f"{source} does not end with a whole CIFAR image, and paperlib reads no other .bin format. "
        "If it is a truncated CIFAR batch, download it again; otherwise convert it to .npz."
    )
