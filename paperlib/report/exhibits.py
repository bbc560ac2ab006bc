"""Showing a notebook's tables, figures and claims, and saving them."""

import os
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from paperlib import paths
from paperlib.report import tables
from paperlib.report.claims import Claim, as_json, claims_table
from paperlib.report.plots import plot_variants, rendered
from paperlib.report.summaries import describe, search_table, summary
from paperlib.runs.trial import digest
from paperlib.screen import say, say_on_terminal
from paperlib.writing import write_whole

OPEN_CLAIMS = 8  # more are folded away


def _display(html: str, text: str, **metadata: object) -> None:
    from IPython.display import display

    display({"text/html": html, "text/plain": text}, raw=True, metadata=metadata)


class Exhibits:
    """Shows tables and figures in a notebook, and saves them.

    Args:
        run: the rows of a run of yours. Its files go to your output folder, under a name that
            no other run has. Without it the exhibits are of our records, and only a rebuild
            saves them, in results/tables/ and figures/.
    """

    def __init__(self, run: pd.DataFrame | None = None) -> None:
        self._yours = run is not None
        self._saves = self._yours or os.environ.get("PAPERLIB_REBUILD")
        self._suffix = ""  # of each file's name
        self._note = ""  # ends each caption
        if run is None:
            self._tables = paths.results_folder() / "tables"
            self._figures = paths.results_folder().parent / "figures"
            return
        self._tables = paths.output_folder() / "tables"
        self._figures = paths.output_folder() / "figures"
        self._suffix = "_" + digest([record["key"] for record in run.record])[:6]
        asked_for = run.get("parameters", pd.Series()).dropna().unique()
        self._note = f" Your run: {'; '.join([*asked_for, describe(run)])}."
        if run.seed.nunique() == 1:
            self._note += " With one seed, any difference may be noise."
        if executed := os.environ.pop("PAPERLIB_EXECUTED_NOTEBOOK", ""):  # so it is said only once
            say(f"Executed notebook: {executed}")

    def _save(self, folder: Path, name: str, **files: bytes) -> None:
        """Write a file for each ending, as in png=..., pdf=..."""
        stem = folder / f"{name}{self._suffix}"
        for ending, content in files.items():
            write_whole(Path(f"{stem}.{ending}"), content, writer=f".{os.getpid()}")
        if self._yours:
            say(f"Saved {stem}.{' and .'.join(files)}")

    def table(self, table: pd.DataFrame, name: str, caption: str, digits: int = 2) -> None:
        """Show a table under its caption, and save it as CSV and LaTeX.

        Args:
            table: its index is shown only if it has a name.
            name: of its files, or "" to save none.
            caption: plain text.
            digits: how many decimals to show.
        """
        caption += self._note
        text = tables.to_text(table, caption, digits)
        _display(tables.to_html(table, caption, digits), text)
        if self._yours:
            say_on_terminal(text)
        if self._saves and name:
            csv = tables.to_csv(table, digits)
            latex = tables.to_latex(table, caption, digits, name)
            self._save(self._tables, name, csv=csv.encode(), tex=latex.encode())

    def figure(self, figure: Figure, name: str, caption: str) -> None:
        """Show a figure above its caption, and save it as PNG and PDF.

        Args:
            figure: as from `panels`.
            name: of its files.
            caption: plain text, which is also the picture's alternative text.
        """
        from IPython.display import Image, display

        caption += self._note
        png = rendered(figure, format="png", dpi=160)
        display(Image(png, alt=caption))
        _display(f'<p class="tex2jax_ignore mathjax_ignore"><i>{escape(caption)}</i></p>', caption)
        if self._saves:
            pdf = rendered(figure, format="pdf", metadata={"CreationDate": None})
            self._save(self._figures, name, png=png, pdf=pdf)

    def test_errors(
        self,
        search: pd.DataFrame,
        trials: pd.DataFrame,
        name: str,
        caption: str,
        paper: Mapping[str, float] | None = None,
    ) -> None:
        """Show the variants' test errors as a figure and a table, and any search for their rates.

        Args:
            search: the rows of the search, as `tune` returns them. It may be empty.
            trials: the rows of the trials that followed.
            name: of the files.
            caption: of the figure.
            paper: the paper's error for each variant that has one.
        """
        self.figure(plot_variants(trials, paper=paper), name, caption)
        self.table(summary(trials, paper=paper), name, "Test error in percent.")
        if len(search):
            caption = "Validation accuracy in percent at each learning rate."
            self.table(search_table(search), f"{name}_validation", caption)

    def claims(self, claims: Sequence[Claim]) -> None:
        """Show claims with their verdicts. A rebuild collects ours from the output's metadata.

        Args:
            claims: as from `judged` and `audited`.
        """
        table = claims_table(claims)
        table.insert(0, "verdict", table.pop("verdict"))  # first, so that a phone shows it
        caption = "The paper's claims, and our verdicts."
        if self._yours:
            table = table.replace({"by us": "by you", "our recipe": "this recipe"}, regex=True)
            self.table(table, "verdicts", "The paper's claims, judged by the study's rules.")
            return
        html = tables.to_html(table, caption)
        if len(claims) > OPEN_CLAIMS:
            html = f"<details><summary>All {len(claims)} claims</summary>{html}</details>"
        _display(html, tables.to_text(table, caption), claims=list(map(as_json, claims)))


def show_claims(claims: Sequence[Claim]) -> None:
    """Show our own claims, as `Exhibits().claims` does.

    Args:
        claims: as from `judged` and `audited`.
    """
    Exhibits().claims(claims)


def show_checks(checks: Mapping[str, object]) -> None:
    """Print yes or NO for each fact about a run. A NO stops nothing, but fails the tests' own run.

    Args:
        checks: each fact in words, and whether it holds.
    """
    for fact, holds in checks.items():
        print(f"{fact}: {'yes' if holds else 'NO'}")
