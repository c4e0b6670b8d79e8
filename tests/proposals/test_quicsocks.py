import socket
import time
from contextlib import closing
from pathlib import Path

import pytest
import socks as pysocks
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import HandshakeCompleted
from aioquic.quic.packet import QuicPacketType
from scapy.layers.inet import UDP

from tests.support.proposals import (
    HERE,
    ROOTS,
    dns_handler,
    host_and_identity,
    proxy,
    serve_dns,
    serve_tcp,
    start_ngtcp2,
)
from tests.support.running import wait_until, zerortt
from tests.support.sniffer import datagrams, payload
from zerortt.clients.http3 import Http3
from zerortt.lab.quic import QuicServer
from zerortt.lab.responders import Site
from zerortt.proposals.quicsocks import flows, socks
from zerortt.proposals.quicsocks.client import QuicSocks
from zerortt.proposals.quicsocks.proxy import QuicSocksProxy
from zerortt.wire.buffer import Refusal
from zerortt.wire.quic.adapter import ObservedClient
from zerortt.wire.quic.packets import RETRY_SOURCE_ID, headers_in
from zerortt.wire.tls.groups import Group

NAME, SERVER = "far.test", "127.0.0.5"


@pytest.fixture
def resolver(embedded):
    return serve_dns(embedded, dns_handler(f"far A {SERVER}\ninner A 127.0.0.6").on_datagram)


@pytest.fixture
def relay(embedded, resolver):
    return serve_tcp(embedded, QuicSocksProxy(resolver, [f"{HERE}/32"], [f"{SERVER}/32"]))


def first_flight(*groups):
    configuration = QuicConfiguration(alpn_protocols=["h3"], server_name=NAME, cadata=ROOTS)
    quic = ObservedClient(groups or [Group.X25519], configuration=configuration)
    quic.connect((SERVER, 0), time.monotonic())
    return quic, [data for data, _ in quic.datagrams_to_send(time.monotonic())]


@pytest.mark.parametrize("groups", [[Group.X25519], [Group.X25519MLKEM768, Group.X25519]], ids=["classical", "PQ"])
def test_one_flight_through_another_socks_client_brings_the_address_the_retry_and_the_handshake(
    relay, processes, groups
):
    port = start_ngtcp2(processes, NAME, "--validate-addr", address=SERVER)
    with pysocks.socksocket(type=socket.SOCK_DGRAM) as sock:
        sock.set_proxy(pysocks.SOCKS5, *relay, rdns=True)
        sock.settimeout(10)
        for name in (NAME, NAME, f"{NAME}."):  # a socket serves one connection after another
            quic, flight = first_flight(*groups)
            assert len(flight) == len(groups)
            for datagram in flight:
                sock.sendto(datagram, (name, port))
            while sock.recvfrom(2048) != (b"", (SERVER, port)):
                pass  # what the server repeats for an earlier connection
            kinds, events = [], []
            while not any(isinstance(event, HandshakeCompleted) for event in events):
                if (header := next(headers_in(data := sock.recv(2048)))).destination_cid == quic.host_cid:
                    quic.receive_datagram(data, (SERVER, 0), time.monotonic())
                    kinds.append(header.packet_type)
                    events += iter(quic.next_event, None)
            assert [at for at, kind in enumerate(kinds) if kind == QuicPacketType.RETRY] == [0]
            assert RETRY_SOURCE_ID in quic.peer_parameters


@pytest.mark.parametrize("server", ["ngtcp2", "ngtcp2 with Retry", "embedded"])
def test_data_flows_directly_afterwards(resolver, processes, embedded, sniffer, server):
    if server == "embedded":
        site = Site(pages=lambda path: (200, [], bytes(int(path[1:]))))
        port = embedded.serve_udp(SERVER, 0, QuicServer(*host_and_identity(NAME, quic="retry"), site))
    else:
        port = start_ngtcp2(processes, NAME, *["--validate-addr"] * ("Retry" in server), address=SERVER)
    with (
        proxy("quicsocks", "--resolver", "{}:{}".format(*resolver), "--allow", SERVER) as peer,
        closing(QuicSocks(peer)) as via,
    ):
        for _ in range(2):
            route = via.route(NAME, port)
            route.socket.bind((HERE, 0))
            own = route.socket.getsockname()[1]
            visit = Http3(ROOTS).get(NAME, route, "/10", "/10", "/200000")
            assert [len(body) for body in visit.bodies] == [10, 10, 200_000]
            packets = sniffer.take(own)
            assert sum(map(len, datagrams(packets, of=port))) > 200_000
            assert sum(map(len, datagrams(packets, of=via.relay[1]))) < 20_000
            proxied = b"".join(datagrams(packets, to=via.relay[1]))
            assert datagrams(packets, to=port)[0][1:9] not in proxied


def test_nothing_is_relayed_for_strangers_or_from_them(relay, sniffer):
    def send(source, data):
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.bind((source, 0))
            sock.sendto(socks.push_datagram(server.getsockname(), data), via.relay)

    with socket.socket(type=socket.SOCK_DGRAM) as server, closing(QuicSocks(relay)) as via:
        server.bind((SERVER, 0))
        server.settimeout(10)
        send("127.0.0.2", first_flight()[1][0])
        send(HERE, b"not QUIC" * 200)
        with closing(via.route(*server.getsockname())) as route:
            route.send(ours := first_flight()[1][0])
            data, upstream = server.recvfrom(2048)
            assert data == ours
            with socket.socket(type=socket.SOCK_DGRAM) as stranger:
                stranger.sendto(b"unasked", upstream)
            server.sendto(b"asked", upstream)
            route.socket.settimeout(10)
            assert [route.receive(), route.receive()] == [b"", b"asked"]
        assert [
            payload(p) for p in sniffer.take(server.getsockname()[1]) if p[UDP].sport != server.getsockname()[1]
        ] == [ours]
        via.close()
        wait_until(lambda: f":{via.relay[1]:04X} " not in Path("/proc/self/net/udp").read_text())


@pytest.mark.parametrize(("source", "command", "reply"), [("127.0.0.2", 3, 2), (HERE, 1, 7)])
def test_other_clients_and_other_commands_are_refused(relay, source, command, reply):
    with socket.create_connection(relay, 10, (source, 0)) as sock:
        sock.sendall(b"\5\1\0" + bytes([5, command, 0, 1]) + bytes(6))
        assert sock.makefile("rb").read()[:4] == bytes([5, 0, 5, reply])


@pytest.mark.parametrize("name", ["inner.test", "127.0.0.6", "missing.test", "a..test"])
def test_a_target_that_is_not_allowed_or_has_no_address_is_reported(relay, sniffer, name):
    with closing(QuicSocks(relay)) as via, pytest.raises(Refusal, match="cannot or may not reach"):
        Http3(ROOTS).get(NAME, via.route(name, 4433), "/")
    assert sniffer.take(4433) == []


def test_a_failed_lookup_is_tried_again_for_the_same_socket(embedded):
    zone, is_down = dns_handler(f"far A {SERVER}"), True

    async def answer(data, peer, transport):
        if is_down:
            transport.sendto(data[:2] + b"\x81\x82" + data[4:], peer)  # SERVFAIL
        else:
            await zone.on_datagram(data, peer, transport)

    relay = serve_tcp(embedded, QuicSocksProxy(serve_dns(embedded, answer), allow=[SERVER]))
    with closing(QuicSocks(relay)) as via, closing(via.route(NAME, 4433)) as route:
        route.socket.settimeout(10)
        route.send(first_flight()[1][0])
        with pytest.raises(Refusal):
            route.receive()
        is_down = False
        route.send(first_flight()[1][0])
        assert (route.receive(), route.server) == (b"", (SERVER, 4433))


def test_flows_and_clients_are_bounded_and_silent_flows_end(relay, monkeypatch):
    def sockets_to_the_server():
        return Path("/proc/self/net/udp").read_text().count(f"{socket.inet_aton(SERVER)[::-1].hex().upper()}:115")

    monkeypatch.setattr(flows, "_MAX_FLOWS", 3)
    monkeypatch.setattr(flows, "_IDLE_S", 3)
    monkeypatch.setattr("zerortt.proposals.quicsocks.proxy._MAX_ASSOCIATIONS", 2)
    with closing(QuicSocks(relay)) as one, closing(QuicSocks(relay)) as two:
        with pytest.raises(Refusal):
            QuicSocks(relay)
        for port, via in enumerate([one, two] * 4, 0x1150):
            with closing(via.route(SERVER, port)) as route:
                route.socket.settimeout(10)
                route.send(first_flight()[1][0])
                assert route.receive() == b""
        assert 0 < sockets_to_the_server() <= 3
        wait_until(lambda: not sockets_to_the_server())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("quicsocks --listen 1080", "--listen '1080'"),
        ("quicsocks --clients everyone", "--clients"),
        ("quicsocks --listen 127.0.0.1:TAKEN", "cannot listen"),
        ("turbotls-server far.test", "an IP address"),
        ("turbotls-server 127.0.0.1:4433", "connect to itself"),
        ("turbotls-client 127.0.0.1:8443 --listen 0.0.0.0:8443", "connect to itself"),
    ],
)
def test_a_proxys_bad_options_name_the_cause(relay, words, cause):
    assert cause in zerortt("proxy", *words.replace("TAKEN", str(relay[1])).split(), status=2).stderr
