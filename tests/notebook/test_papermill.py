"""papermill and nbval, run as a user runs them, on a copy of the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from tiny_runs import outcome

from paperlib import experiment_of, recorded
from paperlib.runs.store import Store

ROOT = Path(__file__).parents[2]
PAPERMILL = shutil.which("papermill", path=Path(sys.executable).parent) or "papermill"


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True)


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "clone"
    for part in ("notebooks", "paperlib", "results/records", "results/authors"):
        shutil.copytree(ROOT / part, folder / part)
    shutil.copy(ROOT / "results/plans.json", folder / "results")
    shutil.copy(ROOT / ".gitignore", folder)
    return folder


# While it sees the last of these, a kernel does not copy its own standard error into the cell.
TEST_SETTINGS = ("PAPERLIB_OUTPUT", "PAPERLIB_SMOKE", "PAPERLIB_DATA", "PYTEST_CURRENT_TEST")


def call(command, folder, hidden=TEST_SETTINGS, **streams):
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    usual = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(command, cwd=folder, env=environment, text=True, **usual | streams)


@pytest.fixture
def terminal():
    pty = pytest.importorskip("pty")
    ends = pty.openpty()
    yield {"stdin": ends[1], "stdout": ends[1]}
    for end in ends:
        os.close(end)


def test_one_path_in_a_terminal_trains_and_says_where_everything_is(clone, terminal):
    git(clone, "init", "-q")
    git(clone, "add", ".")
    before = git(clone, "status", "--porcelain")
    command = [PAPERMILL, "notebooks/table2.ipynb", "-p", "profile", "smoke"]
    done = call(command, clone, **terminal)
    assert done.returncode == 0, done.stderr
    for pattern in ("notebooks/table2.ipynb", "tables/table2_??????.csv", "figures/table2_*.png"):
        (path,) = (clone / "output").glob(pattern)
        assert path.stat().st_size and str(path) in done.stderr
    assert "6/6 trials 100%" in done.stderr and " left" in done.stderr
    assert git(clone, "status", "--porcelain") == before

    # The terminal gets the table, and the executed notebook has it only once.
    cells = nbformat.read(clone / "output/notebooks/table2.ipynb", 4).cells
    yours = [cell for cell in cells if "your-run" in cell.metadata.get("tags", ())]
    outputs = [output for cell in yours for output in cell.outputs]
    shown = [output.data for output in outputs if "data" in output]
    table = next(data["text/plain"] for data in shown if "<table" in data.get("text/html", ""))
    assert done.stderr.count(table) == 1
    printed = "".join(output.get("text", "") for output in outputs)
    assert table not in printed and " left" not in printed
    assert printed.count("Executed notebook") == 1


def test_the_other_ways_to_call_it_never_touch_the_source(clone, tmp_path):
    source = clone / "notebooks" / "table1.ipynb"
    before, command = source.read_bytes(), [PAPERMILL, source, "--prepare-only"]

    assert call(command, tmp_path, stdin=None, input="").returncode == 0  # a pipe on stdin
    with (tmp_path / "redirected.ipynb").open("w") as file:
        assert call(command, tmp_path, stdout=file).returncode == 0
    assert call([*command, "named.ipynb"], tmp_path).returncode == 0

    for written in ("clone/output/notebooks/table1", "redirected", "named"):
        assert nbformat.read(tmp_path / f"{written}.ipynb", 4).metadata.papermill
    assert source.read_bytes() == before


def test_one_path_prints_the_notebook_into_a_pipe_but_not_into_a_log(clone):
    command = [PAPERMILL, "notebooks/table1.ipynb", "--prepare-only"]
    assert nbformat.reads(call(command, clone).stdout, 4).metadata.papermill
    assert not (clone / "output").exists()

    log = call(command, clone, stderr=subprocess.STDOUT).stdout
    assert '"cells"' not in log and "table1.ipynb" in log
    assert nbformat.read(clone / "output/notebooks/table1.ipynb", 4).metadata.papermill


def test_other_notebooks_get_stock_papermill(tmp_path, terminal):
    (tmp_path / "notebooks").mkdir()
    shutil.copy(ROOT / "notebooks" / "table1.ipynb", tmp_path / "notebooks")
    assert call([PAPERMILL, "notebooks/table1.ipynb"], tmp_path, **terminal).returncode == 2


@pytest.mark.parametrize(
    ("given", "words"),
    [(("trails", "3"), "Did you mean 'trials'?"), (("device", "cuda:99"), "Allowed here: auto")],
)
def test_a_bad_parameter_fails_before_any_work(clone, tmp_path, given, words):
    done = call([PAPERMILL, clone / "notebooks/table2.ipynb", "out.ipynb", "-p", *given], tmp_path)
    assert done.returncode == 1 and words in done.stderr
    assert not (clone / "output").exists()


def test_a_copy_runs_under_any_name_and_the_given_profile_wins(tmp_path, monkeypatch):
    monkeypatch.setenv("PAPERLIB_OUTPUT", str(tmp_path / "output"))
    notebook = nbformat.read(ROOT / "notebooks" / "table2.ipynb", 4)
    cell = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    cell.source += "\nmy_note = 'a variable of my own'"
    nbformat.write(notebook, copy := tmp_path / "my copy (2).ipynb")
    given = {"profile": "quick", "trials": 1, "epochs": 1, "images": 120, "width": 0.03}
    done = call([PAPERMILL, copy, "out.ipynb", "-y", str(given)], tmp_path, hidden=())
    assert done.returncode == 0 and "3 of 3 trials are done" in done.stderr, done.stderr
    records = outcome(tmp_path / "output").items()
    assert {record["images"]["test"] for name, record in records if "json" in name} == {10_000}
    done = call([PAPERMILL, copy, "out.ipynb", "-p", "epoch", "1"], tmp_path, hidden=())
    assert done.returncode == 1 and "Did you mean 'epochs'?" in done.stderr


def nbval(clone, name, trains):
    notebook = nbformat.read(path := clone / "notebooks" / f"{name}.ipynb", 4)
    left_out = "try-it" if trains else "your-run"
    notebook.cells = [c for c in notebook.cells if left_out not in c.metadata.get("tags", ())]
    nbformat.write(notebook, path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(clone))  # so that the clone's package and results are used
        return call([sys.executable, "-m", "pytest", "--nbval-lax", "-q", path], clone, ()).stdout


def test_nbval_fails_when_a_recorded_figure_is_altered(clone):
    page = experiment_of("sb_table3")
    record = page.experiment(page.OURS, recorded)[1].record[0]
    record["history"]["test_score"][-1] += 0.5
    Store(clone / "results").write(record)  # with a valid checksum, so only nbval can notice
    said = nbval(clone, "sb_table3", trains=False)
    assert " failed" in said and "Cell outputs differ" in said


def test_nbval_fails_when_the_trainer_does_not_learn(clone):
    step = clone / "paperlib" / "training" / "step.py"
    step.write_text(step.read_text("utf-8").replace("self.optimizer.step()", "pass"), "utf-8")
    said = nbval(clone, "sb_table3", trains=True)
    assert "1 failed" in said and "learned: NO" in said, said
