"""A reader's run says what it is."""

from dataclasses import replace

import pytest
from tiny_runs import MLP

from paperlib import Data, Plan, Recipe, choose
from paperlib.errors import Interrupted
from paperlib.report import Estimate, Exhibits, judged

PLAN = Plan(Data("mnist"), Recipe(epochs=3), seeds=[0, 1])
PROFILES = {"cpu": PLAN}


def test_its_first_line_and_captions_name_what_differs_from_the_profile(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("PAPERLIB_OUTPUT", str(tmp_path))
    given = {"profile": "cpu", "seed": 2, "epochs": 3, "width": 0.5, "precision": "auto"}
    _, train = choose(PROFILES, given)
    rows = train([MLP])
    words = "Your run: the cpu profile with width=0.5, seed=2"
    assert capsys.readouterr().out.splitlines()[0] == f"{words}."

    Exhibits(rows).claims([judged("id", "A beats B", -1, Estimate(1, 0.1, 3))])
    (latex,) = (path.read_text() for path in tmp_path.glob("tables/*.tex"))
    assert f"{words};" in latex
    assert "not reproduced (under this recipe)" in latex and "trained by you" in latex


def test_an_interrupt_while_data_loads_gives_one_line(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("paperlib.runs.inputs.load_dataset", interrupt)
    _, train = choose(PROFILES, {"profile": "cpu"})
    with pytest.raises(Interrupted, match="Run it again"):
        train([MLP])


@pytest.mark.parametrize(
    ("change", "reaches"),
    [
        ({"seeds": [5], "width": 2, "recipe": Recipe(epochs=4)}, True),
        ({"data": Data("cifar10"), "datasets": ["cifar10"]}, True),  # the page picks its columns
        ({"data": Data("cifar10")}, False),
        ({"data": Data("mnist", train=100)}, False),
        ({"width": 0.5}, False),
        ({"recipe": Recipe(epochs=2)}, False),
    ],
)
def test_only_a_run_of_the_papers_size_reaches_it(change, reaches):
    assert replace(PLAN, **change).reaches(PLAN) == reaches
