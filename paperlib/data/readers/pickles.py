"""Pickled arrays: CIFAR's Python version and mnist.pkl.gz. Nothing in them is ever run."""

import io
import pickle
import pickletools
from dataclasses import replace
from typing import Any

import numpy as np

from paperlib.data.arrays import FileArray, NotImagesError, as_images, as_labels
from paperlib.data.files import Source
from paperlib.data.readers.binary import CIFAR_PIXELS, CIFAR_SHAPE
from paperlib.errors import DataError

_NUMPY_NAMES = ("_reconstruct", "_frombuffer", "ndarray", "dtype")


class _RecordedCall:
    """Takes the place of numpy's constructors in a pickle, and only remembers what it is given."""

    state: Any = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if module.split(".")[0] == "numpy" and name in _NUMPY_NAMES:
            return _RecordedCall
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes at protocol 2
            return lambda text, _: text.encode("latin-1")
        raise NotImagesError(f"it asks to run {module}.{name}")


def _unpickled(content: bytes) -> object:
    # A false length or index would make the unpickler reserve any amount of memory.
    for opcode, argument, _ in pickletools.genops(content):  # this fails on a false length
        if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
            raise ValueError("it claims more objects than it holds")
    return _ArrayUnpickler(io.BytesIO(content), encoding="bytes").load()


def _text(word: str | bytes) -> Any:
    """Python 2's strings arrive as bytes."""
    return word.decode() if isinstance(word, bytes) else word


def _array(item: object) -> np.ndarray:
    """The array that a list, or a recorded call to numpy, stands for."""
    if not isinstance(item, _RecordedCall):
        return np.array(item)
    if item.state:
        _, shape, dtype, fortran, content = item.state
        order: Any = "F" if fortran else "C"
    else:  # protocol 5
        content, dtype, shape, order = item.arguments
    dtype = np.dtype(_text(dtype.arguments[0])).newbyteorder(_text(dtype.state[1]))
    return np.frombuffer(content, dtype).reshape(shape, order=order)


def _arrays(loaded: object, source: Source) -> list[FileArray]:
    """The images and labels of a CIFAR batch, or of each split."""
    if isinstance(loaded, dict):
        loaded = {_text(key): item for key, item in loaded.items()}
    match loaded:
        case {"data": rows, "fine_labels": labels} | {"data": rows, "labels": labels}:
            images = _array(rows)
            if images.shape[1:] == (CIFAR_PIXELS,):
                images = images.reshape(-1, *CIFAR_SHAPE)
            return [as_images(images, source), as_labels(_array(labels), source)]
        case [[_, _] as train, [_, _] as test]:
            splits = {"train": train, "test": test}
        case [[_, _] as train, [_, _] as validation, [_, _] as test]:
            splits = {"train": train, "validation": validation, "test": test}
        case _:
            raise NotImagesError("it holds no CIFAR batch, nor (images, labels) for each split")
    arrays = []
    for split, (rows, labels) in splits.items():
        images = _array(rows)
        if images.dtype.kind == "f" and images.max() == 255 / 256:
            images = images * 256  # mnist.pkl.gz divides by 256, not 255
        part = replace(source, path=source.path / split)
        arrays += [as_images(images, part), as_labels(_array(labels), part)]
    return arrays


def read_pickle(source: Source) -> list[FileArray]:
    """The images and labels in a pickle of plain arrays."""
    try:
        return _arrays(_unpickled(source.read()), source)
    except NotImagesError as error:
        raise NotImagesError(
            f"{source} is a pickle that paperlib does not read: {error}. Save its arrays as .npz."
        ) from None
    except DataError:
        raise
    except (pickle.UnpicklingError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise DataError(
            f"{source} is not a whole CIFAR batch or pickle of plain arrays ({error}). Download it "
            "again, or save its arrays as .npz."
        ) from error
