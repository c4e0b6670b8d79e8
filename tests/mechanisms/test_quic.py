"""QUIC against ngtcp2, Caddy and the embedded server. test_verdicts.py checks each host against its settings."""

import base64
import re
import select
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest
from aioquic.buffer import Buffer, encode_uint_var
from aioquic.quic.crypto import CryptoError, CryptoPair
from aioquic.quic.packet import pull_quic_header

import zerortt as api
from tests.support.isolation import need_namespace, need_program
from tests.support.running import by_host, export, lab_of, list_entry, zerortt
from zerortt.engine.context import build_context
from zerortt.lab.hosts import LabHost, Server
from zerortt.mechanisms.quic import NO_LONGER_RETRIES, PSK, ZERO_RTT
from zerortt.model import Endpoint, Failure
from zerortt.net.dialer import Dialer
from zerortt.net.loop import run_blocking
from zerortt.options.base import NetworkOptions
from zerortt.wire.quic.packets import headers_in


@pytest.fixture(scope="module")
def rows(lab, tmp_path_factory):
    db = tmp_path_factory.mktemp("quic") / "quic.db"
    hosts = [f"{name}:{instance.port}" for name, instance in lab.instances.items() if instance.host.quic != "off"]
    sources = ["--source", "127.0.0.1,127.0.0.2"] if lab.allocator.many_addresses else []
    zerortt("scan", *hosts, "--db", db, "--probes", "quic", "--per-address", 0, *sources, lab=lab)
    return by_host(db, "quic")


def with_token(datagram, token):
    """Put a token into an Initial packet that has none. Debian's gtlsclient saves tokens but cannot read them."""
    buffer = Buffer(data=datagram)
    if not token or datagram[0] >> 4 != 0xC or (header := pull_quic_header(buffer, 18)).token:
        return datagram
    client, server, start = CryptoPair(), CryptoPair(), buffer.tell()
    client.setup_initial(header.destination_cid, True, header.version)
    server.setup_initial(header.destination_cid, False, header.version)
    try:
        plain, payload, number = server.decrypt_packet(datagram[: header.packet_length], start, 0)
    except CryptoError:
        return datagram  # a later Initial, under the first one's keys
    at = 7 + len(header.destination_cid) + len(header.source_cid)
    plain = plain[:at] + encode_uint_var(len(token)) + token + plain[at + 1 :]
    return client.encrypt_packet(plain, payload, number) + datagram[header.packet_length :]


@pytest.mark.parametrize(
    "name", ["ngtcp2.test", "ngtcp2-retry.test", "caddy.test", "zero-rtt.test", "no-ticket.test", "early-declined.test"]
)
def test_gtlsclient_agrees(lab, rows, tmp_path, name):
    list_entry(lab, name)
    instance, row, saved = lab.instances[name], rows[name], tmp_path / "token"
    files = [f"--{kind}-file={tmp_path / kind}" for kind in ("session", "tp", "token")]

    def connect(token):
        with relay(instance, rewrite=lambda datagram: with_token(datagram, token)) as (target, _):
            where = [instance.address, target.partition(":")[2], f"https://{name}/"]
            command = [need_program("gtlsclient"), "--no-quic-dump", "--timeout=1s", *files, *where]
            return subprocess.run(command, capture_output=True, timeout=30).stderr.decode("latin-1")

    first = connect(b"")
    second = connect(base64.b64decode("".join(saved.read_text().splitlines()[1:-1])) if saved.exists() else b"")
    assert ("[:status: 200]" in first and "[:status: 200]" in second) == row["supported"]
    assert ("type=Retry" in first) == row["retry"]
    tokens = re.findall(r"rx .* NEW_TOKEN\(0x07\) .* len=(\d+)", first)
    assert (bool(tokens), int(tokens[0]) if tokens else None) == (row["new_token"], row["token_length"])
    assert ("type=Retry" not in second if row["retry"] else None) == row["token_skips_retry"]
    assert ("0RTT STREAM" in second and "Early data was rejected" not in second) == row["early_data_accepted"]
    for parameter in ("initial_max_data", "initial_max_streams_bidi", "max_idle_timeout"):
        assert f"remote transport_parameters {parameter}={row['transport_parameters'][parameter]}\n" in first


@pytest.mark.parametrize(
    ("name", "bound"),
    [("ngtcp2-retry.test", True), ("zero-rtt.test", True), ("single-use.test", False), ("ngtcp2.test", None)],
)
def test_a_second_source_shows_whether_a_token_is_bound_to_the_address(lab, rows, name, bound):
    need_namespace()
    list_entry(lab, name)
    assert rows[name]["token_address_bound"] == bound


def test_a_server_that_sends_retry_once_per_address_leaves_only_the_token_unknown(tmp_path, db):
    with lab_of(tmp_path, [LabHost("once.test", Server.TLS13, early_data="on", quic="on", retries_once=True)]) as own:
        zerortt("scan", own.list_file, "--db", db, "--probes", "quic", "--per-address", 0, lab=own)
    [row] = export(db, "quic")
    assert (row["status"], row["token_skips_retry"], row["detail"]) == ("ok", None, NO_LONGER_RETRIES)
    assert [row[name] for name in ("retry", "new_token", "resumed", "early_data_accepted")] == [True] * 4


def test_a_hint_above_seven_days_is_reported_as_sent(rows):
    assert rows["single-use.test"]["ticket_hint_s"] == 864000


@contextmanager
def relay(instance, drop=lambda number: False, rewrite=bytes, drop_ours=0, swap_ours=False, split=lambda data: [data]):
    """Forwards UDP from a port of its own, loses the chosen answers, and notes the first client's datagram sizes."""
    front, backs, sizes, running = socket.socket(type=socket.SOCK_DGRAM), {}, [], [True]
    front.bind((instance.address, 0))

    def forward():
        answers, ours, held = 0, 0, {}
        while running:
            for sock in select.select([front, *backs.values()], [], [], 0.05)[0]:
                data, peer = sock.recvfrom(65536)
                client = peer if sock is front else next(key for key, back in backs.items() if back is sock)
                if client not in backs:
                    backs[client] = socket.socket(type=socket.SOCK_DGRAM)
                if client == next(iter(backs)):
                    sizes.append(len(data) if sock is front else -len(data))
                if sock is front and (ours := ours + 1) == drop_ours:
                    continue
                if sock is front and swap_ours and client not in held:
                    held[client] = [data]
                elif sock is front:
                    for datagram in (data, *held.get(client, ())):
                        backs[client].sendto(rewrite(datagram), (instance.address, instance.port))
                    held[client] = []
                elif not drop(answers := answers + 1):
                    for part in split(data):
                        front.sendto(part, client)

    thread = threading.Thread(target=forward)
    thread.start()
    try:
        yield f"{instance.host.name}:{front.getsockname()[1]}", sizes
    finally:
        running.clear()
        thread.join()
        for sock in (front, *backs.values()):
            sock.close()


@pytest.mark.parametrize("lost", range(1, 9))
def test_a_lost_datagram_turns_no_verdict_false(in_lab, db, lost):
    list_entry(in_lab, "ngtcp2-retry.test")
    with relay(in_lab.instances["ngtcp2-retry.test"], lambda number: number == lost) as (target, _):
        api.scan(target, db=db, probes="quic", per_address=0)
    [row] = export(db, "quic")
    assert [row[name] for name in ("new_token", "token_skips_retry", "resumed", "early_data_accepted")] == [True] * 4


@pytest.mark.parametrize("name", ["ngtcp2.test", "ngtcp2-retry.test", "caddy.test"])
@pytest.mark.parametrize("mishap", [{"drop_ours": 1}, {"drop_ours": 2}, {"swap_ours": True}], ids=str)
def test_half_a_hello_changes_no_verdict_about_retry(in_lab, db, name, mishap):
    list_entry(in_lab, name)
    with relay(in_lab.instances[name], **mishap) as (target, _):
        api.scan(target, db=db, probes="quic", per_address=0)
    [row], retries = export(db, "quic"), in_lab.instances[name].host.quic == "retry"
    assert (row["status"], row["retry"], row["token_skips_retry"]) == ("ok", retries, retries or None)
    # Where our first flight was repeated, only a hello of one datagram can measure it.
    assert row["amplification"] is None or row["amplification"] in [
        round(row["unvalidated_bytes"] / sent, 3) for sent in (1200, 2400)
    ]


def packet_by_packet(datagram):
    for header in headers_in(datagram):
        yield datagram[: header.packet_length]
        datagram = datagram[header.packet_length :]


@pytest.mark.parametrize("split", [lambda datagram: [datagram], packet_by_packet], ids=["coalesced", "apart"])
def test_amplification_is_what_passed_before_our_address_was_proved(in_lab, db, split):
    list_entry(in_lab, "ngtcp2.test")
    with relay(in_lab.instances["ngtcp2.test"], split=split) as (target, sizes):
        api.scan(target, db=db, probes="quic", tries=0)
    [row] = export(db, "quic")
    # The relay saw our hello's two datagrams, the server's flight, and then our first reply.
    reply = [at for at, size in enumerate(sizes) if size > 0][2]
    hello, flight = (sum(abs(size) for size in sizes[:reply] if (size > 0) == ours) for ours in (True, False))
    assert (row["unvalidated_bytes"], row["amplification"]) == (flight, round(flight / hello, 3))
    assert row["unvalidated_bytes"] >= 1200  # RFC 9000, 14.1


def test_amplification_is_null_if_the_flight_needs_a_reply_first(in_lab, rows):
    list_entry(in_lab, "ngtcp2-p384.test")
    row = rows["ngtcp2-p384.test"]
    assert (row["supported"], row["amplification"], row["unvalidated_bytes"]) == (True, None, None)


def test_a_ticket_is_presented_past_its_hint_and_under_another_name_but_never_with_early_data_there(in_lab):
    network, instance = build_context(NetworkOptions()).network, in_lab.instances["zero-rtt.test"]
    own = Endpoint("zero-rtt.test", instance.address, instance.port)
    [ticket] = run_blocking(lambda: PSK.obtain(Dialer(network), own)).credentials
    old, other = replace(ticket, issued_at=time.time() - 30 * 86400), replace(own, name="other.test")
    outcome = run_blocking(lambda: PSK.present(Dialer(network), other, old))
    assert (outcome.accepted, outcome.facts.answers) == (True, ())
    with pytest.raises(Failure, match="another host's name"):
        run_blocking(lambda: ZERO_RTT.present(Dialer(network), other, ticket))


def test_no_ticket_is_not_established_while_the_request_is_unanswered(in_lab, db, monkeypatch):
    monkeypatch.setattr("zerortt.lab.quic._Session._answer", lambda *_: None)
    api.scan(list_entry(in_lab, "no-ticket.test"), db=db, probes="quic", per_address=0, timeout=3, single_pass=True)
    [row] = export(db, "quic")
    assert (row["supported"], row["resumed"], row["status"]) == (True, None, "timeout")
