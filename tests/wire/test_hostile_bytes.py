"""Whatever a peer sends, only WireError comes out."""

from contextlib import suppress

import dns.message
import dns.rrset
import pytest
from dns.rdatatype import RdataType
from hypothesis import given
from hypothesis import strategies as st
from OpenSSL import SSL

from zerortt.lab.authority import Authority
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.openssl import _context
from zerortt.lab.quic import retry_packet
from zerortt.lab.tls13 import SealedTickets
from zerortt.wire import tcp
from zerortt.wire.buffer import WireError
from zerortt.wire.certificates import Roots, describe
from zerortt.wire.dns import follow, make_query, pull_answer, read_https
from zerortt.wire.exchange import DnsStream, Http1, Http2, Request
from zerortt.wire.quic.client import Offer, QuicClient
from zerortt.wire.quic.packets import describe_parameters, headers_in, pull_parameters
from zerortt.wire.quic.versions import pull_versions
from zerortt.wire.tls import messages
from zerortt.wire.tls.client12 import Client12
from zerortt.wire.tls.client13 import Client13, build_hello
from zerortt.wire.tls.codes import Content
from zerortt.wire.tls.groups import Group, new_share
from zerortt.wire.tls.replay12 import Replay12
from zerortt.wire.tls.server13 import Server13, ServerConfig

HOST = LabHost("a.test", Server.OPENSSL)
AUTHORITY = Authority()
IDENTITY = AUTHORITY.identity_of(HOST)


@st.composite
def damages(draw):
    """A function that replaces, cuts or overwrites bytes."""
    kind, junk, where = (
        draw(st.sampled_from("rcoo")),
        draw(st.binary(min_size=1, max_size=4)),
        draw(st.integers(0, 999)),
    )
    noise = draw(st.binary(max_size=100))

    def damage(data):
        at = where % max(len(data), 1)
        return {"r": noise, "c": data[:at], "o": data[:at] + junk + data[at + len(junk) :]}[kind]

    return damage


def pair13():
    share = new_share(Group.X25519)
    client = Client13(build_hello("a.test", ["http/1.1"], share, older=True), share)
    return client, Server13(ServerConfig((IDENTITY.der,), IDENTITY.key, SealedTickets(HOST), max_early_data=9), 0)


def openssl_answer(tls, data):
    tls.bio_write(data)
    with suppress(SSL.WantReadError):
        tls.do_handshake()
    return tls.bio_read(65536)


def openssl_server(context):
    tls = SSL.Connection(context)
    tls.set_accept_state()
    return tls


@given(damages())
def test_a_damaged_tls13_flight_never_establishes(damage):
    client, server = pair13()
    server.receive(client.take_output())
    flight = server.take_output()
    with suppress(WireError):
        client.receive(damage(flight))
    # Record versions and the middlebox ChangeCipherSpec are the only bytes that no MAC covers.
    assert not client.established or client._transcript.startswith(server._transcript)


@given(damages(), st.integers(0, 5))
def test_damage_inside_the_encryption_is_a_wire_error_too(damage, victim):
    client, server = pair13()
    write, written = server._write, []

    def spoil(kind, data, version=0x0303):
        written.append(kind)
        write(kind, damage(data) if kind == Content.HANDSHAKE and len(written) - 1 == victim else data, version)

    server._write = spoil
    server.receive(client.take_output())
    with suppress(WireError):
        client.receive(server.take_output())
        server.receive(client.take_output())
        if server.established:
            server.send_ticket(0)
            client.receive(server.take_output())
    assert client.established or not client.tickets


@given(damages())
def test_the_tls13_server_survives_any_hello(damage):
    client, server = pair13()
    with suppress(WireError):
        server.receive(damage(client.take_output()))
    assert not server.established


@pytest.mark.parametrize("settings", [{}, {"cipher": "AES128-SHA:ECDHE-ECDSA-AES128-SHA", "versions": ("1.0",)}])
@given(damage=damages(), replaying=st.booleans())
def test_tls12_handshakes_and_replays_survive_damage(settings, damage, replaying):
    context = _context(LabHost("a.test", Server.OPENSSL, **settings), IDENTITY)
    client, tls = Client12("a.test", ["http/1.1"], tickets=True), openssl_server(context)
    if replaying:
        while not client.established:
            client.receive(openssl_answer(tls, client.take_output()))
        client, tls = (
            Replay12(client.session(), "a.test", client.ticket.ticket, by_ticket=True),
            openssl_server(context),
        )
    flight = openssl_answer(tls, client.take_output())
    with suppress(WireError):
        client.receive(damage(flight))
    assert not client.established or (replaying and len(damage(flight)) >= len(flight))


QUERY = make_query("a.test", RdataType.A)


def dns_answer():
    answer = dns.message.make_response(QUERY)
    answer.answer += [dns.rrset.from_text("a.test.", 1, "IN", "CNAME", "b.test.")]
    answer.answer += [dns.rrset.from_text("b.test.", 1, "IN", "A", "192.0.2.1")]
    return answer.to_wire()


HTTPS = make_query("a.test", RdataType.HTTPS)


def https_answer():
    answer = dns.message.make_response(HTTPS)
    answer.answer += [dns.rrset.from_text("a.test.", 1, "IN", "HTTPS", "1 . alpn=h3 ipv4hint=192.0.2.1 ech=AAT+DQAA")]
    return answer.to_wire()


@given(damages())
def test_the_quic_client_survives_any_datagram(damage):
    client = QuicClient("a.test", "h3", None, Offer(), 0)
    [first, *_] = client.take_datagrams(0)
    retry = retry_packet(next(headers_in(first)), b"token")
    with suppress(WireError):
        client.receive(damage(retry), 0)
        client.take_datagrams(0)
    assert client.handshake is None


SYN = tcp.push_segment(tcp.Segment(1, 2, 3, 4, tcp.SYN, tcp.FastOpen(bytes(8))), bytes(4), bytes(4))
PARSERS = {
    "segment": (tcp.pull_segment, SYN),
    "ipv4": (tcp.ipv4_payload, b"\x45" + bytes(19) + SYN),
    "dns": (lambda data: follow(pull_answer(data, QUERY), ("a.test",), RdataType.A), dns_answer()),
    "ticket13": (messages.pull_ticket13, messages.push_ticket13(messages.NewSessionTicket(1, b"t", 2, b"n", 3))),
    "ticket12": (messages.pull_ticket12, bytes.fromhex("04000008 0000012c 0002 abcd")),
    "certificate": (describe, IDENTITY.der),
    "chain": (lambda der: [ROOTS.problem([der, der], "a.test", describe(IDENTITY.der).not_before + 99)], IDENTITY.der),
    "versions": (lambda data: [pull_versions(data, b"id")], b"\x80\0\0\0\0\x02id\0\0\0\0\x01"),
    "quic parameters": (lambda data: describe_parameters(pull_parameters(data)), bytes.fromhex("010480007530 0c00")),
    "https": (
        lambda data: [read_https(r) for r in pull_answer(data, HTTPS).answer if r and (r.rdclass, r.rdtype) == (1, 65)],
        https_answer(),
    ),
    "dot": (lambda data: [DnsStream(Request("a.test", "x")).receive(data)], b"\0\x02ab"),
    "http1": (
        lambda data: [Http1(Request("a.test", "x")).receive(data)],
        b"HTTP/1.1 103 A\r\n\r\nHTTP/1.1 200 B\r\nA: b\r\n\r\n",
    ),
    "http2": (
        lambda data: [Http2(Request("a.test", "x")).receive(data)],
        bytes.fromhex("000000040000000000 00000101050000000188"),
    ),
}
ROOTS = Roots(AUTHORITY.root.pem)


@pytest.mark.parametrize(("parse", "sound"), PARSERS.values(), ids=PARSERS)
@given(damage=damages())
def test_parsers_raise_only_their_own_error(parse, sound, damage):
    assert parse(sound)
    with suppress(WireError):
        parse(damage(sound))


@pytest.mark.parametrize("data", [b"\x16\x03\x03\xff\xff", b"\x16\x03\x03\x00\x04\x02\xff\xff\xff"])
def test_an_absurd_length_is_refused_before_its_bytes_arrive(data):
    with pytest.raises(WireError):
        pair13()[0].receive(data)
