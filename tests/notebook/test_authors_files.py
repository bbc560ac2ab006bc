"""What the pages compute from the authors' files: on made-up files, and as it is recorded."""

import hashlib
import json
from functools import cache

import nbformat
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from paperlib import load_dataset, paths
from paperlib.errors import DataMissingError
from paperlib.hfc import authors

TRIALS, EPOCHS = np.arange(32), np.arange(1, 301)
DISPUTED = [7, 9990]  # the second is in the short last batch
UNANIMOUS = {"equal": 5, "random": 5, "ones": 6}
LEAD = {"equal": 0, "random": 0.02, "ones": 0.01}
PAGES = {  # by the name of their summary
    "scores": "table2",
    "curves": "fig3_4_curves",
    "digits": "fig5_troublesome_digits",
    "branch_weights": "fig6_7_branch_weights",
    "peaks": "table4_5",
}


def accuracy(merge):
    """Trial t stays at 99 + t / 100, but for a peak at epoch 21 + t and a fall after epoch 250."""
    level = 99 + LEAD[merge] + TRIALS[:, None] / 100
    return level + 0.3 * (TRIALS[:, None] + 21 == EPOCHS) - 0.1 * (EPOCHS > 250)


def write_merge(folder, merge, labels):
    folder.mkdir(parents=True)
    truth, names = labels[DISPUTED], TRIALS + 100 * list(LEAD).index(merge)
    lines = [[10_000, 9998 - UNANIMOUS[merge], UNANIMOUS[merge], 32], DISPUTED, truth]
    lines += [
        [name, *(truth + (trial < np.array([8, 24]))) % 10] for trial, name in enumerate(names)
    ]
    (folder / "ensemble_data.txt").write_text("\n".join(" ".join(map(str, row)) for row in lines))
    with pd.ExcelWriter(folder / "ensemble_info.xlsx") as book:
        for name, values in {
            "Top1s": accuracy(merge) / 100,
            "Losses": 100 - accuracy(merge),
        }.items():
            sheet = pd.DataFrame(values, names, EPOCHS - (merge == "equal"))
            if merge == "equal":
                sheet.iloc[-2:, 280:] = np.nan  # trials that end early
            sheet.insert(0, "best", values.max(1))
            sheet.loc["mean"] = 7  # summary rows follow the trials
            sheet.to_excel(book, sheet_name=name)


def summary_of(page):
    """Run the page as far as its summary."""
    namespace = {}
    for cell in nbformat.read(paths.notebooks_folder() / f"{page}.ipynb", 4).cells:
        if cell.cell_type == "code":
            exec(cell.source.replace("use_style()", "pass"), namespace)
        if "theirs" in namespace:
            return namespace["theirs"]


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    data, labels = tmp_path_factory.mktemp("data"), load_dataset("mnist").test_labels.numpy()
    root = data / "hfc-authors"
    for merge, folder in authors.FOLDERS.items():
        write_merge(root / folder, merge, labels)
    signs = np.where(TRIALS < 5, -1, 1)
    weights = {f"w_ones/{b}": b + TRIALS % 2 for b in (1, 2, 3)}
    weights |= {f"w_rand/{b}": b * signs**b for b in (1, 2, 3)}
    disagreement = {"Sample #": [1, 1, 1, 2, 2, 2, 3], "Agreement": [3, 4, 5, 15, 20, 20, 31]}
    with pd.ExcelWriter(root / "summary_info.xlsx") as book:
        pd.DataFrame(weights).to_excel(book, sheet_name="Final Branch Weights")
        pd.DataFrame(disagreement).to_excel(book, sheet_name="Disagreement")
    sums = {name: hashlib.sha256((root / name).read_bytes()).hexdigest() for name in authors.SHA256}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PAPERLIB_DATA", str(data))
        patch.setattr(authors, "SHA256", sums)
        patch.setattr(authors, "curves", cache(authors.curves))
        return {name: summary_of(page) for name, page in PAGES.items()}


@pytest.mark.parametrize("merge", authors.FOLDERS)
def test_scores_follow_from_the_files(made_up, merge):
    readings = ("best", "others", "early", "last", "counted")
    best, others, early, last, counted = (made_up["scores"][name][merge] for name in readings)
    level = 99.155 + LEAD[merge]
    assert best["mean"] == pytest.approx(level + 0.3)
    assert best["sd"] == pytest.approx(TRIALS.std() / 100, abs=1e-6)
    assert sum(best["tally"].values()) == 32
    assert others["mean"] == pytest.approx(level), "a trial's own peak must not choose its epoch"
    assert early["mean"] == pytest.approx(level)
    assert (last["lowest"], last["n"]) == (
        round(98.9 + LEAD[merge], 2),
        30 if merge == "equal" else 32,
    )
    assert counted["mean"] == pytest.approx(100 - (UNANIMOUS[merge] + 1) / 100)


def test_peaks_count_from_one_whatever_the_sheet_does(made_up):
    assert made_up["peaks"]["peak"] == {"mean": 36.5, "earliest": 21, "latest": 52}


def test_digits_follow_from_the_files(made_up):
    found = made_up["digits"]
    assert [found["missed"]["equal"][at] for at in ("7", "9990", "1901", "2597")] == [8, 24, 32, 0]
    assert found["p"] == 0, "2597 is missed by two merges and never by the third"
    assert list(found["sheet"].values()) == [2, 1, 2]


def test_curves_follow_from_the_files(made_up):
    scores, losses = made_up["curves"]["accuracy"], made_up["curves"]["loss"]
    assert (scores["mean"]["random"][0], losses["mean"]["random"][0]) == (99.175, 0.825)
    assert [edge[0] for edge in scores["range"]["ones"]] == [99.01, 99.32]
    assert scores["epochs_16_to_20"]["random"]["mean"] == pytest.approx(99.175)
    logs = np.log(1 - TRIALS / 100)
    assert losses["epochs_16_to_20"]["equal"]["mean"] == pytest.approx(logs.mean(), abs=1e-6)
    late, peaks_after_50 = scores["change"]["251"], 4
    assert late["n"] == 94
    assert late["mean"] == pytest.approx(-0.1 - 0.3 / 50 * peaks_after_50 / 94, abs=1e-6)


def test_branch_weights_follow_from_the_files(made_up):
    found = made_up["branch_weights"]
    assert found["ones"]["mean size"] == [1.5, 2.5, 3.5]
    assert found["random"]["mean size"] == [1, 2, 3]
    filled = [list(filter(None, counts)) for counts in found["random"]["histogram"]]
    assert filled == [[5, 27], [32], [5, 27]]


@pytest.mark.parametrize("part", PAGES)
def test_the_recorded_summary_has_what_this_code_computes(made_up, part):
    def outline(value):
        if type(value) is dict:  # without the keys that are scores or digits
            return {key: outline(item) for key, item in value.items() if not key[0].isdigit()}

    assert outline(authors.summary(part)) == outline(made_up[part])


def test_only_a_rebuild_records_what_a_notebook_computes(monkeypatch, tmp_path):
    monkeypatch.setattr(paths, "results_folder", lambda: tmp_path)
    assert authors.summary("own", lambda: {1: np.arange(2)}) == {"1": [0, 1]}
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("PAPERLIB_REBUILD", "1")
    authors.summary("own", lambda: {1: np.arange(3)})
    assert json.loads((tmp_path / "authors" / "own.json").read_text()) == {"1": [0, 1, 2]}


def test_a_summary_of_your_own_says_which_file_is_missing(monkeypatch, tmp_path):
    monkeypatch.setenv("PAPERLIB_DATA", str(tmp_path))
    with pytest.raises(DataMissingError, match="summary_info"):
        authors.summary("own", authors.branch_weights)


# The rest is the real summary, against values worked out apart from this code.
@pytest.mark.parametrize(
    ("merge", "counted", "last", "all_voting"),
    [
        ("equal", 99.7459, 99.677, 99.76),
        ("random", 99.7494, 99.692, 99.77),
        ("ones", 99.7378, 99.676, 99.76),
    ],
)
def test_tables_2_and_3(merge, counted, last, all_voting):
    scores, ensembles = authors.summary("scores"), authors.summary("ensembles")[merge]
    assert scores["counted"][merge]["mean"] == pytest.approx(counted, abs=6e-5)
    assert scores["last"][merge]["mean"] == pytest.approx(last, abs=6e-4)
    assert ensembles["scores"]["all of them vote"] == pytest.approx(all_voting)


@pytest.mark.parametrize(
    ("merge", "scores", "losses"),
    [
        ("equal", [99.43, 99.70], [0.0172, 0.0297]),
        ("random", [99.47, 99.71], [0.0127, 0.0217]),
        ("ones", [99.46, 99.67], [0.0150, 0.0230]),
    ],
)
def test_the_prediction_intervals_of_the_study(merge, scores, losses):
    def interval(measure):
        found = authors.summary("curves")[measure]["epochs_16_to_20"][merge]
        return np.array(stats.t.interval(0.95, 31, found["mean"], found["sd"] * (33 / 31) ** 0.5))

    assert interval("accuracy").round(2).tolist() == scores
    assert np.exp(interval("loss")).round(4).tolist() == losses


def test_the_digits():
    missed = pd.DataFrame(authors.summary("digits")["missed"]).sum(axis=1)
    assert (len(missed), (missed > 48).sum()) == (4 + 93, 24)
    assert list(missed.index[missed == 96]) == ["1901", "2130", "2293", "6576"]
