"""The timing of real hosts, by the scanner and by a browser."""

from collections import Counter

import pytest

import zerortt as api
from tests.support.isolation import need_program
from tests.support.running import export, lab_of, list_entry, zerortt
from tests.support.workers import assert_paced, times
from zerortt.lab.hosts import LabHost, Server
from zerortt.options.studies import ScanOptions
from zerortt.scanners.scan import Scan


def test_the_probe_repeats_each_protocol_that_the_host_speaks(in_lab, db):
    hosts = [list_entry(in_lab, name) for name in ("caddy.test", "nginx-tls12.test", "ngtcp2-retry.test")]
    api.scan(hosts, db=db, probes="timing", repeats=4, per_address=0)
    rows = export(db, "timing")
    spoken = Counter((row["host"], row["protocol"]) for row in rows if row["supported"])
    assert spoken == {
        **{("caddy.test", protocol): 4 for protocol in ("tls12", "tls13", "quic")},
        ("nginx-tls12.test", "tls12"): 4,
        ("ngtcp2-retry.test", "quic"): 4,
    }
    assert len(rows) == spoken.total() + 4
    timed = [row for row in rows if row["supported"] and "too busy" not in (row["detail"] or "")]
    assert all(0 < row["connect_ms"] < row["first_byte_ms"] for row in timed)
    assert {row["host"] for row in timed if row["retry"]} == {"ngtcp2-retry.test"}
    assert api.exhibit("gaminara-fig-4.7", db).table["samples"].sum() == len(timed)
    assert api.exhibit("gaminara-fig-4.8", db).figure


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_each_worker_times_one_host_at_a_time_within_the_rate(tmp_path, db, workers):
    """The four names have one address, so the workers share its limit."""
    with lab_of(tmp_path, [LabHost("a.test", Server.NGINX, also=("b.test", "c.test", "d.test"))]) as own:
        list_entry(own, "a.test")
        options = ["--probes", "timing", "--repeats", 3, "--per-address", 20, "--workers", workers, "--single-pass"]
        zerortt("scan", own.list_file, "--db", db, *options, lab=own)
    spoken = Counter((row["host"], row["protocol"]) for row in export(db, "timing") if row["supported"])
    assert spoken == {(f"{name}.test", protocol): 3 for name in "abcd" for protocol in ("tls12", "tls13")}
    attempts = [row for row in export(db, "attempts") if row["verb"] == "query"]
    visits = [times(row for row in attempts if row["host"] == f"{name}.test") for name in "abcd"]
    assert max(sum(other[0] <= visit[0] <= other[-1] for other in visits) for visit in visits) == workers
    assert_paced(attempts, 20)


@pytest.mark.parametrize(("cores", "hosts", "workers"), [(1, 9, 1), (2, 9000, 1), (4, 9, 3), (64, 9000, 4), (64, 2, 2)])
def test_by_default_timing_leaves_a_core_free_and_takes_at_most_four(cores, hosts, workers):
    assert Scan(ScanOptions.of({"probes": "timing"})).default_workers(cores, hosts) == workers


def test_a_browser_is_timed_with_quic_on_and_off(lab, db):
    need_program("chromium")
    hosts = [list_entry(lab, name) for name in ("caddy.test", "nginx.test")]
    done = zerortt("crawl", *hosts, "--timing", "--repeats", 2, "--db", db, lab=lab)
    assert "cannot pass the proxy" in done.stderr
    rows = export(db, "navigations")
    assert Counter((row["host"], row["quic"], row["protocol"]) for row in rows) == {
        ("caddy.test", True, "h3"): 2,
        ("caddy.test", False, "h2"): 2,
        ("nginx.test", False, "http/1.1"): 2,
        ("nginx.test", True, None): 1,
    }
    good = [row for row in rows if row["status"] == "ok"]
    assert all(row["connect_end_ms"] <= row["response_start_ms"] <= row["response_end_ms"] for row in good)
    assert sum(attempt["verb"] == "load" for attempt in export(db, "attempts")) == len(rows)
    assert all(api.exhibit(f"gaminara-fig-4.{number}", db).figure for number in (2, 3, 4))
    sizes = api.exhibit("gaminara-tab-4.1", db).table.set_index("host")
    assert sizes[["loads", "median_kb"]].T.to_dict("list") == {"caddy.test": [4, 0], "nginx.test": [2, 0]}  # no body


def test_without_the_proxy_the_browser_still_reaches_only_the_named_host(db):
    need_program("chromium")
    with_redirect = [LabHost("a.test", Server.TLS13, redirect="b.test"), LabHost("b.test", Server.TLS13)]
    with lab_of(db.parent / "lab", with_redirect) as own:
        zerortt("crawl", list_entry(own, "a.test"), "--timing", "--repeats", 1, "--db", db, lab=own)
    assert [row["status"] for row in export(db, "navigations") if not row["quic"]] == ["blocked"]


def test_browser_timing_is_for_a_few_hosts(lab, db):
    need_program("chromium")
    assert "at most 10" in zerortt("crawl", lab.list_file, "--timing", "--db", db, lab=lab, status=2).stderr
