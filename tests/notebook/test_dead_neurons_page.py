"""The parameter `rates` of sb_fig3_dead_neurons decides what its variants are trained at."""

from dataclasses import replace
from functools import partial

import pytest
from tiny_runs import DATA, run

from paperlib import choose, experiment_of


@pytest.mark.parametrize(("rates", "expected"), [("", 0.003), ("0.02", 0.02), ("1e-7,0.01", 0.01)])
def test_one_rate_is_used_and_several_are_searched(rates, expected, tmp_path):
    page = experiment_of("sb_fig3_dead_neurons", {"profile": "smoke", "rates": rates})
    plan, _ = choose(page.PROFILES, vars(page))
    plan = replace(plan, data=DATA, variants=["baseline"])
    rows = page.experiment(plan, partial(run, tmp_path))
    assert list(rows.rate) == [expected] and rows.record[0]["probes"]["activations"]
