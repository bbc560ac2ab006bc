"""Training an experiment: what notebooks and `paperlib run` both do."""

from datetime import timedelta
from typing import TextIO

from paperlib import paths
from paperlib.errors import SettingsError
from paperlib.experiments.settings import Settings
from paperlib.runs.campaign import Campaign, Launch
from paperlib.runs.estimate import estimate_seconds
from paperlib.runs.inputs import Inputs
from paperlib.runs.store import Store
from paperlib.runs.trial import Trial
from paperlib.training.devices import find_devices


def check_device(settings: Settings) -> None:
    if settings.backend == "local":  # a cluster's GPUs need not be on this machine
        find_devices(settings.device)


def train(planned: list[Trial], settings: Settings, store: Store, screen: TextIO) -> Campaign:
    """Train the trials that `store` lacks, showing progress on `screen`."""
    check_device(settings)
    if settings.profile == "smoke" and store.root.resolve() == paths.results_folder().resolve():
        raise SettingsError("smoke trials may use generated data, so they can't go into results/.")
    launch = Launch(
        settings.device,
        settings.backend,
        settings.workers,
        settings.trials_per_gpu,
        settings.minutes,
    )
    campaign = Campaign(Inputs(planned, settings.profile, settings.weights), store, launch)
    if settings.profile == "paper" and campaign.waiting:
        time = timedelta(minutes=round(estimate_seconds(campaign) / 60))
        where = "one machine like this" if settings.backend == "ray" else "this machine"
        print(
            f"{len(campaign.waiting)} trials to train: about {time} (h:mm:ss) on {where}, plus "
            "evaluation. You can stop at any time, and run again to go on.",
            file=screen,
            flush=True,
        )
    campaign.run(screen)
    return campaign
