"""Tables as HTML, CSV and LaTeX. Whatever a cell says stays text."""

import re
from html import escape

import pandas as pd

# Characters that LaTeX would misread or refuse, each followed by what it needs instead.
_ESCAPES = r"""
    & \&    % \%    $ \$    # \#    _ \_    { \{    } \}    [ {[}    * {*}
    \ \textbackslash{}    ~ \textasciitilde{}    ^ \textasciicircum{}
    < \textless{}    > \textgreater{}    | \textbar{}
    − $-$    ± $\pm$    × $\times$    ≤ $\leq$    ≥ $\geq$    ≈ $\approx$    √ $\surd$
    α $\alpha$    β $\beta$    γ $\gamma$    δ $\delta$    ε $\varepsilon$    η $\eta$
    θ $\theta$    λ $\lambda$    μ $\mu$    ρ $\rho$    σ $\sigma$    τ $\tau$    Δ $\Delta$
"""
_LATEX = str.maketrans(dict(re.findall(r"(\S) (\S+)", _ESCAPES)) | {"\n": " "})
_NUMBER = r"^[-+−]?\d[\d,]*((?:\.\d+)?(?: ± [\d.]+)?)$"  # captures what follows the whole part
_TABLE = r"""\begin{table}
\centering
\caption{%s}
\label{tab:%s}
\smallskip
\providecommand{\resizebox}[3]{#3}%% with graphicx, a table that is too wide shrinks to fit
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
%s}
\end{table}
"""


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


def _escaped(text: str) -> str:
    """Text for LaTeX. A hyphen that starts a number becomes a minus sign."""
    return re.sub(r"(?<![\w-])-(?=\d)", "−", text).translate(_LATEX)


def _aligned(cells: pd.Series) -> pd.Series:
    """A column for LaTeX. Invisible digits after its shorter numbers line the points up."""
    tails = cells.str.extract(_NUMBER, expand=False).dropna()
    longest = max(tails, key=len, default="")
    missing = tails.map(lambda tail: _escaped(longest[len(tail) :]))
    phantoms = missing.replace("(.+)", r"\\phantom{\1}", regex=True)
    return cells.map(_escaped).add(phantoms, fill_value="")


def _alignment(cells: pd.Series) -> str:
    """Numbers go to the right and text to the left. Long text is wrapped."""
    if cells.str.match(_NUMBER).any():
        return "r"
    return "p{10cm}" if cells.str.len().max() > 50 else "l"


def _heading(text: str) -> str:
    """A long heading takes two lines."""
    return re.sub("^(.{6,}) (.{10,})$", r"\\shortstack{\1\\\\\2}", _escaped(text))


def to_latex(table: pd.DataFrame, caption: str, digits: int = 2, name: str = "results") -> str:
    """A table environment with the label `tab:name`. It needs only the booktabs package."""
    text = _as_text(table, digits).reset_index(drop=True)
    cells = text.apply(_aligned).replace(r"^([\d.]+)e-0(\d)$", r"$\1\\times10^{-\2}$", regex=True)
    columns = "".join(_alignment(column) for _, column in text.items())
    tabular = cells.rename(columns=_heading).to_latex(index=False, column_format=columns)
    return _TABLE % (_escaped(caption), re.sub("[^A-Za-z0-9]", "_", name), tabular.strip())
