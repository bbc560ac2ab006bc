"""Loading and checking what a trial trains on, which completes its name and makes it a job."""

import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from torch import Tensor

from paperlib.data.dataset import Dataset
from paperlib.data.load import load_dataset
from paperlib.data.selection import Data
from paperlib.data.stand_ins import load_stand_in
from paperlib.data.voc import VOC
from paperlib.errors import DataError, SettingsError, check_choice
from paperlib.runs.edition import edition
from paperlib.runs.job import Job
from paperlib.runs.networks import NETWORKS, VOC_NETWORKS, check_image_shape
from paperlib.runs.probes import PROBES
from paperlib.runs.trial import Net, Trial, digest

# Ends the code's part of a key. Trials without it took an earlier correction of SB layers' rates.
CORRECTION = "c2"


class Inputs:
    """Makes jobs of trials, and loads each data set only once.

    `given` holds data sets that are already loaded, by name. `images` is a number of training
    images that the user asked for, or 0.
    """

    def __init__(
        self, given: Mapping[str, Dataset], images: int = 0, download: bool = True
    ) -> None:
        self._edition = edition()
        self._dataset = cache(partial(_load, given, download))
        self._parts = cache(partial(_split, images))
        self.pretrained = cache(_pretrained)

    def job(self, trial: Trial, run: str) -> Job:
        """The trial with all that it needs. `run` is the name that stands for a user's code."""
        pretrained = trial.net.options.get("pretrained")
        if pretrained and trial.net.options["width"] != 1:
            raise SettingsError("VGG-16's weights fit only the full network. Set width to 1.")
        dataset = self._dataset(trial.data.name, trial.data.image_size, trial.data.stand_in)
        _check(trial, dataset)
        checksum = dataset.checksum
        weights = None
        if pretrained:
            weights, weights_checksum = self.pretrained(trial.net.weights)
            checksum = hashlib.sha256((checksum + weights_checksum).encode()).hexdigest()
        data = replace(trial.data, name=dataset.name, checksum=checksum)
        trial = replace(trial, data=data)
        parts = self._parts(dataset, data, trial.seed if data.redrawn else 0)
        key = trial.key(self.code(trial, run))
        return Job(trial, key, parts, dataset.description(), pretrained=weights)

    def code(self, trial: Trial, run: str) -> str:
        """The part of the trial's key that stands for its code."""
        code = self._edition if isinstance(trial.model, Net) else ""
        if trial.is_own:
            code = digest([code, run, repr(sorted(trial.labels.items()))])[:8]
        if trial.takes_corrected_rates:
            code += CORRECTION
        return code


def _load(
    given: Mapping[str, Dataset], download: bool, name: str, image_size: int, stand_in: bool
) -> Dataset | VOC:
    if stand_in and name not in given:
        return load_stand_in(name)
    return given.get(name) or load_dataset(name, download=download, image_size=image_size or None)


def _split(images: int, dataset: Dataset | VOC, data: Data, draw: int) -> dict[str, Any]:
    parts: dict[str, Any] = dataset.split(data, draw)
    count = len(parts["train"] if isinstance(dataset, VOC) else parts["train"][1])
    # A profile's own count shrinks to fit the data, but not one that the user asked for.
    whole = dataset.description().get("train", count)
    if images > whole:
        raise SettingsError(
            f"images={images} is more than the {whole:,} training images of {data.name}. Ask for "
            "fewer, or leave it at 0."
        )
    if images > count:
        why = "shared equally between classes" if data.balanced else "some are held out"
        warnings.warn(f"images={images} gives {count:,} ({why}).", stacklevel=1)
    return parts


def _pretrained(file: str) -> tuple[dict[str, Tensor], str]:
    from paperlib.voc.networks import load_vgg16_weights  # torchvision is slow to import

    return load_vgg16_weights(file)


def _check(trial: Trial, dataset: Dataset | VOC) -> None:
    """Refuse an unknown probe or network, and data that the trial can't take."""
    if trial.data.complete and not dataset.complete:
        raise DataError(
            f"This run needs the whole, unaltered data set, but found {dataset!r}. Put all of it "
            "in the data folder (see docs/data.md), or use another profile."
        )
    network = trial.net.name
    for probe in trial.probes:
        check_choice("probe", probe, PROBES)
    if isinstance(trial.model, Net):
        check_choice("network", network, [*NETWORKS, *VOC_NETWORKS])
    needs_voc = network in VOC_NETWORKS
    if needs_voc != isinstance(dataset, VOC):
        kind = "a VOCdevkit folder" if needs_voc else "images with one label each"
        raise DataError(f"The {network} network needs {kind}, but got {dataset!r}.")
    if network in NETWORKS:
        check_image_shape(network, dataset.train_images.shape[1:])  # type: ignore[union-attr]
