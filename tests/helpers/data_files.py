"""Small data sets, and writers for the forms that people have them in."""

import gzip
import io
import pickle
import struct
import tarfile
import zipfile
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

    def mapped(self, change):
        return self._replace(x_train=change(self.x_train), x_test=change(self.x_test))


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


def zipped(files, archive_name):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return {archive_name: packed.getvalue()}


def arrays(name, *unnamed, **named):
    (np.save if name.endswith(".npy") else np.savez)(buffer := io.BytesIO(), *unnamed, **named)
    return {name: buffer.getvalue()}


def npz(data, **changes):
    return arrays("images.npz", **data._asdict() | changes)


def paired(data, pattern):
    """Images and labels in a file each."""
    return {
        name: content
        for part, *pair in data.parts()
        for kind, array in zip(("imgs", "labels"), pair, strict=True)
        for name, content in arrays(pattern.format(part, kind), array).items()
    }


def qmnist(data):
    """Eight integers describe each digit."""
    files = {name: content for name, content in idx(data, prefix="qmnist-").items() if "3" in name}
    for part, _, labels in data.parts():
        notes = np.column_stack([labels, np.full((len(labels), 7), 2100)]).astype(">i4")
        header = struct.pack(">3I", 0xC02, *notes.shape)
        files[f"qmnist-{part}-labels-idx2-int"] = header + notes.tobytes()
        files[f"qmnist-{part}-labels.tsv"] = b"7\t4\t2578\t69\t37\t279260\t0\t0\n"
    return gzipped(files)


def emnist(data, form):
    stored = form(data.mapped(lambda images: images.swapaxes(1, 2)))
    return {
        "emnist-digits-" + name.removeprefix("mnist_").replace("t10k", "test"): content
        for name, content in stored.items()
    }


def mnist_pickle(data, protocol=2):
    train, test = ((x.reshape(len(x), -1) / np.float32(256), y) for _, x, y in data.parts())
    return gzipped({"mnist.pkl": pickle.dumps((train, train, test), protocol)})


def csv_text(images, labels, header=True):
    rows = np.column_stack([labels, images.reshape(len(images), -1)]).tolist()
    names = [["label", *(f"pixel{at}" for at in range(len(rows[0]) - 1))]] * header
    return "".join(",".join(map(str, row)) + "\n" for row in names + rows)


def csv(data, header=True):
    return {
        f"mnist_{part}.csv": csv_text(*arrays, header).encode() for part, *arrays in data.parts()
    }


def encoded(image, kind="png", **options):
    Image.fromarray(image).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def parquet(data, image="image", label="label"):
    files = {}
    for part, images, labels in data.parts():
        cells = [{"bytes": encoded(pixels), "path": None} for pixels in images]
        table = pyarrow.table({image: cells, label: labels})
        pyarrow.parquet.write_table(table, buffer := io.BytesIO())
        files[f"plain_text/{part}-00000-of-00001.parquet"] = buffer.getvalue()
    return files


def class_folders(data, names=range(100)):
    return {
        f"{part}/{names[label]}/{index:03}.png": encoded(image)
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
