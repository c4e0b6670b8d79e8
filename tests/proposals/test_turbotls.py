import asyncio
import os
import socket
from contextlib import closing

import pytest

from tests.support.isolation import need_namespace, need_program
from tests.support.proposals import HERE, SITE, dns_handler, host_and_identity, https, proxy, serve_dns, serve_tcp
from tests.support.running import wait_until
from tests.support.sniffer import datagrams
from tests.support.stockclients import StockClients
from zerortt.lab.remote import Remote
from zerortt.lab.responders import Site
from zerortt.lab.tls13 import Tls13Server
from zerortt.proposals.turbotls import framing, server
from zerortt.proposals.turbotls.client import TurboClient
from zerortt.proposals.turbotls.server import TurboServer
from zerortt.testbed.content import content
from zerortt.wire.tls.client13 import Client13, build_hello
from zerortt.wire.tls.groups import Group, new_share

NAME, UDP, MLKEM = "turbo.test", 17, b"\x11\xec\x04\xc0"  # the last is a key share's group and length
LONG = tuple(f"{os.urandom(20).hex()}.test" for _ in range(150))  # a certificate of six datagrams


@pytest.fixture(scope="module")
def rig():
    need_namespace()
    need_program("nginx")
    # The system's settings may choose a key share that costs a HelloRetryRequest.
    with closing(Remote(StockClients, {"OPENSSL_CONF": os.devnull})) as remote:
        assert remote.call(StockClients.start).startswith("nginx")
        yield remote


def flights(rig, kind, curl):
    """A stall of this machine can add one, and never take one away."""
    fetched = [rig.call(StockClients.fetch, kind, curl and need_program("curl")) for _ in range(2)]
    assert {body for body, _, _ in fetched} == {content(16)}
    return min(count for _, count, _ in fetched), fetched[0][2]


@pytest.mark.parametrize("curl", [True, False], ids=["curl", "post-quantum hello"])
def test_an_unmodified_client_takes_one_round_trip_less_to_nginx(rig, curl):
    rig.call(StockClients.firewall, need_program("nft"), "input", "")
    (direct, _), (turbo, packets) = flights(rig, "tls13", curl), flights(rig, "turbotls-client", curl)
    assert (direct, turbo) == (3, 2)
    assert any(MLKEM in packet.payload for packet in packets if packet.protocol == UDP) != curl


@pytest.mark.parametrize(
    ("hook", "lost"),
    [("output", ""), ("output", "@th,160,32 2"), ("input", ""), ("input", "@th,160,32 1")],
    ids=["UDP blocked", "half the hello", "every answer", "the first answer"],
)
def test_without_its_datagrams_it_takes_the_round_trips_of_tls(rig, hook, lost):
    rig.call(StockClients.firewall, need_program("nft"), hook, f"meta l4proto udp {lost} drop")
    assert flights(rig, "turbotls-client", False)[0] == 3


def hello():
    share = new_share(Group.X25519)
    return Client13(build_hello(NAME, ["http/1.1"], share), share).take_output()


@pytest.fixture
def backend(embedded):
    return serve_tcp(
        embedded, Tls13Server(*host_and_identity(NAME, *LONG), Site(pages=lambda path: (200, [], bytes(300_000))))
    )


@pytest.mark.parametrize("requests", [1, 3, 20])
@pytest.mark.parametrize("wait_s", [0, 0.2])
def test_never_more_datagrams_go_out_than_came_in_and_tcp_brings_the_rest(embedded, backend, sniffer, requests, wait_s):
    port = TurboServer(backend).listen(embedded)
    near = serve_tcp(embedded, TurboClient((HERE, port), requests=requests, wait_s=wait_s))
    first = https().get(NAME, near, "/")
    packets = sniffer.take(port)
    asked, answered = datagrams(packets, to=port), datagrams(packets, of=port)
    assert len(answered) <= len(asked) == requests
    assert sum(map(len, answered)) <= 3 * sum(map(len, asked))
    again = https().get(NAME, near, "/", ticket=first.tickets[0])
    assert (len(first.body), len(again.body), again.early_data_accepted) == (300_000, 300_000, True)


def test_small_repeated_and_foreign_requests_buy_no_more(embedded, backend, sniffer):
    port, name = TurboServer(backend).listen(embedded), framing.new_id()
    with socket.socket(type=socket.SOCK_DGRAM) as sock, socket.socket(type=socket.SOCK_DGRAM) as foreign:
        own = [framing.push_header(name, 1) + hello(), *(framing.push_header(name, number) for number in range(2, 20))]
        for datagram in [*own, *own, b"short"]:
            sock.sendto(datagram, (HERE, port))
        foreign.sendto(framing.push_header(name, 20) + bytes(1200), (HERE, port))
        sock.settimeout(10)
        answered = 0
        while answered < 3 * sum(map(len, own)) - 16:
            answered += len(sock.recv(2048))
        with socket.create_connection((HERE, port), 10) as joining:
            joining.sendall(framing.push_header(name, 0) + own[0][16:])
            assert joining.recv(1) == b"\x16"
    assert sum(map(len, datagrams(sniffer.take(port), of=port))) <= 3 * sum(map(len, own))


def test_a_flood_fills_only_its_table_which_empties_again_and_clients_are_served_meanwhile(
    embedded, backend, monkeypatch
):
    monkeypatch.setattr(server, "LINGER_S", 3)
    turbo = TurboServer(backend, max_sessions=10)
    port = turbo.listen(embedded)
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        for _ in range(50):
            sock.sendto(framing.push_header(framing.new_id(), 1) + hello(), (HERE, port))
    assert https().get(NAME, serve_tcp(embedded, TurboClient((HERE, port))), "/").status == 200
    assert len(turbo.sessions) == 10
    wait_until(lambda: not turbo.sessions)


def test_a_sessions_fragments_are_bounded():
    fragments = framing.Reassembly()
    assert sum(fragments.add(number, bytes(1200)) for number in range(1000)) == 64
    assert not framing.Reassembly().add(1, bytes(1201))


def test_a_datagram_that_comes_after_its_connection_begins_no_second_handshake(embedded, backend, sniffer):
    turbo, name, ours = TurboServer(backend), framing.new_id(), hello()
    port = turbo.listen(embedded)
    with socket.create_connection((HERE, port), 10) as stream, socket.socket(type=socket.SOCK_DGRAM) as sock:
        stream.sendall(framing.push_header(name, 0) + ours)
        assert stream.recv(1) == b"\x16"
        sock.settimeout(10)
        for session in (name, other := framing.new_id()):
            sock.sendto(framing.push_header(session, 1) + ours, (HERE, port))
        assert sock.recv(2048).startswith(other)
    assert list(turbo.sessions) == [other]


def test_only_a_name_with_the_flag_gets_datagrams_and_ordinary_tls_passes(embedded, sniffer):
    backend = serve_tcp(embedded, Tls13Server(*host_and_identity(NAME), SITE))
    with proxy("turbotls-server", "{}:{}".format(*backend)) as (_, port):
        records = (
            f"turbo A {HERE}\nplain A {HERE}\n_{port}._https.turbo HTTPS 1 . key65330\n_{port}._https.plain HTTPS 1 ."
        )
        resolver = serve_dns(embedded, dns_handler(records).on_datagram)
        assert https().get(NAME, serve_tcp(embedded, TurboClient(("plain.test", port), resolver)), "/").status == 200
        assert datagrams(sniffer.take(port)) == []
        with proxy(
            "turbotls-client", f"{NAME}:{port}", "--resolver", "{}:{}".format(*resolver), "--requests", 5
        ) as near:
            assert https().get(NAME, near, "/").status == 200
        assert len(datagrams(sniffer.take(port), to=port)) == 5


def test_a_flag_that_comes_too_late_serves_the_next_connections(embedded, backend, sniffer):
    port, late = TurboServer(backend).listen(embedded), asyncio.Event()
    zone = dns_handler(f"turbo A {HERE}\n_{port}._https.turbo HTTPS 1 . key65330")

    async def answer(data, peer, transport):
        if b"_https" in data:
            await late.wait()
            late.clear()
        await zone.on_datagram(data, peer, transport)

    async def release():
        late.set()

    def is_turbo():
        assert https().get(NAME, near, "/").status == 200
        return bool(datagrams(sniffer.take(port), to=port))

    near = serve_tcp(embedded, TurboClient((NAME, port), serve_dns(embedded, answer)))
    assert not is_turbo()
    embedded.call(release())
    wait_until(is_turbo, 5)
    assert is_turbo()


def test_an_ipv6_listener_takes_no_ipv4(embedded, backend):
    port = TurboServer(backend).listen(embedded, "::")
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.connect((HERE, port))
        sock.settimeout(10)
        sock.send(framing.push_header(framing.new_id(), 1) + hello())
        with pytest.raises(ConnectionRefusedError):
            sock.recv(2048)
