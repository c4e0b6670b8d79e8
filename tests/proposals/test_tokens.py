"""Each visit is judged by the Retry packets and the tokens on the wire."""

import os
import socket
from dataclasses import replace

import dns.message
import dns.query
import pytest
from aioquic.quic.packet import QuicPacketType

from tests.support.proposals import (
    HERE,
    ROOTS,
    SITE,
    advance_clock,
    dns_handler,
    host_and_identity,
    serve_dns,
    start_ngtcp2,
)
from tests.support.sniffer import datagrams
from zerortt.clients.http3 import Http3
from zerortt.clients.quic import Route
from zerortt.clients.tokens import PRIVATE, Token, TokenPolicy
from zerortt.lab.quic import QuicServer
from zerortt.proposals.codes import QUICTOKEN
from zerortt.proposals.tokens.client import SharingClient
from zerortt.proposals.tokens.issuers import IssuerKey, TokenResolver
from zerortt.proposals.tokens.server import SharingValidator
from zerortt.wire.quic.client import Offer, QuicClient
from zerortt.wire.quic.packets import headers_in

NONE, SKIPS, REFUSED = (False, 1), (True, 0), (True, 1)  # whether a token was shown, and the Retries


@pytest.fixture
def serve(embedded):
    def start(*names, settings=None, **options):
        host, identity = host_and_identity(*names, quic="retry", **settings or {})
        validator = SharingValidator(host, **options)
        return embedded.serve_udp(HERE, 0, QuicServer(host, identity, SITE, validator=validator)), validator

    return start


@pytest.fixture
def visit(sniffer):
    def get(client, name, port, site=None, source=None):
        route = Route((HERE, port))
        if source:
            route.close()
            route.socket = socket.socket(type=socket.SOCK_DGRAM)
            route.socket.bind((source, 0))
            route.socket.connect((HERE, port))
        sniffer.take()
        own = route.socket.getsockname()[1]
        assert len(client.get(name, route, "/1", site=site).bodies[0]) > 0
        packets = sniffer.take(own)
        get.token = next(headers_in(datagrams(packets, to=port)[0])).token
        answers = (header for data in datagrams(packets, of=port) for header in headers_in(data))
        return bool(get.token), sum(header.packet_type == QuicPacketType.RETRY for header in answers)

    return get


def begin_only(port, token=b""):
    """A handshake that is never finished. Gives the kind of the first answer."""
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.settimeout(10)
        sock.sendto(QuicClient("b.test", "h3", None, Offer(token=token), 0).take_datagrams(0)[0], (HERE, port))
        return next(headers_in(sock.recv(2048))).packet_type


def test_the_groups_second_name_skips_retry_and_a_name_outside_the_certificate_gets_no_token(serve, visit):
    key, client = os.urandom(16), SharingClient(ROOTS)
    first, second = (serve("a.test", "b.test", group_key=key)[0] for _ in range(2))
    outside, _ = serve("c.test", group_key=key)
    assert visit(client, "a.test", first) == NONE
    assert visit(client, "c.test", outside) == NONE
    assert visit(client, "b.test", second) == SKIPS
    assert visit(client, "a.test", first) == SKIPS


def test_without_the_parameter_a_token_stays_with_its_name(serve, visit):
    (port, _), client = serve("a.test", "b.test"), SharingClient(ROOTS)
    assert [visit(client, name, port) for name in ("a.test", "b.test", "a.test")] == [NONE, NONE, SKIPS]


def test_a_resolvers_token_is_not_cached_and_lets_the_first_connection_skip_retry(serve, visit, embedded):
    issuer, client = IssuerKey(), SharingClient(ROOTS)
    port, _ = serve("b.test", issuers=[issuer])
    resolver = serve_dns(embedded, TokenResolver(dns_handler(f"b A {HERE}\nc A {HERE}"), {"b.test": issuer}))
    answers = [
        dns.query.udp(dns.message.make_query("b.test", QUICTOKEN), HERE, 10, resolver[1]).answer[0] for _ in "12"
    ]
    assert {answer.ttl for answer in answers} == {0}
    assert answers[0] != answers[1]
    assert client.resolve("b.test", resolver) == client.resolve("c.test", resolver) == HERE
    assert visit(client, "b.test", port) == SKIPS
    assert visit(client, "c.test", serve("c.test")[0]) == NONE


def test_another_connections_token_skips_retry_and_the_servers_own_is_preferred(serve, visit):
    issuer, client = IssuerKey(), SharingClient(ROOTS)
    (neighbour, _), (port, _) = serve("a.test", issues_for={"b.test": issuer}), serve("b.test", issuers=[issuer])
    for is_external in (True, False):
        visit(client, "a.test", neighbour)
        assert visit(client, "b.test", port) == SKIPS
        assert visit.token.startswith(issuer.label) == is_external
    assert visit(Http3(ROOTS), "a.test", neighbour) == NONE  # which would close on a frame that it does not know


@pytest.mark.parametrize("flaw", ["forged", "another client's", "expired", "replayed", "revoked"])
def test_a_bad_token_costs_the_one_retry_that_none_would(serve, visit, monkeypatch, flaw):
    issuer, other = IssuerKey(), IssuerKey()
    port, validator = serve("b.test", issuers=[issuer, other])

    def present(token):
        (client := SharingClient(ROOTS)).tokens.keep(Token(token, lambda _: True, "", ""))
        return visit(client, "b.test", port)

    token = (replace(issuer, key=bytes(16)) if flaw == "forged" else issuer).issue("127.0.0.2" if "'" in flaw else HERE)
    advance_clock(monkeypatch, 61 * (flaw == "expired"))
    if flaw == "replayed":
        assert present(token) == SKIPS
    if flaw == "revoked":
        validator.revoke(issuer)
    assert present(token) == REFUSED
    assert present(other.issue(HERE)) == SKIPS


def test_an_issuer_whose_tokens_finish_no_handshakes_is_revoked(serve):
    issuer = IssuerKey()
    port, _ = serve("b.test", issuers=[issuer], max_unfinished=3)
    answers = [begin_only(port, issuer.issue(HERE)) for _ in range(5)]
    assert answers == [QuicPacketType.INITIAL] * 3 + [QuicPacketType.RETRY] * 2


def test_ngtcp2_ignores_the_offer_and_takes_a_foreign_token_for_none(processes, visit):
    port, client = start_ngtcp2(processes, "b.test", "--validate-addr"), SharingClient(ROOTS)
    client.tokens.keep(Token(IssuerKey(b"\0\0\0\1").issue(HERE), lambda _: True, "", ""))
    assert [visit(client, "b.test", port) for _ in range(2)] == [REFUSED, SKIPS]


@pytest.mark.parametrize(
    ("policy", "third"), [(TokenPolicy(600), SKIPS), (PRIVATE, NONE)], ids=["prolonged", "never prolonged"]
)
def test_a_clients_tokens_expire(serve, visit, monkeypatch, policy, third):
    (port, _), client, found = serve("a.test"), Http3(ROOTS, policy), []
    for seconds in (0, 400, 400, 601):
        advance_clock(monkeypatch, seconds)
        found.append(visit(client, "a.test", port))
    assert found == [NONE, SKIPS, third, NONE]


def test_tokens_from_out_of_band_prolong_no_private_chain(serve, visit, monkeypatch):
    issuer, client, found = IssuerKey(), SharingClient(ROOTS, PRIVATE), []
    port, _ = serve("a.test", issuers=[issuer], issues_for={"a.test": issuer})
    for _ in range(14):
        found.append(visit(client, "a.test", port))
        advance_clock(monkeypatch, 49)
    assert found == [NONE, *[SKIPS] * (600 // 49), NONE]


@pytest.mark.parametrize(("prolongs", "third"), [(True, SKIPS), (False, REFUSED)])
def test_a_server_need_not_prolong_its_tokens(serve, visit, monkeypatch, prolongs, third):
    (port, _), client, found = serve("a.test", settings={"token_s": 600, "prolongs_tokens": prolongs}), Http3(ROOTS), []
    for seconds in (0, 400, 400):
        advance_clock(monkeypatch, seconds)
        found.append(visit(client, "a.test", port))
    assert found == [NONE, SKIPS, third]


def test_a_private_clients_token_stays_within_its_site_and_address(serve, visit):
    (port, _), client = serve("ads.test"), Http3(ROOTS, PRIVATE)
    assert [visit(client, "ads.test", port, site) for site in ("a.test", "b.test", "a.test")] == [NONE, NONE, SKIPS]
    assert visit(client, "ads.test", port, "a.test", source="127.0.0.2") == NONE


def test_retry_comes_only_under_load(serve, visit):
    port, _ = serve("b.test", settings={"retry_from": 2, "token_s": 0})
    assert [visit(Http3(ROOTS), "b.test", port) for _ in range(3)] == [(False, 0)] * 3
    assert [begin_only(port) for _ in range(2)] == [QuicPacketType.INITIAL] * 2
    assert visit(Http3(ROOTS), "b.test", port) == NONE
