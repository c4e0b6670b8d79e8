"""Whatever a peer sends, only WireError comes out."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from OpenSSL import SSL

from tests.fuzz.parsers import IDENTITY, PARSERS, pair13
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.openssl import context_of
from zerortt.lab.quic import retry_packet
from zerortt.wire.buffer import WireError
from zerortt.wire.quic.client import Offer, QuicClient
from zerortt.wire.quic.packets import headers_in
from zerortt.wire.tls.client12 import Client12
from zerortt.wire.tls.codes import Content
from zerortt.wire.tls.replay12 import Replay12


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
            server.send_ticket(0, {})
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
    context = context_of(LabHost("a.test", Server.OPENSSL, **settings), IDENTITY)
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


@given(damages())
def test_the_quic_client_survives_any_datagram(damage):
    client = QuicClient("a.test", "h3", None, Offer(), 0)
    [first, *_] = client.take_datagrams(0)
    retry = retry_packet(next(headers_in(first)), b"token")
    with suppress(WireError):
        client.receive(damage(retry), 0)
        client.take_datagrams(0)
    assert client.handshake is None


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
