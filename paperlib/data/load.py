"""Loading a data set by name."""

import torch

from paperlib.data.dataset import Dataset
from paperlib.data.files import loose_files
from paperlib.data.idx import read_idx
from paperlib.errors import DataMissingError
from paperlib.paths import PACKAGE


def load_dataset(name: str, *, download: bool = True) -> Dataset:
    if name != "mnist":
        raise DataMissingError(f"Only mnist is embedded, not {name!r}.")
    files = loose_files(PACKAGE / "data" / "mnist")
    test_images, test_labels, images, labels = (
        torch.from_numpy(read_idx(file)) for file in files if file.path.suffix == ".gz"
    )
    return Dataset(
        name, images[:, None], labels.long(), test_images[:, None], test_labels.long(), 10
    )
