"""Every supported form gives the same tensors."""

import bz2
import gzip
import hashlib
import subprocess
import sys
from pathlib import Path

import data_files as files
import numpy as np
import pytest
from data_files import assert_holds, gzipped, sample, tarred, write

from paperlib import load_dataset, paths
from paperlib.data.selection import Data
from paperlib.data.stand_ins import load_stand_in

GREY = {
    "idx": files.idx,
    "idx, gzipped": lambda data: gzipped(files.idx(data)),
    "idx, dotted names": lambda data: files.idx(data, "."),
    "idx, gzipped but not named so": lambda data: {
        name[:-3]: content for name, content in gzipped(files.idx(data)).items()
    },
    "torchvision": lambda data: (raw := files.idx(data, prefix="MNIST/raw/")) | gzipped(raw),
    "idx, gzipped twice": lambda data: gzipped(gzipped(files.idx(data))),
    "idx, bzip2": lambda data: {f"{k}.bz2": bz2.compress(v) for k, v in files.idx(data).items()},
    "qmnist": files.qmnist,
    "emnist": lambda data: files.zipped(gzipped(files.emnist(data, files.idx)), "gzip.zip"),
    "emnist, csv": lambda data: files.emnist(data, lambda data: files.csv(data, header=False)),
    "kuzushiji": lambda data: files.paired(data, "kmnist-{}-{}.npz"),
    "npy": lambda data: files.paired(data, "{}/{}.npy"),
    "mnist.pkl.gz": files.mnist_pickle,
    "mnist.pkl.gz, protocol 5": lambda data: files.mnist_pickle(data, 5),
    "keras": files.npz,
    "npz with notes": lambda data: files.npz(
        data, target_names=np.arange(10), x_mean=data.x_train.mean(0)
    ),
    "csv": files.csv,
    "csv, no header": lambda data: files.csv(data, header=False),
    "csv, gzipped": lambda data: gzipped(files.csv(data)),
    "parquet": files.parquet,
    "folders": files.class_folders,
    "folders, packed": lambda data: tarred(files.class_folders(data) | {"test/._x.png": b"x"}),
}
COLOUR = {
    "binary": files.cifar_binary,
    "binary, packed": lambda data: tarred(files.cifar_binary(data)),
    "python": files.cifar_python,
    "python, packed": lambda data: tarred(files.cifar_python(data)),
    "python, protocol 5": lambda data: files.cifar_python(data, 5),
    "npz": files.npz,
    "parquet": lambda data: files.parquet(data, "img", "fine_label"),
}


@pytest.mark.parametrize("form", GREY)
def test_mnist_forms(form, tmp_path):
    dataset = load_dataset("mnist", write(tmp_path, GREY[form](sample())))
    assert_holds(dataset, sample())
    assert not dataset.complete


@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("form", COLOUR)
def test_cifar_forms(form, classes, tmp_path):
    data = sample((32, 32, 3), classes)
    assert_holds(load_dataset(f"cifar{classes}", write(tmp_path, COLOUR[form](data))), data)


def test_embedded_mnist_is_whole_and_is_recognized_in_another_form(tmp_path):
    mnist = load_dataset("mnist")
    assert mnist.complete and mnist.train_images.shape == (60_000, 1, 28, 28)
    assert mnist.test_labels[:5].tolist() == [7, 2, 1, 0, 4]
    tensors = (mnist.train_images, mnist.train_labels, mnist.test_images, mnist.test_labels)
    write(tmp_path, files.npz(files.Sample(*(tensor.squeeze().numpy() for tensor in tensors))))
    copy = load_dataset(tmp_path / "images.npz")
    assert (copy.name, copy.checksum) == ("mnist", mnist.checksum)


def test_embedded_mnist_has_the_official_files_content():
    embedded = sorted((paths.PACKAGE / "data" / "mnist").glob("*.gz"))
    assert [hashlib.md5(gzip.decompress(path.read_bytes())).hexdigest() for path in embedded] == [
        "2646ac647ad5339dbf082846283269ea",
        "27ae3e4e09519cfbb04c329615203637",
        "6bbc9ace898e44ae57da46a324031adb",
        "a25bea736e30d166cdddb491f175f624",
    ]


def test_one_changed_label_marks_a_published_set_as_altered(tmp_path):
    copied = {path.name: path.read_bytes() for path in paths.PACKAGE.glob("data/mnist/*.gz")}
    name = "t10k-labels-idx1-ubyte.gz"
    copied[name] = gzip.decompress(copied[name])[:-1] + b"\0"
    assert not load_dataset("mnist", write(tmp_path, copied)).complete


@pytest.mark.parametrize(("name", "classes"), [("FashionMNIST", 10), ("cifar100", 100)])
def test_a_stand_in_is_marked_and_has_every_class(name, classes):
    stand_in = load_stand_in(name)
    assert stand_in.name.startswith("stand-in-") and not stand_in.complete
    assert stand_in.classes == len(stand_in.test_labels.unique()) == classes


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="needs dataset-fashion-mnist"
)
def test_debians_fashion_mnist(monkeypatch, tmp_path):
    monkeypatch.setenv("PAPERLIB_DATA", str(tmp_path))
    fashion = load_dataset("FashionMNIST")
    assert fashion.complete and fashion.test_labels[:5].tolist() == [9, 2, 1, 1, 6]


def test_the_data_folder_tells_cifar10_from_cifar100(monkeypatch, tmp_path):
    monkeypatch.setenv("PAPERLIB_DATA", str(tmp_path))
    ten, hundred = sample((32, 32, 3)), sample((32, 32, 3), 100, train=30)
    write(tmp_path / "cifar-10-batches-bin", files.cifar_binary(ten))
    write(tmp_path / "cifar-100-python", files.cifar_python(hundred))
    assert_holds(load_dataset("cifar10"), ten)
    assert_holds(load_dataset("cifar100"), hundred)


def test_own_classes_by_name(tmp_path):
    data = sample((9, 12, 3), classes=3)
    dataset = load_dataset(write(tmp_path / "pets", files.class_folders(data, ["ant", "b", "é"])))
    assert_holds(dataset, data)
    assert (dataset.name, dataset.class_names) == ("pets", ("ant", "b", "é"))


def test_fractions_and_one_hot_labels(tmp_path):
    data = sample(classes=4)
    changes = {"x_train": data.x_train[..., None] / 255, "y_train": np.eye(4)[data.y_train]}
    assert_holds(load_dataset(write(tmp_path, files.npz(data, **changes))), data)


def test_without_labelled_test_images_a_fifth_is_held_out(tmp_path):
    data = sample(classes=2)
    (tmp_path / "train.csv").write_text(files.csv_text(data.x_train, data.y_train))
    with pytest.warns(UserWarning, match="a fifth is held out"):
        dataset = load_dataset(tmp_path / "train.csv")
    assert len(dataset.train_labels) == 16 and dataset.test_labels.tolist() == [0, 0, 1, 1]


def test_parts_are_balanced_on_request_and_validation_is_never_trained_on(tmp_path):
    dataset = load_dataset(write(tmp_path, files.npz(sample(classes=4, train=200))))
    parts = dataset.split(Data("", train=20, validation=40, balanced=True))
    assert parts["train"][1].bincount().tolist() == [5] * 4
    parts = dataset.split(Data("", validation=40))
    train, held = (
        {x.numpy().tobytes() for x in parts[part][0]} for part in ("train", "validation")
    )
    assert (len(train), len(held), len(train | held)) == (160, 40, 200)
    assert len(parts["validation"][1].unique()) == 4, "a file sorted by class was not mixed"


def test_the_published_formats_need_no_optional_package(tmp_path):
    write(tmp_path, files.cifar_binary(sample((32, 32, 3))))
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['pooch', 'pyarrow', 'openpyxl']));"
        "from paperlib import load_dataset as load;"
        "print(load('mnist').classes, load('cifar10', sys.argv[1]).classes)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path]).split() == [b"10"] * 2
