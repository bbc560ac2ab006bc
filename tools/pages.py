"""The parts of the README and the manual that are computed from results/."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import nbformat
import pandas as pd

from paperlib.experiments.catalog import EXPERIMENTS, plan
from paperlib.experiments.settings import Settings
from paperlib.report import claims
from paperlib.runs.search import expand

PAGES = ("README.md", "docs/scale.md", "docs/study.md")
TUNED_BASELINE = "MLP3 on MNIST, each tuned, error: baseline"


def _markdown(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    head, *body = ([str(cell) for cell in row] for row in [header, *rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *body])


def _headline(notebook: str, words: str) -> pd.Series:
    judged = claims.recorded(notebook)
    [(_, claim)] = judged[judged.headline & judged.claim.str.contains(words)].iterrows()
    return claim


def _outcome(claim: pd.Series) -> str:
    if not claim.ours:
        return f"**{claim.verdict}**"
    return f"{claim.ours}, **{claim.verdict}** ({claim.scale})"


def _findings() -> str:
    best, mean = (_headline("table2", words) for words in ("best of 96", "averages"))
    ensemble = _headline("table3", "best ensemble")
    one_rate, tuned = (_headline("sb_table1", words) for words in ("one learning", "best learning"))
    shift, with_norm = _headline("sb_fig2_vsr", "each tuned"), _headline("sb_table1", "BatchNorm")
    fashion, few_images = _headline("sb_table1", "Fashion"), _headline("sb_table3", "500 CIFAR")
    plain = claims.recorded("sb_table1").set_index("claim").loc[TUNED_BASELINE]
    sentences = [
        f"**HFC's best model**, printed as {best.printed}, **{best.verdict}** its authors' data. "
        f"The test set chose its epoch: with equal branch weights their mean is {mean.authors}.",
        f"**Its best ensemble**, printed as {ensemble.printed}, **{ensemble.verdict}** their "
        f"data, which gives {ensemble.authors}.",
        f"**Our own HFC network** scores {mean.ours} ({mean.scale}).",
        f"**SB's change in an MLP's MNIST error** is printed as {one_rate.printed}. Ours at one "
        f"learning rate: {_outcome(one_rate)}. With each variant's rate tuned: {_outcome(tuned)}. "
        f"The plain network, printed as {plain.printed}, errs on {plain.ours} at its tuned rate "
        f"({plain.scale}).",
        f"**On Fashion-MNIST** that change is printed as {fashion.printed}. Ours, at MNIST's "
        f"rates: {_outcome(fashion)}. **On 1% of CIFAR-10,** with a CNN, it is printed as "
        f"{few_images.printed}. Ours: {_outcome(few_images)}.",
        f"**SB's variance shift less Dropout's** is printed as {shift.printed}. "
        f"Ours, tuned: {_outcome(shift)}. **Its error less Dropout's, beside BatchNorm,** is "
        f"printed as {with_norm.printed}. Ours: {_outcome(with_norm)}.",
    ]
    return "\n".join(f"- {sentence}" for sentence in sentences)


def _verdicts() -> str:
    judged = claims.recorded()
    counts = pd.crosstab(judged.verdict, judged["where"].str.split().str[0])[["HFC", "SB"]]
    counts = counts[counts.any(axis=1)].reset_index()
    return _markdown(counts.columns, counts.to_numpy())


def _cost(name: str, profile: str) -> str:
    specs = {t.spec.key: t.spec for t in expand(plan(name, Settings(profile)), lambda _: None)}
    if not specs:
        return ""
    epochs = [spec.recipe.epochs for spec in specs.values()]
    span = f"{min(epochs)} to {max(epochs)}" if len(set(epochs)) > 1 else epochs[0]
    return f"{len(specs)} × {span}"


def _costs(root: Path) -> str:
    quick, rows = json.loads((root / "results" / "quick_times.json").read_text()), []
    for name in EXPERIMENTS:
        if (path := root / "notebooks" / f"{name}.ipynb").exists():
            title = nbformat.read(path, as_version=4).cells[0].source.splitlines()[0].lstrip("# ")
            first, *others = (_cost(name, profile) for profile in ("quick", "cpu", "paper"))
            first += f" ({quick['seconds'][name] / 60:.1f} min)"
            rows.append([title, f"[{name}](../notebooks/{name}.ipynb)", first, *others])
    cores = f"{quick['cores']} core{'s' * (quick['cores'] > 1)}"
    timed = f"`quick`, on {cores} of an {quick['hardware']}"
    return _markdown(["paper item", "notebook", timed, "`cpu`", "`paper`"], rows)


def updated(root: Path) -> dict[Path, str]:
    """Each page as it should read. A block lies between <!-- NAME --> and <!-- end of NAME -->."""
    blocks = {"findings": _findings(), "verdicts": _verdicts(), "costs": _costs(root)}
    marked = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end of \2 -->)", re.DOTALL)
    return {
        path: marked.sub(lambda m: f"{m[1]}{blocks[m[2]]}\n{m[3]}", path.read_text("utf-8"))
        for path in (root / page for page in PAGES)
    }
