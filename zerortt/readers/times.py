"""Parsing times as logs and spreadsheets spell them. Ambiguity is settled from the whole file, or is an error."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import chain, islice
from statistics import median_high
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser

from zerortt.errors import InputError
from zerortt.readers.names import BadValue

TimeParser = Callable[[str], float]
Cells = Iterable[tuple[int, str]]

_FORMATS = "dmy, mdy, ymd, s, ms, us, ns, chrome, excel, or a pattern such as %d.%m.%Y %H:%M"

_SAMPLE = 1000
_LATEST_S = 2**33
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_CHROME_EPOCH_S, _CHROME_US = -11_644_473_600, (1.26e16, 1.42e16)  # since 1601; 2000 to 2050
_LONG_AGO_S = 3e8
_EXCEL_EPOCH = datetime.fromisoformat("1899-12-30")
_EXCEL_DAYS = (32874, 54789)  # 1990 to 2050
_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]*)?(?:[eE]\+?[0-9]{1,2})?")
_GROUPED = re.compile(r"[0-9]{1,3}(?P<mark>[,.' \u00a0\u202f\u2019])[0-9]{3}(?:(?P=mark)[0-9]{3})+(?:[.,][0-9]+)?")
_COMPACT = re.compile(r"(19|20)[0-9]{2}[01][0-9][0-3][0-9]([0-2][0-9][0-5][0-9]([0-5][0-9])?)?")
_NUMERIC_DATE = re.compile(r"(?:[^\W\d]+,? +)?([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?![0-9]),?(.*)")
_ANY_DAY = (datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-03"))


def zone_named(name: str | None) -> tzinfo:
    try:
        if name and name[0] in "+-":
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name) if name and name.upper() != "UTC" else UTC
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"--timezone {name!r}: give a name such as Europe/Berlin, or an offset such as +01:00"
        ) from None


def time_parser(cells: Cells, label: str, form: str | None, zone: tzinfo) -> TimeParser:
    """Return a function that turns a file's times into seconds since 1970.

    `cells` are those times with their line numbers. They are read only as far as it takes to tell the format.
    """
    if form and "%" not in form and form not in ("dmy", "mdy", "ymd", "chrome", "excel", *_PER_SECOND):
        raise InputError(f"--time-format {form!r}: choose from {_FORMATS}")
    filled = (cell for cell in cells if cell[1])
    head = list(islice(filled, _SAMPLE))
    numbers = [(line, text) for line, text in head if _NUMBER.fullmatch(text) or _GROUPED.fullmatch(text)]
    if not form and 2 * len(numbers) > len(head):
        form = _unit(numbers, label)
    elif not form and any(_NUMERIC_DATE.match(text) for _, text in head):
        form = _date_order(chain(head, filled), label)

    def read(text: str) -> float:
        try:
            if form in _PER_SECOND:
                seconds = _number(text) / _PER_SECOND[form]
            elif form == "chrome":
                seconds = _number(text) / 10**6 + _CHROME_EPOCH_S
            else:
                moment = _datetime(text, form)
                seconds = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
        except (ValueError, OverflowError, ArithmeticError, re.error) as error:
            raise BadValue(str(error) if isinstance(error, BadValue) else "not a time") from None
        if not 0 <= seconds < _LATEST_S:
            raise BadValue("a time before 1970 or far in the future")
        return seconds

    sample = []
    for _, text in head:
        with suppress(BadValue):
            sample.append(read(text))
    # A stray zero would stretch the trace over decades. Times may also count from its start, though.
    earliest_s = _LONG_AGO_S if sample and median_high(sample) > 2 * _LONG_AGO_S else 0

    @lru_cache(maxsize=1024)
    def parse(text: str) -> float:
        if (seconds := read(text)) < earliest_s:
            raise BadValue("a time decades before the others")
        return seconds

    return parse


def _number(text: str) -> float:
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    return float(text.replace(",", "."))


def _unit(numbers: list[tuple[int, str]], label: str) -> str:
    if all(_COMPACT.fullmatch(text) for _, text in numbers):
        return "ymd"
    for line, text in numbers:
        if "e" in text.lower() and sum(map(str.isdigit, text.lower().partition("e")[0])) < 7 and len(text) > 9:
            raise InputError(f"{label}, line {line}: a spreadsheet has rounded the time {text}: export all its digits")
    values = sorted(_number(text) for _, text in numbers)
    if _EXCEL_DAYS[0] <= values[0] <= values[-1] <= _EXCEL_DAYS[1]:
        raise InputError(
            f"{label}, line {numbers[0][0]}: the time {numbers[0][1]} is ambiguous, as it may count a spreadsheet's "
            "days or seconds: say which with --time-format excel or s"
        )
    if _CHROME_US[0] < values[len(values) // 2] < _CHROME_US[1]:
        return "chrome"
    return next((unit for unit, scale in _PER_SECOND.items() if values[len(values) // 2] < _LATEST_S * scale), "ns")


def _date_order(cells: Cells, label: str) -> str:
    first = None
    for line, text in cells:
        if match := _NUMERIC_DATE.match(text):
            first, one, two = first or (line, text), int(match[1]), int(match[3])
            # A date such as 19/02/28 may begin with its year.
            if len(match[4]) == len(match[1]) == 2 and match[2] != "." and two <= 12:
                continue
            if max(one, two) <= 31 and (one > 12) != (two > 12):
                return "dmy" if one > 12 else "mdy"
    assert first
    raise InputError(
        f"{label}, line {first[0]}: the date {first[1]!r} is ambiguous, as nothing in the file tells the order of its "
        "parts: give it with --time-format dmy, mdy or ymd"
    )


def _datetime(text: str, form: str | None) -> datetime:
    if form == "excel":
        return _EXCEL_EPOCH + timedelta(seconds=round(_number(text) * 86400, 3))
    if form and "%" in form:
        return datetime.strptime(text, form)  # noqa: DTZ007
    if match := _NUMERIC_DATE.match(text):
        if not form:
            raise BadValue("an ambiguous date among others that are spelled differently")
        parts = dict(zip(form, (int(match[n]) for n in (1, 3, 4)), strict=True))
        year = parts["y"] + (0 if parts["y"] > 99 else 1900 if parts["y"] >= 70 else 2000)
        text = f"{year}-{parts['m']:02}-{parts['d']:02}{match[5]}"
        datetime.fromisoformat(text[:10])  # dateutil would swap a 13th month with the day
    if re.fullmatch(r"[0-9]{4}-[0-9-]{5} +[0-9][0-9.,]*", text):
        raise BadValue("a time of day without colons is ambiguous; give --time-format a pattern")
    if not text.isdigit():
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    text = re.sub(r"(?<=/[0-9]{4}):", " ", text.strip("[]"))  # the Common Log Format
    text = re.sub(r"(?:GMT|UTC) ?(?=[+-][0-9])| \(.*\)$", "", text)  # dateutil reads GMT+1 as POSIX does, inverted
    one, other = (parser.parse(text, default=day, tzinfos=_offset) for day in _ANY_DAY)
    if one != other:
        raise BadValue("a time without its whole date")
    return one


def _offset(name: str | None, offset_s: int | None) -> int | None:
    if offset_s is None and name:
        raise BadValue(f"the time zone {name} is ambiguous; use --time-format with --timezone")
    return offset_s
