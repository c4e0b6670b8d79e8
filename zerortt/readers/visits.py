"""Reading browsing traces, which say who visited which host when, from a table or a resolver's log."""

import logging
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from zerortt.errors import InputError
from zerortt.readers import jsontext, querylogs
from zerortt.readers.cells import split
from zerortt.readers.loads import origin_of
from zerortt.readers.names import BadValue, parse_host
from zerortt.readers.text import Lines, Text
from zerortt.readers.times import time_parser, zone_named
from zerortt.readers.visitcolumns import Cells, TraceOptions, VisitColumns, find_columns, known_headings
from zerortt.units import counted

_log = logging.getLogger(__name__)
_HEAD_LINES, _TITLE_LINES, _MAX_CELL_LINES, _MAX_WARNINGS = 2000, 30, 20, 20
_NO_VALUE = {"", "-", "na", "n/a", "nan", "null", "none", "#n/a", "(empty)"}
_NO_CONNECTION = re.compile(r"(about|data|javascript|mailto|view-source|blob):|[a-z-]+:/", re.IGNORECASE)
_HISTORY_KEYS = ("Browser History", "history")  # Google Takeout's and Safari's

# A line's number, and its user, time and host. None stands for a readable line that is no visit.
Record = tuple[int, Cells | None]


class VisitReader:
    """Yields each visit's user, time and host. `skipped` counts unreadable lines, and `others` lines with no visit."""

    def __init__(self, text: Text, options: TraceOptions, note: Callable[[str], None]) -> None:
        self.skipped = self.others = 0
        self._text = text
        self._options = options
        self._note = note
        self._unit: str | None = None

    def __iter__(self) -> Iterator[tuple[str, float, str]]:
        label, options, problem, visits = self._text.label, self._options, "", 0
        records, owner = self._format(), f"{Path(label).name}-{self._text.sha256.hex()[:6]}"
        times = ((line, cells[1]) for line, cells in records() if cells)
        parse_time = time_parser(times, label, options.time_format or self._unit, zone_named(options.timezone))
        for line, cells in records():
            try:
                if not cells or not (host := _host(cells[2])):
                    self.others += 1
                    continue
                user = owner if cells[0] is None else cells[0]
                if user.lower() in _NO_VALUE or "\ufffd" in user:
                    raise BadValue("no user, or a garbled one")
                yield user, parse_time(cells[1]), host
                visits += 1
            except BadValue as reason:
                self.skipped += 1
                problem = problem or f"line {line}: {reason}"
                if self.skipped <= _MAX_WARNINGS and visits:
                    _log.warning("%s, line %d: skipped: %s", label, line, reason)
        if self.skipped > max(visits, _MAX_WARNINGS) or (self.skipped and not visits):
            raise InputError(
                f"{label}, {problem}, and so on for most lines: check the column options and --time-format"
            )
        if self.skipped:
            self._note(f"{label}: skipped {counted(self.skipped, 'unreadable line')}, the first being {problem}")
        if not visits:
            raise InputError(
                f"{label} holds no visit: its {self.others:,} records are no web address or A or AAAA query"
            )

    def _format(self) -> Callable[[], Iterator[Record]]:
        text, head = self._text, [line for _, line in islice(self._text.lines(), _HEAD_LINES) if line.strip()]
        if not head:
            raise InputError(f"{text.label} is empty")
        if any(line.startswith("#fields") for line in head):
            return self._zeek
        if jsontext.starts_json(next((line for line in head if not line.startswith(("#", "//", "```"))), "")):
            return self._json()
        if querylogs.is_query_log(head):
            return querylogs.QueryLog(text, self._options.year, self._note).queries
        at, delimiter = max(
            ((at, delimiter) for at in range(min(len(head), _TITLE_LINES)) for delimiter in "\t;,| "),
            key=lambda each: known_headings(_cells(head[each[0]].lstrip("#"), each[1]), self._options),
        )
        headings = _cells(head[at].lstrip("#"), delimiter)
        columns = self._columns(headings, [_cells(line, delimiter) for line in head[at + 1 :] if line != head[at]])
        return lambda: self._table(head[at], delimiter, headings, columns)

    def _table(self, first: str, delimiter: str, headings: list[str], columns: VisitColumns) -> Iterator[Record]:
        begun = False
        for number, line in _rows(self._text.lines(), delimiter):
            begun = begun or line == first
            if (
                not begun
                or (line == first and columns.has_header)
                or not line.strip(f'{delimiter} \t"')
                or (line[0] == "#" and (line[1:2] == " " or line.count(delimiter) < len(headings) - 1))
            ):
                continue
            if (cells := _cells(line, delimiter)) != headings or not columns.has_header:
                yield number, columns.pick(cells)

    def _zeek(self) -> Iterator[Record]:
        columns = None
        for number, line in self._text.lines():
            if line.startswith("#fields"):
                columns = self._columns(line.split()[1:], [])
            elif columns and line.strip() and line[0] != "#":
                yield number, columns.pick(line.split("\t"))

    def _json(self) -> Callable[[], Iterator[Record]]:
        """Return the reader of a JSON trace. The headings are the keys of many records, as any one may lack some."""
        head = [record for _, record in islice(_json_records(self._text), _HEAD_LINES) if isinstance(record, dict)]
        keys = list({key: None for record in head for key in record})
        columns = self._columns(keys, [_values(record, keys) for record in head])

        def records() -> Iterator[Record]:
            for number, record in _json_records(self._text):
                if not isinstance(record, dict):
                    yield number, ("", "", "")
                # Zeek's has no type where it did not see the question, and no query in its other logs.
                elif keys[columns.host] not in record or ("id.orig_h" in record and not columns.is_dns):
                    yield number, None
                else:
                    yield number, columns.pick(_values(record, keys))

        return records

    def _columns(self, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> VisitColumns:
        try:
            columns = find_columns(headings, rows, self._options)
        except BadValue as error:
            raise InputError(
                f"{self._text.label} is no Zeek, BIND or dnsmasq log, and as a table it has the columns "
                f"{', '.join(headings)[:200]}: {error}"
            ) from None
        self._unit = columns.unit
        return columns


def _cells(line: str, delimiter: str) -> list[str]:
    return split(line, None if delimiter == " " and '"' not in line else delimiter)


def _json_records(text: Text) -> Iterator[tuple[int, Any]]:
    for number, record in jsontext.records(text):
        history = next((found for key in _HISTORY_KEYS if jsontext.as_list(found := jsontext.dig(record, key))), None)
        yield from enumerate(history, 1) if history else [(number, record)]


def _values(record: dict[str, Any], keys: Sequence[str]) -> list[str]:
    return [str(record.get(key, "")).encode(errors="replace").decode().strip() for key in keys]


def _rows(lines: Lines, delimiter: str) -> Lines:
    """Join the lines of a quoted cell, such as a page's title; only a few, lest a stray quote swallow the file."""
    open_cell = re.compile(rf'(?:^|{re.escape(delimiter)})"(?:[^"]|"")*$')
    ahead: deque[tuple[int, str]] = deque()
    while first := ahead.popleft() if ahead else next(lines, None):
        number, row = first
        if row.count('"') % 2 and open_cell.search(row):
            ahead.extend(islice(lines, _MAX_CELL_LINES - len(ahead)))
            last = next((at for at, (_, line) in enumerate(ahead) if line.count('"') % 2), -1)
            row = " ".join([row, *(ahead.popleft()[1] for _ in range(last + 1))])
        yield number, row


@lru_cache(maxsize=2**17)
def _host(cell: str) -> str | None:
    """Return the host in a cell, or None for a reverse lookup or a URL that a browser shows without connecting.

    A word that is no name is taken for a pseudonym.
    """
    if cell.lower() in _NO_VALUE:
        raise BadValue("no host")
    if cell.lower().rstrip(".").endswith((".in-addr.arpa", ".ip6.arpa")):
        return None
    if _NO_CONNECTION.match(cell):
        origin = None if cell.lower().startswith("blob:") else origin_of(cell)
        if not origin and cell.lower().startswith("http"):
            raise BadValue("not a URL")
        return origin[0] if origin else None
    try:
        return parse_host(cell).name
    except BadValue:
        if "\ufffd" in cell:
            raise
        return cell
