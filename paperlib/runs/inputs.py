"""Loading and checking what a trial trains on, which completes its name and makes it a job."""

import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from paperlib.data.dataset import Dataset
from paperlib.data.load import load_dataset
from paperlib.data.selection import Data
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
        self.given = given
        self.images = images
        self.download = download
        self._edition = edition()
        self.forget()

    def forget(self) -> None:
        """Drop what was loaded, so that the next job reads its files as they are then."""
        self._datasets: dict[object, Dataset | VOC] = {}
        self._parts: dict[object, dict[str, Any]] = {}
        self._weights: dict[str, tuple[dict[str, Tensor], str]] = {}

    def job(self, trial: Trial, run: str) -> Job:
        """The trial with all that it needs. `run` is the name that stands for a user's code."""
        pretrained = trial.net.options.get("pretrained")
        if pretrained and trial.net.options["width"] != 1:
            raise SettingsError("VGG-16's weights fit only the full network. Set width to 1.")
        dataset = self._dataset(trial.data)
        _check(trial, dataset)
        checksum = dataset.checksum
        weights = None
        if pretrained:
            weights, weights_checksum = self.pretrained(trial.net.weights)
            checksum = hashlib.sha256((checksum + weights_checksum).encode()).hexdigest()
        data = replace(trial.data, name=dataset.name, checksum=checksum)
        trial = replace(trial, data=data)
        parts = self._split(dataset, data, trial.seed if data.redrawn else 0)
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

    def _dataset(self, data: Data) -> Dataset | VOC:
        name = (data.name, data.image_size, data.stand_in)
        if name not in self._datasets:
            self._datasets[name] = self.given.get(data.name) or self._load(data)
        dataset = self._datasets[name]
        if data.complete and not dataset.complete:
            raise DataError(
                f"This run needs the whole, unaltered data set, but found {dataset!r}. Put all of "
                "it in the data folder (see docs/data.md), or use another profile."
            )
        return dataset

    def _load(self, data: Data) -> Dataset | VOC:
        if data.stand_in:
            from paperlib.data.stand_ins import load_stand_in

            return load_stand_in(data.name)
        return load_dataset(data.name, download=self.download, image_size=data.image_size or None)

    def pretrained(self, file: str) -> tuple[dict[str, Tensor], str]:
        """VGG-16's weights and their checksum, from `file` or else from torchvision."""
        from paperlib.voc.networks import load_vgg16_weights  # torchvision is slow to import

        if file not in self._weights:
            self._weights[file] = load_vgg16_weights(file)
        return self._weights[file]

    def _split(self, dataset: Dataset | VOC, data: Data, draw: int) -> dict[str, Any]:
        if (data, draw) in self._parts:
            return self._parts[data, draw]
        parts: dict[str, Any]
        if isinstance(dataset, VOC):
            parts = dataset.split(data)
            count = len(parts["train"])
        else:
            parts = dataset.split(data, draw)
            _, labels = parts["train"]
            count = len(labels)
        # A profile's own count shrinks to fit the data, but not one that the user asked for.
        if count < self.images:
            whole = dataset.description().get("train", count)
            if self.images > whole:
                raise SettingsError(
                    f"images={self.images} is more than the {whole:,} training images of "
                    f"{data.name}. Ask for fewer, or leave it at 0."
                )
            why = "shared equally between classes" if data.balanced else "some are held out"
            warnings.warn(f"images={self.images} gives {count:,} ({why}).", stacklevel=1)
        self._parts[data, draw] = parts
        return parts


def _check(trial: Trial, dataset: Dataset | VOC) -> None:
    """Refuse an unknown probe or network, and data that the network can't take."""
    network = trial.net.name
    for probe in trial.probes:
        check_choice("probe", probe, PROBES)
    if isinstance(trial.model, Net):
        check_choice("network", network, [*NETWORKS, *VOC_NETWORKS])
    needs_voc = network in VOC_NETWORKS
    if needs_voc != isinstance(dataset, VOC):
        kind = "a VOCdevkit folder" if needs_voc else "images with one label each"
        raise DataError(f"The {network} network needs {kind}, but got {dataset!r}.")
    if isinstance(trial.model, Net) and isinstance(dataset, Dataset):
        check_image_shape(network, dataset.train_images.shape[1:])
