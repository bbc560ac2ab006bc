"""Each VOC pipeline fits a few images: real ones if the data folder has VOC 2012."""

from dataclasses import replace

import pytest
import torch
from families import FAMILIES, job_of

from paperlib import Recipe, load_dataset
from paperlib.data.selection import Data
from paperlib.data.stand_ins import load_stand_in
from paperlib.errors import DataMissingError
from paperlib.runs.spec import Spec
from paperlib.runs.worker import Job, make_trainer
from paperlib.training.devices import find_devices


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
    spec = Spec(Data(voc.name), network, {"width": 1 / 16, "side": side, "variant": "SB"}, recipe)
    job = Job(spec, {"train": examples, "test": examples}, voc.classes, torch.get_num_threads())
    trainer = make_trainer(job, device)
    trainer.advance(steps)
    score = trainer.progress.history["test_score"][-1]
    print(f"{voc.name}, {network}, {device}, {trainer.progress.precision}: {score:.1f}")
    assert score >= least


def in_bfloat16(network, **changes):
    job = replace(job_of(FAMILIES[network]), precision="bfloat16")
    spec = replace(job.spec, recipe=replace(job.spec.recipe, **changes))
    return make_trainer(replace(job, spec=spec), torch.device("cpu"))


@pytest.mark.parametrize(("native", "held_as"), [(True, torch.bfloat16), (False, torch.float32)])
def test_the_images_of_a_batch_share_one_bfloat16_copy_of_the_weights(native, held_as, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    trainer, saved = in_bfloat16("fcn", batch=2), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        trainer.advance(1)
    for name in ("trunk.fc6.weight", "trunk.fc7.wide.weight"):
        copies = [x for x in saved if x.shape == trainer.model.get_parameter(name).shape]
        assert [x.dtype for x in copies] == [held_as] * 2
        assert copies[0].equal(copies[0].bfloat16().to(held_as))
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
