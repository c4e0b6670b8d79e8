"""Working out a list's delimiter, header and columns from its first lines."""

import csv
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from zerortt.readers.names import BadValue, parse_address, parse_host, split_pin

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
    rank_in_doubt: bool = False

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


def find_columns(lines: Sequence[str], comments: Sequence[str] = ()) -> Columns:
    """`comments` stand above the lines, and the last of them may be a header: `# host,port`."""
    delimiter = _find_delimiter(lines)
    rows = [split(line, delimiter) for line in lines]
    guessed = _from_content(rows, delimiter)
    commented = [row for line in comments[-1:] if len(row := split(line.lstrip("# "), delimiter)) > 1]
    # A title can look like a header. The real one is that under which most hosts stand, else the last.
    headers = [found for row in (*commented, *rows[:30]) for found in _from_header(row, delimiter)]
    best = max(
        reversed(headers), key=lambda found: min(_hosts_under(found.host, rows), (len(rows) + 1) // 2), default=None
    )
    if best is None:
        return guessed
    if _hosts_under(best.host, rows) or not _hosts_under(guessed.host, rows):
        return best
    return replace(best, host=guessed.host, rank=guessed.rank if best.rank is None else best.rank)


def _hosts_under(column: int, rows: Sequence[Row]) -> int:
    return sum(column < len(row) and _is_host(row[column]) for row in rows)


def _parses(parse: Callable[[str], object], cell: str) -> bool:
    try:
        parse(cell)
    except BadValue:
        return False
    return True


def _is_host(cell: str, *, or_word: bool = False) -> bool:
    name = split_pin(cell)[0]
    return _parses(parse_host, name) and (or_word or not parse_host(name).bare)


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


def _from_header(row: Row, delimiter: str | None) -> list[Columns]:
    """One reading for each heading that may mean the host, the likeliest last."""
    if any(_is_host(cell) or _parses(parse_rank, cell) for cell in row):
        return []
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]

    def find(names: Sequence[str]) -> int | None:
        return next((headings.index(name) for name in names if name in headings), None)

    rank = find([*_RANK_HEADINGS, *(heading for heading in headings if "rank" in heading)])
    if rank is None and "#" in row:
        rank = row.index("#")
    hosts = [headings.index(name) for name in reversed(_HOST_HEADINGS) if name in headings]
    address = find(_ADDRESS_HEADINGS)
    if not hosts and address is not None:
        hosts, address = [address], None
    return [Columns(delimiter, host, rank, address, find(["port"]), tuple(row)) for host in hosts]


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

    def holds(at: int, parse: Callable[[str], object]) -> bool:
        return sum(at < len(row) and _parses(parse, row[at]) for row in usable) > len(usable) / 2

    numeric = [at for at in range(width) if holds(at, parse_rank)]
    # Numbers after the host are ports if they look it, and CrUX's buckets otherwise.
    portlike = [at for at in numeric if at > host and all(_may_be_a_port(cell) for cell in columns[at])]
    port = next((at for at in portlike if not _USUAL_PORTS.isdisjoint(columns[at])), None)
    # A column that counts from 0 is a data frame's index, and the rank only if there is no other.
    rank = min((at for at in numeric if at != port), key=lambda at: "0" in columns[at], default=None)
    address = next((at for at in range(host + 1, width) if names[host] and holds(at, parse_address)), None)
    return Columns(delimiter, host, rank, address, port, rank_in_doubt=rank in portlike)


def _may_be_a_port(cell: str) -> bool:
    return cell.isdecimal() and len(cell) < 6 and 80 <= int(cell) < 65536 and int(cell) % 1000 != 0
