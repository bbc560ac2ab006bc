"""Damaged, ambiguous and oversized files get a message that names the cause."""

import gzip
import io
import pickle
import struct
import tarfile
import tracemalloc
import zipfile

import data_files as files
import numpy as np
import pytest
from data_files import assert_holds, gzipped, sample, tarred, write

from paperlib import load_dataset, paths
from paperlib.data import files as opening
from paperlib.errors import DataError

DATA, COLOUR = sample(), sample((32, 32, 3))
IMAGES = "train-images-idx3-ubyte"


def cut(contents):
    name = max(contents, key=lambda name: len(contents[name]))
    return contents | {name: contents[name][:-100]}


def huge_npz(count=10**9):
    header = io.BytesIO()
    claim = {"descr": "|u1", "fortran_order": False, "shape": (count, 28, 28)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("x_train.npy", header.getvalue())
    return {"images.npz": packed.getvalue()}


def huge_tar():
    member = tarfile.TarInfo("train.bin")
    member.size = 7 * 2**30
    return {"images.tar": member.tobuf()}


CASES = {
    "short idx": (cut(files.idx(DATA)), "truncated"),
    "short gzip": (cut(gzipped(files.idx(DATA))), "truncated"),
    "short npz": (cut(files.npz(DATA)), "truncated"),
    "short csv": (cut(files.csv(DATA)), "line 21.*truncated"),
    "short parquet": (cut(files.parquet(DATA)), "truncated"),
    "short binary batch": (cut(files.cifar_binary(COLOUR)), "truncated"),
    "short python batch": (cut(files.cifar_python(COLOUR)), "not a whole CIFAR batch"),
    "short picture": (cut(files.class_folders(DATA)), "not a whole picture"),
    "short archive": ({"a.tgz": tarred(files.idx(DATA))["archive.tar.gz"][:9000]}, "truncated"),
    "web page": (files.idx(DATA) | {f"{IMAGES}.gz": b"<!DOCTYPE html><p>403"}, "web page"),
    "empty": ({f"{IMAGES}.gz": b""}, "empty"),
    "counts": (files.idx(DATA._replace(y_train=DATA.y_train[1:])), "20 images but 19 labels"),
    "range": (files.idx(DATA._replace(y_test=DATA.y_test + 1)), "label 10.*out of range"),
    "no labels": ({IMAGES: files.idx(DATA)[IMAGES]}, "no labels"),
    "other size": (files.idx(sample((8, 8))), "is not mnist"),
    "mixed sizes": (
        files.class_folders(DATA) | {"train/9/z.png": files.encoded(np.zeros((5, 5), np.uint8))},
        "z.png is 5×5",
    ),
    "standardized": (files.npz(DATA, x_train=DATA.x_train / 128 - 1), "pixels from -1"),
    "objects": (files.npz(DATA, y_train=DATA.y_train.astype(object)), "pickled objects"),
    "huge idx": ({IMAGES: struct.pack(">4I", 0x803, 2**23, 28, 28)}, "above the limit"),
    "short idx header": ({IMAGES: struct.pack(">2I", 0x803, 20)}, "truncated"),
    "long idx": ({IMAGES: files.idx(DATA)[IMAGES] + bytes(784)}, "longer than its header"),
    "huge npz": (huge_npz(), "above the limit of 4 GiB"),
    "huge tar": (huge_tar(), "above the limit"),
    "blank": (files.npz(DATA, x_test=DATA.x_test * 0), "every image is blank"),
    "matlab": (gzipped({"emnist.mat": b"MATLAB 5.0"}), r"can.t read images from .*emnist\.mat"),
    "torch": (files.zipped({"a/data.pkl": b"\x80\2}."}, "a.pt"), r"can.t read images from .*a\.pt"),
    "other pickle": ({"a.pkl": pickle.dumps({"a": 1})}, "pickle that paperlib does not read"),
    "unnamed arrays": (files.arrays("a.npz", *DATA), "arr_0, arr_1.*Name them"),
    "a table": ({"iris.csv": b"a,b,c,d,label\n5,3,1,0,0\n6,2,4,1,1"}, "16 or more pixels a row"),
    "nothing": ({"notes.md": b"hello"}, "Found no images"),
}


@pytest.mark.parametrize("case", CASES)
def test_bad_files(case, tmp_path):
    contents, message = CASES[case]
    with pytest.raises(DataError, match=message):
        load_dataset("mnist", write(tmp_path, contents))


def pixels():
    return np.zeros((2**15, 32, 32), np.uint8)  # 32 MiB


LARGE = {
    "idx": lambda: {IMAGES: struct.pack(">4I", 0x803, 2**15, 32, 32) + pixels().tobytes()},
    "cifar": lambda: {"train.bin": pixels().tobytes()},
    "pickle": lambda: {"train.pkl": pickle.dumps(pixels())},
    "npy": lambda: files.arrays("train-images.npy", pixels()),
    "picture": lambda: {"a/1.png": pixels().tobytes(), "b/1.png": b""},
    "tar": lambda: tarred({f"{at}.bin": bytes(2**20) for at in range(32)}),
}


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("form", LARGE)
def test_a_file_past_the_limit_is_not_read_into_memory(form, compressed, monkeypatch, tmp_path):
    for name, content in LARGE[form]().items():
        write(tmp_path, {name: gzip.compress(content, 1) if compressed else content})
    monkeypatch.setattr(opening, "SIZE_LIMIT", 2**24)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="above the limit"):
            load_dataset(tmp_path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**23


def test_a_table_without_line_breaks_is_not_read_whole(tmp_path):
    write(tmp_path, {"train.csv.gz": gzip.compress(b"0," * 2**23, 1)})
    with pytest.raises(DataError, match="a line above the limit"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("form", [files.csv, files.class_folders, files.parquet])
def test_too_many_images_are_refused_before_the_last_is_read(form, monkeypatch, tmp_path):
    contents = form(sample(train=200))
    last = max(contents)
    if form is not files.parquet:
        contents[last] = contents[last][:-30]
    monkeypatch.setattr(opening, "SIZE_LIMIT", 100_000)
    with pytest.raises(DataError, match=r"above the limit.*image_size"):
        load_dataset(write(tmp_path, contents))


def test_a_lack_of_memory_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(opening, "SIZE_LIMIT", 2**62)
    write(tmp_path, huge_npz(2**50))
    with pytest.raises(DataError, match="more memory than is free"):
        load_dataset(tmp_path)


def test_mnist_given_as_fashion_mnist():
    with pytest.raises(DataError, match="holds mnist, not fashion-mnist"):
        load_dataset("fashion-mnist", paths.PACKAGE / "data" / "mnist")


def test_a_misspelled_name():
    with pytest.raises(DataError, match="Did you mean 'cifar10'"):
        load_dataset("cifr10")


def test_a_pickle_is_never_run(tmp_path):
    class RunsCode:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    write(tmp_path, {"data_batch_1": pickle.dumps({b"data": RunsCode()})})
    with pytest.raises(DataError, match="asks to run"):
        load_dataset("cifar10", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_an_archive_writes_nothing(tmp_path):
    folder = write(tmp_path / "inner", tarred(files.idx(DATA, prefix="../")))
    assert_holds(load_dataset(folder), DATA)
    assert {path.name for path in tmp_path.rglob("*")} == {"inner", "archive.tar.gz"}
