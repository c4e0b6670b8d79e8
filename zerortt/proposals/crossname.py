"""Resumption across host names (Sy 2019, 5.3): a server names the hosts that will resume its sessions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from zerortt.clients.https import Https, Reply, Ticket
from zerortt.lab.certificates import Identity
from zerortt.lab.hosts import LabHost
from zerortt.lab.responders import Site
from zerortt.lab.tls13 import Tls13Server
from zerortt.model import Peer
from zerortt.proposals.codes import RESUMPTION_ACROSS_SNI
from zerortt.wire.buffer import Reader, WireError, vector


class CrossNameServer(Tls13Server):
    """A server that lists the `names` that resume its sessions. Those hosts must have its ticket key."""

    def __init__(self, host: LabHost, identity: Identity, site: Site, names: Sequence[str]) -> None:
        super().__init__(host, identity, site)
        listed = vector(b"".join(vector(name.encode("ascii"), 1) for name in names), 2)
        self._config = replace(self._config, leaf_extensions={RESUMPTION_ACROSS_SNI: listed})


@dataclass(frozen=True, slots=True)
class _StoredTicket:
    ticket: Ticket
    names: frozenset[str]


class CrossNameClient:
    """A client for one first party. It uses each ticket once, and the next ticket serves the same names."""

    def __init__(self, https: Https) -> None:
        self._https = https
        self._stored: list[_StoredTicket] = []

    def get(self, name: str, peer: Peer, path: str) -> Reply:
        self._stored = [stored for stored in self._stored if stored.ticket.is_fresh]
        if stored := next((stored for stored in reversed(self._stored) if name in stored.names), None):
            self._stored.remove(stored)
        ticket = stored.ticket if stored else None
        reply = self._https.get(name, peer, path, ticket=ticket, offers=[RESUMPTION_ACROSS_SNI])
        names = stored.names if stored and reply.resumed else frozenset([name, *_covered_names(reply)])
        self._stored += (_StoredTicket(ticket, names) for ticket in reply.tickets)
        return reply


def _covered_names(reply: Reply) -> list[str]:
    """Return the listed names that the certificate covers (RFC 8446, 4.6.1), or none if the list is malformed."""
    names = []
    with suppress(WireError):
        listed = Reader(reply.leaf_extensions.get(RESUMPTION_ACROSS_SNI, b"")).block(2)
        while listed:
            names.append(listed.vector(1).decode("ascii", "replace").lower())
        return [name for name in names if reply.certificate and reply.certificate.covers(name)]
    return []
