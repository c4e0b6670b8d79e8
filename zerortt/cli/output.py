"""Rows go to standard output; progress and warnings go to standard error."""

import logging
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from itertools import chain, islice
from operator import call
from typing import IO, TYPE_CHECKING, Any

from zerortt.cli.params import Format
from zerortt.store.formats import CellFormat, Rows, as_text, formatted, printable, write_csv, write_jsonl
from zerortt.store.schema import Column, Kind, columns_of

if TYPE_CHECKING:
    import pandas as pd

_ROWS_THAT_SET_WIDTHS = 1000


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {record.getMessage()}")


def print_rows(columns: Sequence[Column], rows: Rows, form: Format, file: IO[str] | None = None) -> None:
    write = {Format.TABLE: write_table, Format.CSV: write_csv, Format.JSONL: write_jsonl}[form]
    write(columns, rows, file or sys.stdout)


def print_records(kind: type, records: Iterable[Any], form: Format) -> None:
    """Print instances of a dataclass that declares its columns."""
    print_rows(columns_of(kind), map(astuple, records), form)


def print_frame(frame: "pd.DataFrame", form: Format) -> None:
    kinds = {"b": Kind.BOOL, "i": Kind.INTEGER, "f": Kind.REAL}
    columns = [Column(str(name), kinds.get(dtype.kind, Kind.TEXT), "") for name, dtype in frame.dtypes.items()]
    frame = frame.round(10).astype(object)
    print_rows(columns, frame.where(frame.notna(), None).itertuples(index=False), form)


def write_table(columns: Sequence[Column], rows: Rows, file: IO[str]) -> None:
    """Write rows as aligned text, as they come and without truncating. On a terminal, the last column wraps."""
    texts = formatted(columns, rows, _cell)
    head = [[column.name for column in columns], *islice(texts, _ROWS_THAT_SET_WIDTHS)]
    widths = [max(map(len, cells)) for cells in zip(*head, strict=True)]
    indent = sum(widths[:-1]) + 2 * len(widths[:-1])
    room = shutil.get_terminal_size().columns - indent if file.isatty() else 0
    pads = [str.rjust if column.kind in (Kind.INTEGER, Kind.REAL) else str.ljust for column in columns]
    for cells in chain(head, texts):
        if room >= 24:
            cells = [*cells[:-1], ("\n" + " " * indent).join(textwrap.wrap(cells[-1], room))]
        file.write("  ".join(map(call, pads, cells, widths)).rstrip() + "\n")


def _cell(column: Column) -> CellFormat:
    if column.kind == Kind.BOOL:
        return CellFormat("?", lambda value: "yes" if value else "no")
    if column.kind == Kind.LIST:
        return CellFormat("", lambda value: printable(",".join(value)))
    return CellFormat("", lambda value: printable(as_text(column, value)))
