"""The HTTP Archive's series of HTTPS requests (`pctHttps`), as its site and BigQuery export it."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from zerortt.errors import InputError
from zerortt.readers.cells import split
from zerortt.readers.jsontext import as_number, elements
from zerortt.readers.text import Text

_COLUMNS = ("date", "client", "percent")


def read_https_share(text: Text) -> list[tuple[float, str, float]]:
    """Return each crawl's time, client and percentage."""
    found = []
    for number, record in enumerate(_records(text), 1):
        if not isinstance(record, dict) or not record.keys() >= set(_COLUMNS):
            raise InputError(f"{text.label} lacks one of {', '.join(_COLUMNS)}: export the report on HTTPS requests")
        date, client, percent = (str(record[name]).strip() for name in _COLUMNS)
        share = as_number(percent.removesuffix("%").replace(",", "."))
        try:
            day = datetime.strptime(re.sub("[_/.]", "-", date[:10]), "%Y-%m-%d").replace(tzinfo=UTC)
        except ValueError:
            raise InputError(f"{text.label}, record {number}: write the date {date!r} like 2018_12_15") from None
        if share is None or not 0 <= share <= 100:
            raise InputError(f"{text.label}, record {number}: {percent!r} is not a percentage")
        found.append((day.timestamp(), client.lower(), share))
    if not found:
        raise InputError(
            f"{text.label} holds no record with {', '.join(_COLUMNS)}: export the report on HTTPS requests"
        )
    return found


def _records(text: Text) -> Iterator[Any]:
    if text.whole().lstrip().startswith(("[", "{")):
        yield from elements(text)
        return
    header: list[str] = []
    delimiter = ","
    for _, line in text.lines():
        if not header:
            delimiter = max(",;\t|", key=line.count)
            cells = split(line.lower(), delimiter)
            header = cells if set(cells) >= set(_COLUMNS) else []
        elif any(cells := split(line, delimiter)) and split(line.lower(), delimiter) != header and line[0] != "#":
            yield dict(zip(header, cells, strict=False))
