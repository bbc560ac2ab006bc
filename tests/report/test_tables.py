"""Exported tables. A data set's name comes from a user's folder, and must stay text."""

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


def latex_cells(*column):
    """What LaTeX is given for a column of these cells."""
    latex = tables.to_latex(pd.DataFrame({"x": column}), "")
    body = latex.partition("\\midrule\n")[2].partition("\\bottomrule")[0]
    return body.split(" \\\\\n")[:-1]


def test_latex_has_minus_signs_but_keeps_hyphens():
    cells = latex_cells("-0.5 to -0.1", "CIFAR-10", "A − B", "1-2", "lr 1e-05")
    assert cells == ["$-$0.5 to $-$0.1", "CIFAR-10", "A $-$ B", "1-2", "lr 1e-05"]


def test_latex_lines_up_decimal_points():
    assert latex_cells("-1.79", "10.74 ± 0.09", "diverged") == [
        r"$-$1.79\phantom{ $\pm$ 0.09}",
        r"10.74 $\pm$ 0.09",
        "diverged",
    ]
    assert latex_cells("0.1", "0.003", "1,000") == [
        r"0.1\phantom{03}",
        "0.003",
        r"1,000\phantom{.003}",
    ]


def test_latex_writes_powers_of_ten_and_greek_letters_as_mathematics():
    assert latex_cells("3.3e-05", "σ ≤ 1") == [r"$3.3\times10^{-5}$", r"$\sigma$ $\leq$ 1"]


def test_latex_sets_numbers_right_and_text_left_and_wraps_what_is_long():
    columns = {"variant": "SB", "claim": "word " * 20, "difference from baseline": -0.3}
    latex = tables.to_latex(pd.DataFrame(columns, index=[0, 0]), "")
    assert r"\begin{tabular}{lp{10cm}r}" in latex
    assert r"variant & claim & \shortstack{difference\\from baseline} \\" in latex


def test_latex_makes_a_label_of_the_name():
    assert r"\label{tab:sb_table1}" in tables.to_latex(TABLE, "", name="sb_table1")
    assert r"\label{tab:a__b_}" in tables.to_latex(TABLE, "", name="a}%b#")


def test_latex_takes_a_table_with_no_rows():
    assert r"\begin{tabular}{ll}" in tables.to_latex(TABLE[:0], "")
