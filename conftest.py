"""Settings for the whole test run. Notebook kernels and workers inherit them."""

import os
import tempfile

_output = tempfile.TemporaryDirectory(prefix="paperlib-tests-", ignore_cleanup_errors=True)
os.environ["PAPERLIB_OUTPUT"] = _output.name  # empty, so that every notebook really trains
os.environ["PAPERLIB_SMOKE"] = "1"
os.environ["PAPERLIB_OFFLINE"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the cores are taken by other test processes

# This gives every trial another name, as any edit does. It is too small to change a weight.
EDITED_RECIPE = """
def edited_recipe(*arguments, **options):
    options["weight_decay"] = options.get("weight_decay", 0) + 1e-15
    return Recipe(*arguments, **options)
"""


def pytest_collection_modifyitems(items):
    """Have nbval run each page as a reader would: with an edited recipe, and what it suggests."""
    for cell in (item.cell for item in items if hasattr(item, "cell")):
        tags = cell.metadata.get("tags", ())
        if "experiment" in tags:
            cell.source = EDITED_RECIPE + cell.source.replace("Recipe(", "edited_recipe(")
        if "try-it" in tags:
            for old, new in cell.metadata["edits"]:
                cell.source = cell.source.replace(old, new)
