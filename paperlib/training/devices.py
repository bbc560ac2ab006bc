"""The old home of these names, until their last users have moved."""

import sys

from paperlib.runs import devices
from paperlib.runs.devices import LARGE_WIDTH, find_devices, still_works, tune_process, why_no_gpu
from paperlib.runs.paper_training import tune_model

__all__ = ["LARGE_WIDTH", "find_devices", "still_works", "tune_process", "why_no_gpu"]
vars(devices)["tune_model"] = tune_model
sys.modules[__name__] = devices
