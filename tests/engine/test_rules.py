"""The rules of measurement, as a user meets them."""

import hashlib
import signal
import socket
from collections import Counter

import pytest

import zerortt as api
from tests.support.isolation import need_namespace, unavailable
from tests.support.running import by_host, count_rows, export, jsonl, lab_of, list_entry, spawn, wait_until, zerortt
from zerortt.lab.hosts import LabHost, Server


@pytest.fixture
def many(lab, tmp_path):
    """300 names on one healthy server."""
    instance, path = lab.instances["zero-rtt.test"], tmp_path / "many.csv"
    path.write_text("".join(f"{instance.address},n{n}.test,,{instance.port}\n" for n in range(300)))
    return path


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_is_continued_with_every_target_stored_once(lab, db, many, how, status):
    scan = spawn("scan", many, "--db", db, "--probes", "tls", "--per-address", 60, lab=lab)
    wait_until(lambda: count_rows(db))
    assert "incomplete" in zerortt("export", "tls13", "--db", db).stderr
    assert "another process" in zerortt("scan", "--continue", "--db", db, status=2).stderr
    scan.send_signal(how)
    scan.communicate()
    assert scan.returncode == status
    assert count_rows(db) < 300
    zerortt("scan", "--continue", "--db", db, "--per-address", 0)
    for table in ("tls12", "tls13"):
        assert Counter(row["host"] for row in export(db, table)) == {f"n{n}.test": 1 for n in range(300)}
    assert {row["early_data_accepted"] for row in export(db, "tls13")} == {True}
    [run] = export(db, "runs")
    assert run["complete"]
    assert "--per-address changed" in run["notes"][0]
    assert "already complete" in zerortt("scan", "--continue", "--db", db).stderr


def test_continuing_refuses_to_change_what_is_measured(lab, db, many):
    scan = spawn("scan", many, "--db", db, "--probes", "tls13", lab=lab)
    wait_until(lambda: count_rows(db))
    scan.kill()
    scan.communicate()
    assert "--tries" in zerortt("scan", "--continue", "--db", db, "--tries", 5, status=2).stderr
    assert "another list" in zerortt("scan", "other.test", "--continue", "--db", db, status=2).stderr


def test_with_64_descriptors_no_healthy_host_is_blamed(lab, db, many):
    few = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]
    zerortt("scan", many, "--db", db, "--rate", 0, "--per-address", 0, "--probes", "tls", lab=lab, prefix=few)
    assert Counter((row["status"], row["resumed"]) for row in export(db, "tls13")) == {("ok", True): 300}


def test_an_opt_out_wins_over_allow_by_name_alias_and_address(lab, db, tmp_path):
    blocklist = tmp_path / "opt-outs.txt"
    blocklist.write_text(f"Zero-RTT.test.  # by mail\nresumes.cdn.test\n{lab.instances['pool.test'].address}/32\n")
    hosts = [list_entry(lab, name) for name in ("zero-rtt.test", "resumes.test", "pool.test")]
    zerortt("scan", *hosts, "www.zero-rtt.test", "--db", db, "--blocklist", blocklist, lab=lab)
    assert {(row["status"], row["supported"]) for row in export(db, "tls13")} == {("blocked", None)}
    assert export(db, "attempts") == []


def test_loopback_is_refused_unless_allowed(db):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        zerortt("scan", f"127.0.0.1:{port}", f"[::ffff:127.0.0.1]:{port}", "--db", db)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert [row["status"] for row in export(db, "tls13")] == ["blocked"]


def test_both_families_are_separate_targets(lab, db):
    if not lab.instances["zero-rtt.test"].address6:
        unavailable("there is no IPv6 loopback")
    zerortt(
        "scan", list_entry(lab, "zero-rtt.test"), list_entry(lab, "resumes.test"), "--db", db, "--ip", "both", lab=lab
    )
    assert [(row["host"], row["family"], row["status"], row["resumed"]) for row in export(db, "tls13")] == [
        ("zero-rtt.test", 4, "ok", True),
        ("zero-rtt.test", 6, "ok", True),
        ("resumes.test", 4, "ok", True),
        ("resumes.test", 6, "no_address", None),
    ]


def test_www_is_a_fallback_and_is_recorded(tmp_path, db):
    with lab_of(tmp_path, [LabHost("www.shop.test", Server.OPENSSL)]) as lab:
        target = f"shop.test:{lab.instances['www.shop.test'].port}"
        zerortt("scan", target, "--db", db, lab=lab)
        assert by_host(db, "tls13")["shop.test"]["supported"] is None
        zerortt("scan", target, "--db", db, "--www", lab=lab)
    row = by_host(db, "tls13")["shop.test"]
    assert (row["name"], row["resumed"], row["certificate_valid"]) == ("www.shop.test", True, True)


def test_connections_leave_from_the_source_given(lab, db):
    need_namespace()
    zerortt("scan", list_entry(lab, "zero-rtt.test"), "--db", db, "--source", "127.9.9.9", lab=lab)
    assert {attempt["source"] for attempt in export(db, "attempts")} == {"127.9.9.9"}
    assert export(db, "tfo")[0]["data_accepted"] is True


def test_a_dead_resolver_is_our_fault_and_stops_the_run(db):
    done = zerortt("scan", "a.test", "--db", db, "--probes", "tls13", status=3)
    assert "resolver 127.0.0.1" in done.stderr
    assert export(db, "tls13") == []


def test_having_no_route_is_our_fault(db):
    need_namespace()
    zerortt("scan", "2001:db8:ffff::1", "--allow", "2001:db8::/32", "--db", db, status=3)
    assert [row["status"] for row in export(db, "tls12")] == ["local_error"]


def test_a_large_list_needs_a_contact_and_a_dry_run_touches_nothing(db):
    names = "".join(f"n{n}.test\n" for n in range(1001))
    assert "--contact" in zerortt("scan", "-", "--db", db, stdin=names, status=2).stderr
    options = ["--probes", "tls13", "--tries", 0, "--rate", 100, "--format", "jsonl"]
    [cost] = jsonl(zerortt("scan", "-", "--db", db, "--dry-run", *options, stdin=names))
    assert (cost["targets"], cost["connections"], cost["queries"], cost["duration_s"]) == (1001, 1001, 1001, 10)
    assert not db.exists()


def test_no_lab_host_gets_more_connections_than_the_dry_run_says(lab, scanned):
    [cost] = jsonl(zerortt("scan", lab.list_file, "--tries", 4, "--dry-run", "--format", "jsonl"))
    load = Counter(attempt["host"] for attempt in export(scanned, "attempts"))
    assert max(load.values()) <= cost["connections_per_host_at_most"]


def test_a_run_records_its_provenance(lab, scanned):
    [run] = export(scanned, "runs")
    assert run["list_sha256"] == hashlib.sha256(lab.list_file.read_bytes()).hexdigest()
    assert (run["resolver"], run["lab"], run["seed"], run["version"]) == (lab.resolver, True, 0, api.__version__)
    assert (run["options"]["tries"], run["source"]) == (4, "127.0.0.1")
    order = [row["target"] for row in export(scanned, "hosts")]
    assert sorted(order) == list(range(1, len(lab.instances) + 1)) != order
