"""The TLS 1.3 client, given the RFC's random values, must write the RFC's bytes."""

import configparser
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, x25519

from tests.support.data import shared
from zerortt.wire.buffer import Reader
from zerortt.wire.tls import groups, messages
from zerortt.wire.tls.client13 import Client13, Resumption
from zerortt.wire.tls.codes import Content, Extension, Message
from zerortt.wire.tls.keys13 import Protection


def trace(name):
    parser = configparser.ConfigParser()
    parser.optionxform = str
    parser.read(shared("captures/vectors/rfc8448_botan_transcripts.vec"))
    return {key: bytes.fromhex(value) for key, value in parser[name].items() if key != "CurrentTimestamp"}


def start(vector, key_at=32, **options):
    hello = messages.pull_client_hello(vector["Record_ClientHello_1"][5:])
    computed = (Extension.PRE_SHARED_KEY, Extension.PADDING)
    hello = replace(hello, extensions={k: v for k, v in hello.extensions.items() if k not in computed})
    key = x25519.X25519PrivateKey.from_private_bytes(vector["Client_RNG_Pool"][key_at : key_at + 32])
    client = Client13(hello, groups.x25519_share(key), **options)
    assert client.take_output() == vector["Record_ClientHello_1"] + vector.get("Record_Client_EarlyAppData", b"")
    return client


def finish(client, vector, step=10_000):
    flight = vector["Record_ServerHello"] + vector["Record_ServerHandshakeMessages"]
    for at in range(0, len(flight), step):
        client.receive(flight[at : at + step])
    assert client.established
    return client.take_output()


def assert_data_and_close(client, vector):
    if "Client_AppData" in vector:
        client.send(vector["Client_AppData"])
        assert client.take_output() == vector["Record_Client_AppData"]
        client.receive(vector["Record_Server_AppData"])
        assert client.take_data() == vector["Server_AppData"]
    client.close()
    assert client.take_output() == vector["Record_Client_CloseNotify"]
    client.receive(vector["Record_Server_CloseNotify"])
    assert client.peer_closed


@pytest.mark.parametrize("step", [1, 7, 10_000])
def test_simple_handshake_however_the_bytes_arrive(step):
    vector = trace("Simple_1RTT_Handshake")
    client = start(vector)
    assert finish(client, vector, step) == vector["Record_ClientFinished"]
    assert client.signature_valid
    client.receive(vector["Record_NewSessionTicket"])
    [(ticket, _)] = client.tickets
    assert (ticket.ticket, ticket.hint_s, ticket.max_early_data) == (vector["SessionTicket"], 30, 1024)
    assert_data_and_close(client, vector)


def test_resumption_with_early_data():
    first, vector = trace("Simple_1RTT_Handshake"), trace("Resumed_0RTT_Handshake")
    client = start(first)
    finish(client, first)
    client.receive(first["Record_NewSessionTicket"])
    [(ticket, session)] = client.tickets
    client = start(vector, resumption=Resumption(ticket.ticket, session, 6, vector["Client_EarlyAppData"]))
    # The file's encrypted server flight lacks the empty server_name extension that the RFC's has, while its
    # Finished messages are the RFC's. Put the extension back; the server's Finished then proves the result.
    client.receive(vector["Record_ServerHello"])
    found = messages.pull_extensions(Reader(vector["Message_EncryptedExtensions"][4:]))
    early_data = {Extension.EARLY_DATA: found.pop(Extension.EARLY_DATA)}
    restored = messages.push_extensions(found | {Extension.SERVER_NAME: b""} | early_data)
    flight = messages.push_message(Message.ENCRYPTED_EXTENSIONS, restored) + vector["Message_Server_Finished"]
    client.receive(Protection(client.suite, client._reading.secret).seal(Content.HANDSHAKE, flight))
    assert client.take_output() == vector["Record_ClientFinished"]
    assert client.resumed
    assert client.early_data_accepted
    assert_data_and_close(client, vector)


def test_hello_retry_request():
    vector = trace("HelloRetryRequest_Handshake")
    key = ec.derive_private_key(int.from_bytes(vector["Client_RNG_Pool"][64:96]), ec.SECP256R1())
    client = start(vector, make_share=lambda group: groups.curve_share(group, key))
    client.receive(vector["Record_HelloRetryRequest"])
    assert client.take_output() == vector["Record_ClientHello_2"]
    assert finish(client, vector) == vector["Record_ClientFinished"]
    assert_data_and_close(client, vector)


def test_middlebox_compatibility_mode():
    vector = trace("Middlebox_Compatibility_Mode")
    client = start(vector, key_at=64)
    assert finish(client, vector) == vector["Record_ClientFinished"]
    assert_data_and_close(client, vector)


def test_certificate_request_is_noticed_and_the_server_still_verified():
    vector = trace("Client_Authentication_Handshake")
    client = start(vector)
    finish(client, vector)
    assert client.certificate_requested
    assert client.signature_valid
