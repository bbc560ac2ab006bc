import math
import re
import shutil
from dataclasses import replace

import data_files
import pytest
import torch
from tiny_runs import outcome

from paperlib import load_dataset, paths
from paperlib.cli import main
from paperlib.experiments.catalog import EXPERIMENTS, plan
from paperlib.experiments.settings import PROFILES, Settings
from paperlib.runs import estimate, limits
from paperlib.runs.campaign import Campaign
from paperlib.runs.pools import Launch, local_layout
from paperlib.runs.search import expand

SMALL = "--profile smoke --device cpu --workers 1 --trials 1"


@pytest.fixture
def paperlib(capsys, tmp_path):
    def call(line, *more, output=tmp_path / "output"):
        code = main([*line.split(), *map(str, more), "--output", str(output)])
        return code, " ".join(" ".join(capsys.readouterr()).split())

    return call


def test_run_status_and_merging_by_copying(paperlib, tmp_path, monkeypatch):
    line = f"table2 {SMALL} --variants ones --validation 100"
    assert "table2 smoke 0 0 1 not timed" in paperlib(f"status {line}")[1]
    code, said = paperlib(f"run {line}")
    assert code == 0 and "mnist hfc ones: final test accuracy" in said and "left" in said
    paperlib(f"run {line} --seed 1", output=tmp_path / "other")
    assert "table2 smoke 1 0 1 0:00:" in paperlib(f"status {line} --trials 2")[1]

    shutil.copytree(tmp_path / "other", tmp_path / "output", dirs_exist_ok=True)
    monkeypatch.delattr(Campaign, "_submit")  # nothing is left to train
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


def test_the_paper_profile_gives_an_estimate_first(paperlib, monkeypatch):
    monkeypatch.delattr(estimate, "make_trainer")  # this process would keep the GPU's memory
    said = paperlib("run table2 --profile paper --width 0.05 --workers 1 --minutes 0.001")[1]
    assert said.index("96 trials to train: about") < said.index("Device: ") < said.index("0%|")


def test_the_paper_profile_says_why_it_is_on_the_cpu_and_outlives_its_estimate(
    paperlib, monkeypatch
):
    def exhausted(_):
        raise MemoryError

    monkeypatch.setattr("paperlib.experiments.train.estimate_seconds", exhausted)
    monkeypatch.setattr(Campaign, "run", lambda _: None)
    for backend in (torch.cuda, torch.backends.mps):
        monkeypatch.setattr(backend, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    code, said = paperlib("run table2 --profile paper --trials 1 --variants equal")
    assert code == 0 and "is built without CUDA" in said and "ran out of memory" in said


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
    assert "Can't write to" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["table2 --variants ones", "sb_table1 --variants SB --rates 0.01"])
def test_own_data_with_its_own_classes(paperlib, line, tmp_path):
    files = data_files.class_folders(data_files.sample(classes=3, train=30), ["=a", "b", "c"])
    own = data_files.write(tmp_path / "shapes", files)
    assert paperlib(f"run {line} {SMALL} --dataset", own)[0] == 0
    (record,) = (found for name, found in outcome(tmp_path / "output").items() if "json" in name)
    assert (record["data"]["name"], record["data"]["classes"]) == ("shapes", 3)
    assert " smoke 1 0 0 " in paperlib(f"status {line} {SMALL} --dataset", own)[1]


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
        ("run table2 --profile papr", "Allowed: smoke, quick, cpu, paper"),
        ("run table2 --trials -1", "a whole number, 0 or more"),
        ("run table2 --epochs 1.5", "a whole number, 0 or more"),
        ("run table2 --width nan", "a number, 0 or more"),
        ("run table2 --device gpu", "Allowed: auto, cpu, mps, cuda"),
        ("run table2 --device cuda:99", "Allowed here: auto, cpu"),
        ("run table2 --backend slurm", "Allowed: local, ray"),
        ("run table2 --variants equl", "Did you mean 'equal'?"),
        ("run table2 --rates 0.1", "table2 does not use rates"),
        ("run sb_table1 --rates 0", "rates must be above 0"),
        ("run sb_table5 --weights vgg.pth", "Set width to 1"),
        ("run table2 --precision bf16", "Allowed: auto, float32, bfloat16"),
        ("run table2 --images 70000", "more than the 60,000 training images"),
        ("run study --stages 8", "Allowed: 1, 2, 3, 4, 5, 6, 7"),
        ("run study --epochs 1 --variants SB", "study does not use variants"),
        ("run full_width", "Use --profile cpu"),
    ],
)
def test_bad_flags_fail_before_anything_is_written(paperlib, line, words, tmp_path):
    code, said = paperlib(line)
    assert code == 2 and words in said and not (tmp_path / "output").exists()


def test_generated_data_cannot_reach_results(paperlib):
    code, said = paperlib("run sb_table2 --profile smoke", output=paths.results_folder())
    assert code == 2 and "can't go into results/" in said


def test_status_lists_every_experiment(paperlib):
    said = paperlib("status")[1]
    assert all(f" {name} cpu 0 0 " in said for name in EXPERIMENTS if name != "study")
    assert "hours left" in said and "1 MLP3 on MNIST cpu 0 0 100 " in said
    outside = re.findall(r"(\w+) cpu 0 0 \d+ not timed \(not part of the study\)", said)
    assert outside == ["full_width", *(f"sb_table{number}" for number in range(4, 8)), "beyond"]


def test_trials_on_500_images_do_not_time_those_on_50_000(paperlib, tmp_path):
    (records := tmp_path / "output/records").mkdir(parents=True)
    for trial in expand(plan("sb_table3", Settings("cpu")), lambda _: None):
        for path in paths.results_folder().glob(f"records/{trial.spec.design}-*.json"):
            shutil.copy(path, records)
    assert "sb_table2 cpu 8 0 7 not timed" in paperlib("status sb_table2 --profile cpu")[1]


def test_status_notices_changed_data(paperlib, tmp_path):
    line = f"sb_table1 {SMALL} --variants DO --rates 0.01 --dataset"
    own = data_files.write(tmp_path / "own", data_files.npz(data_files.sample(train=30)))
    paperlib(f"run {line}", own)
    assert " smoke 1 0 0 " in paperlib(f"status {line}", own)[1]
    data_files.write(own, data_files.npz(data_files.sample(train=40)))
    said = paperlib(f"status {line}", own)[1]
    assert " smoke 0 0 1 " in said and "1 were trained on other data" in said


def test_a_diverged_trial_is_counted_and_is_no_failure(paperlib):
    code, said = paperlib(f"run sb_table1 {SMALL} --trials 2 --variants SB --rates 1e6")
    assert code == 0 and "2 of 2 diverged" in said


def test_each_precision_is_its_own_trial_and_its_record_says_so(paperlib, tmp_path):
    for precision in ("float32", "bfloat16"):
        paperlib(f"run sb_table1 {SMALL} --variants DO --rates 0.01 --precision {precision}")
    stated = [
        record["environment"]["precision"] for record in outcome(tmp_path / "output").values()
    ]
    assert sorted(stated) == ["bfloat16", "float32"]


def test_the_paper_profile_is_the_papers_protocol():
    specs = [trial.spec for trial in plan("table2", Settings("paper"))]
    assert len({spec.key for spec in specs}) == 96
    assert {(s.recipe.epochs, s.recipe.batch, s.options["width"], s.data.train) for s in specs} == {
        (300, 120, 1, 0)
    }
    grid = plan("sb_table1", Settings("paper", rates="0.03"))
    assert len(grid) == (2 * 3 * 7 + 2) * 5


@pytest.mark.parametrize("profile", PROFILES)
def test_figures_reuse_their_tables_trials(profile):
    def keys(name):
        return {trial.spec.key for trial in expand(plan(name, Settings(profile)), lambda _: None)}

    assert keys("table3") == keys("table2")
    assert keys("sb_fig2_vsr") | keys("sb_fig3_dead_neurons") <= keys("sb_table1")


def test_the_default_layout_is_every_gpu_or_a_trial_per_core(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(limits, "cores", lambda: math.inf)
    on_cpu = Launch(device="cpu", workers=2)
    assert local_layout(on_cpu, trials=6) == (["cpu", "cpu"], 1)
    assert local_layout(on_cpu, trials=1) == (["cpu"], 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert local_layout(Launch(), 6)[0] == ["cuda:0", "cuda:1", "cuda:2"]
    assert local_layout(replace(on_cpu, device="cuda:1"), 6)[0] == ["cuda:1"]
