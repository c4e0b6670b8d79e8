"""Lists of hosts as tables or plain lines: top lists, spreadsheets, zgrab2's input and zmap's CSV."""

import re
from itertools import chain, islice

from zerortt.errors import InputError
from zerortt.readers.columns import Columns, Row, find_columns, find_delimiter, kind_of, parse_rank, split
from zerortt.readers.listing import Item, Listing, NotOpen, Unreadable, listed, zmap_succeeded
from zerortt.readers.names import BadValue
from zerortt.readers.text import Text

_SAMPLE_LINES = 200
_COMMENT_LINE = re.compile(r"\s*(?:\"?#(?![,;\t]\"?[A-Za-z])|//\s|sep=.\W*$)")
_COMMENT = re.compile(r"\s#(?:\s|[^\s,;\"]*$)")


def read_table(text: Text) -> Listing:
    comment = ""
    for _, line in text.lines():
        if _content(line):
            break
        comment = line.lstrip("# ") if line.startswith("#") else comment
    lines = ((number, kept) for number, line in text.lines() if (kept := _content(line)))
    sample = list(islice(lines, _SAMPLE_LINES))
    delimiter = find_delimiter([line for _, line in sample])
    rows = [split(line, delimiter) for _, line in sample]
    try:
        columns = find_columns(rows, split(comment, delimiter))
    except BadValue as error:
        raise InputError(f"{text.label}: {error}") from None
    header = list(columns.header)
    for number, line in chain(_without_title(sample, rows, header), lines):
        if (row := split(line, delimiter)) != header and any(row):
            try:
                yield number, _item(row, columns)
            except BadValue as error:
                yield number, Unreadable(str(error), line)


def _without_title(sample: list[tuple[int, str]], rows: list[Row], header: Row) -> list[tuple[int, str]]:
    """Drop the lines above the header, unless they have the form of a row below it, as happens after sorting."""
    if header not in rows:
        return sample
    at, forms = rows.index(header), [tuple(map(kind_of, row)) for row in rows]
    return [line for line, form in zip(sample, forms, strict=True) if form in forms[at + 1 :]]


def _content(line: str) -> str:
    if _COMMENT_LINE.match(line):
        return ""
    if "#" in line and (comment := _COMMENT.search(line)) and line.count('"', 0, comment.start()) % 2 == 0:
        line = line[: comment.start()]
    # tlsx and httpx print what they found after the host, in brackets: other hosts' names among it.
    host, _, findings = line.partition(" [")
    if findings.rstrip().endswith("]") and "," not in host and kind_of(host) in "AH":
        return host
    return line if line.strip(" \t,;|\u00a0") else ""


def _item(row: Row, columns: Columns) -> Item:
    def cell(at: int | None) -> str:
        return row[at] if at is not None and at < len(row) else ""

    if columns.is_zmap and len(row) < len(columns.header):
        raise BadValue("cut short")
    if columns.outcome is not None and not zmap_succeeded(cell(columns.outcome)):
        return NotOpen()
    # The commas of a URL are no delimiters.
    if 0 < columns.width < len(row) and "/" not in row[columns.width - 1] and kind_of(row[columns.width]) in "NAH":
        raise BadValue("more hosts or numbers than the other lines have")
    rank = None if columns.rank is None else parse_rank(cell(columns.rank))
    return listed(cell(columns.host), cell(columns.port), cell(columns.address), rank, in_order=not columns.is_zmap)
