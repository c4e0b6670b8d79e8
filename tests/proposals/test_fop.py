import socket
from contextlib import closing
from dataclasses import replace

import pytest
from scapy.layers.inet import IP, TCP
from scapy.utils import wrpcap

import zerortt as api
from tests.support.isolation import need_namespace, need_program
from tests.support.proposals import HERE, SITE, advance_clock, host_and_identity, https, serve_tcp
from tests.support.sniffer import syns
from zerortt.clients.stream import tcp_socket
from zerortt.lab.embedded import EmbeddedServers
from zerortt.lab.tls13 import Tls13Server
from zerortt.proposals.fop.client import FopClient
from zerortt.proposals.fop.queue import NO_COOKIE
from zerortt.proposals.fop.server import CookieIssuer, FopServer
from zerortt.proposals.fop.syns import pull_syn, push_syn

NAME, OTHER = "fop.test", "127.0.0.2"


@pytest.fixture
def port():
    need_namespace()
    need_program("iptables")
    server = FopServer(*host_and_identity(NAME, "alias.test"), SITE, CookieIssuer(b"secret", 60))
    with closing(server), closing(EmbeddedServers()) as embedded:
        yield server.listen(embedded, [HERE, OTHER])


@pytest.fixture
def client(port):
    with closing(FopClient(https(), lifetime_s=100)) as opened:
        yield opened


def syn_bytes_acknowledged(packets):
    [syn, _from_the_gate], [answer] = syns(packets), syns(packets, "SA")
    assert not [option for option in answer.options if option[0] in ("TFO", 34)]
    return (answer.ack - syn.seq - 1) % 2**32


def test_a_revisit_has_its_request_taken_from_the_syn_even_at_another_address(client, port, sniffer):
    assert not client.get(NAME, (HERE, port), "/").resumed
    assert not len(syns(sniffer.take(port))[0].payload)
    for address in (HERE, OTHER, HERE):
        reply, packets = client.get(NAME, (address, port), "/again"), sniffer.take(port)
        assert (reply.body, reply.early_data_accepted) == (b"/again", True)
        assert syn_bytes_acknowledged(packets) == len(syns(packets)[0].payload) > 500


@pytest.mark.parametrize("flaw", ["replayed", "forged", "another server's", "another client's", "expired"])
def test_a_bad_cookie_falls_back_to_a_plain_handshake(client, port, sniffer, monkeypatch, flaw):
    client.get(NAME, (HERE, port), "/")
    spent = client.credentials[NAME, ""].cookie
    client.get(NAME, (HERE, port), "/")
    held = client.credentials[NAME, ""]
    cookie = {
        "replayed": spent,
        "forged": bytes([held.cookie[0] ^ 1]) + held.cookie[1:],
        "another server's": CookieIssuer(b"other", 60).issue(HERE),
        "another client's": CookieIssuer(b"secret", 60).issue(OTHER),
        "expired": held.cookie,
    }[flaw]
    advance_clock(monkeypatch, 62 * (flaw == "expired"))
    client.credentials[NAME, ""] = replace(held, cookie=cookie, expires_at=float("inf"))
    sniffer.take()
    reply, packets = client.get(NAME, (HERE, port), "/still"), sniffer.take(port)
    assert cookie in bytes(syns(packets)[0])[:60]
    assert syn_bytes_acknowledged(packets) == 0
    assert (reply.body, reply.syn_data_accepted) == (b"/still", False)


def test_no_way_leads_round_the_gate(port, sniffer):
    sock = tcp_socket(OTHER, 10)
    sock.setsockopt(socket.IPPROTO_TCP, NO_COOKIE, 1)
    assert https().get(NAME, (OTHER, port), "/", sock=sock, fast_open=True).status == 200
    packets = sniffer.take(port)
    assert len(syns(packets)[0].payload) > 0
    assert syn_bytes_acknowledged(packets) == 0


def test_a_cookie_stays_with_its_name_and_context_and_a_chain_ends(client, port, monkeypatch):
    def is_linked(name=NAME, context="news.test"):
        reply = client.get(name, (HERE, port), "/", context)
        return reply.resumed or reply.syn_data_accepted

    assert [is_linked(), is_linked(context="shop.test"), is_linked("alias.test"), is_linked()] == [0, 0, 0, 1]
    for seconds, linked in ((45, True), (45, True), (15, False), (61, False)):
        advance_clock(monkeypatch, seconds)
        assert is_linked() == linked


def test_an_observer_links_the_tfo_trace_and_not_this_one(client, port, embedded, sniffer, tmp_path):
    plain, ticket = serve_tcp(embedded, Tls13Server(*host_and_identity(NAME), SITE), "127.0.0.77"), None
    for _ in range(4):
        reply = https().get(NAME, plain, "/", ticket=ticket, fast_open=True)
        ticket, private = reply.tickets[0], client.get(NAME, (HERE, port), "/")
    assert reply.syn_data_accepted
    assert private.syn_data_accepted
    packets, found = sniffer.take(port, plain[1]), {}
    for name, own in (("tfo", plain[1]), ("fop", port)):
        wrpcap(str(path := tmp_path / name), [p for p in packets if own in (p[TCP].sport, p[TCP].dport)])
        found[name] = api.import_capture(path, db=tmp_path / f"{name}.db")
    assert found["tfo"].links[["mechanism", "connections"]].to_numpy().tolist() == [["tfo", 4]]
    assert found["fop"].links.empty
    assert (found["fop"].sightings.mechanism == "tfo").sum() == 3


def test_a_rewritten_syn_has_scapys_lengths_and_checksums():
    options = [("MSS", 1460), ("SAckOK", b""), ("Timestamp", (1, 0)), ("NOP", None), ("WScale", 7)]
    before = IP(src="192.0.2.1", dst="192.0.2.2") / TCP(flags="S", options=options) / b"odd"
    after = IP(ours := push_syn(replace(pull_syn(bytes(before)), cookie=bytes(range(16)))))
    del after.len, after.chksum, after[TCP].chksum
    assert bytes(after) == ours
    assert (pull_syn(ours).cookie, pull_syn(ours).data, after[TCP].dataofs) == (bytes(range(16)), b"odd", 15)
