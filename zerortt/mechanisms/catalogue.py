"""The register of mechanisms. One line here makes a new one available to every study."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from zerortt.model import Failure

if TYPE_CHECKING:
    from zerortt.mechanisms.base import Mechanism


@dataclass(frozen=True, slots=True)
class Entry:
    """What the studies need to know of a mechanism.

    `source` is `MODULE:OBJECT` in this package, so that listing the names loads no protocol. If the mechanism
    `needs_setup`, because it depends on the machine, the object is a function that takes the options and returns an
    `Available`.

    Mechanisms with the same `ticket_kind` issue tickets under one key, whose name may tell servers apart. A credential
    that `is_constant` is the same each time that one server issues it to us. An `address_bound` credential is valid
    only from the address that it was issued to.
    """

    source: str
    needs_setup: bool = False
    early_data: bool = False
    over_quic: bool = False
    address_bound: bool = False
    ticket_kind: str | None = None
    is_constant: bool = False
    connections_to_obtain: int = 1
    connections_to_present: int = 1

    @property
    def zero_hint_discards(self) -> bool:
        """Whether a lifetime of 0 means "discard at once" (RFC 8446, 4.6.1). In TLS 1.2 it means "unspecified"."""
        return self.ticket_kind in ("tls13", "quic")


CATALOGUE = {
    "tfo": Entry("tfo:set_up", needs_setup=True, address_bound=True, is_constant=True, connections_to_obtain=2),
    "tls12-id": Entry("tls12:SESSION_ID"),
    "tls12-ticket": Entry("tls12:TICKET", ticket_kind="tls12"),
    "tls13-psk": Entry("tls13:PSK", ticket_kind="tls13"),
    "tls13-0rtt": Entry("tls13:ZERO_RTT", early_data=True, ticket_kind="tls13"),
    "quic-token": Entry("quic:TOKEN", over_quic=True, address_bound=True, connections_to_present=2),
    "quic-psk": Entry("quic:PSK", over_quic=True, ticket_kind="quic"),
    "quic-0rtt": Entry("quic:ZERO_RTT", early_data=True, over_quic=True, ticket_kind="quic"),
}


class Available(NamedTuple):
    """A mechanism as this machine can use it, or the reason why it cannot.

    Presenting a credential `at_once` to its issuer may be possible where presenting it `later_or_elsewhere` is not.
    """

    at_once: "Mechanism[Any] | Failure"
    later_or_elsewhere: "Mechanism[Any] | Failure"


class Mechanisms(dict[str, Available]):
    """The mechanisms of one run by name. Those that need no setup are imported when first used."""

    def __init__(self, options: object) -> None:
        super().__init__({name: _load(entry)(options) for name, entry in CATALOGUE.items() if entry.needs_setup})

    def __missing__(self, name: str) -> Available:
        if name not in CATALOGUE:
            raise KeyError(f"there is no mechanism {name!r}: choose from {', '.join(CATALOGUE)}")
        mechanism = _load(CATALOGUE[name])
        return self.setdefault(name, Available(mechanism, mechanism))


def _load(entry: Entry) -> Any:
    return resolve_name(f"zerortt.mechanisms.{entry.source}")
