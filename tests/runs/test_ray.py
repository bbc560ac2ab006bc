"""A real two-node Ray cluster, on loopback."""

import sys
from contextlib import suppress
from dataclasses import replace
from unittest.mock import Mock

import psutil
import pytest
import torch
from tiny_runs import HFC, MLP, outcome, run

from paperlib.errors import SettingsError, TrainingError
from paperlib.runs.runner import Schedule

TRIALS = [replace(HFC, seed=seed, recipe=replace(HFC.recipe, epochs=8)) for seed in range(6)]


@pytest.mark.parametrize(("address", "asked_for"), [("", ["auto"]), ("local", [])])
def test_with_no_cluster_to_join_none_is_started(address, asked_for, tmp_path, monkeypatch):
    """With a stand-in for Ray, so that no fault here can start a head, or join someone's."""
    ray = Mock(is_initialized=lambda: False, init=Mock(side_effect=ConnectionError))
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(SettingsError, match=r"ray start --head.*ray_bootstrap_config\.yaml"):
        run(tmp_path, TRIALS, backend="ray")
    assert [call.kwargs["address"] for call in ray.init.call_args_list] == asked_for


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # Without this file Ray asks cloud metadata services where it runs, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback only, on Linux too
        patch.setenv("PAPERLIB_CHECKPOINT_SECONDS", "0.05")
        pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 2**28}
        nodes = Cluster(True, head_node_args=node | {"include_dashboard": False})
        try:
            second = nodes.add_node(**node)
            assert nodes.address.startswith("127.0.0.1:")
            patch.setenv("RAY_ADDRESS", nodes.address)
            yield nodes, second
        finally:
            nodes.shutdown()


def test_a_cluster_without_gpus_refuses_cuda(cluster, tmp_path):
    with pytest.raises(SettingsError, match="cluster has no GPU"):
        run(tmp_path, TRIALS, backend="ray", workers=0, device="cuda")


def test_an_error_in_a_notebooks_function_arrives_with_its_traceback(cluster, tmp_path):
    def my_broken_model():
        return {}["layer"]

    with pytest.raises(TrainingError, match=r"(?s)in my_broken_model.*KeyError: 'layer'"):
        run(tmp_path, [replace(MLP, model=my_broken_model)], backend="ray", workers=0)


def test_records_equal_the_local_ones_though_a_worker_and_a_node_die(
    cluster, tmp_path, monkeypatch
):
    def sabotage(schedule, as_usual=Schedule._may_start):
        """In the run's own loop: from a thread, a kill can come too late to cost a trial."""
        if schedule.records and not schedule._deaths:
            for path in records.glob("*.json"):
                finished.setdefault(path, path.stat().st_mtime_ns)
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if process.name().startswith("ray::_work"):
                        process.kill()
        elif schedule._deaths and second in nodes.worker_nodes:
            nodes.remove_node(second, allow_graceful=False)
        return as_usual(schedule)

    nodes, second = cluster
    finished = {}
    records = tmp_path / "ray" / "records"
    with monkeypatch.context() as patch:
        patch.setattr(Schedule, "_may_start", sabotage)
        assert len(run(tmp_path / "ray", TRIALS, backend="ray", workers=0)) == 6
    assert not nodes.worker_nodes  # so a worker had died too
    assert finished and all(path.stat().st_mtime_ns == time for path, time in finished.items())

    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # as a Ray worker has
    run(tmp_path / "local", TRIALS, workers=1)
    assert outcome(tmp_path / "ray") == outcome(tmp_path / "local")
