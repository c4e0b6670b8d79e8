"""The lab's DNS records, as zone files."""

from collections.abc import Iterable, Iterator

from zerortt.lab.ground import BLOCKED_ADDRESS
from zerortt.lab.hosts import Fault, Seat

TTL_S = 300
KNOT_ZONE = "knot.test"


def zone_file(origin: str, name_server: str, seats: Iterable[Seat]) -> str:
    head = [
        f"$TTL {TTL_S}",
        f"{origin}. SOA ns.{origin}. lab.{origin}. 1 3600 600 86400 60",
        f"{origin}. NS ns.{origin}.",
        f"ns.{origin}. A {name_server}",
    ]
    return "\n".join([*head, *(record for seat in seats for record in _records(seat)), ""])


def _records(seat: Seat) -> Iterator[str]:
    host, name = seat.host, f"{seat.host.name}."
    if host.fault == Fault.CNAME_LOOP:
        yield from (f"{name} CNAME back.{name}", f"back.{name} CNAME {name}")
    elif host.fault == Fault.NO_ADDRESS:
        yield f'{name} TXT "no address"'
    elif host.fault == Fault.BLOCKED:
        yield f"{name} A {BLOCKED_ADDRESS}"
    elif host.fault != Fault.NXDOMAIN:
        if host.dns in ("alias", "knot"):
            yield from (f"{name} CNAME cdn.{name}", f"cdn.{name} CNAME edge.{name}")
            name = f"edge.{name}"
        yield f"{name} A {seat.address}"
        if seat.address6:
            yield f"{name} AAAA {seat.address6}"
