"""Settings for the whole test run. Notebook kernels and workers inherit them."""

import os
import tempfile

_output = tempfile.TemporaryDirectory(prefix="paperlib-tests-", ignore_cleanup_errors=True)
os.environ["PAPERLIB_OUTPUT"] = _output.name  # empty, so that every notebook really trains
os.environ["PAPERLIB_SMOKE"] = "1"
os.environ["PAPERLIB_OFFLINE"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the cores are taken by other test processes
