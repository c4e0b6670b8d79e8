"""Browsing traces: who visited which host when, from a table or a resolver's log."""

import json
import logging
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import dns.rdatatype

from zerortt.errors import InputError
from zerortt.readers import querylogs
from zerortt.readers.columns import split
from zerortt.readers.loads import origin_of
from zerortt.readers.names import BadValue, parse_host
from zerortt.readers.text import Text
from zerortt.readers.times import clock_for, zone_named
from zerortt.units import counted

_log = logging.getLogger(__name__)
_HEAD_LINES, _MAX_CELL_LINES, _MAX_WARNINGS = 2000, 20, 20
_WHO = ("user", "panelist", "participant", "respondent", "client", "person", "subject", "visitor", "student", "member")
# In order of preference.
_HEADINGS = {
    "user": (
        *(f"{who}{ending}" for who in _WHO for ending in ("id", "", "name", "ip")),
        *("idorigh", "uid", "srcip", "sourceip", "src", "ip", "ipaddress", "deviceid", "machineid"),
    ),
    "time": (
        *("timestamp", "datetime", "time", "ts", "visittime", "visitedat", "usedat", "eventtime", "createdat"),
        *("starttime", "unixtime", "epoch", "when", "visitdate", "date", "t"),
    ),
    "host": ("host", "hostname", "fqdn", "url", "query", "qname", "domain", "site", "website", "uri", "sni", "name"),
}
_UNIT = re.compile(r"(utc|ms|us|ns|s|sec|seconds|unix|epoch)$")
_ADDRESS_TYPES = {"A", "AAAA", "1", "28"}
_OTHER_TYPES = {kind.name for kind in dns.rdatatype.RdataType} - _ADDRESS_TYPES
_OTHER_TYPES |= {"ptr", "mx", "txt", "srv", "ns", "soa", "cname"}
_NO_VALUE = {"", "-", "na", "n/a", "nan", "null", "none", "#n/a", "(empty)"}
_NO_CONNECTION = re.compile(r"(about|data|javascript|mailto|view-source|blob):|[a-z-]+:/", re.IGNORECASE)

# A line's number, and its user, time and host. None for those means that it is in order, but no visit.
Record = tuple[int, tuple[str, str, str] | None]


@dataclass(frozen=True, slots=True)
class Spelling:
    """What a file cannot say about itself. Columns are named by heading, or by number from 1."""

    user_column: str | None = None
    time_column: str | None = None
    host_column: str | None = None
    time_format: str | None = None
    timezone: str | None = None
    year: int | None = None


class VisitReader:
    """`skipped` counts the lines that could not be read, and `others` those that are no visit."""

    def __init__(self, text: Text, spelling: Spelling, note: Callable[[str], None]) -> None:
        self.skipped = self.others = 0
        self._text = text
        self._spelling = spelling
        self._note = note
        self._unit: str | None = None

    def __iter__(self) -> Iterator[tuple[str, float, str]]:
        label, spelling, problem, visits = self._text.label, self._spelling, "", 0
        records = self._format()
        times = ((line, cells[1]) for line, cells in records() if cells)
        clock = clock_for(times, label, spelling.time_format or self._unit, zone_named(spelling.timezone))
        for line, cells in records():
            try:
                if not cells or not (host := _host(cells[2])):
                    self.others += 1
                    continue
                if cells[0].lower() in _NO_VALUE:
                    raise BadValue("no user")
                yield cells[0], clock(cells[1]), host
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
        text, head = self._text, [line for _, line in islice(self._text.again(), _HEAD_LINES) if line.strip()]
        if not head:
            raise InputError(f"{text.label} is empty")
        if any(line.startswith("#fields") for line in head):
            return self._zeek
        if re.match(r"\s*\[\s*($|\{)", head[0]):
            raise InputError(f"{text.label} is a JSON array: save it as CSV, or with one object to a line")
        if head[0].lstrip().startswith("{"):
            keys = [re.findall(r'"([^"]*)"\s*:', line) for line in head]
            if not any(map(self._picker, keys)):
                raise self._no_columns(keys[0])
            return self._json_lines
        if querylogs.is_query_log(head):
            dates = querylogs.Dates(text.label, self._spelling.year, self._note)
            return lambda: querylogs.queries(text.again(), dates)
        for at, line in enumerate(head[:30]):
            for delimiter in ("\t", ";", ",", "|", " "):
                cells = split(line.lstrip("#"), None if delimiter == " " else delimiter)
                if picker := self._picker(cells):
                    return lambda: self._table(head[at], delimiter, cells, picker)
        raise self._no_columns(max((split(line, d) for line in head[:30] for d in "\t;,|"), key=_headings_in))

    def _table(self, first: str, delimiter: str, headings: list[str], picker: "_Picker") -> Iterator[Record]:
        begun = False
        for number, line in _rows(self._text.again(), delimiter):
            begun = begun or line == first
            if (
                not begun
                or (line == first and picker.has_header)
                or not line.strip(f'{delimiter} \t"')
                or (line[0] == "#" and (line[1:2] == " " or line.count(delimiter) < len(headings) - 1))
            ):
                continue
            cells = split(line, delimiter) if '"' in line or delimiter != " " else line.split()
            if cells != headings or not picker.has_header:
                yield number, picker.pick(cells)

    def _zeek(self) -> Iterator[Record]:
        picker = None
        for number, line in self._text.again():
            if line.startswith("#fields"):
                picker = self._picker(line.split()[1:])
                if not picker:
                    raise self._no_columns(line.split()[1:])
            elif picker and line.strip() and line[0] != "#":
                yield number, picker.pick(line.split("\t"))

    def _json_lines(self) -> Iterator[Record]:
        picker_for = lru_cache(maxsize=256)(self._picker)
        for number, line in (each for each in self._text.again() if each[1].strip()):
            try:
                record = dict(json.loads(line))
            except (ValueError, TypeError, RecursionError):
                yield number, ("", "", "")
                continue
            picker = picker_for(tuple(record))
            # Zeek leaves out the type of an answer whose question it did not see.
            typeless = "id.orig_h" in record and "qtype" not in record and "qtype_name" not in record
            yield number, picker.pick([str(value) for value in record.values()]) if picker and not typeless else None

    def _picker(self, cells: Sequence[str]) -> "_Picker | None":
        headings = [_plain(cell) for cell in cells]
        found = {role: _column(headings, getattr(self._spelling, f"{role}_column"), role) for role in _HEADINGS}
        user, time, host = found.values()
        if user is None or time is None or host is None or len({user, time, host}) < 3:
            return None
        unit = re.search(r"[\W_](ms|us|ns)\W?$|[a-z](Ms|Us|Ns)$", cells[time])
        self._unit = (unit[1] or unit[2]).lower() if unit else None
        day = next((headings.index(name) for name in ("date", "day") if name in headings), None)
        kind = next((headings.index(n) for n in ("qtypename", "qtype", "querytype", "type") if n in headings), None)
        named = any(headings[at] in _HEADINGS[role] for role, at in found.items() if at is not None)
        by_number = all((getattr(self._spelling, f"{role}_column") or "").isdigit() for role in _HEADINGS)
        is_dns = kind is not None and headings[kind] != "type"
        return _Picker(user, time, host, None if day == time else day, kind, is_dns, named or not by_number)

    def _no_columns(self, cells: Sequence[str]) -> InputError:
        headings, problems = [_plain(cell) for cell in cells], []
        for role in _HEADINGS:
            if _column(headings, wanted := getattr(self._spelling, f"{role}_column"), role) is None:
                problems.append(f"--{role}-column" + (f" (there is no {wanted!r})" if wanted else ""))
        return InputError(
            f"{self._text.label} is no Zeek, BIND or dnsmasq log, and as a table it has the columns "
            f"{', '.join(cells)[:200]}: choose by heading or number with {', '.join(problems) or 'three columns'}"
        )


@dataclass(frozen=True, slots=True)
class _Picker:
    """`day` completes a time that has no date. `kind` holds DNS types for sure if `is_dns`."""

    user: int
    time: int
    host: int
    day: int | None
    kind: int | None
    is_dns: bool
    has_header: bool

    def pick(self, cells: list[str]) -> tuple[str, str, str] | None:
        cells += [""] * (max(self.user, self.time, self.host, self.day or 0, self.kind or 0) + 1 - len(cells))
        kind = "" if self.kind is None else cells[self.kind]
        if kind in _OTHER_TYPES or (self.is_dns and kind.upper() not in _ADDRESS_TYPES):
            return None
        time = cells[self.time]
        if self.day is not None and (":" in time[:3] or len(time.partition(".")[0]) < 7):
            time = f"{cells[self.day]} {time}"
        return cells[self.user], time, cells[self.host]


def _rows(lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[tuple[int, str]]:
    """A quoted cell may go on over a few lines, as a page's title does. A stray quote must not swallow the file."""
    open_cell = re.compile(rf'(?:^|{re.escape(delimiter)})"(?:[^"]|"")*$')
    ahead: deque[tuple[int, str]] = deque()
    while first := ahead.popleft() if ahead else next(lines, None):
        number, row = first
        if row.count('"') % 2 and open_cell.search(row):
            ahead.extend(islice(lines, _MAX_CELL_LINES - len(ahead)))
            last = next((at for at, (_, line) in enumerate(ahead) if line.count('"') % 2), -1)
            row = " ".join([row, *(ahead.popleft()[1] for _ in range(last + 1))])
        yield number, row


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _headings_in(cells: Sequence[str]) -> tuple[int, int]:
    return sum(_column([_plain(cell) for cell in cells], None, role) is not None for role in _HEADINGS), len(cells)


def _column(headings: Sequence[str], wanted: str | None, role: str) -> int | None:
    if wanted and wanted.isdecimal():
        return int(wanted) - 1 if 0 < int(wanted) <= len(headings) else None
    names = [_plain(wanted)] if wanted else _HEADINGS[role]
    spellings = [headings, [_UNIT.sub("", heading) for heading in headings]] if role == "time" else [headings]
    return next((each.index(name) for name in names for each in spellings if name in each), None)


@lru_cache(maxsize=2**17)
def _host(cell: str) -> str | None:
    """None for what a browser shows without connecting. A word that is no name is taken for a pseudonym."""
    if cell.lower() in _NO_VALUE:
        raise BadValue("no host")
    if _NO_CONNECTION.match(cell):
        origin = None if cell.lower().startswith("blob:") else origin_of(cell)
        if not origin and cell.lower().startswith("http"):
            raise BadValue("not a URL")
        return origin[0] if origin else None
    try:
        return parse_host(cell).name
    except BadValue:
        return cell
