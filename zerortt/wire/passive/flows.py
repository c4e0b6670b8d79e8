"""Sorting packets into connections, and reading each one's handshake."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from zerortt.wire.buffer import WireError
from zerortt.wire.passive import gquic
from zerortt.wire.passive.frames import TCP, Packet
from zerortt.wire.passive.initials import Q050, LongPacket, crypto_frames, long_packets, unseal
from zerortt.wire.passive.observed import Seen, SeenCredential, SeenHello, Stream
from zerortt.wire.passive.tls import TlsSide, in_client_hello
from zerortt.wire.tcp import ACK, SYN, pull_segment
from zerortt.wire.tls.codes import Content, Message
from zerortt.wire.tls.records import MessageReader

End = tuple[bytes, int]

_OPENERS = (Message.CLIENT_HELLO, Message.SERVER_HELLO, Message.NEW_SESSION_TICKET)
_IDLE_S, _DUPLICATE_S, _SWEEP_EVERY = 120, 10, 50_000


@dataclass(slots=True, eq=False)
class Connection:
    number: int
    time: float
    client: End
    server: End
    name: str | None = None


@dataclass(slots=True)
class _Flow:
    """The parsing state of one connection.

    Each pair holds the server's side, then the client's. `opening` is the client's first TCP sequence number or first
    QUIC connection ID.
    """

    connection: Connection
    opening: int | bytes | None
    last_seen: float
    reported: set[Seen] = field(default_factory=set)
    streams: tuple[Stream, Stream] = field(default_factory=lambda: (Stream(), Stream()))
    starts: list[int | None] = field(default_factory=lambda: [None, None])
    tls: tuple[TlsSide, TlsSide] = field(default_factory=lambda: (TlsSide(), TlsSide()))
    google: tuple[gquic.GoogleSide, gquic.GoogleSide] = field(
        default_factory=lambda: (gquic.GoogleSide(), gquic.GoogleSide())
    )
    hello: MessageReader = field(default_factory=MessageReader)
    retry_token: bytes | None = None


class Flows:
    """Tracks the connections in a capture. Only those of the last few minutes are kept in memory."""

    def __init__(self) -> None:
        self.count = 0
        self._flows: dict[tuple[int, End, End], _Flow] = {}
        self._by_identifier: dict[object, _Flow] = {}
        self._packets = self._opened = 0
        self._now = 0.0

    def feed(self, packet: Packet, time: float) -> Iterator[tuple[Connection, Seen]]:
        """Process a packet, and yield each credential or server config that is new in its connection."""
        self._now, self._packets = time, self._packets + 1
        if self._packets % _SWEEP_EVERY == 0:
            self._flows = {key: flow for key, flow in self._flows.items() if abs(time - flow.last_seen) < _IDLE_S}
            self._by_identifier = {
                key: flow for key, flow in self._by_identifier.items() if abs(time - flow.last_seen) < _IDLE_S
            }
        source = packet.source, int.from_bytes(packet.payload[:2])
        destination = packet.destination, int.from_bytes(packet.payload[2:4])
        with suppress(WireError):
            for flow, seen in (self._tcp if packet.protocol == TCP else self._udp)(packet, source, destination):
                if isinstance(seen, SeenHello):
                    flow.connection.name = seen.name
                    flow.reported.add(SeenCredential("tls12-id", seen.session_id, issued=True))  # Ignore its echo.
                    if seen.random:
                        self._merge_duplicate(flow, seen.random)
                elif seen not in flow.reported:
                    flow.reported.add(seen)
                    yield flow.connection, seen

    def _merge_duplicate(self, flow: _Flow, identifier: object) -> None:
        """Count a SYN or hello that is seen twice as one connection, as on both sides of a NAT or of a missed Retry."""
        this, first = flow.connection, self._by_identifier.setdefault(identifier, flow).connection
        if abs(self._now - first.time) > _DUPLICATE_S:
            self._by_identifier[identifier] = flow
        elif this.number != first.number:
            this.number, this.time, this.client, self.count = first.number, first.time, first.client, self.count - 1

    def _find(self, protocol: int, source: End, destination: End) -> tuple[_Flow | None, bool]:
        """Return the packet's flow, if any, and whether the client sent the packet."""
        for key, from_client in (((protocol, source, destination), True), ((protocol, destination, source), False)):
            if (flow := self._flows.get(key)) and abs(self._now - flow.last_seen) < _IDLE_S:
                flow.last_seen = self._now
                return flow, from_client
        return None, False

    def _open(self, protocol: int, client: End, server: End, opening: int | bytes | None) -> _Flow:
        self.count, self._opened = self.count + 1, self._opened + 1
        self._flows.pop((protocol, server, client), None)
        flow = _Flow(Connection(self._opened, self._now, client, server), opening, self._now)
        self._flows[protocol, client, server] = flow
        return flow

    def _tcp(self, packet: Packet, source: End, destination: End) -> Iterator[tuple[_Flow, Seen]]:
        segment, (flow, from_client) = pull_segment(packet.payload), self._find(TCP, source, destination)
        if is_syn := segment.flags & SYN:
            from_client = not segment.flags & ACK
            ends = (source, destination) if from_client else (destination, source)
            opening = segment.seq if from_client else None
            is_another = flow and (
                flow.opening != opening if from_client else flow.starts[0] not in (None, segment.seq + 1)
            )
            flow = self._open(TCP, *ends, opening) if not flow or is_another else flow
            flow.starts[from_client] = segment.seq + 1
            if from_client and segment.seq:
                self._merge_duplicate(flow, (segment.seq, destination))
            if segment.fast_open and segment.fast_open.has_cookie:
                yield flow, SeenCredential("tfo", segment.fast_open.cookie, issued=not from_client)
        opens_tls = segment.data[:2] == bytes([Content.HANDSHAKE, 3]) and len(segment.data) > 5
        if not flow and opens_tls and segment.data[5] in _OPENERS:
            from_client = segment.data[5] == Message.CLIENT_HELLO
            flow = self._open(TCP, *((source, destination) if from_client else (destination, source)), None)
        if not flow or not segment.data or flow.tls[from_client].over:
            return
        if flow.starts[from_client] is None and opens_tls:
            flow.starts[from_client] = segment.seq
        if (start := flow.starts[from_client]) is not None:
            data = flow.streams[from_client].add((segment.seq + bool(is_syn) - start) % 2**32, segment.data)
            yield from ((flow, seen) for seen in flow.tls[from_client].feed(data))

    def _udp(self, packet: Packet, source: End, destination: End) -> Iterator[tuple[_Flow, Seen]]:
        datagram, (flow, from_client) = packet.payload[8:], self._find(packet.protocol, source, destination)
        for part in long_packets(datagram):
            if not part.sealed:
                if flow:
                    flow.retry_token = part.token
                continue
            known = flow.opening if flow and isinstance(flow.opening, bytes) else None
            payload = None if known is None else unseal(part, known, b"client" if from_client else b"server")
            if payload is None and (payload := unseal(part, part.destination_id, b"client")) is not None:
                if not (flow and from_client and part.token == flow.retry_token):
                    flow = self._open(packet.protocol, source, destination, None)
                flow.opening, from_client = part.destination_id, True
            if flow and payload is not None:
                yield from ((flow, seen) for seen in _in_initial(flow, part, payload, from_client))
        if not flow and (gquic.opens_with(datagram, gquic.HELLO) or gquic.opens_with(datagram, gquic.REJECT)):
            from_client = gquic.opens_with(datagram, gquic.HELLO)
            flow = self._open(packet.protocol, *((source, destination) if from_client else (destination, source)), None)
        if flow and flow.opening is None:
            yield from ((flow, seen) for seen in flow.google[from_client].feed(datagram))


def _in_initial(flow: _Flow, part: LongPacket, payload: bytes, from_client: bool) -> Iterator[Seen]:
    if part.version == Q050:
        yield from flow.google[from_client].feed(payload)
    elif from_client:
        if part.token and part.token != flow.retry_token:
            yield SeenCredential("quic-token", part.token)
        for offset, data in crypto_frames(payload):
            for message in flow.hello.feed(flow.streams[1].add(offset, data)):
                yield from (seen for seen in in_client_hello(message, "quic-psk") if not _is_session_id(seen))


def _is_session_id(seen: Seen) -> bool:
    return isinstance(seen, SeenCredential) and seen.mechanism == "tls12-id"
