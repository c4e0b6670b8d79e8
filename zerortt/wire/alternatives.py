"""Where a host says that it serves HTTP/3: in Alt-Svc (RFC 7838) and in HTTPS records (RFC 9460)."""

import re
from typing import NamedTuple

import dns.name
import dns.rrset
from dns.rdtypes.svcbbase import ParamKey

from zerortt.wire.dns import name_text

_MAX_KEPT = 8
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ENTRY = re.compile(rf'(?:{_QUOTED}|[^,"])+')
_H3 = re.compile(
    r'\s*h3\s*=\s*"?(?:\[([0-9a-f:.]{2,45})\]|([a-z0-9_.-]{0,254})):([0-9]{1,5})\b', re.IGNORECASE | re.ASCII
)


class Alternative(NamedTuple):
    """The host (a name or an address) and port of an advertised HTTP/3 service."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def h3_in_alt_svc(value: str | None, origin: str) -> tuple[Alternative, ...]:
    """Return the header's `h3` entries, the preferred one first. An entry without a host means `origin`."""
    entries = filter(None, (_H3.match(entry) for entry in _ENTRY.findall(value or "")))
    return _usable([Alternative((e[1] or e[2]).lower().rstrip(".") or origin, int(e[3])) for e in entries])


def h3_in_https(records: dns.rrset.RRset, origin_port: int) -> tuple[Alternative, ...]:
    """Return the service-mode records that list h3, by priority. The target "." is the owner (RFC 9460, 2.5.2)."""
    found = []
    for record in sorted(records, key=lambda record: record.priority):
        if record.priority and b"h3" in getattr(record.params.get(ParamKey.ALPN), "ids", ()):
            target = records.name if record.target == dns.name.root else record.target
            found.append(Alternative(name_text(target), getattr(record.params.get(ParamKey.PORT), "port", origin_port)))
    return _usable(found)


def _usable(found: list[Alternative]) -> tuple[Alternative, ...]:
    return tuple(dict.fromkeys(each for each in found if 0 < each.port < 2**16))[:_MAX_KEPT]
