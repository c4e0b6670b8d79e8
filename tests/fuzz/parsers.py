"""What reads a peer's bytes, each with a sound input. Only `WireError` may come out."""

import dns.exception
import dns.message
import dns.rrset
from dns.rdatatype import RdataType

from zerortt.lab.certificates import CertificateAuthority
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.quic import retry_packet
from zerortt.lab.tls13 import SealedTickets
from zerortt.proposals.fop.syns import pull_syn, push_syn
from zerortt.proposals.quicsocks import socks
from zerortt.proposals.quicsocks.retry import RetryAnswerer, initial_in
from zerortt.proposals.resolverless.header import pull_records
from zerortt.proposals.turbotls.framing import hello_in
from zerortt.wire import addresses, tcp
from zerortt.wire.buffer import Reader, WireError
from zerortt.wire.certificates import Roots, describe
from zerortt.wire.dns import follow, make_query, pull_answer, read_https
from zerortt.wire.exchange import DnsStream, Http1, Http2, Request
from zerortt.wire.passive.flows import Flows
from zerortt.wire.passive.frames import Packet
from zerortt.wire.quic.client import Offer, QuicClient
from zerortt.wire.quic.packets import describe_parameters, headers_in, pull_parameters
from zerortt.wire.quic.versions import pull_versions
from zerortt.wire.tls import messages
from zerortt.wire.tls.client12 import Client12
from zerortt.wire.tls.client13 import Client13, build_hello
from zerortt.wire.tls.groups import Group, new_share
from zerortt.wire.tls.offers import Offer12
from zerortt.wire.tls.records import MessageReader, push_record
from zerortt.wire.tls.replay12 import Replay12, Session12
from zerortt.wire.tls.server13 import Server13, ServerConfig

HOST = LabHost("a.test", Server.OPENSSL)
AUTHORITY = CertificateAuthority()
IDENTITY = AUTHORITY.identity_of(HOST)


def pair13():
    share = new_share(Group.X25519)
    client = Client13(build_hello("a.test", ["http/1.1"], share, older=True), share)
    return client, Server13(ServerConfig((IDENTITY.der,), IDENTITY.key, SealedTickets(HOST), max_early_data=9), 0)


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


def plain_addresses(data):
    """Whatever the bare codec answers, dnspython must read the same."""
    question = addresses.push_question("a.test", 4)
    if not (found := addresses.answers(data, question) and addresses.pull_addresses(data, question)):
        return None
    try:
        message = dns.message.from_wire(QUERY.to_wire()[:2] + data[2:], continue_on_error=True)
        chain = follow(message, ("a.test",), RdataType.A)
    except (dns.exception.DNSException, WireError) as error:
        raise AssertionError(error) from error
    assert found == (chain.names, [record.address for record in chain.records or ()], message.rcode() != 3)
    return found


def flight(messages_in_clear):
    """What follows the ServerHello, as if it had been decrypted."""
    client, server = pair13()
    server.receive(client.take_output())
    output = server.take_output()
    client.receive(output[: 5 + int.from_bytes(output[3:5])])
    client._check_finished = lambda message: None
    for message in MessageReader().feed(messages_in_clear):
        client._expect(client, message)
    return client.tickets


def sound_flight():
    client, server = pair13()
    server.receive(client.take_output())
    *_, after_hellos = server._transcript.split(client._hello.session_id)
    reader = Reader(after_hellos)
    reader.take(3)
    reader.vector(2)
    return reader.rest() + messages.push_ticket13(messages.NewSessionTicket(1, b"t", 2, b"n", 3))


def replay12():
    hello = Client12("a.test", (), tickets=True).take_output()[5:]
    session = Session12(0x0303, 0xC023, "ECDHE-ECDSA-AES128-SHA256", hello, bytes(48))
    return Replay12(session, "a.test", b"ticket", by_ticket=True)


REFUSAL12 = push_record(22, messages.push_server_hello(messages.ServerHello(bytes(32), b"", 0xC023, {})))
REFUSAL12 += push_record(20, b"\x01")
SYN = tcp.push_segment(tcp.Segment(1, 2, 3, 4, tcp.SYN, tcp.FastOpen(bytes(8))), bytes(4), bytes(4))
INITIAL = QuicClient("a.test", "h3", None, Offer(), 0).take_datagrams(0)[0]
RETRY = retry_packet(initial_in(INITIAL), b"token")


def answered_retry(initial, retry):
    answerer = RetryAnswerer(initial_in(INITIAL))
    return [answerer.from_client(initial), answerer.from_server(retry)]


PARSERS = {
    "fop syn": (lambda data: push_syn(pull_syn(data)), b"\x45" + bytes(19) + SYN),
    "socks": (socks.pull_datagram, socks.push_datagram(("a.test", 443), b"x")),
    "proxied initial": (lambda data: answered_retry(data, RETRY), INITIAL),
    "proxied retry": (lambda data: answered_retry(INITIAL, data), RETRY),
    "dns-record": (lambda data: [pull_records([(b"dns-record", data)])], b"hostname=a.test; AAAA=::1; AAAA_TTL=9"),
    "turbotls hello": (lambda data: [hello_in(data)], pair13()[0].take_output()),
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
    "addresses": (plain_addresses, dns_answer()),
    "client hello": (lambda data: [pair13()[1].receive(data)], pair13()[0].take_output()),
    "server flight": (flight, sound_flight()),
    "replay": (lambda data: [replay12().receive(data)], REFUSAL12),
    "quic headers": (lambda data: list(headers_in(data)), INITIAL),
    "offer": (lambda data: [Offer12("a.test", [0xC023]).receive(data)], REFUSAL12),
    "overheard udp": (
        lambda data: [list(Flows().feed(Packet(17, bytes(4), bytes(4), bytes(8) + data, True), 0))],
        b"\xa0\x01\x00\x14CHLO\x01\0\0\0STK\0\x04\0\0\0abcd",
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
