"""Every lab host's verdicts equal what its settings imply."""

import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.expected import expected
from tests.support.isolation import need_program, without_privilege
from tests.support.running import NO_ROOTS, by_host, export, list_entry, wait_until, zerortt
from zerortt.lab.hosts import HOSTS, Server

TABLES = ("tfo", "tls12", "tls13", "quic")
each_host = pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.name)


def read(db):
    return {table: by_host(db, table) for table in TABLES}


def assert_as_declared(lab, host, rows, tries):
    list_entry(lab, host.name)
    for table, columns in expected(host, tries=tries, tfo_served=lab.tfo_served).items():
        row = rows[table][host.name]
        if table == "tfo" and sys.platform != "linux":
            assert row["supported"] is None
        else:
            assert {name: row[name] for name in columns} == columns, row


@pytest.fixture(scope="module")
def rows(scanned):
    return read(scanned)


@pytest.fixture(scope="module")
def rows_without_privilege_or_descriptors(lab, tmp_path_factory):
    db = tmp_path_factory.mktemp("plain") / "plain.db"
    prefix = [*without_privilege(), "sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]
    zerortt("scan", lab.list_file, "--db", db, "--timeout", 3, "--per-address", 0, lab=lab, prefix=prefix)
    return read(db)


@each_host
def test_verdicts_follow_from_the_settings(lab, rows, host):
    assert_as_declared(lab, host, rows, tries=4)


@each_host
def test_verdicts_hold_for_an_ordinary_user_with_64_descriptors(lab, rows_without_privilege_or_descriptors, host):
    assert_as_declared(lab, host, rows_without_privilege_or_descriptors, tries=None)
    assert rows_without_privilege_or_descriptors["tfo"][host.name]["method"] != "raw"


def s_client(lab, name, tmp_path, *options, early=False):
    """What OpenSSL's own client says of a second connection."""
    instance, session, request = lab.instances[name], tmp_path / "session", tmp_path / "request"
    session.unlink(missing_ok=True)
    request.write_bytes(f"HEAD / HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n".encode())
    base = [need_program("openssl"), "s_client", "-connect", f"{instance.address}:{instance.port}", "-servername", name]
    base += ["-cipher", "ALL:@SECLEVEL=0", *NO_ROOTS, *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*base, "-sess_out", session], **pipes) as first:
        if "-tls1_3" in options:  # Tickets come after the handshake, and s_client leaves when its input ends.
            with suppress(BrokenPipeError):
                os.write(first.stdin.fileno(), request.read_bytes())
            wait_until(lambda: session.exists() or first.poll() is not None)
        first.communicate(timeout=20)
    if not session.exists():
        return ""
    again = [*base, "-sess_in", session, *(["-early_data", request] if early else [])]
    return subprocess.run(again, stdin=subprocess.DEVNULL, capture_output=True, timeout=20).stdout.decode("latin-1")


@pytest.mark.parametrize(
    "host",
    # Debian's OpenSSL 3.0 knows no ML-KEM, and the pool's answer depends on whose turn it is.
    [
        h
        for h in HOSTS
        if h.versions and h.pool == 1 and h.client_certificate != "required" and "KEM" not in str(h.group)
    ],
    ids=lambda host: host.name,
)
def test_openssl_s_client_agrees(lab, rows, host, tmp_path):
    list_entry(lab, host.name)
    old, new = rows["tls12"][host.name], rows["tls13"][host.name]
    version = {"TLSv1.0": "-tls1", "TLSv1.1": "-tls1_1"}.get(old["version"], "-tls1_2")
    assert ("\nReused," in s_client(lab, host.name, tmp_path, version, "-no_ticket")) == old["session_id_resumed"]
    with_ticket = s_client(lab, host.name, tmp_path, version)
    assert ("\nReused," in with_ticket and "TLS session ticket:" in with_ticket) == old["ticket_resumed"]
    if hint := re.search(r"lifetime hint: (\d+)", with_ticket):
        assert int(hint[1]) == old["ticket_hint_s"]
    options = ["-tls1_3", "-alpn", host.alpn[0], *(["-groups", host.group] if host.group else [])]
    assert ("\nReused," in s_client(lab, host.name, tmp_path, *options)) == new["resumed"]
    early = s_client(lab, host.name, tmp_path, *options, early=True)
    assert ("Early data was accepted" in early) == new["early_data_accepted"]


def test_a_pool_takes_as_many_presentations_as_it_has_servers(rows, rows_without_privilege_or_descriptors):
    for scan in (rows, rows_without_privilege_or_descriptors):
        row = scan["tls12"]["pool.test"]
        assert (row["ticket_presentations"], row["ticket_acceptances"]) == (4, 1)


@pytest.mark.parametrize("name", ["nginx.test", "haproxy.test", "gnutls.test", "resumes.test"])
@pytest.mark.parametrize("table", ["tls12", "tls13"])
def test_a_key_name_opens_every_ticket_of_a_server_with_one_key(lab, scanned, rows, name, table):
    list_entry(lab, name)
    prefixes = {t["prefix"][:32] for t in export(scanned, "tickets") if t["host"] == name and table in t["mechanism"]}
    assert prefixes == {rows[table][name]["key_name"]}


def test_the_tls12_group_is_a_browsers_whatever_the_machines_openssl_prefers(lab, rows):
    list_entry(lab, "caddy.test")  # Go takes X25519 whenever it is offered first.
    assert rows["tls12"]["caddy.test"]["group"] == "X25519"


def test_cache_handles_have_no_key_name(lab, rows):
    list_entry(lab, "nginx-cache.test")
    row = rows["tls13"]["nginx-cache.test"]
    assert (row["ticket_length"], row["ticket_layout"], row["key_name"]) == (32, "handle", None)


def test_go_renews_its_ticket_and_nginx_does_not(lab, rows):
    list_entry(lab, "caddy.test"), list_entry(lab, "nginx.test")
    assert rows["tls12"]["nginx.test"]["ticket_renewed"] is False
    assert rows["tls13"]["caddy.test"]["ticket_renewed"] is True


def test_early_data_draws_a_real_http_answer(lab, rows):
    for name in ("zero-rtt.test", "h2-only.test", "nginx.test", "haproxy.test", "nginx-p384.test"):
        list_entry(lab, name)
        assert rows["tls13"][name]["early_data_http_status"] == 200
    assert rows["tls13"]["nginx-p384.test"]["hello_retry"] is True


def test_each_certificate_is_stored_once_and_says_why_it_is_invalid(scanned, rows):
    certificates = export(scanned, "certificates")
    by_fingerprint = {certificate["fingerprint"]: certificate for certificate in certificates}
    assert len(by_fingerprint) == len(certificates)
    for name, problem in {
        "expired.test": "expired",
        "self-signed.test": "self-signed",
        "other-name.test": "cover",
    }.items():
        assert problem in rows["tls13"][name]["certificate_error"]
        assert rows["tls13"][name]["certificate"] == rows["tls12"][name]["certificate"]
    found = by_fingerprint[rows["tls13"]["other-name.test"]["certificate"]]
    assert (found["names"], found["issuer"]) == (["elsewhere.test"], "CN=zerortt lab CA")


def test_a_faulty_host_gets_few_connections_and_a_blocked_one_none(scanned):
    """TLS 1.2, and TLS 1.3 with either hello. Silence is tried twice in each pass, and a reset three times."""
    attempts, rows = export(scanned, "attempts"), by_host(scanned, "tls13")
    for host in HOSTS:
        mine = [a for a in attempts if a["host"] == host.name and a["mechanism"].startswith("tls")]
        if host.server == Server.FAULT:
            assert len(mine) <= 3 * {"timeout": 4, "reset": 3}.get(rows[host.name]["status"], 1)
    assert not [a for a in attempts if a["host"] == "blocked.test"]


def test_the_database_holds_no_whole_ticket(scanned):
    tickets = export(scanned, "tickets")
    assert tickets
    assert all(len(ticket["prefix"]) // 2 <= ticket["length"] // 2 for ticket in tickets)


def test_tries_0_only_collects(lab, db):
    zerortt(
        "scan", list_entry(lab, "zero-rtt.test"), list_entry(lab, "resumes.test"), "--db", db, "--tries", 0, lab=lab
    )
    assert "present" not in {attempt["verb"] for attempt in export(db, "attempts")}
    row = by_host(db, "tls13")["zero-rtt.test"]
    assert (row["supported"], row["ticket_hint_s"]) == (True, 172800)
    assert (row["resumed"], row["early_data_accepted"], row["key_name"]) == (None, None, None)


def test_gnutls_never_refuses_early_data_for_the_age_that_we_claim(lab, db):
    """Within a millisecond of its ticket, an age that is rounded up exceeds the server's own."""
    options = ["--probes", "tls13", "--tries", 1, "--rounds", 20, "--every", "0.1s", "--timeout", 1, "--single-pass"]
    zerortt("scan", list_entry(lab, "gnutls.test"), *options, "--per-address", 0, "--rate", 0, "--db", db, lab=lab)
    assert {row["early_data_accepted"] for row in export(db, "tls13")} - {None} == {True}
