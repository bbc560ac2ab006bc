"""Which files of a folder are the data set, and which folders its splits and classes."""

import lzma
import pickle
import re
from pathlib import PurePath

import data_files as files
import numpy as np
import pytest
from data_files import assert_holds, sample, tarred, write, zipped

from paperlib import load_dataset
from paperlib.errors import DataError

DATA = sample((4, 4), classes=2)
OTHER = DATA.mapped(lambda images: 255 - images)
NAMES = np.array(["cat", "dog"])
PETS = files.class_folders(DATA, NAMES)
PREVIEW = files.encoded(np.eye(9, dtype=np.uint8) * 255)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def moved(pattern, replacement, contents=PETS):
    return {re.sub(pattern, replacement, name): content for name, content in contents.items()}


def only(start, contents=PETS):
    return {name: content for name, content in contents.items() if name.startswith(start)}


UNSPLIT = moved("train/", "", only("train"))
FLAT_TEST = moved(r"/(cat|dog)/", "/", only("test"))
LAYOUTS = {
    "folders inside classes": moved(r"/(\d\d)(\d)", r"/day\1/\2"),
    "a wrapper": moved("^", "train_and_test/pets/"),
    "doubled splits": moved(r"^(\w+)/", r"seg_\1/seg_\1/"),
    "a wrapper that is called a split": moved("^", "training_data/"),
    "a copy in another format": PETS
    | files.npz(DATA, y_train=NAMES[DATA.y_train], y_test=NAMES[DATA.y_test]),
    "metadata": PETS | {"metadata.csv": b"file,label,width,height,source\na.png,cat,4,4,scan"},
    "numeric metadata": PETS | {"train/boxes.csv": b"label,x1,y1,x2,y2\n0,1,2,3,4\n1,2,3,4,5"},
    "wide metadata": PETS | {"train.csv": b"label" + b",note" * 16 + b"\n0" + b",blurred" * 16},
    "other side files": PETS
    | {"model.bin": b"\7" * 99, "scaler.pkl": pickle.dumps(range(3)), "notes.txt.gz": b"hello"}
    | files.arrays("cache.npz", labels=DATA.y_train)
    | zipped({"ppt/media/1.png": PREVIEW}, "talk.pptx"),
    "a tar of the working folder": tarred(
        moved("^", "./") | dict.fromkeys(["./train/.old/1.png", "__MACOSX/train/a/1.png"], PREVIEW)
    ),
    "a zip beside its copy": PETS | zipped(PETS, "pets.zip"),
    "a tar beside a renamed copy": moved("^", "mine/") | tarred(moved("^", "pets/")),
    "two copies": moved("^", "pets/") | moved("^", "pets copy/"),
    "a zip per split": {
        name: content
        for split in ("train", "test")
        for name, content in zipped(moved(f"{split}/", "", only(split)), f"{split}.zip").items()
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_reads_as_the_plain_one(layout, tmp_path):
    dataset = load_dataset(write(tmp_path, LAYOUTS[layout]))
    assert_holds(dataset, DATA)
    assert dataset.class_names == ("cat", "dog")


def test_the_order_is_the_same_where_paths_sort_without_case(monkeypatch, tmp_path):
    monkeypatch.setattr(PurePath, "__lt__", lambda a, b: str(a).lower() < str(b).lower())
    capitals_first = moved(r"/(?=\d\d\d)", "/a", moved(r"/(\d\d[0-4])", r"/B\1"))
    assert_holds(load_dataset(write(tmp_path / "pets", capitals_first)), DATA)

    def voc(first, second):
        contents = {"ImageSets/a": b"", f"JPEGImages/{first}": b"1", f"JPEGImages/{second}": b"22"}
        contents |= {f"Annotations/{first}.xml": b"1", f"Annotations/{second}.xml": b"2"}
        return load_dataset(write(tmp_path / first, contents))

    assert voc("B", "a").checksum == voc("1", "2").checksum


def test_a_class_may_be_a_train(tmp_path):
    dataset = load_dataset(write(tmp_path, files.class_folders(DATA, ["test_tube", "train"])))
    assert_holds(dataset, DATA)


@pytest.mark.parametrize(
    "contents",
    [
        UNSPLIT,
        moved("/", "/images/", UNSPLIT),
        moved("^", "downloads/pets/", UNSPLIT),
        UNSPLIT | {"preview.png": PREVIEW},
        UNSPLIT | zipped(moved("^", "pets/", UNSPLIT), "pets.zip"),
        only("train") | FLAT_TEST,
    ],
)
def test_without_a_split_each_picture_is_used_once(contents, tmp_path):
    with pytest.warns(UserWarning, match="held out|left out"):
        dataset = load_dataset(write(tmp_path, contents))
    held = np.arange(20) % 5 == 4
    assert_holds(dataset, [array[rows] for rows in (~held, held) for array in DATA[:2]])


def test_pictures_in_no_class_folder_of_a_split_are_left_out(tmp_path):
    others = dict.fromkeys(["a.png", "train/grid.png", "docs/figures/b.png"], PREVIEW)
    with pytest.warns(UserWarning, match="3 picture.*a.png, are left out"):
        assert_holds(load_dataset(write(tmp_path, PETS | others)), DATA)


def test_classes_beside_a_test_folder_are_no_training_set(tmp_path):
    with pytest.warns(match="left out"), pytest.raises(DataError, match="no training images"):
        load_dataset(write(tmp_path, moved("train/", "")))


def test_val_stands_in_for_test_pictures_without_classes(tmp_path):
    with pytest.warns(UserWarning, match="10 picture.*left out"):
        assert_holds(load_dataset(write(tmp_path, moved("test", "val") | FLAT_TEST)), DATA)


@pytest.mark.parametrize("form", [files.parquet, files.csv, files.npz])
def test_val_stands_in_for_withheld_labels(form, tmp_path):
    withheld = form(DATA._replace(x_test=OTHER.x_test, y_test=np.full(10, -1)))
    validation = moved("test", "val", form(DATA))
    if form is files.npz:
        validation = files.arrays("more.npz", x_val=DATA.x_test, y_val=DATA.y_test)
    assert_holds(load_dataset(write(tmp_path, withheld | validation)), DATA)


AMBIGUOUS = {
    "no class folders": (moved(r"/(cat|dog)/", r"/\1."), "class folders"),
    "no classes in doubled splits": (moved(r"(\w+)/(cat|dog)/", r"\1/\1/\2."), "two classes"),
    "splits inside classes": (moved(r"(\w+)/(cat|dog)/", r"\2/\1/"), "class folders"),
    "a wrapper inside each split": (moved(r"^(\w+)/", r"\1/images/"), "two or more class folders"),
    "classes beside a flat test": (UNSPLIT | FLAT_TEST, "test/, which has no class folders"),
    "a class or a split": (moved("dog", "train", UNSPLIT), "train/, which has no class folders"),
    "a test class that training lacks": (moved("test/dog", "test/unknown"), "label unknown"),
    "two unsplit sets": (
        moved("^", "pets/", UNSPLIT) | moved("^(.)", r"plants/x\1", UNSPLIT),
        "whether pets/.* is a class or a data set",
    ),
    "a figure beside an unsplit set": (
        moved("^", "pets/", UNSPLIT) | {"docs/figure.png": PREVIEW},
        "whether pets/",
    ),
    "a copy among the classes": (UNSPLIT | moved("^", "old/", UNSPLIT), "whether old/"),
    "a picture deleted from the unpacked copy": (
        dict(list(PETS.items())[1:]) | zipped(PETS, "pets.zip"),
        "(?s)different data sets.*pets.zip",
    ),
    "two formats": (files.npz(DATA) | files.csv(OTHER), "(?s)different data sets.*npz.*csv"),
    "two unnamed files": (
        files.arrays("cats.npz", x=DATA.x_train, y=DATA.y_train)
        | files.arrays("digits.npz", x=DATA.x_test, y=DATA.y_test),
        "(?s)cats.npz.*digits.npz.*train and test",
    ),
    "an unnamed file beside test": (moved("_train", "", files.csv(DATA)), "mnist.csv .* no split"),
    "two versions": (
        zipped(PETS, "a.zip") | zipped(files.class_folders(OTHER, ["cat", "dog"]), "b.zip"),
        "different data sets",
    ),
    "an edited copy": (
        moved("^", "pets/", files.class_folders(OTHER, ["cat", "dog"])) | zipped(PETS, "pets.zip"),
        "two versions",
    ),
    "a phone's photo": (PETS | {"train/cat/1.heic": b"\0\0\0\x18ftypheic"}, "HEIC"),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_an_ambiguous_layout_is_explained(case, tmp_path):
    contents, message = AMBIGUOUS[case]
    with pytest.raises(DataError, match=message):
        load_dataset(write(tmp_path, contents))


@pytest.mark.parametrize(
    ("form", "first", "second"),
    [
        (files.idx, "emnist/", "kmnist/"),
        (files.idx, "data1/", "data2/"),
        (files.csv, "cifar10_", "cifar20_"),
        (files.npz, "shapes_", "signs_"),
        (files.parquet, "2024/", "2025/"),
        (files.class_folders, "pets/", "plants/"),
    ],
)
def test_two_data_sets_are_never_merged_and_a_name_picks_one(form, first, second, tmp_path):
    write(tmp_path, moved("^", first, form(DATA)) | moved("^", second, form(OTHER)))
    with pytest.raises(DataError, match="different data sets"):
        load_dataset(tmp_path)
    assert_holds(load_dataset(second[:-1], tmp_path), OTHER)


def test_a_name_picks_qmnist_from_beside_the_collection_that_it_was_drawn_from(tmp_path):
    whole = lzma.compress(files.idx(OTHER)["train-images-idx3-ubyte"])
    write(tmp_path, files.qmnist(DATA) | {"xnist-images-idx3-ubyte.xz": whole})
    with pytest.raises(DataError, match=r"xnist.* no split"):
        load_dataset(tmp_path)
    assert_holds(load_dataset("qmnist", tmp_path), DATA)


@pytest.mark.parametrize(
    "name", ["train_{}.csv", "train-0000{}-of-00002-a{}f.csv", "train.part{}.csv", "train/n{}.csv"]
)
def test_shards_are_joined(name, tmp_path):
    contents = only("mnist_test", files.csv(DATA))
    for at, rows in enumerate([slice(12), slice(12, None)]):
        text = files.csv_text(DATA.x_train[rows], DATA.y_train[rows])
        contents[name.format(at, at)] = text.encode()
    assert_holds(load_dataset(write(tmp_path, contents)), DATA)


@pytest.mark.parametrize("copied", [False, True])
def test_shards_with_equal_labels_are_no_copies(copied, tmp_path):
    contents = only("test", files.paired(DATA, "{}-{}.npy"))
    for part, data in enumerate([DATA, OTHER]):
        contents |= only("train", files.paired(data, f"{{}}-{part}-{{}}.npy"))
    write(tmp_path, contents | files.gzipped(contents) if copied else contents)
    both = np.concatenate([DATA.x_train, OTHER.x_train]), np.tile(DATA.y_train, 2)
    assert_holds(load_dataset(tmp_path), (*both, *DATA[2:]))


def test_a_copy_of_a_shard_is_dropped_with_its_labels(tmp_path):
    contents = moved("_train", "_train_1", files.csv(DATA))
    contents["mnist_train_2.csv"] = contents["mnist_train_1.csv"]
    assert_holds(load_dataset(write(tmp_path, contents)), DATA)


def test_a_faulty_shard_is_not_passed_over(tmp_path):
    faulty = files.csv_text(DATA.x_train, DATA.y_train, header=False).replace("\n", ",1\n")
    with pytest.raises(DataError, match=r"train_2.csv has 17 columns"):
        load_dataset(write(tmp_path, files.csv(DATA) | {"mnist_train_2.csv": faulty.encode()}))


def test_side_files_and_copies_beside_tables(tmp_path):
    side = {"preview.png": PREVIEW, "train_meta.csv": b"id,label,age,site,day\n1,0,30,2,7"}
    write(tmp_path, files.csv(DATA) | zipped(files.csv(DATA), "archive.zip") | side)
    assert_holds(load_dataset(tmp_path), DATA)
