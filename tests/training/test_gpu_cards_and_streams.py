"""Which GPUs are used, and the stream that each trial gets, with stand-ins for CUDA."""

import itertools
from unittest.mock import MagicMock, Mock

import pytest
import torch

from paperlib.errors import SettingsError
from paperlib.runs.devices import find_devices
from paperlib.training.randomness import TrialContext
from paperlib.training.step import has_bfloat16

GPU = torch.device("cuda:0")


@pytest.fixture
def cards(monkeypatch):
    def install(built, *capabilities, driver=True):
        answers = {
            "is_available": lambda: driver,
            "device_count": lambda: len(capabilities),
            "get_arch_list": built.split,
            "get_device_capability": lambda gpu: capabilities[torch.device(gpu).index],
            "get_device_name": lambda _: "Tesla",
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return install


@pytest.mark.parametrize(
    ("built", "card"),
    [("sm_75 sm_86", (8, 9)), ("sm_100a", (10, 0)), ("compute_90", (12, 0)), ("gfx90a", (9, 0))],
)
def test_a_card_with_kernels_is_used(cards, built, card):
    cards(built, card)
    assert find_devices("auto") == ["cuda:0"]


@pytest.mark.parametrize("card", [(6, 0), (7, 0), (10, 0)])
def test_a_card_without_kernels_is_named(cards, card):
    cards("sm_75 sm_90 sm_120 compute_120", card)
    words = rf"no kernels for cuda:0, a Tesla of compute capability {card[0]}\.0\. Install"
    with pytest.raises(SettingsError, match=words):
        find_devices("cuda")
    with pytest.warns(UserWarning, match=words):
        assert find_devices("auto") == ["cpu"]
    cards("sm_75", card, (7, 5))
    with pytest.warns(UserWarning, match=words):
        assert find_devices("cuda") == ["cuda:1"]


def test_an_old_driver_is_named(cards):
    cards("sm_90", (9, 0), driver=False)
    with pytest.raises(SettingsError, match="driver is too old"):
        find_devices("cuda")


def test_a_torch_device_is_taken_as_its_name(cards):
    cards("sm_75 sm_90", (7, 5), (9, 0))
    names = ["cpu", "cpu:0", "cuda", "cuda:1"]
    found = [find_devices(torch.device(name)) for name in names]
    assert found == [["cpu"], ["cpu"], ["cuda:0", "cuda:1"], ["cuda:1"]]
    assert [has_bfloat16(torch.device(gpu)) for gpu in found[2]] == [False, True]


@pytest.fixture
def streams(monkeypatch):
    """Stand-ins for what a `TrialContext` takes from CUDA. As in torch, 32 streams go round."""
    pool = itertools.cycle([Mock(device=GPU) for _ in range(32)])
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: next(pool))
    for name in ("current_stream", "device", "stream", "default_generators"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    on_cpu = torch.Generator
    monkeypatch.setattr(torch, "Generator", lambda *_: on_cpu())


def test_no_two_living_trials_share_a_stream(streams):
    lasting = TrialContext(GPU, 0)
    assert all(TrialContext(GPU, seed).stream is not lasting.stream for seed in range(100))
    others = [TrialContext(GPU, seed) for seed in range(31)]
    assert len({lane.stream for lane in [lasting, *others]}) == 32
    with pytest.raises(SettingsError, match="At most 32 trials"):
        TrialContext(GPU, 0)
    others.clear()


@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_cudnn_times_its_kernels_only_for_fixed_shapes(streams, fixed_shapes):
    with TrialContext(GPU, 0, fixed_shapes).entered():
        assert torch.backends.cudnn.benchmark == fixed_shapes
    assert not torch.backends.cudnn.benchmark
