"""What every notebook shares: checking parameters, training, and showing and saving results."""

import ast
import io
import os
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import Image, display
from matplotlib.figure import Figure

from paperlib import paths
from paperlib.analysis import plots, tables
from paperlib.errors import SettingsError, TrainingError, choices
from paperlib.experiments import catalog, frames
from paperlib.experiments.settings import Settings, parse_settings
from paperlib.runs.store import Store, writing


def _is_headless() -> bool:
    """Under papermill, output inside a cell never reaches the terminal."""
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel is not None and not kernel.get_parent()["content"].get("allow_stdin")


def _say(text: str) -> None:
    print(text)
    if _is_headless():
        print(f"\n{text}", file=sys.__stderr__, flush=True)


def _assigned_parameters(history: Sequence[str]) -> Iterator[str]:
    """The names set by the latest parameters cell, and by the cell that papermill injects."""
    for start in ("profile: str", "# Parameters"):
        cell = next((cell for cell in reversed(history) if cell.startswith(start)), "")
        for node in ast.walk(ast.parse(cell)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id


@dataclass
class Exhibits:
    """Shows tables and figures, and saves them in the given folders."""

    folders: tuple[Path, Path] | None  # for tables and for figures
    suffix: str = ""
    caption: str = ""
    announce: bool = False
    trials: pd.DataFrame = field(default_factory=pd.DataFrame)

    def about(self, trials: pd.DataFrame) -> "Exhibits":
        """The same, for some of the trials, whose own scale goes in the caption."""
        return replace(
            self,
            trials=trials,
            caption=f"{self.caption.partition(':')[0]}: {frames.describe(trials)}.",
        )

    def _save(self, kind: int, name: str, files: Mapping[str, bytes]) -> None:
        if self.folders is None:
            return
        for extension, content in files.items():
            path = self.folders[kind] / f"{name}{self.suffix}.{extension}"
            with writing(path):
                path.write_bytes(content)
        if self.announce:
            _say(f"{('Table', 'Figure')[kind]}: {path.with_suffix('.' + ' and .'.join(files))}")

    def table(self, table: pd.DataFrame, name: str, title: str, digits: int = 2) -> None:
        caption = f"{title} {self.caption}".strip()
        text = tables.to_text(table, caption, digits)
        display({"text/html": tables.to_html(table, caption, digits), "text/plain": text}, raw=True)
        if self.announce and _is_headless():
            print(f"\n{text}", file=sys.__stderr__, flush=True)
        files = {
            "csv": tables.to_csv(table, digits),
            "tex": tables.to_latex(table, caption, digits),
        }
        self._save(0, name, {extension: text.encode() for extension, text in files.items()})

    def figure(self, figure: Figure, name: str, note: str = "") -> None:
        if caption := f"{note} {self.caption}".strip():
            lines = textwrap.fill(caption.replace(" = ", "\N{NBSP}=\N{NBSP}"), 145)
            figure.supxlabel(lines, fontsize=8, color="#444444")

        def render(kind: str, **options: Any) -> bytes:
            figure.savefig(buffer := io.BytesIO(), format=kind, **options)
            return buffer.getvalue()

        png = render("png", dpi=160)
        display(Image(png, width=860))
        if self.folders is not None:
            self._save(1, name, {"png": png, "pdf": render("pdf", metadata={"CreationDate": None})})


class Notebook:
    """Checks a notebook's parameters. `own` names those of one that trains no experiment."""

    def __init__(self, name: str, namespace: Mapping[str, Any], own: Sequence[str] = ()) -> None:
        allowed = catalog.parameters(name) if name in catalog.EXPERIMENTS else ["profile", *own]
        for given in _assigned_parameters(namespace.get("In", ())):
            if given not in allowed and not given.startswith("PAPERMILL_"):
                raise SettingsError(f"{name} has no parameter {given!r}. {choices(given, allowed)}")
        self.name = name
        self.settings = parse_settings(
            {parameter: namespace.get(parameter) for parameter in allowed}
        )
        if os.environ.get("PAPERLIB_SMOKE"):  # nbval can't pass parameters
            self.settings = replace(self.settings, profile="smoke")
        # A notebook's assertions hold for its own smoke run, not for every choice a user may make.
        self.is_smoke = self.settings == Settings("smoke")
        if name in catalog.EXPERIMENTS:
            from paperlib.experiments.train import check_device

            check_device(self.settings)
            self._planned = catalog.plan(name, self.settings)
        plots.use_style()
        results, output = paths.results_folder(), paths.output_folder()
        self._rebuilding = bool(os.environ.get("PAPERLIB_REBUILD"))
        self._committed = (
            (results / "tables", results.parent / "figures") if self._rebuilding else None
        )
        self._users = (output / "tables", output / "figures")

    def exhibits(self, caption: str = "") -> Exhibits:
        """For what needs no trial. A notebook that has nothing else saves it for the user."""
        saved = self._committed or (None if self.name in catalog.EXPERIMENTS else self._users)
        return Exhibits(saved, caption=caption)

    def recorded(self, experiment: str = "") -> list[Exhibits]:
        """The trials in results/, a profile at a time, the largest first."""
        found = frames.recorded(experiment or self.name)
        return [
            Exhibits(
                self._committed,
                f"_{profile}" if index else "",
                f"Trained by us ({profile} profile)",
            ).about(trials)
            for index, (profile, trials) in enumerate(found.items())
        ]

    def train(self) -> Exhibits:
        """Train the trials that the parameters ask for, unless the output folder has them."""
        from paperlib.experiments.train import train

        store, profile = Store(paths.output_folder()), self.settings.profile
        screen = sys.__stderr__ if _is_headless() and sys.__stderr__ else sys.stdout
        campaign = train(self._planned, self.settings, store, screen)
        found = [(trial, store.read(trial.spec.key)) for trial in campaign.finished_trials()]
        trials = frames.frame((trial, record) for trial, record in found if record)
        if trials.empty or not trials.reported.any():
            raise TrainingError(campaign.report())
        _say(f"{campaign.report()}\nRecords: {store.root / 'records'}")
        if executed := os.environ.get("PAPERLIB_EXECUTED_NOTEBOOK"):
            _say(f"Executed notebook: {executed}")
        return Exhibits(
            self._users, f"_{profile}", f"Your run ({profile} profile)", announce=True
        ).about(trials)
