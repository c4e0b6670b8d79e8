"""Which columns of a browsing trace hold the user, the time, the host and the DNS type."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import dns.rdatatype

from zerortt.readers.cells import column, kind_of, parse_rank, plain_heading
from zerortt.readers.names import BadValue

NO_USER = "none"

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
# What browsers and their extensions export. Under any other heading, a table without a user column may hide one.
_HISTORY_HEADINGS = re.compile(
    r"|order|id|day|title|transition(type)?|(visit|typed)count|(referring)?visitid|lastvisittime"
    r"(timestamp)?|visittimestamp|islocal|(source|destination)(url|timeusec)|latestvisitwas.*"
)
_TAKEOUT = {"pagetransition", "pagetransitionqualifier"}
_DNS_TYPE_HEADING = re.compile(r"qt|(q|query|question|rr|record|dns)type(name)?")
_UNIT = re.compile(r"(utc|[mun]?s|[mun]?sec|seconds|unix|epoch)$")
_ADDRESS_TYPE = re.compile(r"(A|AAAA|(TYPE)?(1|28))( \(\w+\))?", re.IGNORECASE)
_OTHER_TYPES = {kind.name for kind in dns.rdatatype.RdataType} - {"A", "AAAA"}
_OTHER_TYPES |= {"ptr", "mx", "txt", "srv", "ns", "soa", "cname"}

Cells = tuple[str | None, str, str]


@dataclass(frozen=True, slots=True)
class TraceOptions:
    """The user's options for reading a trace. Columns are named by heading, or by number from 1."""

    user_column: str | None = None
    time_column: str | None = None
    host_column: str | None = None
    time_format: str | None = None
    timezone: str | None = None
    year: int | None = None


@dataclass(frozen=True, slots=True)
class VisitColumns:
    """The position of each value in a row of a trace.

    One person's history has no `user`. `day` completes a time without a date, and `unit` comes from the time's heading.
    `kind` is the column of the DNS type; unless `is_dns`, it may hold some other kind of type.
    """

    user: int | None
    time: int
    host: int
    day: int | None
    kind: int | None
    is_dns: bool
    has_header: bool
    unit: str | None

    def pick(self, cells: list[str]) -> Cells | None:
        """Return a row's user, time and host, or None for a query of another type than A or AAAA."""
        cells += [""] * (max(self.user or 0, self.time, self.host, self.day or 0, self.kind or 0) + 1 - len(cells))
        kind = "" if self.kind is None else cells[self.kind]
        if kind in _OTHER_TYPES or (self.is_dns and not _is_address_type(kind)):
            return None
        time = cells[self.time]
        if self.day is not None and (":" in time[:3] or len(time.partition(".")[0]) < 7):
            time = f"{cells[self.day]} {time}"
        return None if self.user is None else cells[self.user], time, cells[self.host]


@lru_cache(maxsize=256)
def _is_address_type(cell: str) -> bool:
    return bool(_ADDRESS_TYPE.fullmatch(str(parse_rank(cell)) if kind_of(cell) == "N" else cell))


def known_headings(cells: Sequence[str], options: TraceOptions) -> int:
    """Count how many of the user, time and host columns these cells would name if they were the header."""
    headings = list(map(plain_heading, cells))
    return sum(bool(_columns(headings, options, role)) for role in _HEADINGS)


def find_columns(cells: Sequence[str], rows: Sequence[Sequence[str]], options: TraceOptions) -> VisitColumns:
    """Return the columns of a table with the header `cells`, or raise `BadValue` with the options that are needed."""
    headings = list(map(plain_heading, cells))
    found = {role: _columns(headings, options, role) for role in _HEADINGS}
    if _is_single_user(headings, found, options):
        del found["user"]
    if missing := [role for role, columns in found.items() if not columns]:
        raise BadValue("choose by heading or number with " + ", ".join(_option(role, options) for role in missing))
    kind = next((at for at, heading in enumerate(headings) if _DNS_TYPE_HEADING.fullmatch(heading)), None)
    user, time = found["user"][0] if "user" in found else None, found["time"][0]
    host = found["host"][0] if options.host_column else _host_column(headings, found["host"], rows, kind is not None)
    if len({user, time, host}) < 3:
        raise BadValue("choose three different columns")
    is_dns = kind is not None
    if kind is None and "type" in headings:
        kind, is_dns = headings.index("type"), headings[host] in ("query", "qname")
    day = next((headings.index(name) for name in ("date", "day") if name in headings), None)
    unit = re.search(r"[\W_]([mun]s)(?:ec)?\W?$|[a-z]([MUN]s)(?:ec)?$", cells[time])
    named = any(headings[columns[0]] in _HEADINGS[role] for role, columns in found.items())
    by_number = all((getattr(options, f"{role}_column") or "").isdigit() for role in found)
    return VisitColumns(
        user=user,
        time=time,
        host=host,
        day=None if day == time else day,
        kind=kind,
        is_dns=is_dns,
        has_header=named or not by_number,
        unit=(unit[1] or unit[2]).lower() if unit else None,
    )


def _is_single_user(headings: Sequence[str], found: dict[str, list[int]], options: TraceOptions) -> bool:
    if options.user_column:
        return options.user_column.lower() == NO_USER
    if "timeusec" in headings and not _TAKEOUT.isdisjoint(headings):
        return True  # Its client_id is one of the account's devices.
    others = (heading for at, heading in enumerate(headings) if at not in found["time"] + found["host"])
    # An `id` is the row's in a browser's export, but may be the user's in a bare table.
    is_bare = "id" in headings and "title" not in headings
    return not is_bare and all(map(_HISTORY_HEADINGS.fullmatch, others))


def _host_column(headings: Sequence[str], columns: list[int], rows: Sequence[Sequence[str]], is_dns: bool) -> int:
    """Choose the host column. It may hold pseudonyms of hosts, but not of whole URLs, which hide their host."""
    if is_dns:  # `host` is then the machine that logged the query.
        columns = sorted(columns, key=lambda at: headings[at] not in ("query", "qname"))
    for at in columns:
        cells = column(rows, at)
        is_readable = not cells or any(":/" in cell or kind_of(cell) in "AH" for cell in cells)
        may_be_hashed = headings[at] not in ("url", "uri", "query") or (headings[at] == "query" and len(columns) == 1)
        if is_readable or may_be_hashed:
            return at
    heading = headings[columns[0]]
    raise BadValue(f"{heading} holds no web address; if each value stands for a host, give --host-column {heading}")


def _option(role: str, options: TraceOptions) -> str:
    if wanted := getattr(options, f"{role}_column"):
        return f"--{role}-column (there is no {wanted!r})"
    return f"--{role}-column" + f" (`{NO_USER}` for one person's visits)" * (role == "user")


def _columns(headings: Sequence[str], options: TraceOptions, role: str) -> list[int]:
    wanted = getattr(options, f"{role}_column")
    if wanted and wanted.isdecimal():
        return [int(wanted) - 1] if 0 < int(wanted) <= len(headings) else []
    names = [plain_heading(wanted)] if wanted else _HEADINGS[role]
    spellings = [headings, [_UNIT.sub("", heading) for heading in headings]] if role == "time" else [headings]
    return [each.index(name) for name in names for each in spellings if name in each]
