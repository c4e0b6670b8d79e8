"""Writing rows as CSV, JSON lines and Parquet."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

from zerortt.store.schema import Column, Kind
from zerortt.units import format_time

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")

Rows = Iterable[Sequence[Any]]


def printable(text: str) -> str:
    """Escape the control characters in text, so that it cannot steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def spreadsheet_safe(text: str) -> str:
    """Escape text so that a spreadsheet does not take it for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_json(column: Column, value: Any) -> Any:
    if value is None:
        return None
    if column.kind == Kind.BYTES:
        return value.hex()
    return format_time(value) if column.kind == Kind.TIME else value


def as_text(column: Column, value: Any) -> str:
    value = as_json(column, value)
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def write_jsonl(columns: Sequence[Column], rows: Rows, file: IO[str]) -> None:
    for row in rows:
        file.write(json.dumps({c.name: as_json(c, value) for c, value in zip(columns, row, strict=True)}) + "\n")


def write_csv(columns: Sequence[Column], rows: Rows, file: IO[str]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(column.name for column in columns)
    for row in rows:
        cells = zip(columns, row, strict=True)
        writer.writerow(spreadsheet_safe(as_text(c, v)) if c.kind == Kind.TEXT else as_text(c, v) for c, v in cells)


def write_parquet(columns: Sequence[Column], rows: Rows, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {
        Kind.BOOL: pa.bool_(),
        Kind.INTEGER: pa.int64(),
        Kind.REAL: pa.float64(),
        Kind.TIME: pa.timestamp("ms", "UTC"),
        Kind.LIST: pa.list_(pa.string()),
    }

    def cell(column: Column, value: Any) -> Any:
        if value is None or column.kind not in (Kind.TIME, Kind.BYTES, Kind.OBJECT):
            return value
        return int(value * 1000) if column.kind == Kind.TIME else as_text(column, value)

    schema = pa.schema((column.name, types.get(column.kind, pa.string())) for column in columns)
    remaining = iter(rows)
    with pq.ParquetWriter(path, schema) as writer:
        while batch := list(islice(remaining, 50_000)):
            arrays = [[cell(column, row[at]) for row in batch] for at, column in enumerate(columns)]
            writer.write_table(pa.table(arrays, schema=schema))
