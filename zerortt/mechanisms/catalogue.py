"""Every mechanism by name. One line here gives a new one all the studies."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Entry:
    """`source` is `MODULE:OBJECT` in this package, so that listing the names loads no protocol.

    TFO has none: its method depends on the machine, so the run's context supplies it.
    """

    source: str | None
    early_data: bool = False
    connections_to_obtain: int = 1
    connections_to_present: int = 1


CATALOGUE = {
    "tfo": Entry(None, connections_to_obtain=2),
    "tls12-id": Entry("tls12:SESSION_ID"),
    "tls12-ticket": Entry("tls12:TICKET"),
    "tls13-psk": Entry("tls13:PSK"),
    "tls13-0rtt": Entry("tls13:ZERO_RTT", early_data=True),
    "quic-token": Entry("quic:TOKEN", connections_to_present=2),
    "quic-psk": Entry("quic:PSK"),
    "quic-0rtt": Entry("quic:ZERO_RTT", early_data=True),
}
