"""Working out a list's delimiter, header and columns from its first lines."""

import csv
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from zerortt.readers.names import BadValue, parse_address, parse_host

# In order of preference, since Majestic has `Domain` beside `IDN_Domain` and others a name beside a URL.
_HOST_HEADINGS = (
    *("domain", "host", "hostname", "fqdn", "domainname", "rootdomain", "origin", "url", "website", "site"),
    *("target", "sni", "servername", "domains", "hosts", "hostnames", "urls", "websites", "sites", "name"),
)
_ADDRESS_HEADINGS = ("address", "ip", "ipaddress", "addr", "saddr", "ipv4", "ipv6")
_RANK_HEADINGS = ("rank", "globalrank", "ranking", "position", "pos", "rang", "platz", "no", "nr")
_USUAL_PORTS = {"443", "8443", "4433", "853"}
_RANK = re.compile(
    r"(?P<whole>[0-9]{1,3}(?P<mark>[,.' \u00a0\u202f\u2019])[0-9]{3}(?:(?P=mark)[0-9]{3}){0,3}|[0-9]{1,15})(?:[.,]0*)?"
)
_SCIENTIFIC = re.compile(r"[1-9](?:[.,][0-9]{1,15})?[eE]\+?0?[0-9]")

Row = list[str]


@dataclass(frozen=True, slots=True)
class Columns:
    """A delimiter of None is any run of white space. `header` is the header row's cells, if there is one."""

    delimiter: str | None
    host: int = 0
    rank: int | None = None
    address: int | None = None
    port: int | None = None
    header: tuple[str, ...] = ()

    def is_header(self, row: Row) -> bool:
        return bool(self.header) and tuple(row) == self.header


def split(line: str, delimiter: str | None) -> Row:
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
    """Also as spreadsheets write whole numbers: `1,000`, `1.000`, `1000.0`, `1E+06`."""
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)
    if match := _RANK.fullmatch(text):
        return int(match["whole"].replace(match["mark"] or " ", ""))
    if _SCIENTIFIC.fullmatch(text):
        return round(float(text.replace(",", ".")))
    raise BadValue("the rank is not a whole number" if text else "no rank")


def find_columns(lines: Sequence[str]) -> Columns:
    delimiter = _find_delimiter(lines)
    rows = [split(line, delimiter) for line in lines]
    for row in rows[:30]:
        if columns := _from_header(row, delimiter):
            return columns
    return _from_content(rows, delimiter)


def _parses(parse: Callable[[str], object], cell: str) -> bool:
    try:
        parse(cell)
    except BadValue:
        return False
    return True


def _is_host(cell: str, *, or_word: bool = False) -> bool:
    return _parses(parse_host, cell) and (or_word or not parse_host(cell).bare)


def _find_delimiter(lines: Sequence[str]) -> str | None:
    def score(delimiter: str | None) -> int:
        rows = [split(line, delimiter) for line in lines]
        hosts = sum(any(map(_is_host, row)) for row in rows)
        return hosts + sum(_leads_a_host(row) for row in rows)

    best = max((d for d in "\t;,|" if any(d in line for line in lines)), key=score, default=",")
    spaced = sum(_leads_a_host(line.split()) for line in lines)
    return None if spaced > len(lines) / 2 and score(None) > score(best) else best


def _leads_a_host(row: Row) -> bool:
    """Whether a rank or an address stands beside something that can be a host."""
    keys = [_parses(parse_rank, cell) or _parses(parse_address, cell) for cell in row]
    return any(keys) and any(not key and _is_host(cell, or_word=True) for key, cell in zip(keys, row, strict=True))


def _from_header(row: Row, delimiter: str | None) -> Columns | None:
    if any(_is_host(cell) or _parses(parse_rank, cell) for cell in row):
        return None
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]

    def find(names: Sequence[str]) -> int | None:
        return next((headings.index(name) for name in names if name in headings), None)

    host, address = find(_HOST_HEADINGS), find(_ADDRESS_HEADINGS)
    if host is None:
        host, address = address, None
    if host is None:
        return None
    rank = find([*_RANK_HEADINGS, *(heading for heading in headings if "rank" in heading)])
    if rank is None and "#" in row:
        rank = row.index("#")
    return Columns(delimiter, host, rank, address, find(["port"]), tuple(row))


def _from_content(rows: Sequence[Row], delimiter: str | None) -> Columns:
    width = min(max(map(len, rows), default=1), 64)
    columns = [[row[at] for row in rows if at < len(row) and row[at]] for at in range(width)]
    addresses = [sum(_parses(parse_address, cell) for cell in column) for column in columns]
    hosts = [sum(map(_is_host, column)) for column in columns]
    names = [host - address for host, address in zip(hosts, addresses, strict=True)]
    if width > 1 and names[1] and addresses[0] and any(_leads_a_host(row[:2]) for row in rows):
        return Columns(delimiter, host=1, address=0, port=3)  # zgrab2: ip,name,tag,port
    if not any(hosts):
        hosts = [sum(_is_host(cell, or_word=True) for cell in column) for column in columns]
    host = hosts.index(max(hosts))
    usable = [row for row in rows if host < len(row) and _is_host(row[host], or_word=True)]
    numeric = [
        at
        for at in range(width)
        if sum(at < len(row) and _parses(parse_rank, row[at]) for row in usable) >= max(len(usable) / 2, 1)
    ]
    port = next((at for at in numeric if at > host and set(columns[at]) <= _USUAL_PORTS), None)
    # A column that counts from 0 is a data frame's index, and the rank only if there is no other.
    ranks = sorted((at for at in numeric if at != port), key=lambda at: "0" in columns[at])
    return Columns(delimiter, host, ranks[0] if ranks else None, port=port)
