"""Writing rows as CSV, JSON lines and Parquet."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from types import NoneType
from typing import IO, Any, NamedTuple

from zerortt.store.schema import Column, Kind
from zerortt.units import format_time

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_AS_STRING: dict[Kind, Callable[[Any], str]] = {Kind.BYTES: bytes.hex, Kind.TIME: format_time}
_SIMPLE = {bool, int, float, str, bytes}
_OF_ONE_TYPE = {Kind.BOOL, Kind.INTEGER, Kind.BYTES, Kind.TIME}
_TEXT_BATCH, _PARQUET_BATCH = 500, 50_000

Rows = Iterable[Sequence[Any]]


def printable(text: str) -> str:
    """Escape the control characters in text, so that it cannot steer a terminal."""
    return text if text.isprintable() else _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def spreadsheet_safe(text: str) -> str:
    """Escape text so that a spreadsheet does not take it for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


class CellFormat(NamedTuple):
    """How the values of one column are written. It is chosen once for the column, since an export has millions."""

    null: str
    value: Callable[[Any], str]


def as_text(column: Column, value: Any) -> str:
    return "" if value is None else _AS_STRING.get(column.kind, _text_or_json)(value)


def _text_or_json(value: Any) -> str:
    return value if isinstance(value, str) else _json(value)


def _json(value: Any) -> str:
    # For a number, `json.dumps` gives the same and takes five times as long.
    return repr(value) if type(value) in (int, float) and math.isfinite(value) else json.dumps(value)


def formatted(
    columns: Sequence[Column], rows: Rows, format_of: Callable[[Column], CellFormat]
) -> Iterator[Sequence[str]]:
    """Yield the rows with each value as text. Most values repeat, so a batch of rows formats each distinct one once."""
    formats = list(map(format_of, columns))
    for batch in _by_column(rows, _TEXT_BATCH):
        yield from zip(*map(_texts, columns, formats, batch), strict=True)


def _texts(column: Column, form: CellFormat, values: Sequence[Any]) -> Iterable[str]:
    # A list cannot be a key, and as keys 1 and 1.0 are the same. Only some kinds of column can hold such values.
    types = set() if column.kind in _OF_ONE_TYPE else set(map(type, values)) - {NoneType}
    if len(types) > 1 or not types <= _SIMPLE:
        return [form.null if value is None else form.value(value) for value in values]
    texts = {value: form.null if value is None else form.value(value) for value in set(values)}
    return map(texts.__getitem__, values) if len(texts) > 1 else [*texts.values()] * len(values)


def _by_column(rows: Rows, size: int) -> Iterator[list[Sequence[Any]]]:
    """Yield the rows in batches, each as a list of its columns."""
    remaining = iter(rows)
    while batch := list(islice(remaining, size)):
        yield list(zip(*batch, strict=True))


def write_jsonl(columns: Sequence[Column], rows: Rows, file: IO[str]) -> None:
    file.writelines(f"{{{', '.join(members)}}}\n" for members in formatted(columns, rows, _json_member))


def _json_member(column: Column) -> CellFormat:
    key = json.dumps(column.name)
    if as_string := _AS_STRING.get(column.kind):
        return CellFormat(f"{key}: null", lambda value: f'{key}: "{as_string(value)}"')
    return CellFormat(f"{key}: null", lambda value: f"{key}: {_json(value)}")


def write_csv(columns: Sequence[Column], rows: Rows, file: IO[str]) -> None:
    """Write CSV. Quoting each distinct value once saves a quarter of the time that `csv.writer` takes for an export."""
    lines = chain([[_quoted(column.name) for column in columns]], formatted(columns, rows, _csv_cell))
    file.writelines((",".join(cells) or '""') + "\n" for cells in lines)


def _csv_cell(column: Column) -> CellFormat:
    if column.kind in _OF_ONE_TYPE:
        return CellFormat("", _AS_STRING.get(column.kind, _text_or_json))
    if column.kind is Kind.TEXT:
        return CellFormat("", lambda value: _quoted(spreadsheet_safe(_text_or_json(value))))
    return CellFormat("", lambda value: _quoted(_text_or_json(value)))


def _quoted(text: str) -> str:
    """Quote a field if it needs that (RFC 4180, 2.6 and 2.7)."""
    needs_quotes = "," in text or '"' in text or "\n" in text or "\r" in text
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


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

    def cells(column: Column, values: Sequence[Any]) -> Sequence[Any]:
        if column.kind == Kind.TIME:
            return [None if value is None else int(value * 1000) for value in values]
        if column.kind in (Kind.BYTES, Kind.OBJECT):
            return [None if value is None else as_text(column, value) for value in values]
        return values

    schema = pa.schema((column.name, types.get(column.kind, pa.string())) for column in columns)
    with pq.ParquetWriter(path, schema) as writer:
        for batch in _by_column(rows, _PARQUET_BATCH):
            writer.write_table(pa.table(list(map(cells, columns, batch)), schema=schema))
