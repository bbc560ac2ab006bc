import shutil

import data_files
import nbformat
import pytest
from tiny_runs import outcome

from paperlib import experiment_of, load_dataset, paths
from paperlib.notebook.cells import shipped
from paperlib.notebook.cli import main
from paperlib.notebook.plan import parsed, plan_for
from paperlib.runs.rows import rows
from paperlib.runs.runner import Schedule

SMALL = "--profile smoke --device cpu --workers 1 --trials 1"


@pytest.fixture
def paperlib(capsys, tmp_path):
    def call(line, *more, output=tmp_path / "output"):
        code = main([*line.split(), *map(str, more), "--output", str(output)])
        return code, " ".join(" ".join(capsys.readouterr()).split())

    return call


def asked(name, **parameters):
    """The trials that an experiment asks for first."""
    page, trials = experiment_of(name), []

    def note(wanted):
        trials.extend(wanted)
        return rows(wanted, [None] * len(wanted))

    page.experiment(plan_for(page.PROFILES, parsed(parameters)), note)
    return trials


def test_run_status_and_merging_by_copying(paperlib, tmp_path, monkeypatch):
    line = f"table2 {SMALL} --variants ones --validation 100"
    assert "table2 smoke 0 0 1" in paperlib(f"status {line}")[1]
    code, said = paperlib(f"run {line}")
    assert code == 0 and "mnist hfc ones at rate 0.008: final test accuracy" in said
    paperlib(f"run {line} --seed 1", output=tmp_path / "other")
    assert "table2 smoke 1 0 1" in paperlib(f"status {line} --trials 2")[1]

    shutil.copytree(tmp_path / "other", tmp_path / "output", dirs_exist_ok=True)
    monkeypatch.delattr(Schedule, "run")  # nothing is left to train
    assert "(n = 2) 2 of 2 trials are done" in paperlib(f"run {line} --trials 2")[1]


def test_minutes_stops_with_a_checkpoint_and_the_next_run_goes_on(paperlib, tmp_path):
    line = f"table2 {SMALL} --variants equal --epochs 6"
    code, said = paperlib(f"run {line} --minutes 0.002")
    assert code == 0 and "0 of 1 trials are done. Time is up" in said
    assert "table2 smoke 0 1 0" in paperlib(f"status {line}")[1]
    paperlib(f"run {line}")
    paperlib(f"run {line}", output=tmp_path / "whole")
    assert len(outcome(tmp_path / "whole")) == 2
    assert outcome(tmp_path / "output") == outcome(tmp_path / "whole")


MINE = """%matplotlib inline
from torch import nn
from paperlib import Data, Plan, Recipe, Trial

PROFILES = {"quick": Plan(Data("mnist", 200, 100), Recipe(epochs=1))}

class Mine(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(784, units), nn.Linear(units, 10))

def experiment(plan, get):
    return get([Trial(Mine, plan.data, plan.recipe, labels={"variant": f"{units} units"})])
"""


def test_a_users_notebook_runs_by_its_path_with_its_own_parameters(paperlib, tmp_path):
    sources = {"parameters": "units: int = 4", "experiment": MINE, "other": "1 / 0"}
    cells = [nbformat.v4.new_code_cell(x, metadata={"tags": [tag]}) for tag, x in sources.items()]
    path = tmp_path / "my own.ipynb"
    path.write_text(nbformat.writes(nbformat.v4.new_notebook(cells=cells)), "utf-8-sig")
    code, said = paperlib("run", path, "--units", 7, "--run", "first")
    assert code == 0 and "7 units at rate 0.001: final test accuracy" in said
    assert "my own quick 1 0 0" in paperlib("status", path, "--units=7", "--run", "first")[1]
    assert "my own quick 0 0 1" in paperlib("status", path, "--units=7")[1]
    assert "units='many' is not a value like 4" in paperlib("run", path, "--units", "many")[1]
    code, said = paperlib("run", path, "--units", -1)
    assert code == 1 and "line 9, in __init__" in said and "negative dimension" in said


def test_notebooks_are_copied_out_and_an_edited_one_is_kept(tmp_path, capsys):
    folder, shipped = tmp_path / "new" / "mine", sorted(paths.notebooks_folder().glob("*.ipynb"))
    assert main(["notebooks", str(folder)]) == 0
    assert [path.read_bytes() for path in sorted(folder.iterdir())] == [
        path.read_bytes() for path in shipped
    ]
    (folder / "table2.ipynb").write_text("edited")
    (folder / "index.ipynb").unlink()
    capsys.readouterr()
    assert main(["notebooks", str(folder)]) == 0
    kept, copied = capsys.readouterr().out.splitlines()
    assert "Kept your table2.ipynb" in kept and f"Copied 1 of {len(shipped)}" in copied
    assert (folder / "table2.ipynb").read_text() == "edited" and (folder / "index.ipynb").exists()
    assert main(["notebooks", str(folder / "table2.ipynb")]) == 2
    assert "Can't write" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["table2 --variants ones", "sb_table1 --variants SB --rates 0.01"])
def test_own_data_with_its_own_classes(paperlib, line, tmp_path):
    files = data_files.class_folders(data_files.sample(classes=3, train=30), ["=a", "b", "c"])
    own = data_files.write(tmp_path / "shapes", files)
    assert paperlib(f"run {line} {SMALL} --dataset", own)[0] == 0
    (record,) = (found for name, found in outcome(tmp_path / "output").items() if "json" in name)
    assert (record["data"]["name"], record["data"]["classes"]) == ("shapes", 3)
    assert paperlib(f"status {line} {SMALL} --dataset", own)[1].endswith(" smoke 1 0 0")


def test_unsuitable_images_get_a_message_that_says_what_suits(paperlib, tmp_path):
    own = data_files.write(tmp_path / "own", data_files.npz(data_files.sample((32, 32, 3))))
    code, said = paperlib("run table2 --dataset", own)
    assert code == 2 and "needs 28×28 images with one channel" in said


def test_paper_refuses_partial_data_and_others_state_its_size(paperlib, tmp_path, monkeypatch):
    monkeypatch.setenv("PAPERLIB_DATA", str(tmp_path))
    code, said = paperlib("run sb_table2")
    assert code == 2 and "cifar-10-python.tar.gz and save it as" in said
    files = data_files.cifar_binary(data_files.sample((32, 32, 3)))
    data_files.write(tmp_path / "cifar10", files)
    code, said = paperlib("run sb_table2 --profile paper")
    assert code == 2 and "needs the whole, unaltered data set" in said
    expected = {"complete": False, "train": 20}
    assert load_dataset("cifar10").description().items() >= expected.items()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run tabel2", "Did you mean 'table2'?"),
        ("run table2 --profile papr", "Allowed: smoke, quick, short, cpu, paper"),
        ("run table2 --trials -1", "a whole number, 0 or more"),
        ("run table2 --epochs 1.5", "a whole number, 0 or more"),
        ("run table2 --width nan", "a number, 0 or more"),
        ("run table2 --device gpu", "Allowed here: auto, cpu"),
        ("run table2 --device cuda:99", "Allowed here: auto, cpu"),
        ("run table2 --backend slurm", "Allowed: local, ray"),
        ("run table2 --variants equl", "Did you mean 'equal'?"),
        ("run sb_table1 --variants sbb", "Allowed: baseline, DO, BN"),
        ("run table2 --variants ,", "variants=',' is not valid"),
        ("run table2 --units", "Give a parameter as --name value"),
        ("run table2 --rates 0.1", "table2 has no parameter 'rates'"),
        ("run sb_table1 --rates 0", "rates must be above 0"),
        ("run sb_table5 --weights vgg.pth", "Set width to 1"),
        ("run table2 --precision bf16", "Allowed: auto, float32, bfloat16"),
        ("run table2 --images 70000", "more than the 60,000 training images"),
        ("run study --stages 99", "Allowed: 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12"),
        ("run study --epochs 1 --weights vgg.pth", "has no parameter 'weights'"),
        ("run table2 --epoch 3", "Did you mean 'epochs'?"),
        ("run table2 --stages 1", "Only the study has stages"),
        ("run table2 --trials-per-gpu 40", "from 1 to 16"),
        ("run index", "There is no experiment 'index'"),
        ("run absent.ipynb", "Can't read absent.ipynb as a notebook"),
    ],
)
def test_bad_flags_fail_before_anything_is_written(paperlib, line, words, tmp_path):
    code, said = paperlib(line)
    assert code == 2 and words in said and not (tmp_path / "output").exists()


def test_generated_data_cannot_reach_results(paperlib):
    code, said = paperlib("run sb_table2 --profile smoke", output=paths.results_folder())
    assert code == 2 and "can't go into results/" in said


def test_status_lists_every_experiment_and_every_stage(paperlib):
    said = paperlib("status")[1]
    assert all(f" {name} cpu 0 0 " in said for name in shipped())
    assert all(f" stage {stage}: " in said for stage in range(1, 18))
    assert "sb_table3 cpu 0 0 8 and more once rates are chosen" in said


def test_status_finds_our_records_without_their_data(paperlib):
    said = paperlib("status study --stages 2,3", output=paths.results_folder())[1]
    assert said.endswith("stage 2: table2 cpu 3 0 0 stage 3: sb_table3 cpu 28 0 0")


def test_status_notices_changed_data(paperlib, tmp_path):
    line = f"sb_table1 {SMALL} --variants DO --rates 0.01 --dataset"
    own = data_files.write(tmp_path / "own", data_files.npz(data_files.sample(train=30)))
    paperlib(f"run {line}", own)
    assert paperlib(f"status {line}", own)[1].endswith(" smoke 1 0 0")
    data_files.write(own, data_files.npz(data_files.sample(train=40)))
    assert paperlib(f"status {line}", own)[1].endswith(" smoke 0 0 1")


def test_a_diverged_trial_is_counted_and_is_no_failure(paperlib):
    small = "--images 512 --epochs 2 --width 0.03 --workers 1"
    code, said = paperlib(f"run sb_table1 {small} --trials 2 --variants SB --rates 1e9")
    assert code == 0 and "2 of 2 diverged" in said


def test_a_named_precision_is_a_trial_of_its_own():
    names = ("auto", "float32", "bfloat16")
    assert len({asked("table2", precision=name)[0].design for name in names}) == 3


def test_the_paper_profile_is_the_papers_protocol():
    trials = asked("table2", profile="paper")
    assert len({trial.key() for trial in trials}) == 96
    settings = {(t.recipe.epochs, t.recipe.batch, t.net.options["width"]) for t in trials}
    assert settings == {(300, 240, 1)} and not any(trial.data.train for trial in trials)


def test_each_slurm_task_has_its_own_seed_and_all_share_one_search():
    def keys(seed, **more):
        return {t.key() for t in asked("sb_table3", profile="cpu", trials=1, seed=seed, **more)}

    assert keys(0) == keys(7)  # only the search, so far
    assert not keys(0, rates=0.01) & keys(1, rates=0.01)


@pytest.mark.parametrize("profile", ["smoke", "quick", "cpu", "paper"])
def test_figures_share_their_tables_trials(profile):
    def keys(name):
        return {trial.key() for trial in asked(name, profile=profile)}

    assert keys("table3") == keys("fig6_7_branch_weights") == keys("table2")
