"""A data set's name comes from a user's folder, and must stay text."""

import pandas as pd

from paperlib.report import tables

NAME = r"=1+<b>\input{x}_$%"
TABLE = pd.DataFrame({NAME: [NAME, "-0.25 ± 0.10"], "n": [-1.5, None]})


def test_html():
    page = tables.to_html(TABLE, NAME, 1)
    assert "<b>" not in page and page.count("&lt;b&gt;") == 3


def test_csv_defuses_formulas_but_not_negative_numbers():
    assert tables.to_csv(TABLE, 1) == f"'{NAME},n\n'{NAME},-1.5\n-0.25 ± 0.10,\n"


def test_latex():
    escaped = r"=1+\textless{}b\textgreater{}\textbackslash{}input\{x\}\_\$\%"
    assert tables.to_latex(TABLE, NAME, 1).count(escaped) == 3
