"""The `DNS-Record` header, as in `hostname=a.test; A=192.0.2.1; A_TTL=299, hostname=b.test`."""

import ipaddress
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from zerortt.readers.names import parse_name

HEADER = b"dns-record"
FAMILIES = {"A": ipaddress.IPv4Address, "AAAA": ipaddress.IPv6Address}
MAX_HOSTS = 100


@dataclass(frozen=True, slots=True)
class Record:
    address: str
    ttl_s: int


Records = Mapping[str, Mapping[str, Record]]
"""Address records, by host name and record type."""


def pull_records(headers: Iterable[tuple[bytes, bytes]]) -> Records:
    """Parse the headers, skipping malformed parts."""
    found: dict[str, dict[str, Record]] = {}
    for entry in b",".join(value for name, value in headers if name.lower() == HEADER).decode("latin-1").split(","):
        pairs = (part.partition("=") for part in entry.split(";"))
        fields = {key.strip().upper(): value.strip().strip('"') for key, _, value in pairs}
        with suppress(KeyError, ValueError):
            records = found.setdefault(parse_name(fields["HOSTNAME"]), {})
            for kind, family in FAMILIES.items():
                with suppress(KeyError, ValueError):
                    if "%" not in fields[kind] and (ttl_s := int(fields[f"{kind}_TTL"])) > 0:
                        records[kind] = Record(str(family(fields[kind])), ttl_s)
        if len(found) == MAX_HOSTS:
            break
    return found


def push_records(records: Records) -> bytes:
    return ", ".join(
        f"hostname={name}" + "".join(f"; {kind}={each.address}; {kind}_TTL={each.ttl_s}" for kind, each in own.items())
        for name, own in records.items()
    ).encode()
