"""A miniature of each kind of network, which between them use every feature of a recipe."""

import io
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from paperlib import Data, Net, Recipe, Trial
from paperlib.data.voc import Example
from paperlib.hfc import CHANGES
from paperlib.runs.job import Job
from paperlib.runs.networks import VOC_NETWORKS

DIGIT_STEPS = ("rotate", "translate", "narrow", "erase")
HFC = Recipe("adam", 1e-3, "exponential", 2, 4, augment=DIGIT_STEPS, average=0.999)
HFC = replace(HFC, statistics="both", evaluate_every=2, branch_step="paper")
SGD = Recipe("sgd", 0.01, "cosine", 2, 4, 5e-4, standardize=True, evaluate_every=2)
CIFAR = replace(SGD, augment=("crop_and_flip",), branch_step="paper")
VOC = Recipe("sgd", 1e-3, "cosine", 1, 1, augment=("mirror",), branch_step="paper")
CROPPED = replace(VOC, augment=("crop", "mirror"))
IN_COLOUR = ("cifar_cnn", "resnet", "mobilenet")


def family(network, recipe, *probes, **options):
    net, recipe = Net(network, options | {"width": 1 / 32}), replace(recipe, precision="float32")
    return Trial(net, Data("sample"), recipe, probes=(*probes, "weights"))


FAMILIES = {
    "hfc": family("hfc", HFC, "branch_weights", merge="random"),
    **{f"hfc, {change}": family("hfc", HFC, change=change) for change in CHANGES},
    "mlp3": family("mlp3", SGD, "activations", "branch_similarity", variant="SB+DO"),
    "mlp5": family("mlp5", replace(SGD, optimizer="adamw"), variant="noise+BN+Maxout"),
    "cnn": family("cnn", SGD, variant="SB+BN"),
    "cifar_cnn": family("cifar_cnn", CIFAR, variant="SB+BN"),
    "resnet": family("resnet", CIFAR, variant="SB", blocks=1),
    "mobilenet": family("mobilenet", CIFAR, variant="SB"),
    "vgg_classifier": family("vgg_classifier", CROPPED, variant="SB+DO", side=64),
    "faster_rcnn": family("faster_rcnn", VOC, variant="SB+DO", side=64),
    "fcn": family("fcn", VOC, variant="SB+DO", side=64),
}


def picture_of_one_object():
    def png(pixels):
        Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), "png")
        return buffer.getvalue()

    picture, mask = np.arange(64 * 64 * 3).reshape(64, 64, 3) ** 2 % 251, np.zeros((64, 64))
    mask[8:40, 16:56] = 1
    box = np.array([[16, 8, 56, 40]], np.float32)
    return Example(png(picture), box, np.array([0]), np.array([False]), png(mask))


def job_of(trial):
    """With two batches of made-up data."""
    part, generator = [picture_of_one_object()] * 2, torch.Generator().manual_seed(0)
    if trial.net.name not in VOC_NETWORKS:
        shape = (8, 3, 32, 32) if trial.net.name in IN_COLOUR else (8, 1, 28, 28)
        part = torch.randint(256, shape, dtype=torch.uint8, generator=generator), torch.arange(8)
    parts = {"train": part, "test": part}
    return Job(trial, "sample", parts, {"classes": 10}, threads=torch.get_num_threads())
