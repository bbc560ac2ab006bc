"""The committed results: that they are whole, real, and what the tables and figures show."""

import json
from itertools import chain
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors import safe_open
from tiny_runs import mnist

from paperlib import HFCNet, experiment_of, our_rows, recorded
from paperlib.errors import SettingsError
from paperlib.hfc.network import PRETRAINED
from paperlib.notebook.cells import shipped
from paperlib.report import all_claims
from paperlib.runs.store import Store
from tools.plans import listed_plans, named, registered
from tools.rebuild import collected_claims, fingerprints

ROOT = Path(__file__).parents[2]
STORE = Store(ROOT / "results")


def test_nothing_is_stale():
    built, now = json.loads((ROOT / "results/built.json").read_text()), fingerprints(ROOT)
    changed = sorted({name for name, _ in built.items() ^ now.items()})
    assert not changed, "run `paperlib rebuild`"
    assert (ROOT / "results/claims.json").read_text("utf-8") == collected_claims(ROOT)


def test_claims_have_ids_of_their_own():
    ids = [claim.id for claims in all_claims().values() for claim in claims]
    assert len(set(ids)) == len(ids) > 30


def test_new_analysis_is_stale_but_a_changed_parameter_is_not(tmp_path):
    (tmp_path / "notebooks").mkdir()
    text = (ROOT / "notebooks/table2.ipynb").read_text("utf-8")

    def after_replacing(old, new):
        assert old in text
        (tmp_path / "notebooks/table2.ipynb").write_text(text.replace(old, new), "utf-8")
        return fingerprints(tmp_path)

    untouched = after_replacing("", "")
    assert after_replacing("epochs: int = ", "epochs: int = 1 + ") == untouched
    assert after_replacing("Exhibits()", "Exhibits(None)") != untouched


def test_every_record_is_whole_real_and_asked_for_by_the_study():
    def note(trials):
        for trial in trials:  # one by one, since a stage may not be whole
            wanted.update(record["key"] for record in recorded([trial]).record)
        return recorded(trials)

    wanted = set()
    for page in map(experiment_of, shipped()):
        plans = getattr(page, "STUDY", {}) | getattr(page, "RETIRED", {})
        for plan in chain(*plans.values()):
            page.experiment(plan, note)
    assert all(STORE.read(key)["data"]["complete"] for key in wanted)
    # The code of the pretrained block is gone, so no plan can name its trials.
    block = {path.stem for path in STORE.root.glob("records/resnet18_block-*")}
    assert len(block) == 44 and all(map(STORE.read, block))
    assert wanted | block == {path.stem for path in STORE.root.glob("records/*")}


def test_later_records_say_when_and_by_what_source_they_were_trained():
    for path in STORE.root.glob("records/*"):
        if (record := STORE.read(path.stem))["format"] >= 4:
            assert record["started"] and record["source"], path.name
            assert not record["commit"].endswith("-dirty"), path.name


def test_part_of_an_experiment_gives_no_rows():
    page = experiment_of("sb_table3")
    more_seeds = page.replace(page.OURS, seeds=range(1, 7))
    assert [len(rows) for rows in page.experiment(page.OURS, recorded)] == [8, 20]
    assert [len(rows) for rows in page.experiment(more_seeds, recorded)] == [8, 0]


def test_the_pretrained_network_scores_what_its_record_says():
    with safe_open(PRETRAINED, "pt") as weights:
        record, model = STORE.read(weights.metadata()["record"]), HFCNet.pretrained()
    model.to(memory_format=torch.channels_last)
    with torch.no_grad():
        logits = torch.cat([model(batch / 256) for batch in mnist().test_images.split(100)])
    history, labels = record["history"], mnist().test_labels
    scored = "recomputed" if "recomputed_score" in history else "test"
    accuracy = (logits.argmax(1) == labels).sum().item() / 100
    assert accuracy == pytest.approx(history[f"{scored}_score"][-1]) and accuracy >= 99.6
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert loss == pytest.approx(history[f"{scored}_loss"][-1], abs=2e-6)


def test_the_list_of_plans_is_what_the_experiment_cells_ask_for():
    assert (ROOT / "results/plans.json").read_text("utf-8") == listed_plans(), "run a rebuild"


@pytest.mark.parametrize("notebook", shipped())
def test_each_registered_plan_has_a_name_that_gives_its_experiments_rows(notebook):
    page = experiment_of(notebook)
    names = dict(named(page))
    assert all(plan in chain(*names.values()) for plan in registered(page))
    for name, plans in names.items():
        found = [page.experiment(plan, recorded) for plan in plans]
        searches, trials = zip(
            *(f if isinstance(f, tuple) else (f[:0], f) for f in found), strict=True
        )
        for tables, search in [(searches, True), (trials, False)]:
            ours = our_rows(f"{notebook}.{name}", search=search)
            if any(table.empty for table in trials) or all(table.empty for table in tables):
                assert ours.empty
            else:
                expected = pd.concat(tables, ignore_index=True)
                pd.testing.assert_frame_equal(ours, expected, check_dtype=False)


def test_an_unknown_plan_is_refused():
    with pytest.raises(SettingsError, match=r"Did you mean 'table2\.WHOLE'"):
        our_rows("table2.WHOL")
