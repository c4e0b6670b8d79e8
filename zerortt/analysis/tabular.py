"""A frame as readable text and as CSV, escaped so that no cell becomes a formula."""

from pathlib import Path
from typing import Any

import pandas as pd

from zerortt.store.formats import printable, spreadsheet_safe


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
        return f"{value:z.2f}" if 0 < abs(value) < 1 or precise else f"{value:z,.1f}"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def write_csv(data: pd.DataFrame, origin: str, path: Path) -> None:
    safe = data.assign(origin=origin).astype(object).map(_csv_cell)
    safe.to_csv(path, index=False, lineterminator="\n")


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return spreadsheet_safe(value)
    return "" if pd.isna(value) else str(round(value, 4)) if isinstance(value, float) else str(value)
