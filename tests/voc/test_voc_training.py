"""Each VOC pipeline fits a few images: real ones if the data folder has VOC 2012."""

import math
from dataclasses import replace

import pytest
import torch
from families import FAMILIES, job_of

from paperlib import Data, Net, Recipe, Trial, experiment_of, load_dataset, run
from paperlib.data.stand_ins import load_stand_in
from paperlib.errors import DataMissingError, SettingsError
from paperlib.notebook.plan import plan_for
from paperlib.runs.devices import find_devices
from paperlib.runs.job import Job
from paperlib.runs.trainers import make_trainer
from paperlib.training.step import has_bfloat16


@pytest.fixture(scope="module")
def voc():
    try:
        return load_dataset("voc2012")
    except DataMissingError:
        return load_stand_in("voc2012")


@pytest.mark.parametrize(
    ("network", "images", "count", "side", "steps", "least"),
    [
        ("vgg_classifier", "Main/train", 8, 64, 50, 95),
        ("faster_rcnn", "Main/train", 2, 128, 200, 90),
        ("fcn", "Segmentation/val", 2, 192, 80, 80),  # a stride of 32 can't draw fine edges
    ],
)
def test_a_narrow_network_with_branches_fits(voc, network, images, count, side, steps, least):
    device = torch.device(find_devices("auto")[0])
    examples = voc.examples(images, count)
    recipe = Recipe("adam", 2e-3, "one_cycle", steps, count, evaluate_every=steps)
    net = Net(network, {"width": 1 / 16, "side": side, "variant": "SB"})
    trial = Trial(net, Data(voc.name), replace(recipe, branch_step="paper"))
    job = Job(trial, "fit", {"train": examples, "test": examples}, voc.description())
    trainer = make_trainer(job, device)
    trainer.advance(steps)
    score = trainer.progress.history["test_score"][-1]
    print(f"{voc.name}, {network}, {device}, {trainer.progress.precision}: {score:.1f}")
    assert score >= least


@pytest.mark.parametrize(
    ("page", "side"), [("sb_table5", 224), ("sb_table6", 600), ("sb_table7", 0)]
)
def test_weights_give_a_small_profile_the_full_recipe_and_side(page, side):
    page, given = experiment_of(page), {"weights": "vgg.pth", "width": 1, "epochs": 3}
    for trial in page.experiment(plan_for(page.PROFILES, given), list):
        options = {"variant": trial.variant, "width": 1, "side": side, "pretrained": True}
        assert (trial.net.options, trial.net.weights) == (options, "vgg.pth")
        assert trial.recipe == replace(page.PROFILES["paper"].recipe, epochs=3)
        assert trial.data == page.PROFILES["quick"].data


@pytest.mark.parametrize("page", ["sb_table5", "sb_table6", "sb_table7"])
def test_weights_are_refused_at_another_width_before_they_are_read(page, tmp_path):
    page, given = experiment_of(page), {"profile": "smoke", "weights": "absent.pth"}
    with pytest.raises(SettingsError, match="Set width to 1"):
        run(page.experiment(plan_for(page.PROFILES, given), list), output=tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"augment": torch.fliplr},
        {"augment": "rotate"},
        {"loss": torch.dist},
        {"metric": torch.dist},
        {"standardize": True},
    ],
)
def test_a_recipe_that_the_task_would_not_follow_is_refused(change):
    trial = replace(FAMILIES["fcn"], recipe=replace(FAMILIES["fcn"].recipe, **change))
    with pytest.raises(SettingsError, match=next(iter(change))):
        make_trainer(job_of(trial), torch.device("cpu"))


@pytest.mark.parametrize("network", ["faster_rcnn", "fcn"])
def test_only_classification_crops(network):
    trial = replace(FAMILIES[network], recipe=replace(FAMILIES[network].recipe, augment="crop"))
    with pytest.raises(SettingsError, match=r"'crop' is not valid.*Allowed: mirror"):
        make_trainer(job_of(trial), torch.device("cpu"))


def test_an_untested_trial_never_sees_the_test_list(tmp_path):
    data = Data("voc2012", 2, lists=("Main/train", "Main/val"), tested=False, stand_in=True)
    trial = replace(FAMILIES["vgg_classifier"], data=data)
    [record] = run([trial], workers=None, output=tmp_path).record
    assert record["images"] == {"train": 2} and "test_score" not in record["history"]
    with pytest.raises(SettingsError, match="leave out validation"):
        run([replace(trial, data=replace(data, validation=2))], workers=None, output=tmp_path)


@pytest.mark.parametrize("network", ["vgg_classifier", "fcn"])
def test_a_network_that_gives_nan_has_no_score(network):
    trainer = make_trainer(job_of(FAMILIES[network]), torch.device("cpu"))
    with torch.no_grad():
        list(trainer.model.parameters())[-1].fill_(math.nan)
        assert math.isnan(trainer.task.evaluate(trainer.model.eval(), "test").score)


def in_bfloat16(network, **changes):
    if not has_bfloat16(cpu := torch.device("cpu")):
        pytest.skip("this CPU has no bfloat16")
    recipe = replace(FAMILIES[network].recipe, precision="bfloat16", **changes)
    return make_trainer(job_of(replace(FAMILIES[network], recipe=recipe)), cpu)


def test_the_images_of_a_batch_share_one_bfloat16_copy_of_the_weights():
    trainer, saved = in_bfloat16("fcn", batch=2), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        trainer.advance(1)
    for name in ("trunk.fc6.weight", "trunk.fc7.wide.weight"):
        copies = [x for x in saved if x.shape == trainer.model.get_parameter(name).shape]
        assert [x.dtype for x in copies] == [torch.bfloat16] * 2
        assert copies[0].data_ptr() == copies[1].data_ptr()


def test_detection_trains_on_the_boxes_that_it_is_scored_on():
    trainer, seen = in_bfloat16("faster_rcnn"), {}
    rpn, heads = trainer.model.rpn, trainer.model.roi_heads
    rpn.anchor_generator.register_forward_hook(lambda *call: seen.update(anchors=call[2][0]))
    heads.box_roi_pool.register_forward_hook(lambda *call: seen.update(proposals=call[1][1][0]))
    rpn.head.cls_logits.register_forward_hook(lambda *call: seen.update(computed=call[2]))
    trainer.advance(1)
    assert seen["computed"].dtype == torch.bfloat16
    assert seen["anchors"].dtype == seen["proposals"].dtype == torch.float32
