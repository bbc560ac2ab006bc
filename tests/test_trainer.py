from dataclasses import replace

import pytest
import torch
from tiny_runs import DATA, HFC, MLP, trainer
from torch import nn

from paperlib import SBLinear
from paperlib.errors import TrainingError
from paperlib.experiments.hfc import AUTHORS_RECIPE
from paperlib.training import graph_check, probes, schedule
from paperlib.training.step import Step

CPU = torch.device("cpu")


def with_recipe(spec, **changes):
    return replace(spec, recipe=replace(spec.recipe, **changes))


def finished(spec, saved=None):
    training = trainer(spec, saved)
    training.advance(10**6)
    return training


def test_the_papers_schedule():
    rates = [schedule.learning_rate(AUTHORS_RECIPE, step, 500) for step in (0, 499, 500, 10**6)]
    assert rates == pytest.approx([1e-3, 1e-3, 0.98e-3, 1e-6])
    assert [schedule.average_decay(AUTHORS_RECIPE, step) for step in (0, 10**5)] == [0.1, 0.999]


def test_the_step_is_plain_adam_and_a_moving_average():
    spec = replace(MLP, options={"variant": "baseline", "width": 1 / 64})
    ours = trainer(with_recipe(spec, optimizer="adam", average=0.9))
    model = trainer(spec).model
    optimizer, average = torch.optim.Adam(model.parameters()), list(model.parameters())
    for rate, decay in ((1e-3, 0), (2e-3, 0.5), (5e-4, 0.9)):
        ours.step(torch.arange(30), rate, decay)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        ours.task.loss(model, torch.arange(30)).backward()
        optimizer.step()
        pairs = zip(average, model.parameters(), strict=True)
        average = [decay * old + (1 - decay) * new for old, new in pairs]
    torch.testing.assert_close(list(ours.model.parameters()), list(model.parameters()))
    torch.testing.assert_close(list(ours.step.average.parameters()), average)


def test_the_authors_statistics_are_bias_corrected():
    spec = with_recipe(HFC, statistics="authors", augment=(), rate=0, epochs=1, batch=120)
    training = finished(spec)
    block = training.evaluated.stages[0][0]
    maps = block.conv(2 * next(training.task.batches("train")) - 1)
    variance, mean = torch.var_mean(maps, dim=(0, 2, 3))
    torch.testing.assert_close(block.norm.running_mean, mean, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(block.norm.running_var, variance, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("spec", [HFC, with_recipe(HFC, statistics="authors"), MLP])
@pytest.mark.parametrize("steps", [1, 4, 7])
def test_resuming_is_bit_identical(spec, steps):
    first = trainer(spec)
    first.advance(steps)
    resumed = finished(spec, first.save())
    whole = finished(spec)
    torch.testing.assert_close(resumed.step.state(), whole.step.state(), atol=0, rtol=0)
    assert resumed.progress == whole.progress


def test_interleaved_trials_do_not_disturb_each_other_or_the_callers_generator():
    alone, before = finished(MLP), torch.get_rng_state()
    pair = [trainer(MLP), trainer(replace(MLP, seed=1))]
    while not pair[0].finished:
        for training in pair:
            training.advance(1)
    assert pair[0].progress == alone.progress != pair[1].progress
    assert torch.get_rng_state().equal(before)


def test_final_best_and_selected_epochs():
    progress = finished(
        with_recipe(replace(MLP, data=replace(DATA, validation=50)), epochs=8)
    ).progress
    history = {name: torch.tensor(values) for name, values in progress.history.items()}
    assert progress.epochs == {
        "final": 8,
        "best": history["test_score"].argmax() + 1,
        "selected": history["validation_score"].argmax() + 1,
    }
    for epoch in progress.epochs.values():
        assert len(progress.wrong[str(epoch)]["indices"]) == 100 - history["test_score"][epoch - 1]


def test_a_last_batch_of_one_image_does_not_reach_batch_norm():
    spec = replace(MLP, data=replace(DATA, train=31), options={"variant": "BN", "width": 1 / 64})
    assert finished(spec).progress.steps == 3


def test_a_diverging_loss_stops_the_trial():
    with pytest.raises(TrainingError, match=r"loss became (nan|inf).*learning rate below"):
        finished(with_recipe(MLP, rate=1e9))


def test_keys_do_not_drift():
    """A changed key would orphan every stored result of that design."""
    from paperlib.experiments.catalog import plan
    from paperlib.experiments.settings import Settings

    names = ("table2", "sb_table1", "sb_table4", "sb_table6")
    assert [plan(name, Settings("paper"))[0].spec.design for name in names] == [
        "hfc-81b3ba103775",
        "mlp3-00e8243927b4",
        "resnet-2079659e9167",
        "faster_rcnn-bf342841338a",
    ]
    assert replace(HFC, version=2).design != HFC.design == replace(HFC, seed=9).design


def test_branch_similarity_of_known_vectors():
    layer = SBLinear(2, 1, branches=3)
    layer.wide.weight.data = torch.tensor([[1.0, 0], [5, 0], [0, 2]])
    assert probes.branch_similarity(layer, None) == [pytest.approx(1 / 3, abs=1e-4)]


def test_dropouts_variance_shift_is_what_theory_says():
    """Dropout at a half doubles the second moment: Var(y) = 2 Var(y*) + E(y*)²."""
    task = trainer(replace(MLP, data=replace(DATA, test=10_000))).task
    torch.manual_seed(0)
    hidden = nn.Sequential(nn.Flatten(), nn.Linear(784, 4), nn.Softplus(), nn.Dropout(0.5))
    (layer,) = probes.activations(nn.Sequential(hidden, nn.Linear(4, 10)), task)
    expected = [2 * v + m**2 for v, m in zip(layer["test_variance"], layer["mean"], strict=True)]
    assert layer["training_variance"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("check", graph_check.CHECKS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_graph_checks_pass(check, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    assert check(torch.device(device))


def test_the_start_up_guard_catches_a_frozen_rate(monkeypatch):
    step = Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda self, at, _, decay: step(self, at, 1e-3, decay))
    with pytest.warns(UserWarning, match="training is eager"):
        assert not graph_check.graphs_work.__wrapped__(CPU)


def test_a_failed_capture_warns_and_trains_eagerly(monkeypatch):
    def refuse():
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", refuse)
    training = trainer(MLP)
    training.step.graphed = True
    with pytest.warns(UserWarning, match="capture failed"):
        training.advance(10**6)
    assert training.progress == finished(MLP).progress
