"""Lists of hosts as JSON: arrays of names, objects with a table's headings, and the output of scanners.

A target comes only from the fields that say what was scanned. Names in certificates, DNS answers and redirects belong
to others.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from zerortt.readers.cells import kind_of, parse_rank
from zerortt.readers.jsontext import Malformed, as_list, dig, records
from zerortt.readers.listing import Item, Listing, NotOpen, Unreadable, listed, zmap_succeeded
from zerortt.readers.names import BadValue, is_address
from zerortt.readers.portscans import port_found
from zerortt.readers.tablelists import named_columns
from zerortt.readers.text import Text

_possible_columns = lru_cache(maxsize=256)(named_columns)


def read_json(text: Text) -> Listing:
    for number, record in records(text):
        try:
            items = list(_items(record))
        except BadValue as error:
            items = [Unreadable(str(error), record.line if isinstance(record, Malformed) else _summary(record))]
        yield from ((number, item) for item in items)


def _items(record: Any) -> Iterator[Item]:
    if isinstance(record, str):
        yield listed(record)
    elif not isinstance(record, dict):
        raise BadValue("not JSON, or cut short" if isinstance(record, Malformed) else "neither a host nor an object")
    elif "probe_status" in record:
        yield _tlsx(record)
    elif "input" in record and ("url" in record or "failed" in record):
        yield _httpx(record)
    elif "name" in record and ("results" in record or record.keys() >= {"status", "data"}):
        yield _zdns(record)
    elif "ip" in record and ("rec_type" in record or any(isinstance(p, dict) for p in as_list(record.get("ports")))):
        yield from _masscan(record)
    elif any(isinstance(grab, dict) and "status" in grab for grab in _values(record.get("data"))):
        yield from _zgrab2(record)
    else:
        yield from _by_keys(record)


def _tlsx(record: dict[str, Any]) -> Item:
    host, port, sni = (_cell(record.get(key)) for key in ("host", "port", "sni"))
    if is_address(host) and kind_of(sni) == "H":
        return listed(sni, port, host, in_order=False)
    return listed(host, port, in_order=False)


def _httpx(record: dict[str, Any]) -> Item:
    """Read the target of an httpx record from its URL. `host` may be an address, and `final_url` anybody's."""
    url = _cell(record.get("url") or record["input"])
    return listed(url, "" if url.startswith("http://") else _cell(record.get("port")), in_order=False)


def _zdns(record: dict[str, Any]) -> Item:
    rank = _cell(record.get("alexa_rank"))
    return listed(_cell(record["name"]), rank=parse_rank(rank) if rank else None, in_order=False)


def _masscan(record: dict[str, Any]) -> Iterator[Item]:
    for port in as_list(record.get("ports")) or [record]:
        if state := dig(port, "status") or dig(port, "data", "status"):  # A banner has none.
            yield port_found(*map(_cell, (record["ip"], dig(port, "port"), dig(port, "proto"), state)))


def _zgrab2(record: dict[str, Any]) -> Iterator[Item]:
    ports = {_cell(dig(grab, "port") or record.get("port") or ""): None for grab in _values(record["data"])}
    for port in ports:
        yield listed(_cell(record.get("domain")), port, _cell(record.get("ip")), in_order=False)


def _by_keys(record: dict[str, Any]) -> Iterator[Item]:
    values = list(record.values())

    def cell(at: int | None) -> str:
        return "" if at is None else _cell(values[at])

    candidates = _possible_columns(tuple(record))
    if not candidates:
        raise BadValue("no key such as host, domain, url or ip")
    usable = (each for each in candidates if isinstance(values[each.host], str) and kind_of(cell(each.host)) in "AH")
    columns = next(usable, candidates[0])
    if not zmap_succeeded(cell(columns.outcome)):
        yield NotOpen()
        return
    rank = parse_rank(cell(columns.rank)) if cell(columns.rank) else None
    ports = None if columns.port is None else values[columns.port]
    for port in as_list(ports) or [ports or None]:
        yield listed(cell(columns.host), _cell(port), cell(columns.address), rank, in_order=not columns.is_zmap)


def _values(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else []


def _cell(value: Any) -> str:
    if isinstance(value, list | dict):
        raise BadValue("a list or an object where one value belongs")
    return "" if value is None else str(value).strip()


def _summary(record: Any) -> str:
    return f"an object with the keys {', '.join(record)}" if isinstance(record, dict) else str(record)
