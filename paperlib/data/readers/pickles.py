"""Pickled arrays: CIFAR's Python version and mnist.pkl.gz. Nothing in them is ever run."""

import codecs
import io
import pickle
import pickletools
from typing import Any

import numpy as np

from paperlib.data.arrays import NotImagesError, Piece, as_labels, image_piece
from paperlib.data.files import Source
from paperlib.errors import DataError

_NUMPY_NAMES = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
_SPLITS = {2: ("train", "test"), 3: ("train", "validation", "test")}


class _Inert:
    """Takes the place of numpy's constructors in a pickle, and only remembers what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments, self.state = arguments, ()

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in _NUMPY_NAMES:
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes at protocol 2
            return lambda text, _: codecs.encode(text, "latin-1")
        raise NotImagesError(f"it asks to run {module}.{name}")


def _text(word: Any) -> Any:
    return word.decode() if isinstance(word, bytes) else word


def _array(item: Any) -> np.ndarray:
    if not isinstance(item, _Inert):
        return np.array(item)
    if item.state:
        _, shape, dtype, fortran, content = item.state
        order = "F" if fortran else "C"
    else:  # protocol 5
        content, dtype, shape, order = item.arguments
    dtype = np.dtype(_text(dtype.arguments[0])).newbyteorder(_text(dtype.state[1]))
    return np.frombuffer(content, dtype).reshape(shape, order=order)  # type: ignore[call-overload]


def _pairs(loaded: Any) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Images and labels, by what to add to the file's name."""
    if isinstance(loaded, dict):
        batch = {_text(key): item for key, item in loaded.items()}
        if "data" in batch and (labels := batch.get("fine_labels", batch.get("labels"))):
            images = _array(batch["data"])
            cifar = images.shape[1:] == (3 * 32 * 32,)
            return {"": (images.reshape(-1, 3, 32, 32) if cifar else images, _array(labels))}
    match loaded:
        case [[_, _], [_, _]] | [[_, _], [_, _], [_, _]]:
            parts = zip(_SPLITS[len(loaded)], loaded, strict=True)
            return {f"/{split}": (_array(x), _array(y)) for split, (x, y) in parts}
    raise NotImagesError("it holds neither a CIFAR batch nor (images, labels) for each split")


def read_pickle(source: Source) -> list[Piece]:
    content = source.read()
    try:
        for opcode, argument, _ in pickletools.genops(content):  # fails on lengths that are false
            if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
                raise ValueError("it claims more objects than it holds")
        pairs = _pairs(_ArrayUnpickler(io.BytesIO(content), encoding="bytes").load())
    except NotImagesError as error:
        raise NotImagesError(
            f"{source} is a pickle that paperlib does not read: {error}. Save its arrays as .npz."
        ) from None
    except (pickle.UnpicklingError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise DataError(
            f"{source} is not a whole CIFAR batch or pickle of plain arrays ({error}). Download it "
            "again, or save its arrays as .npz."
        ) from error
    pieces = []
    for split, (images, labels) in pairs.items():
        if images.dtype.kind == "f" and images.size and images.max() == 255 / 256:
            images = images * 256  # mnist.pkl.gz divides by 256, not 255
        name = f"{source.path}{split}"
        pieces.append(image_piece(str(source), name, images, as_labels(labels, source)))
    return pieces
