"""A relay that delays TCP and UDP, and reads each handshake's cleartext as anyone on the path could."""

import asyncio
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from aioquic.quic.packet import QuicPacketType

from zerortt.lab.embedded import EmbeddedServers, listener, open_datagrams
from zerortt.wire.buffer import Reader
from zerortt.wire.passive.initials import crypto_frames, long_packets, unseal
from zerortt.wire.quic.packets import headers_in
from zerortt.wire.tls.codes import Content, Extension
from zerortt.wire.tls.groups import group_name
from zerortt.wire.tls.messages import RETRY_RANDOM, pull_server_hello
from zerortt.wire.tls.records import MessageReader, RecordReader

DELAY_S = 0.1  # each way, so that no flight overtakes the answer to the one before


@dataclass
class Handshake:
    """One relayed handshake. `round_trips` counts those before the client's first application data."""

    round_trips: int | None = None
    from_server: dict = field(default_factory=dict)  # cleartext handshake bytes by offset
    queued: dict = field(default_factory=dict)  # the latest delivery in each direction
    reached_server: int = 0
    reached_client: int = 0

    @property
    def summary(self):
        """The group, whether a HelloRetryRequest came, and the round trips."""
        stream = b""
        for offset, data in sorted(self.from_server.items()):
            stream = stream[:offset] + data + stream[offset + len(data) :]
        hellos = [pull_server_hello(message) for message in MessageReader().feed(stream)]
        group = group_name(Reader(hellos[-1].extensions[Extension.KEY_SHARE]).uint(2))
        return group, hellos[0].random == RETRY_RANDOM, self.round_trips

    def to_server(self, send, data, is_application_data):
        if is_application_data and self.round_trips is None:
            self.round_trips = self.reached_client
        self._later("reached_server", self.reached_client + 1, send, data)

    def to_client(self, send, data):
        self._later("reached_client", self.reached_server, send, data)

    def _later(self, counter, flight, send, data):
        async def deliver():
            await asyncio.sleep(DELAY_S)
            if earlier:
                await asyncio.wait([earlier])
            setattr(self, counter, max(flight, getattr(self, counter)))
            send(data)

        earlier = self.queued.get(counter)
        self.queued[counter] = asyncio.ensure_future(deliver())


@contextmanager
def observing_relay(instance, port):
    """Relay from `port` at the host's address. Yield the handshakes over `tcp` and `quic`, in the order they began."""
    seen, flows = {"tcp": [], "quic": []}, {}

    def writing(writer):
        return lambda data: writer.is_closing() or (writer.write(data) if data else writer.close())

    async def on_stream(from_client, to_client):
        seen["tcp"].append(handshake := Handshake())
        from_server, to_server = await asyncio.open_connection(instance.address, instance.port)

        async def forth():
            records = RecordReader()
            while data := await from_client.read(65536):
                encrypted = Content.APPLICATION_DATA in [record.kind for record in records.feed(data)]
                handshake.to_server(writing(to_server), data, encrypted)
            handshake.to_server(writing(to_server), b"", False)

        async def back():
            records = RecordReader()
            while data := await from_server.read(65536):
                for record in records.feed(data):
                    if record.kind == Content.HANDSHAKE:
                        handshake.from_server[sum(map(len, handshake.from_server.values()))] = record.body
                handshake.to_client(writing(to_client), data)
            await asyncio.sleep(2 * DELAY_S)

        with closing(to_server):
            await asyncio.gather(forth(), back(), return_exceptions=True)

    async def open_flow(first_id, peer, front):
        def on_answer(data, _):
            for packet in long_packets(data):
                handshake.from_server.update(crypto_frames(unseal(packet, first_id, b"server") or b""))
            handshake.to_client(lambda data: front.is_closing() or front.sendto(data, peer), data)

        seen["quic"].append(handshake := Handshake())
        return handshake, await open_datagrams(on_answer, remote_addr=(instance.address, instance.port))

    async def on_datagram(data, peer, front):
        if peer not in flows:
            flows[peer] = asyncio.ensure_future(open_flow(next(long_packets(data)).destination_id, peer, front))
        handshake, back = await flows[peer]
        is_short = any(header.packet_type == QuicPacketType.ONE_RTT for header in headers_in(data))
        handshake.to_server(back.sendto, data, is_short)

    with closing(EmbeddedServers()) as embedded:
        embedded.serve_tcp(listener(instance.address, port), on_stream)
        embedded.serve_udp(instance.address, port, on_datagram)
        yield seen
        embedded.call(_settle(flows))


async def _settle(flows):
    await asyncio.sleep(3 * DELAY_S)
    for flow in flows.values():
        (await flow)[1].close()
