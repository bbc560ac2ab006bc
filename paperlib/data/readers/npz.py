"""NumPy's files: an .npz of named arrays, or images and labels in a file each."""

import math
import zipfile
from functools import partial

import numpy as np
from numpy.lib import format as npy

from paperlib.data.arrays import FileArray, NotImagesError, as_images, as_labels
from paperlib.data.files import Source, check_size
from paperlib.data.names import split_of, words
from paperlib.errors import DataError


def _load(source: Source) -> np.ndarray:
    """The array in an .npy file. Its header gives its size before any of it is read."""
    with source.opened() as file:
        try:
            if npy.read_magic(file) == (1, 0):
                shape, _, dtype = npy.read_array_header_1_0(file)
            else:
                shape, _, dtype = npy.read_array_header_2_0(file)
            check_size(math.prod(shape) * dtype.itemsize, source)
            if dtype.hasobject:
                raise DataError(f"{source} holds pickled objects. Save plain numeric arrays.")
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)
        except DataError:
            raise
        except ValueError as error:
            raise OSError(error) from error  # `opened` reports it as damage


def _read_by_name(source: Source, name: str) -> list[FileArray]:
    """The array, if `name` calls it images or labels. "x_train" does, but "x_mean" does not."""
    said = {word for word in words(name) - {"npy", "npz"} if not split_of(word)}
    if said & {"names", "mean", "std"}:
        return []
    if said & {"y", "labels", "targets", "target"} or said == {"label"}:
        return [as_labels(_load(source), source)]
    if said & {"x", "images", "imgs", "data"} or said in ({"image"}, {"img"}):
        return [as_images(_load(source), source)]
    return []


def read_npy(source: Source) -> list[FileArray]:
    """The file's images or its labels, whichever its name says that it holds."""
    if arrays := _read_by_name(source, source.path.name):
        return arrays
    raise NotImagesError(f"{source} may hold anything. Put 'images' or 'labels' in its name.")


def read_npz(source: Source) -> list[FileArray]:
    """Those of the file's arrays that are named as images or labels."""
    arrays = []
    with source.opened() as file, zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        for name in names:
            member = Source(source.path / name, f"{name} in {source}", partial(archive.open, name))
            # np.savez calls an array arr_0 if it is given no name, as Kuzushiji-MNIST's were.
            arrays += _read_by_name(member, source.path.name if names == ["arr_0.npy"] else name)
    if not arrays:
        raise NotImagesError(
            f"{source} has the arrays {', '.join(names).replace('.npy', '')}. Name them x_train, "
            "y_train, x_test and y_test."
        )
    return arrays
