"""Small data sets, and writers for the forms that people have them in."""

import gzip
import io
import pickle
import struct
import tarfile
from typing import NamedTuple

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image


class Sample(NamedTuple):
    x_train: np.ndarray  # (N, H, W) or (N, H, W, 3)
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray

    def parts(self, test="test"):
        return [("train", self.x_train, self.y_train), (test, self.x_test, self.y_test)]


def sample(shape=(28, 28), classes=10, train=20, test=10):
    """Sorted by class, which is the order that a folder per class keeps."""
    random = np.random.default_rng(0)
    return Sample(
        *(
            array
            for count in (train, test)
            for array in (
                random.integers(256, size=(count, *shape), dtype=np.uint8),
                np.sort(np.arange(count) % classes),
            )
        )
    )


def assert_holds(dataset, expected):
    ours = (dataset.train_images, dataset.train_labels, dataset.test_images, dataset.test_labels)
    for tensor, array in zip(ours, expected, strict=True):
        if array.ndim > 1:
            array = array[:, None] if array.ndim == 3 else array.transpose(0, 3, 1, 2)
        assert tensor.numpy().dtype == (np.uint8 if array.ndim > 1 else np.int64)
        np.testing.assert_array_equal(tensor, array)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def idx(data, separator="-", prefix=""):
    return {
        f"{prefix}{part}-{kind}{separator}idx{array.ndim}-ubyte": (
            struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            + array.astype(np.uint8).tobytes()
        )
        for part, images, labels in data.parts("t10k")
        for kind, array in (("images", images), ("labels", labels))
    }


def gzipped(files):
    return {f"{name}.gz": gzip.compress(content) for name, content in files.items()}


def tarred(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return {"archive.tar.gz": packed.getvalue()}


def npz(data, **changes):
    np.savez(buffer := io.BytesIO(), **data._asdict() | changes)
    return {"images.npz": buffer.getvalue()}


def csv_text(images, labels, header=True):
    rows = np.column_stack([labels, images.reshape(len(images), -1)]).tolist()
    names = [["label", *(f"pixel{at}" for at in range(len(rows[0]) - 1))]] * header
    return "".join(",".join(map(str, row)) + "\n" for row in names + rows)


def csv(data, header=True):
    return {
        f"mnist_{part}.csv": csv_text(*arrays, header).encode() for part, *arrays in data.parts()
    }


def png(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def parquet(data, image="image", label="label"):
    files = {}
    for part, images, labels in data.parts():
        cells = [{"bytes": png(pixels), "path": None} for pixels in images]
        table = pyarrow.table({image: cells, label: labels})
        pyarrow.parquet.write_table(table, buffer := io.BytesIO())
        files[f"plain_text/{part}-00000-of-00001.parquet"] = buffer.getvalue()
    return files


def class_folders(data, names=range(100)):
    return {
        f"{part}/{names[label]}/{index:03}.png": png(image)
        for part, images, labels in data.parts()
        for index, (image, label) in enumerate(zip(images, labels, strict=True))
    }


def _cifar_batches(data):
    hundred = data.y_train.max() > 9
    names = ["train", "test"] if hundred else ["data_batch_1", "test_batch"]
    for name, (_, images, labels) in zip(names, data.parts(), strict=True):
        columns = {"coarse_labels": labels // 5, "fine_labels": labels}
        rows = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        yield name, rows, columns if hundred else {"labels": labels}


def cifar_binary(data):
    return {"bin/batches.meta.txt": b"airplane\n"} | {
        f"bin/{name}.bin": np.column_stack([*labels.values(), rows]).astype(np.uint8).tobytes()
        for name, rows, labels in _cifar_batches(data)
    }


def cifar_python(data, protocol=2):
    return {"py/meta": pickle.dumps({b"label_names": [b"airplane"]}, protocol)} | {
        f"py/{name}": pickle.dumps(
            {b"data": rows} | {key.encode(): value.tolist() for key, value in labels.items()},
            protocol,
        )
        for name, rows, labels in _cifar_batches(data)
    }
