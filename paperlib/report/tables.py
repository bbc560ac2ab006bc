"""Tables as HTML, CSV and LaTeX. Whatever a cell says stays text."""

import re
from html import escape

import pandas as pd

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "\n": " ",
}


def without_empty_columns(table: pd.DataFrame) -> pd.DataFrame:
    """A table of text, without the columns in which every cell is empty."""
    return table.loc[:, table.ne("").any()]


def _as_text(table: pd.DataFrame, digits: int) -> pd.DataFrame:
    """Every cell and heading as text. A named index becomes columns."""

    def text(value: object) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    flat = table.reset_index() if any(table.index.names) else table
    return flat.astype(object).map(text).rename(columns=str).rename_axis(columns=None)


def to_text(table: pd.DataFrame, caption: str, digits: int = 2) -> str:
    """The caption, and under it the table in aligned columns."""
    return f"{caption}\n{_as_text(table, digits).to_string(index=False)}"


def to_html(table: pd.DataFrame, caption: str, digits: int = 2) -> str:
    """The caption and the table, marked so that MathJax leaves their dollar signs alone."""
    body = _as_text(table, digits).to_html(index=False, border=0)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>{body}</div>'


def to_csv(table: pd.DataFrame, digits: int = 2) -> str:
    """The table as CSV that is safe to open in a spreadsheet."""

    def defused(cell: str) -> str:
        """A spreadsheet would run a cell that starts like a formula."""
        is_number = re.fullmatch(r"[-+]?[\d.]+( ± [\d.]+)?", cell)
        return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) and not is_number else cell

    cells = _as_text(table, digits).map(defused).rename(columns=defused)
    return cells.to_csv(index=False, lineterminator="\n")


def to_latex(table: pd.DataFrame, caption: str, digits: int = 2) -> str:
    """A table environment that needs the booktabs package."""

    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    cells = _as_text(table, digits).map(escaped).rename(columns=escaped)
    return cells.to_latex(index=False, caption=escaped(caption), escape=False)
