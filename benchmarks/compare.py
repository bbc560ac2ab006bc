"""`compare`: its speed, and how often its intervals tell equal models apart."""

import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import nn

from paperlib import Data, Recipe, compare, load_dataset
from paperlib.comparing import bootstrap
from paperlib.data.dataset import Dataset

# The spread of an example's margin: from seed to seed, from model to model, and from both.
SOURCES = {
    "each seed errs on other examples": (0, 0, 0.5),
    "some seeds are better than others": (0.2, 0.3, 0.3),
    "a mixture": (0.05, 0.3, 0.3),
    "each model errs on its own examples": (0.01, 0.5, 0.1),
}
TWINS = 300  # comparisons, of 60 trials each


def false_alarms(
    seeds: int, spreads: tuple[float, ...], repeats: int, examples: int = 500
) -> float:
    """The percentage of simulated comparisons of two equally good models that exclude zero."""
    generator, alarms = np.random.default_rng(0), 0
    shapes = ((2, seeds, 1), (2, 1, examples), (2, seeds, examples))
    for _ in range(repeats):
        margins = generator.normal(1.5, 1, examples)  # some examples are hard for all
        for spread, shape in zip(spreads, shapes, strict=True):
            margins = margins + generator.normal(0, spread, shape)
        draws = np.apply_along_axis(bootstrap.accuracy_draws, 2, margins < 0, examples)
        gaps = np.subtract(*100 * (margins >= 0).mean(2))
        half = max(bootstrap.margin(gaps, draws[0] - draws[1]), bootstrap.unseen_share(examples))
        alarms += abs(gaps.mean()) > half
    return 100 * alarms / repeats


def twins_are_told_apart(number: int) -> bool:
    """Compare two copies of one network after a rate search, on data set `number`."""
    generator = torch.Generator().manual_seed(number)
    x = torch.randn(620, 8, generator=generator)
    y = (x[:, :3] + 0.7 * torch.randn(620, 3, generator=generator)).argmax(1)

    def network(skipped: int) -> nn.Module:
        torch.rand(skipped)  # so that each twin, on each data set, starts from other weights
        return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))

    twins = {"a": partial(network, 400 * number), "b": partial(network, 400 * number + 200)}
    data = (x[:120], y[:120], x[120:], y[120:])
    recipe = Recipe(epochs=6, batch=32, evaluate_every=6)
    rates = [1e-3, 3e-3, 1e-2, 3e-2, 1e-1]
    with tempfile.TemporaryDirectory() as folder:
        row = compare(twins, data, recipe, 5, rates, device="cpu", output=folder).table.loc["b"]
    return bool(row.difference_low > 0 or row.difference_high < 0)


def digits(count: int) -> Dataset:
    mnist = load_dataset("mnist")
    (x, y), (x_test, y_test) = mnist.split(Data("mnist", count, 100)).values()
    return Dataset("digits", x, y, x_test, y_test, classes=10)


def timed_comparison(
    width: int, data: Dataset, epochs: int, seeds: int, workers: int | None = None
) -> tuple[float, pd.DataFrame]:
    def perceptron() -> nn.Module:  # sent by value, as a notebook's function is
        return nn.Sequential(nn.Flatten(), nn.Linear(784, width), nn.ReLU(), nn.Linear(width, 10))

    models = dict.fromkeys("ab", perceptron)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        recipe = Recipe(epochs=epochs)
        study = compare(models, data, recipe, seeds, device="cpu", workers=workers, output=folder)
        repr(study)
        return time.perf_counter() - start, study.history


def main() -> None:
    lines = ["| measurement | first | second | ratio |", "| --- | --- | --- | --- |"]

    def add(what: str, first: float, second: float, unit: str) -> None:
        lines.append(
            f"| {what} | {first:.3g} {unit} | {second:.3g} {unit} | {first / second:.2f} |"
        )

    data, threads = digits(10_000), torch.get_num_threads()
    timed_comparison(8, digits(64), 1, 1)  # torch loads much on its first step
    together, history = timed_comparison(128, data, 20, 10, workers=2)
    for count in dict.fromkeys([max(1, threads // 2), threads]):  # a worker's share, then all
        torch.set_num_threads(count)
        alone, own = timed_comparison(128, data, 20, 10)
        same = "identical" if own.equals(history) else "different"
        add(
            f"20 trials in turn on {count} thread(s), and `workers=2` ({same})",
            alone,
            together,
            "s",
        )

    few, many = (timed_comparison(8, digits(64), 1, seeds)[0] for seeds in (25, 250))
    add("500 trials of one step, and 50", many, few, "s")

    lines += [
        "",
        "| two equal models are told apart, if | 3 seeds | 5 seeds |",
        "| --- | --- | --- |",
    ]
    for name, spreads in SOURCES.items():
        rates = (f"{false_alarms(seeds, spreads, 4000):.1f}%" for seeds in (3, 5))
        lines.append(f"| {name} | {' | '.join(rates)} |")
    told_apart = sum(map(twins_are_told_apart, range(TWINS)))
    lines += ["", f"After a rate search, twins are told apart in {told_apart} of {TWINS}."]
    print("\n".join(lines))


if __name__ == "__main__":
    main()
