"""What people do to a notebook in JupyterLab: interrupt it, and change it."""

import pytest
from jupyter_client.manager import start_new_kernel
from tiny_runs import wait_until

from paperlib import choose, experiment_of
from paperlib.errors import TrainingError
from paperlib.runs.store import Store

TINY = {"profile": "smoke", "trials": 1, "variants": "equal", "images": 120, "width": 1 / 32}


@pytest.fixture
def output(tmp_path, monkeypatch):
    monkeypatch.setenv("PAPERLIB_OUTPUT", str(tmp_path))
    return tmp_path


def test_an_interrupted_kernel_saves_and_says_how_to_go_on_in_one_line(output, monkeypatch):
    monkeypatch.setenv("PAPERLIB_CHECKPOINT_SECONDS", "3600")  # so only the interrupt can save
    manager, client = start_new_kernel(cwd=str(output))
    shown = []

    def interrupt_once_it_trains(message):
        shown.append(message["content"].get("text", ""))
        if "interrupted" not in shown and " left" in shown[-1] and "? left" not in shown[-1]:
            shown.append("interrupted")
            manager.interrupt_kernel()

    try:
        code = f"""from paperlib import choose, experiment_of
page = experiment_of("table2", {TINY | {"epochs": 100_000}})
page.experiment(*choose(page.PROFILES, vars(page)))"""
        reply = client.execute_interactive(code, timeout=180, output_hook=interrupt_once_it_trains)
        wait_until(lambda: list(output.glob("checkpoints/*.safetensors")))
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    [line] = reply["content"]["traceback"]
    assert "again to go on" in line and "\n" not in line
    [saved] = output.glob("checkpoints/*.safetensors")
    assert Store(output).share_done(saved.stem) > 0


def test_a_changed_parameter_is_read_anew():
    page = vars(experiment_of("table2"))
    epochs = [choose(page["PROFILES"], page | {"epochs": n})[0].recipe.epochs for n in (1, 7)]
    assert epochs == [1, 7]


def test_a_notebook_with_nothing_to_show_says_that_time_is_up(output):
    page = experiment_of("table2", TINY | {"minutes": 0.002, "epochs": 100_000})
    with pytest.raises(TrainingError, match=r"0 of 1 trials are done\. Time is up"):
        page.experiment(*choose(page.PROFILES, vars(page)))
