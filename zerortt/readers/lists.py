"""Top lists and plain lists of hosts, read line by line."""

import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain
from pathlib import Path

from zerortt.errors import InputError
from zerortt.model import Entry
from zerortt.readers.columns import Columns, Row, find_columns, parse_rank, split
from zerortt.readers.names import BadValue, Host, parse_address, parse_host, parse_port, split_pin
from zerortt.readers.text import Text, open_text

_log = logging.getLogger(__name__)
_SAMPLE_LINES = 200
_MAX_WARNINGS = 100
_FILE_ENDINGS = tuple(
    f".{ending}"
    for ending in [
        "csv",
        "tsv",
        "txt",
        "list",
        "lst",
        "dat",
        "conf",
        "gz",
        "xz",
        "bz2",
        "zip",
        "json",
        "jsonl",
        "toml",
        "xls",
        "xlsx",
        "db",
    ]
)
_FOOTERS = ("total", "totals", "sum", "summe", "gesamt", "average", "mean")
_COMMENT_LINE = re.compile(r"\s*(?:\"?#(?![,;\t]\"?[A-Za-z])|//\s|sep=.\W*$)")
_COMMENT = re.compile(r"\s#(?:\s|[^\s,;\"]*$)")
_TRANCO_FILE = re.compile(r"tranco_(?!TOP|[0-9]+[KM]?\b)([A-Z0-9]{4,5})\b")


@dataclass(frozen=True, slots=True)
class Source:
    label: str
    sha256: bytes
    list_id: str | None = None


class ListReader:
    """Entries from files, standard input and hosts named directly. Its attributes are final once it is read.

    Where hosts are not all to be paired with each other, `peers` says with how many each is.
    """

    def __init__(self, lists: Iterable[str | Path]) -> None:
        self.sources: list[Source] = []
        self.skipped = 0
        self.has_ranks = self.is_unranked = False
        self.peers: list[int] = []
        self._lists = lists
        self._position = 0

    def __iter__(self) -> Iterator[Entry]:
        for item in self._lists:
            named, address = _pinned(item)
            if host := _named_host(named):
                self._position += 1
                label = _label(host, address)
                self.sources.append(Source(label, sha256(label.encode()).digest()))
                yield Entry(self._position, host.name, host.port, host.name if host.is_address else address)
                continue
            with open_text(item) as text:
                self.sources.append(Source(Path(text.label).name, text.sha256, _list_id(Path(item), text)))
                yield from self._read(text)
        if not self.sources:
            raise InputError("no list was given: name a file, a host, or - for standard input")

    def _read(self, text: Text) -> Iterator[Entry]:
        sample: list[tuple[int, str]] = []
        comments: list[str] = []
        for number, line in text.lines:
            if kept := _content(line):
                sample.append((number, kept))
            elif not sample and line.startswith("#"):
                comments = [line]
            if len(sample) == _SAMPLE_LINES:
                break
        lines = ((number, kept) for number, line in text.lines if (kept := _content(line)))
        columns = find_columns([line for _, line in sample], comments)
        if columns.rank_in_doubt:
            _log.warning("%s: reading the numbers as ranks; if they are ports, add the header host,port", text.label)
        self.has_ranks |= columns.rank is not None
        above_header = any(columns.is_header(split(line, columns.delimiter)) for _, line in sample)
        usable = skipped = 0
        for number, line in chain(sample, lines):
            row = split(line, columns.delimiter)
            if columns.is_header(row):
                above_header = False
                continue
            try:
                entry = _entry(row, columns, self._position + 1)
            except BadValue as error:
                if (above_header and not usable) or not any(row):
                    continue
                skipped += 1
                self._position += bool(usable)
                if skipped <= _MAX_WARNINGS:
                    _log.warning("%s, line %d skipped: %s: %r", text.label, number, error, line[:80])
            else:
                usable += 1
                self._position += 1
                yield entry
        self.skipped += skipped
        if not usable:
            raise InputError(f"{text.label} has no usable line: expected a host on each, alone or as rank,host")
        if skipped:
            _log.warning("%s: %d of %d lines skipped", text.label, skipped, skipped + usable)


def _label(host: Host, address: str | None) -> str:
    """Not the argument itself, since a URL may hold a password."""
    name = f"[{host.name}]" if host.port and ":" in host.name else host.name
    return name + f":{host.port}" * bool(host.port) + f"@{address}" * bool(address)


def _content(line: str) -> str:
    if _COMMENT_LINE.match(line):
        return ""
    if (comment := _COMMENT.search(line)) and line.count('"', 0, comment.start()) % 2 == 0:
        line = line[: comment.start()]
    return line if line.strip(" \t,;|\u00a0") else ""


def _entry(row: Row, columns: Columns, position: int) -> Entry:
    def cell(at: int | None) -> str:
        return row[at] if at is not None and at < len(row) else ""

    named, pinned = split_pin(cell(columns.host))
    pinned = pinned or (cell(columns.address) if named else "")
    host = parse_host(named or cell(columns.address))
    rank = position if columns.rank is None else parse_rank(cell(columns.rank))
    if host.bare and host.name in _FOOTERS and cell(columns.host) != "total":  # .total was a real suffix
        raise BadValue("a spreadsheet's footer, not a host")
    if columns.rank is None and not pinned:
        if host.bare:  # Beside a rank it is taken at its word: Umbrella ranks bare suffixes.
            raise BadValue("a single word, not a host")
        if not columns.header and len(row) > columns.host + 1 and _has_second_host(row, columns.host):
            raise BadValue("several hosts on one line")
    port = parse_port(cell(columns.port)) if cell(columns.port) else None
    address = host.name if host.is_address else parse_address(pinned) if pinned else None
    return Entry(rank, host.name, host.port or port, address)


def _has_second_host(row: Row, at: int) -> bool:
    try:
        return "/" not in row[at] and not parse_host(row[at + 1]).bare
    except BadValue:
        return False


def _pinned(item: str | Path) -> tuple[str | Path, str | None]:
    """`NAME@IP` is that name at that address."""
    if isinstance(item, Path) or "/" in item or "@" not in item or os.path.lexists(item):
        return item, None
    name, _, address = item.rpartition("@")
    try:
        return f"https://{name}", parse_address(address)
    except BadValue as error:
        raise InputError(f"{item}: no such file, and after the @ is {error}. Write NAME:PORT@IP.") from None


def _named_host(item: str | Path) -> Host | None:
    """The host that an argument names, or None if it is a file. A missing file never becomes a name."""
    if isinstance(item, Path) or item == "-":
        return None
    try:
        if Path(item).exists():
            return None
    except (OSError, ValueError):
        pass
    is_url = "://" in item
    try:
        host = parse_host(item)
    except BadValue as error:
        raise InputError(f"{item}: no such file, and {error}") from None
    if not is_url and (host.bare or "/" in item or item.lower().endswith(_FILE_ENDINGS)):
        raise InputError(f"{item}: no such file. If it is a host, write https://{item}")
    return host


def _list_id(path: Path, text: Text) -> str | None:
    """From the note that a download leaves beside the file, else from the name that Tranco gives it."""
    try:
        note = json.loads(note_path(path).read_bytes())
        return str(note["list_id"]) if note["sha256"] == text.sha256.hex() else None
    except (OSError, ValueError, KeyError, TypeError):
        match = _TRANCO_FILE.match(path.name)
        return match[1] if match else None


def note_path(path: Path) -> Path:
    return path.with_name(path.name + ".json")
