"""Reading the query logs of BIND and dnsmasq."""

import re
import time
from calendar import isleap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from zerortt.readers.text import Text

_MONTHS = {name: n for n, name in enumerate("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(), 1)}  # noqa: SIM905
_QUERIES = (
    re.compile(r"query\[(?P<type>[^\]]+)\] (?P<host>\S+) from (?P<user>\S+)"),
    re.compile(r"client (?:@\S+ )?(?P<user>[0-9A-Fa-f:.]+)#\d+[ :].*?query: (?P<host>\S+) IN (?P<type>\S+)"),
)
_PROGRAM = re.compile(r"\b(?:dnsmasq|named)\[\d+\]:")
_CLOCK = r"(?P<clock>\d\d:\d\d:\d\d(?:\.\d+)?)"
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?")
_DATED = (
    re.compile(rf"(?P<day>\d\d?)-(?P<month>{'|'.join(_MONTHS)})-(?P<year>\d{{4}}) {_CLOCK}"),
    re.compile(rf"(?P<month>{'|'.join(_MONTHS)}) +(?P<day>\d\d?) {_CLOCK}(?: (?P<year>(?:19|20)\d\d) )?"),
)


def is_query_log(lines: Sequence[str]) -> bool:
    return any(pattern.search(line) for line in lines for pattern in (*_QUERIES, _PROGRAM))


class QueryLog:
    """Reads a log's queries, adding to their times the year that syslog leaves out.

    `year` is that of the first line. Without it, each date is the latest such before the file was written.
    """

    def __init__(self, text: Text, year: int | None, note: Callable[[str], None]) -> None:
        self._text = text
        self._first_year = year
        self._note: Callable[[str], None] | None = note
        path = Path(text.label)
        self._written = time.gmtime((path.stat().st_mtime if path.is_file() else time.time()) + 86400)

    def queries(self) -> Iterator[tuple[int, tuple[str, str, str] | None]]:
        """Yield each line's number with its client, time and name, or with None if it is no A or AAAA query."""
        self._year, self._month = self._first_year, 0
        for number, line in self._text.lines():
            match = _QUERIES[0].search(line) or _QUERIES[1].search(line)
            if match and match["type"] in ("A", "AAAA"):
                yield number, (match["user"], self._time(line[: match.start()]), match["host"])
            elif line.strip():
                yield number, None

    def _time(self, line: str) -> str:
        """Return a line's time in ISO 8601, or "" if it has none."""
        if iso := _ISO.search(line):
            return iso[0]
        if not (match := _DATED[0].search(line) or _DATED[1].search(line)):
            return ""
        month, day = _MONTHS[match["month"]], int(match["day"])
        return f"{match['year'] or self._year_of(month, day)}-{month:02}-{day:02}T{match['clock']}"

    def _year_of(self, month: int, day: int) -> int:
        if self._year:
            # A line or two may be out of order around New Year.
            self._year += (month < self._month - 6) - (month == 12 and self._month == 1)
            self._month = month
            return self._year
        year = self._written.tm_year - ((month, day) > (self._written.tm_mon, self._written.tm_mday))
        while (month, day) == (2, 29) and not isleap(year):
            year -= 1
        if self._note:
            label = self._text.label
            self._note(f"{label} gives no year, so its dates are taken to begin in {year}: set it with --year")
            self._note = None
        return year
