"""Splitting a line of a table into cells, and telling what a cell holds."""

import csv
import re
import unicodedata
from collections.abc import Sequence

from zerortt.readers.names import BadValue, parse_host, split_pin

_RANK = re.compile(
    r"(?P<whole>[0-9]{1,3}(?P<mark>[,.' \u00a0\u202f\u2019])[0-9]{3}(?:(?P=mark)[0-9]{3}){0,3}|[0-9]{1,15})(?:[.,]0*)?"
)
_SCIENTIFIC = re.compile(r"[1-9](?:[.,][0-9]{1,15})?[eE]\+?0?[0-9]")

Row = list[str]


def split(line: str, delimiter: str | None) -> Row:
    """Split a line into cells. A delimiter of None is any run of white space."""
    if delimiter is None:
        cells = line.split()
    elif '"' in line:
        try:
            cells = next(csv.reader([line.replace("\0", "\ufffd")], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            cells = [line]
    else:
        cells = line.split(delimiter)
    return [cell.strip().removeprefix("=").strip("\"'\u201c\u201d").strip() for cell in cells]


def parse_rank(text: str) -> int:
    """Parse a whole number, also as spreadsheets write it: `1,000`, `1.000`, `1000.0`, `1E+06`."""
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)
    if match := _RANK.fullmatch(text):
        return int(match["whole"].replace(match["mark"] or " ", ""))
    if _SCIENTIFIC.fullmatch(text):
        return round(float(text.replace(",", ".")))
    raise BadValue("the rank is not a whole number" if text else "no rank")


def kind_of(cell: str) -> str:
    """Classify a cell by a letter: Number, Address, Host name, single Word, other Text, or - if it is empty."""
    try:
        parse_rank(cell)
    except BadValue:
        try:
            host = parse_host(split_pin(cell)[0])
        except BadValue:
            return "T" if cell else "-"
        return "A" if host.is_address else "W" if host.bare else "H"
    return "N"


def column(rows: Sequence[Sequence[str]], at: int) -> list[str]:
    """Return the cells at that position that are not empty."""
    return [row[at] for row in rows if at < len(row) and row[at]]


def plain_heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())
