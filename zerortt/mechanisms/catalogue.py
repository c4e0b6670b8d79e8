"""Every mechanism by name. One line here gives a new one all the studies."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Entry:
    """`source` is `MODULE:OBJECT` in this package, so that listing the names loads no protocol.

    TFO has none: its method depends on the machine, so the run's context supplies it.
    Mechanisms with the same `ticket_kind` issue tickets under one key, whose name may tell servers apart.
    A credential that `is_constant` is the same each time that one server issues it to us. One that is
    `address_bound` holds only from the address that it was issued to.
    """

    source: str | None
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
    "tfo": Entry(None, address_bound=True, is_constant=True, connections_to_obtain=2),
    "tls12-id": Entry("tls12:SESSION_ID"),
    "tls12-ticket": Entry("tls12:TICKET", ticket_kind="tls12"),
    "tls13-psk": Entry("tls13:PSK", ticket_kind="tls13"),
    "tls13-0rtt": Entry("tls13:ZERO_RTT", early_data=True, ticket_kind="tls13"),
    "quic-token": Entry("quic:TOKEN", over_quic=True, address_bound=True, connections_to_present=2),
    "quic-psk": Entry("quic:PSK", over_quic=True, ticket_kind="quic"),
    "quic-0rtt": Entry("quic:ZERO_RTT", early_data=True, over_quic=True, ticket_kind="quic"),
}
