"""CSV as spreadsheets and people save it."""

import data_files as files
import numpy as np
import pytest

from paperlib import load_dataset
from paperlib.data.readers import csv_table
from paperlib.errors import DataError

DATA = files.sample((4, 4))
CLEAN = files.csv_text(DATA.x_train, DATA.y_train)
HEADER, *ROWS = CLEAN.splitlines()
UNLABELLED = "\n".join(row.partition(",")[2] for row in ROWS)


def each_line(change, lines=(HEADER, *ROWS)):
    return "\n".join(change(line) for line in lines)


def label_last(line):
    return ",".join(line.partition(",")[::-2])


def load(tmp_path, content):
    content = content.encode() if isinstance(content, str) else content
    return load_dataset(files.write(tmp_path, files.csv(DATA) | {"mnist_train.csv": content}))


ORDINARY = {
    "windows": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";"),
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": each_line(lambda row: row.replace(",", ",0;") + ",0", ROWS),
    "spaces": CLEAN.replace(",", ", "),
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "title and blank rows": "Digits, résumé\n\n".encode("cp1252") + CLEAN.encode() + b",,,\n\n",
    "trailing delimiter": each_line(lambda line: line + ","),
    "label last": each_line(label_last),
    "label last, no header": each_line(label_last, ROWS),
    "label last, pandas header": "\n".join([",".join(map(str, range(17))), *map(label_last, ROWS)]),
    "label last, as pandas joins it": "\n".join(
        [",".join(map(str, [*range(16), 0])), *map(label_last, ROWS)]
    ),
    "text ids": "\n".join([f"file,{HEADER}", *(f'"a, {len(row)}.png",{row}' for row in ROWS)]),
    "columns reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "a column of notes": "\n".join([f"{HEADER},note", f"{ROWS[0]},blurred", *ROWS[1:]]),
    "a quote that is never closed": "\n".join([f"{HEADER},note", f'{ROWS[0]},"blur', *ROWS[1:]]),
    "ditto marks": "\n".join([f"{HEADER},note", *(f'{row},"' for row in ROWS)]),
    "inches in the title": f'Scans, 5" wide\n{CLEAN}',
    "pandas index": "\n".join([f",{HEADER}", *(f"{at},{row}" for at, row in enumerate(ROWS))]),
    "two files joined": "\n".join([HEADER, *ROWS[:5], HEADER, *ROWS[5:]]),
}


@pytest.mark.parametrize("form", ORDINARY)
def test_an_ordinary_file_reads_as_the_clean_one(form, tmp_path):
    files.assert_holds(load(tmp_path, ORDINARY[form]), DATA)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,2,3\n", "line 22, has 3 values where 17"),
        (CLEAN + "1," * 17 + "1\n", "line 22, has 18 values where 17"),
        (CLEAN + "1," * 16 + "N/A\n", "line 22: could not convert .*'N/A'"),
        (f'{HEADER},note\n{ROWS[0]},"a\nb"\n1,2,3\n', "line 3, .* no line break in a cell"),
        (CLEAN + "1," * 16 + "nan\n", "in lines 2 to 22, has pixels from nan"),
        (CLEAN.replace("label", "kind"), "a column called 'label'"),
        (CLEAN + "1.5" + ",1" * 16, "whole number"),
        (each_line(lambda row: row + ",7", ROWS), "17 columns beside its label"),
        (each_line(lambda row: "0," + label_last(row).partition(",")[2], ROWS), "unclear which"),
        (CLEAN.replace("pixel0", "class"), "several label columns"),
        (UNLABELLED, "each row needs its label"),
        (
            "\n".join(f"{1000 + at},{row}" for at, row in enumerate(UNLABELLED.split())),
            "row numbers",
        ),
        (HEADER, "no rows"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_a_faulty_or_ambiguous_file_is_explained(content, message, tmp_path):
    with pytest.raises(DataError, match=message):
        load(tmp_path, content)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_the_label_column_is_found_at_either_end(seed, last, tmp_path):
    """Noise, or dim pictures with mostly black corners; 2 to 100 classes; sorted or not."""
    random = np.random.default_rng(seed)
    data = sample_of(random, classes=(2, 10, 100)[seed % 3], lit=(1, 0.3, 0.02, 0.1)[seed % 4])
    contents = {
        name: each_line(label_last if last else str, content.decode().splitlines()).encode()
        for name, content in files.csv(data, header=False).items()
    }
    files.assert_holds(load_dataset(files.write(tmp_path, contents)), data)


def sample_of(random, classes, lit):
    data = files.sample((4, 4), classes, train=400, test=200)
    return data.mapped(lambda images: images * (random.random(images.shape) < lit))


def test_labels_that_look_like_pixels_are_not_guessed(tmp_path):
    bits = np.random.default_rng(0).integers(2, size=(3000, 17))
    with pytest.raises(DataError, match="unclear which column"):
        load(tmp_path, files.csv_text(bits[:, 1:], bits[:, 0], header=False))


def test_blocks_of_rows_share_one_scale(monkeypatch, tmp_path):
    monkeypatch.setattr(csv_table, "_BLOCK", 16)
    dark = load(tmp_path, CLEAN + "0" + ",1" * 16).train_images
    assert (dark[-1] == 1).all() and (dark[:-1, 0].numpy() == DATA.x_train).all()
    with pytest.raises(DataError, match="fractions in some rows"):
        load(tmp_path, CLEAN + "0" + ",0.5" * 16)
