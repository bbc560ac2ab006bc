"""Loading and checking what trials train on. A trial is named by that too."""

import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from paperlib.data.load import load_dataset
from paperlib.data.selection import Data
from paperlib.errors import DataError, SettingsError, check_choice
from paperlib.runs.edition import LOADED, edition
from paperlib.runs.job import Job
from paperlib.runs.networks import NETWORKS, VOC_NETWORKS, check_images
from paperlib.runs.probes import PROBES
from paperlib.runs.trial import Net, Trial, digest

# Ends the code's part of a key. Trials without it took an earlier correction of SB layers' rates.
CORRECTION = "c2"


class Inputs:
    """Loads each data set once. `given` are loaded ones by name; `images` must be there if set."""

    def __init__(self, given: Mapping[str, Any], images: int = 0, download: bool = True) -> None:
        self.given, self.images, self.download = given, images, download
        self._edition = edition()
        self.forget()

    def forget(self) -> None:
        """Drop what was loaded, so that the next job reads its files as they are then."""
        self._datasets: dict[tuple[object, ...], Any] = {}
        self._parts: dict[tuple[Data, int], dict[str, Any]] = {}
        self._weights: dict[str, tuple[dict[str, Any], str]] = {}

    def job(self, trial: Trial, run: str) -> Job:
        """The trial with all that it needs. `run` is the name that stands for a user's code."""
        if trial.net.options.get("pretrained") and trial.net.options["width"] != 1:
            raise SettingsError("VGG-16's weights fit only the full network. Set width to 1.")
        dataset, net = self._dataset(trial.data), trial.net
        _check(trial, dataset)
        checksum, weights = dataset.checksum, None
        if net.options.get("pretrained"):
            weights, of_weights = self._pretrained(net.weights)
            checksum = hashlib.sha256((checksum + of_weights).encode()).hexdigest()
        trial = replace(trial, data=replace(trial.data, name=dataset.name, checksum=checksum))
        parts = self._split(dataset, trial.data, trial.seed * trial.data.redrawn)
        key = trial.key(self.code(trial, run))
        return Job(trial, key, parts, dataset.description(), LOADED, weights)

    def code(self, trial: Trial, run: str) -> str:
        """The part of the trial's key that stands for its code."""
        code = self._edition if isinstance(trial.model, Net) else ""
        if trial.is_own:
            code = digest([code, run, repr(sorted(trial.labels.items()))])[:8]
        return code + CORRECTION if trial.takes_corrected_rates else code

    def _dataset(self, data: Data) -> Any:
        if (name := (data.name, data.image_size, data.stand_in)) not in self._datasets:
            self._datasets[name] = self.given.get(data.name) or self._load(data)
        if data.complete and not self._datasets[name].complete:
            raise DataError(
                f"This run needs the whole, unaltered data set, but found {self._datasets[name]!r}."
                " Put all of it in the data folder (see docs/data.md), or use another profile."
            )
        return self._datasets[name]

    def _load(self, data: Data) -> Any:
        if data.stand_in:
            from paperlib.data.stand_ins import load_stand_in

            return load_stand_in(data.name)
        return load_dataset(data.name, download=self.download, image_size=data.image_size or None)

    def _pretrained(self, file: str) -> tuple[dict[str, Any], str]:
        from paperlib.voc.networks import load_vgg16_weights  # torchvision is slow to import

        if file not in self._weights:
            self._weights[file] = load_vgg16_weights(file)
        return self._weights[file]

    def _split(self, dataset: Any, data: Data, draw: int) -> dict[str, Any]:
        if (data, draw) not in self._parts:
            parts = dataset.split(data, draw) if draw else dataset.split(data)
            count = len(parts["train"] if data.lists else parts["train"][1])
            if self.images and count < self.images:  # a profile's own count shrinks to fit
                whole = max(count, dataset.description().get("train", 0))
                if self.images > whole:
                    raise SettingsError(
                        f"images={self.images} is more than the {whole:,} training images of "
                        f"{data.name}. Ask for fewer, or leave it at 0."
                    )
                why = "shared equally between classes" if data.balanced else "some are held out"
                warnings.warn(f"images={self.images} gives {count:,} ({why}).", stacklevel=1)
            self._parts[data, draw] = parts
        return self._parts[data, draw]


def _check(trial: Trial, dataset: Any) -> None:
    network, images = trial.net.name, getattr(dataset, "train_images", None)
    for probe in trial.probes:
        check_choice("probe", probe, PROBES)
    if isinstance(trial.model, Net):
        check_choice("network", network, [*NETWORKS, *VOC_NETWORKS])
    if (images is None) != (network in VOC_NETWORKS):
        kind = "a VOCdevkit folder" if images is not None else "images with one label each"
        raise DataError(f"The {network} network needs {kind}, but got {dataset!r}.")
    if images is not None and isinstance(trial.model, Net):
        check_images(network, images.shape[1:])
