"""A browser's hello at servers that prefer ML-KEM, and the classic one at servers that break on it."""

import asyncio
from dataclasses import replace
from itertools import cycle

import pytest

from tests.support.handlers import healthy, in_turn, serving
from tests.support.isolation import need_program
from tests.support.mechanisms import call, endpoint_of
from tests.support.relay import observing_relay
from tests.support.running import by_host, lab_of, list_entry, zerortt
from zerortt.lab.faults import HANDLERS
from zerortt.lab.hosts import HOSTS, Fault, LabHost, Server
from zerortt.lab.tls13 import Tls13Server
from zerortt.lab.toplist import LARGE_HELLO_HOSTS, NETWORK_HOSTS, STACK_HOSTS
from zerortt.mechanisms import quic, tls13
from zerortt.model import Endpoint, Failure, Status
from zerortt.net.chromium import find_chromium, navigate
from zerortt.net.dialer import Dialer
from zerortt.wire.quic.client import Offer
from zerortt.wire.tls.groups import Hello

ML_KEM = "X25519MLKEM768"
MECHANISMS = {"tcp": tls13, "quic": quic}
PREFER_ML_KEM = [("nginx-current.test", "tcp"), ("caddy-current.test", "tcp"), ("caddy-current.test", "quic")]
KEY = {"ticket_key": "common", "early_data": "on", "versions": ("1.3",)}
OWN_HOSTS = (
    LabHost("classic.test", Server.TLS13, group="X25519", **KEY),
    LabHost("hybrid.test", Server.TLS13, group=ML_KEM, **KEY),
    LabHost("breaks.test", Server.TLS13, large_hello="resets", **KEY),
    # Its flight of 5 kB is within three times two datagrams, and beyond three times one.
    LabHost("amplifies.test", Server.TLS13, quic="on", amplifies=True, covers=tuple(f"n{n}.test" for n in range(300))),
)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    usual = ("nginx.test", "ngtcp2.test", "ngtcp2-p384.test", "black-hole.test", "closed.test", "three-a-second.test")
    current = (Server.CURRENT_NGINX, Server.CURRENT_CADDY)
    hosts = [host for host in (*HOSTS, *NETWORK_HOSTS, *STACK_HOSTS) if host.name in usual or host.server in current]
    with lab_of(tmp_path_factory.mktemp("hellos"), [*hosts, *LARGE_HELLO_HOSTS, *OWN_HOSTS]) as lab:
        yield lab


def at(lab, name):
    list_entry(lab, name)
    return endpoint_of(lab.instances[name])


@pytest.mark.parametrize(("name", "transport"), PREFER_ML_KEM)
def test_a_server_that_prefers_ml_kem_sends_no_hello_retry_request(own, name, transport):
    psk, endpoint = MECHANISMS[transport].PSK, at(own, name)
    first, connections = call(psk.obtain, endpoint)
    again, _ = call(psk.present, endpoint, first.credentials[-1])
    assert (len(connections), again.accepted) == (1, True)
    for facts in (first.facts, again.facts):
        assert (facts.group, facts.hello_retry, facts.classic_hello) == (ML_KEM, False, False)


@pytest.mark.parametrize(
    ("name", "transport", "group", "hello_retry"),
    [
        ("nginx.test", "tcp", "X25519", False),
        ("ngtcp2.test", "quic", "X25519", False),
        ("ngtcp2-p384.test", "quic", "P-384", True),
    ],
)
def test_a_server_without_ml_kem_takes_its_own_group_and_early_data(own, name, transport, group, hello_retry):
    zero_rtt, endpoint = MECHANISMS[transport].ZERO_RTT, at(own, name)
    first, _ = call(zero_rtt.obtain, endpoint)
    assert (first.facts.group, first.facts.hello_retry, first.facts.classic_hello) == (group, hello_retry, False)
    assert call(zero_rtt.present, endpoint, first.credentials[-1])[0].accepted


def test_amplification_is_measured_at_a_server_that_prefers_ml_kem(own):
    facts = call(quic.PSK.obtain, at(own, "caddy-current.test"))[0].facts
    assert facts.unvalidated_bytes > 1088  # the ML-KEM ciphertext
    assert facts.amplification == round(facts.unvalidated_bytes / 2400, 3)


def test_a_small_hello_shows_the_amplification_that_a_large_one_hides(own):
    large = call(quic.PSK.obtain, at(own, "amplifies.test"))[0].facts
    small = call(quic.with_small_hello, at(own, "amplifies.test"), large)[0].facts
    assert large.needs_small_hello
    assert large.amplification < 3 < small.amplification


@pytest.mark.parametrize(("issuer", "other"), [("classic.test", "hybrid.test"), ("hybrid.test", "classic.test")])
def test_early_data_survives_a_pool_whose_servers_prefer_different_groups(own, issuer, other):
    [ticket] = call(tls13.ZERO_RTT.obtain, at(own, issuer))[0].credentials
    outcome, _ = call(tls13.ZERO_RTT.present, replace(at(own, other), name=issuer), ticket)
    assert (outcome.accepted, outcome.facts.hello_retry) == (True, False)


@pytest.mark.parametrize("name", ["classic.test", "hybrid.test", "breaks.test"])
def test_a_ticket_stored_by_release_0_1_is_presented_with_early_data(own, name):
    [ticket] = call(tls13.ZERO_RTT.obtain, at(own, name))[0].credentials
    stored = replace(ticket, state=b"\x13" + ticket.state[1:])  # It begins with the bare cipher suite.
    assert call(tls13.ZERO_RTT.present, at(own, name), stored)[0].accepted


def test_a_token_stored_by_release_0_1_skips_the_retry(own):
    endpoint = at(own, "large-hello-resets.test")
    [token] = call(quic.PSK.connect, endpoint, Offer(hello=Hello.CLASSIC))[0].facts.tokens
    assert call(quic.TOKEN.present, endpoint, replace(token, state=b"\0\0\0\1"))[0].accepted


@pytest.mark.parametrize("transport", MECHANISMS)
@pytest.mark.parametrize("host", LARGE_HELLO_HOSTS, ids=lambda host: host.large_hello)
def test_a_host_that_breaks_on_the_large_hello_gets_the_classic_one(own, host, transport):
    zero_rtt, endpoint = MECHANISMS[transport].ZERO_RTT, at(own, host.name)
    first, connections = call(zero_rtt.obtain, endpoint, timeout=1.5)
    assert (first.failure, first.facts.classic_hello, first.facts.group) == (None, True, "X25519")
    repeats = 6 if (host.large_hello, transport) == ("resets", "tcp") else 2
    assert [bool(connection.failure) for connection in connections] == [True, False, *[True] * repeats, False]
    presented = [(zero_rtt, first.credentials[-1])]
    if transport == "quic":
        presented.append((quic.TOKEN, first.facts.tokens[-1]))
    for mechanism, credential in presented:
        outcome, connections = call(mechanism.present, endpoint, credential)
        assert outcome.accepted
        assert not any(connection.failure for connection in connections)


def test_the_rows_say_which_hello_a_host_took(own, db):
    names = ["large-hello-resets.test", "caddy-current.test"]
    zerortt(
        "scan",
        *(list_entry(own, name) for name in names),
        "--db",
        db,
        "--probes",
        "tls13,quic",
        "--per-address",
        0,
        lab=own,
    )
    for table in ("tls13", "quic"):
        rows = [by_host(db, table)[name] for name in names]
        assert [(row["group"], row["classic_hello"]) for row in rows] == [("X25519", True), (ML_KEM, False)]
        assert {(row["status"], row["hello_retry"], row["resumed"]) for row in rows} == {("ok", False, True)}


def test_a_ticket_reaches_another_host_that_breaks_on_the_large_hello(own):
    [ticket] = call(tls13.PSK.obtain, at(own, "hybrid.test"))[0].credentials
    assert call(tls13.PSK.present, at(own, "breaks.test"), ticket)[0].accepted


def test_a_limit_on_connections_per_second_is_not_blamed_on_the_hello(own):
    endpoint = at(own, "three-a-second.test")

    async def burst(dialer):
        return await asyncio.gather(
            *(tls13.PSK.obtain(Dialer(dialer.network), endpoint) for _ in range(5)), return_exceptions=True
        )

    results, _ = call(burst)
    assert {result.status for result in results if isinstance(result, Failure)} == {Status.RESET}
    assert {result.facts.classic_hello for result in results if not isinstance(result, Failure)} == {False}


def taking_turns(*handlers):
    turns = cycle(handlers)
    return lambda reader, writer: next(turns)(reader, writer)


@pytest.mark.parametrize("order", [in_turn, taking_turns], ids=["once", "every other"])
def test_resets_that_have_another_cause_are_not_blamed_on_the_hello(order):
    with serving(order(HANDLERS[Fault.RESET], healthy(Tls13Server))) as target:
        outcome, _ = call(tls13.PSK.obtain, Endpoint(None, "127.0.0.1", int(target.partition(":")[2])))
    assert (outcome.facts.group, outcome.facts.classic_hello) == (ML_KEM, False)


@pytest.mark.parametrize(
    ("name", "transport", "status"),
    [
        ("closed.test", "tcp", Status.REFUSED),
        ("closed.test", "quic", Status.REFUSED),
        ("black-hole.test", "tcp", Status.TIMEOUT),
    ],
)
def test_a_port_that_never_saw_the_hello_is_tried_once(own, name, transport, status):
    failure, connections = call(MECHANISMS[transport].PSK.obtain, at(own, name), timeout=0.5)
    assert (failure.status, len(connections)) == (status, 1)


def test_silence_on_udp_gets_both_hellos_within_one_timeout(own, monkeypatch):
    waits, handshake = [], quic.QuicDriver.handshake

    def noting(flow, **options):
        waits.append(options["patience_s"])
        return handshake(flow, **options)

    monkeypatch.setattr(quic.QuicDriver, "handshake", noting)
    failure, connections = call(quic.PSK.obtain, at(own, "black-hole.test"), timeout=0.6)
    assert (failure.status, len(connections), sum(waits)) == (Status.TIMEOUT, 2, pytest.approx(0.6))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "transport"), PREFER_ML_KEM)
def test_group_hello_retry_and_round_trips_equal_chromiums(own, name, transport):
    list_entry(own, name)
    instance, chromium = own.instances[name], find_chromium(need_program("chromium"), own.ca_file)
    relayed = endpoint_of(instance, own.allocator.port(instance.address))
    with observing_relay(instance, relayed.port) as by_chromium:
        asyncio.run(navigate(chromium, relayed, "test", 30, quic=transport == "quic"))
    with observing_relay(instance, relayed.port) as by_us:
        facts = call(MECHANISMS[transport].PSK.obtain, relayed, timeout=10)[0].facts
    assert by_us[transport][0].summary == by_chromium[transport][0].summary == (ML_KEM, False, 1)
    assert (facts.group, facts.hello_retry) == (ML_KEM, False)
