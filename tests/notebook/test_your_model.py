"""The your_model notebook takes a CSV file as people save it."""

import ast
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

from paperlib import Recipe, compare, fit

PAGE = nbformat.read(Path(__file__).parents[2] / "notebooks/your_model.ipynb", 4)
SIZES = np.random.default_rng(0).normal(size=120) + np.repeat([0, 9, 18], 40)
TABLE = pd.DataFrame(
    {
        "name": [f"plant, number {row}" for row in range(120)],
        "size": SIZES,
        "kind": np.repeat(["None", "1", "-1"], 40),
        "age": np.where(np.arange(120) % 7, 3.0, np.nan),
        "soil": ["clay", "sand", None] * 40,
        "potted": [True, False] * 60,
    }
)


COLUMNS = ["size", "age", "soil_clay", "soil_sand", "soil_nan", "potted_False", "potted_True"]


@pytest.fixture
def page():
    """The page's parameters, imports and functions."""
    names = {}
    for cell in (cell for cell in PAGE.cells if cell.cell_type == "code"):
        kinds = ast.AnnAssign | ast.Import | ast.ImportFrom | ast.FunctionDef
        definitions = [node for node in ast.parse(cell.source).body if isinstance(node, kinds)]
        exec(compile(ast.Module(definitions, []), "your_model", "exec"), names)
    names["label"] = "kind"
    return names


@pytest.fixture
def read(page, tmp_path):
    def read(text, saved_as="utf-8", **parameters):
        (tmp_path / "mine.csv").write_bytes(text.encode(saved_as))
        page.update(parameters)
        return page["read"](tmp_path / "mine.csv")

    return read


CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
SAVED = {
    "plain": CLEAN,
    "pandas' index": TABLE.to_csv(na_rep="?"),
    "semicolons": "\ufeff" + TABLE.to_csv(index=False, sep=";", lineterminator="\r\n"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "a comma at each row's end": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "and at the header's": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",None,", ",None ,", 5).replace("clay", "clay ", 5),
    "error cells": TABLE.to_csv(index=False, na_rep="#DIV/0!"),
    "row numbers": TABLE.assign(Id=range(1, 121)).to_csv(index=False),
    "row numbers with gaps": TABLE.assign(Id=range(1, 361, 3)).to_csv(index=False),
    "shuffled row numbers": TABLE.assign(Id=np.arange(120) * 7 % 120).to_csv(index=False),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_table_gives_the_same_data(form, page, read):
    (x, y, _, y_test), _ = page["prepared"](read(SAVED[form]), "kind")
    expected = TABLE.loc[x.index]
    assert list(x) == COLUMNS
    np.testing.assert_allclose(x["size"], expected["size"])
    assert (x.age == 3).all() and (x.soil_clay == (expected.soil == "clay")).all()
    assert y.tolist() == expected.kind.tolist() and y_test.value_counts().tolist() == [10] * 3


def test_a_code_page_must_be_named(read):
    text = "size,kind\n1,низкий\n2,высокий"
    with pytest.raises(ValueError, match="Set encoding"):
        read(text, "cp1251")
    assert read(text, "cp1251", encoding="cp1251").kind.tolist() == ["низкий", "высокий"]


@pytest.mark.parametrize(
    ("text", "marks", "expected"),
    [
        ("size;kind\n1.234,5;a\n7,25;b", {"thousands": "."}, [1234.5, 7.25]),
        ("size;kind\n1.234;a\n987;b", {"thousands": "."}, [1234, 987]),
        ("size;kind\n1.234;a\n987;b", {"decimal": "."}, [1.234, 987]),
        ('size,kind\n"1,234.5",a\n7,b', {"thousands": ","}, [1234.5, 7]),
        ('size,kind\n"1,5",a\n7,b', {"decimal": ","}, [1.5, 7]),
    ],
)
def test_unclear_marks_in_numbers_must_be_named(text, marks, expected, read):
    with pytest.raises(ValueError, match=r"'size'.*set decimal and thousands"):
        read(text)
    assert read(text, **marks)["size"].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size,kind\n" + "1.5,a\n" * 20 + "2.o,b", r"'size'.*'2\.o'"),
        ("size,kind\n1,5,a\n2,5,b", "must fit its header"),
        ("size,kind\n(1.5),a\n2.5,b", r"'size'.*\(1\.5\)"),
    ],
    ids=["a typo", "long rows", "a loss in brackets"],
)
def test_a_faulty_table_is_explained(text, message, read):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_model_learns_the_table_and_then_takes_new_rows(page, read):
    data, preprocessor = page["prepared"](read(CLEAN), "kind")
    run = fit(lambda: page["mlp"](data), data, Recipe(rate=0.03, batch=10, standardize=True))
    assert run.class_names == ("-1", "1", "None") and run.history.test_score[10] > 85
    page.update(study=run, preprocessor=preprocessor)
    new = read("potted,soil,age,size\nTrue,peat,,-1\nFalse,clay,3,19\nTrue,,3,9")
    assert page["predict"](run.model, new) == ["None", "-1", "1"]
    assert page["predict"](run.model, read("potted,soil,age,size\nTrue,,,19")) == ["-1"]


def test_the_neurons_of_each_network_that_did_not_diverge_are_measured(page, read):
    data, _ = page["prepared"](read(CLEAN), "kind")
    models = {
        "baseline": lambda: page["mlp"](data),
        "DO": lambda: page["mlp"](data, dropout=0.5),
        "diverged": lambda: page["mlp"](data),
    }
    recipes = dict.fromkeys(models, Recipe(epochs=1, batch=10, standardize=True))
    recipes["diverged"] = Recipe("sgd", 1e12, epochs=1, batch=10, standardize=True)
    neurons = page["neurons_of"](compare(models, data, recipes, seeds=2), data[2], ["model.2"])
    shifts = neurons.groupby("variant")["shift"]
    assert shifts.size().to_dict() == {"baseline": 2 * 64, "DO": 2 * 64}
    assert shifts.median()["baseline"] == pytest.approx(0, abs=1e-5)
    assert shifts.median()["DO"] > 0.45


def test_a_wrong_label_lists_the_columns(page):
    with pytest.raises(ValueError, match="'size', 'kind'"):
        page["prepared"](TABLE, "label")
