"""The papers' networks and recipes still compute what they did when their trials were recorded.

A miniature of each is trained through a whole schedule, and compared with signatures.json.
If a change is intended, run this file with `python` to rewrite that one. The records of the
networks whose lines change then no longer stand for the code.
"""

import hashlib
import io
import json
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from paperlib.data.voc import Example
from paperlib.hfc import CHANGES, MERGES
from paperlib.hfc.variants import hfc
from paperlib.runs import probes
from paperlib.runs.paper_training import PaperClassification, tune_model
from paperlib.sb.deep_networks import mobilenet, resnet
from paperlib.sb.networks import cifar_cnn, mlp, mnist_cnn
from paperlib.training import statistics
from paperlib.training.recipe import Recipe, average_decay, learning_rate
from paperlib.training.trainer import Trainer
from paperlib.voc.networks import VOC_MODELS
from paperlib.voc.tasks import TASKS

REFERENCE = Path(__file__).with_name("signatures.json")
TOLERANCE = 1e-4  # relative to the length of a list of numbers
CPU = torch.device("cpu")

paper = partial(Recipe, precision="float32", branch_step="paper")
DIGIT_STEPS = ("rotate", "translate", "narrow", "erase")
AUTHORS = paper("adam", 1e-3, "exponential", 300, 120, augment=DIGIT_STEPS, average=0.999)
AUTHORS = replace(AUTHORS, statistics="authors")
SHORT = replace(AUTHORS, rate=8e-3, schedule="one_cycle", statistics="recomputed")
SGD = paper("sgd", 0.01, "cosine", 30, 128, standardize=True, warmup=1)
ADAM = paper("adam", 0.003, "cosine", 4, 32, standardize=True)
CIFAR = replace(SGD, epochs=164, weight_decay=1e-4, augment=("crop_and_flip",), warmup=0)
STEPPED = replace(CIFAR, schedule="steps", drops=(81 / 164, 122 / 164))
VOC = paper("sgd", 1e-3, "steps", 30, 32, 5e-4, drops=(0.5, 0.8), augment=("crop", "mirror"))
SB_VARIANTS = ("baseline", "DO", "BN", "DO+BN", "SB", "SB+DO", "SB+BN")
CONTROLS = ("noise", "noise+BN", "DO+Maxout", "SB+Maxout")


@contextmanager
def portable_arithmetic():
    """In float32 one CPU's rounding flips a ReLU that another's doesn't, so this is float64.

    torch draws Dropout's masks and truncated normals differently by version and by processor.
    """

    def dropout(x, p=0.5, training=True, inplace=False):
        return x * (torch.rand(x.shape) >= p) / (1 - p) if training else x

    def truncated(x, mean=0, std=1, a=-2, b=2):
        if not x.is_meta:
            x.data.copy_((mean + std * (6 * torch.rand(x.shape) - 3)).clamp(a, b))
        return x

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    try:
        with (
            patch.object(torch.Tensor, "float", torch.Tensor.double),
            patch.object(nn.functional, "dropout", dropout),
            patch.object(nn.init, "trunc_normal_", truncated),
        ):
            yield
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)


def sketch(parts):
    """Three fixed random projections, which move if any of the numbers does."""
    numbers = torch.cat([torch.as_tensor(part).detach().double().flatten() for part in parts])
    directions = torch.rand(3, len(numbers), generator=torch.Generator().manual_seed(0)) - 0.5
    return (directions.double() @ numbers).tolist()


def as_recorded(model, named):
    """The records' code held a tied layer as a plain one, with its BatchNorm in the next place."""
    named = dict(named)
    for path, layer in model.named_modules():
        if getattr(layer, "tied", False):
            block, place = path.split(".")
            named.pop(f"{path}._extra_state", None)
            for part, old in (("wide", path), ("norm", f"{block}.{int(place) + 1}")):
                named = {name.replace(f"{path}.{part}", old): x for name, x in named.items()}
    return named


def layout(make_model):
    """At full width, since a narrow network hides a small change in a number of filters."""
    with torch.device("meta"):
        model = make_model(width=1)
    parameters = as_recorded(model, model.named_parameters())
    shapes = {name: [*x.shape, x.requires_grad] for name, x in parameters.items()}
    text = json.dumps([sorted(as_recorded(model, model.state_dict())), shapes], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def weights(model):
    parameters = as_recorded(model, model.named_parameters())
    return [x.detach().clone() for _, x in sorted(parameters.items())]


def trained(make_model, width, task, each_epoch=(), activations=False):
    chosen = {name: getattr(probes, name) for name in each_epoch}
    trainer = Trainer(lambda: tune_model(make_model(width=width), CPU), task, seed=3, probes=chosen)
    start = weights(trainer.model)
    trainer.advance(trainer.progress.total_steps)
    progress = trainer.progress
    assert trainer.finished and not progress.diverged
    found = {"layout": layout(make_model), "start": sketch(start)}
    found["moved"] = sketch(map(torch.sub, weights(trainer.evaluated), start))
    found |= {name: np.ravel(column).tolist() for name, column in progress.history.items()}
    found["chosen_epochs"] = [epoch for _, epoch in sorted(progress.epochs.items())]
    if wrong := progress.wrong.get(str(progress.epochs["final"])):
        found["wrong"] = sketch([wrong["indices"], wrong["predictions"]])
    with trainer.context.entered(), torch.no_grad():
        outputs = trainer.evaluated.eval()(next(task.batches("test")))
        found["outputs"] = sketch(outputs if torch.is_tensor(outputs) else [outputs[0]["scores"]])
        if activations:
            layers = probes.activations(trainer.evaluated, task)
            found |= {name: sketch(layer[name] for layer in layers) for name in layers[0]}
    return found


def images(count, shape):
    """Noise that brightens from first to last, inside a blank margin like a digit's."""
    generator, margin = torch.Generator().manual_seed(count), shape[-1] // 5
    inked = (count, shape[0], shape[1] - 2 * margin, shape[2] - 2 * margin)
    pixels = torch.randint(128, inked, generator=generator)
    pixels += (128 * torch.arange(count) // count).view(-1, 1, 1, 1)
    return nn.functional.pad(pixels.byte(), [margin] * 4), torch.arange(count) % 10


def classifying(make_model, width, shape, recipe, *, sizes=(17, 6, 10), batch=8, **probing):
    """Three epochs of two steps, with an image left over."""
    names = ("train", "validation", "test")
    parts = {name: images(size, shape) for name, size in zip(names, sizes, strict=True)}
    task = PaperClassification(parts, replace(recipe, epochs=3, batch=batch), CPU)
    return trained(make_model, width, task, **probing)


def voc_example(label):
    """Stored without loss, so that it decodes alike anywhere."""

    def png(pixels):
        Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "png")
        return file.getvalue()

    picture = (np.arange(48 * 60 * 3).reshape(48, 60, 3) + label) ** 2 % 251
    mask = np.zeros((48, 60))
    mask[7:41, 15:57], mask[8:40, 16:56] = 255, label + 1
    boxes = np.array([[16, 8, 56, 40], [0, 0, 14, 20]], np.float32)
    return Example(png(picture), boxes, np.array([label, 2]), np.array([False, True]), png(mask))


def on_voc(network, variant):
    parts = {"train": [voc_example(0), voc_example(1)], "test": [voc_example(1), voc_example(2)]}
    recipe = VOC if network == "vgg_classifier" else replace(VOC, augment=("mirror",))
    task = TASKS[network](parts, 32, replace(recipe, epochs=3, batch=2, evaluate_every=2), CPU)
    return trained(partial(VOC_MODELS[network], variant=variant, side=32), 1 / 32, task)


def schedule(recipe):
    """At the paper's length, which a miniature never reaches."""
    steps = range(0, 500 * recipe.epochs, 37)
    found = {"log_rate": sketch([np.log([learning_rate(recipe, at, 500) for at in steps])])}
    if recipe.average:
        found["log_gain"] = sketch([np.log([1 - average_decay(recipe, at) for at in steps])])
    if recipe.statistics == "authors":
        statistics.start_authors_statistics(norm := nn.BatchNorm1d(1))
        found["momentum"] = [norm.momentum]
    return found


def hfc_cases():
    def case(recipe, width=1 / 16, sizes=(9, 3, 4), batch=4, **options):
        network, shape = partial(hfc, (1, 28, 28), 10, **options), (1, 28, 28)
        probing = () if "change" in options else ("branch_weights",)
        given = {"sizes": sizes, "batch": batch, "each_epoch": probing}
        return partial(classifying, network, width, shape, recipe, **given)

    for merge in MERGES:
        yield f"hfc {merge}, authors'", case(replace(AUTHORS, statistics="both"), merge=merge)
        yield f"hfc {merge}, short", case(SHORT, merge=merge)
    for change in CHANGES:
        yield f"hfc {change}, authors'", case(AUTHORS, change=change)
        yield f"hfc {change}, short", case(SHORT, change=change)
    yield "hfc, wide enough for Winograd", case(AUTHORS, 1 / 2, sizes=(2, 1, 2), batch=2)


def sb_cases():
    networks = {
        "mlp3": (partial(mlp, depth=3), (1, 10, 10)),
        "mlp5": (partial(mlp, depth=5), (1, 10, 10)),
        "cnn": (mnist_cnn, (1, 20, 20)),
        "cifar_cnn": (cifar_cnn, (3, 8, 8)),
    }

    def case(name, recipe, variant, options=None, **given):
        make, shape = networks[name]
        network = partial(make, shape, 10, variant=variant, **options or {})
        return partial(classifying, network, 1 / 16, shape, recipe, **given)

    for name in networks:
        for variant in SB_VARIANTS + CONTROLS:
            yield f"{name} {variant}, SGD", case(name, SGD, variant, activations=name == "mlp3")
            yield f"{name} {variant}, Adam", case(name, ADAM, variant)
    similarity = {"options": {"every_layer": True}, "each_epoch": ("branch_similarity",)}
    yield "mlp5 SB in every layer", case("mlp5", SGD, "SB", **similarity)
    yield "cifar_cnn SB in one layer", case("cifar_cnn", CIFAR, "SB", {"branches": (4, 0)})
    # More images than standardizing and recomputing look at, and than one batch of scoring holds.
    many, both = {"sizes": (10_500, 6, 250), "batch": 5000}, replace(SGD, statistics="both")
    for variant in ("BN", "baseline"):  # BatchNorm hides how the inputs were standardized
        yield f"mlp3 {variant}, many images", case("mlp3", both, variant, **many)


def deep_cases():
    small = {"shape": (3, 8, 8), "recipe": STEPPED, "sizes": (4, 2, 3), "batch": 4}
    for variant in ("baseline", "DO", "SB"):
        for name, make in (("resnet", partial(resnet, blocks=2)), ("mobilenet", mobilenet)):
            network = partial(make, 10, variant)
            yield f"{name} {variant}", partial(classifying, network, 1 / 8, **small)
        for name in VOC_MODELS:
            yield f"{name} {variant}", partial(on_voc, name, variant)


RECIPES = {"authors'": AUTHORS, "short": SHORT, "SGD": SGD, "stepped": STEPPED, "VOC": VOC}
CASES = dict([*hfc_cases(), *sb_cases(), *deep_cases()])
CASES |= {f"the {name} schedule": partial(schedule, recipe) for name, recipe in RECIPES.items()}


def signature(case):
    with portable_arithmetic():
        return CASES[case]()


@cache
def reference():
    return json.loads(REFERENCE.read_text())


def agree(found, expected):
    if isinstance(expected, str):
        return found == expected
    if np.shape(found) != np.shape(expected):
        return False
    return np.linalg.norm(np.subtract(found, expected)) <= TOLERANCE * np.linalg.norm(expected)


def differences(case):
    found = signature(case)
    return {
        name: {"now": found.get(name), "recorded": expected}
        for name, expected in reference()[case].items()
        if not agree(found.get(name), expected)
    }


@pytest.mark.parametrize("case", CASES)
def test_the_code_computes_what_the_recorded_trials_did(case):
    assert not differences(case)


def test_an_edit_late_in_the_schedule_is_seen():
    def faster_at_the_end(recipe, step, steps_per_epoch):
        return learning_rate(recipe, step, steps_per_epoch) * (1.05 if step == 5 else 1)

    with patch("paperlib.training.trainer.learning_rate", faster_at_the_end):
        assert "moved" in differences("mlp3 SB, SGD")


def test_an_edit_to_evaluation_alone_is_seen():
    with patch.object(statistics, "RECOMPUTED_ON", 2000):
        changed = differences("mlp3 BN, many images")
    assert "recomputed_loss" in changed and "train_loss" not in changed


def rewrite_reference():
    def line(case):
        text = json.dumps(signature(case))
        short = json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))
        return f"{json.dumps(case)}: {json.dumps(short)}"

    REFERENCE.write_text("{\n" + ",\n".join(map(line, CASES)) + "\n}\n")


if __name__ == "__main__":
    rewrite_reference()
