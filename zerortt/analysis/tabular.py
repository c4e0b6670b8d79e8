"""A frame as readable text, as CSV and as LaTeX, escaped so that no cell becomes a formula or a command."""

from pathlib import Path
from typing import Any

import pandas as pd

from zerortt.store.formats import printable, spreadsheet_safe

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\u2264": r"$\leq$",
    "\u2265": r"$\geq$",
}


def heading(column: str) -> str:
    return column.replace("_pct", " %").replace("_", " ").replace("ci ", "CI ")


def cells(table: pd.DataFrame) -> list[list[str]]:
    """Format every cell. Percentages and milliseconds get one decimal, and other numbers two."""
    precise = [not str(column).endswith(("_pct", "_ms")) for column in table]
    return [list(map(_text, row, precise)) for row in table.astype(object).itertuples(index=False)]


def numeric(table: pd.DataFrame) -> list[bool]:
    return [pd.api.types.is_numeric_dtype(table[column]) for column in table]


def _text(value: Any, precise: bool) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2f}" if 0 < abs(value) < 1 or precise else f"{value:,.1f}"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def write_csv(data: pd.DataFrame, origin: str, path: Path) -> None:
    safe = data.assign(origin=origin).astype(object).map(_csv_cell)
    safe.to_csv(path, index=False, lineterminator="\n")


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return spreadsheet_safe(value)
    return "" if pd.isna(value) else str(round(value, 4)) if isinstance(value, float) else str(value)


def write_latex(table: pd.DataFrame, caption: str, label: str, path: Path) -> None:
    def line(texts: list[str]) -> str:
        return " & ".join(map(_latex, texts)) + r" \\"

    alignment = "".join("r" if is_number else "l" for is_number in numeric(table))
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table*}",
        r"\centering\footnotesize",
        rf"\caption{{{_latex(caption)}}}\label{{{label}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        line([heading(str(column)) for column in table]),
        r"\midrule",
        *map(line, cells(table)),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in printable(text))
