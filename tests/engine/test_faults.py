"""Whatever goes wrong on our side, every healthy host ends with one row that says so."""

import random
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support.firewall import firewall
from tests.support.isolation import need_program
from tests.support.running import by_host, export, lab_of, listed, spawn, stored, wait_until, zerortt
from zerortt.lab.hosts import HOSTS

pytestmark = pytest.mark.slow

ONE_HANDSHAKE = ["--probes", "tls13", "--tries", 0, "--per-address", 0]
SYN = "tcp flags & (syn | ack) == syn"


def assert_all_healthy(db, farm, table="tls13"):
    rows = Counter((row["host"], row["status"], row["supported"]) for row in export(db, table))
    assert rows == {(name, "ok", True): 1 for name in farm.names}


def said(process, words):
    """Waits for it."""
    return next(line for line in process.stderr if words in line)


def test_twenty_kills_at_random_moments_leave_every_target_once(farm, db):
    moments, counts = random.Random(7), []
    command = ["scan", farm.list_file, "--db", db, "--probes", "tfo,tls", "--per-address", 0, "--continue"]
    for kill in range(20):
        scan = spawn(*command, "--rate", 60, "--workers", 1 + kill % 2, lab=farm)
        if kill % 4:  # The others die while they start.
            before = stored(db, "attempts")
            wait_until(lambda before=before: stored(db, "attempts") > before)
        time.sleep(moments.uniform(0, 1.5))
        scan.kill()
        scan.communicate()
        counts.append(stored(db))
    assert counts == sorted(counts)
    assert counts[-1] < len(farm.names)
    zerortt(*command, "--rate", 0, lab=farm)
    for table in ("tfo", "tls12", "tls13"):
        assert_all_healthy(db, farm, table)
    assert [(row["done"], row["missed"]) for row in export(db, "rounds")] == [(len(farm.names), 0)]


def test_a_full_disk_stops_the_run_which_goes_on_once_there_is_room(farm, tmp_path, db):
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=900k none {disk} && echo && cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([need_program("unshare"), "-m", "sh", "-c", mount], **pipes) as holder:
        assert holder.stdout.readline()
        there = [need_program("nsenter"), "-t", str(holder.pid), "-m"]
        command = ["scan", farm.list_file, "--db", disk / "db", "--probes", "tls", "--per-address", 0, "--continue"]
        error = zerortt(*command, lab=farm, prefix=there, status=3).stderr
        assert "disk is full" in error
        assert "--continue" in error
        subprocess.run([*there, "mount", "-o", "remount,size=50m", disk], check=True)
        zerortt(*command, lab=farm, prefix=there)
        subprocess.run([*there, "cp", disk / "db", db], check=True)
    assert_all_healthy(db, farm)


@pytest.mark.parametrize(
    ("part", "cause", "workers"), [("servers", "network seems down", 2), ("resolver", "resolver seems down", 1)]
)
def test_an_outage_pauses_the_run_and_leaves_no_trace(farm, db, part, cause, workers):
    options = ["--rate", 15, "--timeout", 1, "--workers", workers]
    scan = spawn("scan", farm.list_file, "--db", db, *ONE_HANDSHAKE, *options, lab=farm)
    wait_until(lambda: stored(db) > 10)
    with firewall(f"ip daddr {farm.servers if part == 'servers' else farm.dns.resolver} drop"):
        assert cause in said(scan, "paused")
    warnings = scan.communicate()[1]
    assert scan.returncode == 0, warnings
    assert_all_healthy(db, farm)


def test_a_lasting_outage_stops_the_run_without_storing_dead_hosts(farm, db):
    options = ["--rate", 20, "--timeout", 1, "--outage", 2]
    scan = spawn("scan", farm.list_file, "--db", db, *ONE_HANDSHAKE, *options, lab=farm)
    wait_until(lambda: stored(db) > 10)
    with firewall(f"ip daddr {farm.servers} drop"):
        error = scan.communicate()[1]
    assert scan.returncode == 3
    assert "network seems down" in error.splitlines()[-1]
    assert sum(row["status"] != "ok" for row in export(db, "tls13")) <= 20
    zerortt("scan", "--continue", "--db", db, "--rate", 0)
    assert_all_healthy(db, farm)


def test_a_resolver_that_is_dead_from_the_start_stops_the_run(farm, db):
    options = ["--resolver", "127.0.0.1:9", "--outage", 1]
    error = zerortt("scan", farm.list_file, "--db", db, *ONE_HANDSHAKE, *options, lab=farm, status=3).stderr
    assert "resolver seems down" in error.splitlines()[-1]
    zerortt("scan", "--continue", "--db", db, "--resolver", farm.resolver)
    assert_all_healthy(db, farm)


@pytest.mark.parametrize("source", [[], ["--source", "127.9.9.9"]])
def test_with_sixteen_ports_no_healthy_host_is_blamed(farm, db, source):
    ports = Path("/proc/sys/net/ipv4/ip_local_port_range")
    usual = ports.read_text()
    ports.write_text("20000 20015" if source else "21000 21015")
    try:
        zerortt("scan", farm.list_file, "--db", db, *ONE_HANDSHAKE, "--rate", 0, *source, lab=farm)
    finally:
        ports.write_text(usual)
    assert_all_healthy(db, farm)


def test_a_saturated_firewall_is_noticed_and_slows_the_scan_down(farm, db):
    with firewall(f"ip daddr {farm.servers} {SYN} limit rate over 20/second drop"):
        done = zerortt("scan", farm.list_file, "--db", db, *ONE_HANDSHAKE, "--rate", 60, "--timeout", 2, lab=farm)
    assert "saturated firewall" in done.stderr
    assert_all_healthy(db, farm)


@pytest.mark.parametrize(("options", "status"), [([], "ok"), (["--single-pass"], "timeout")])
def test_a_timeout_gets_a_second_pass_after_all_others(farm, db, options, status):
    with firewall(f"ip daddr {farm.seats['s0.test'].address} {SYN} numgen inc mod 1000 == 0 drop"):
        zerortt("scan", *farm.seats, "--db", db, *ONE_HANDSHAKE, "--timeout", 0.9, *options, lab=farm)
    assert [row["status"] for row in export(db, "tls13") if row["host"] == "s0.test"] == [status]
    latest = max(export(db, "attempts"), key=lambda attempt: attempt["time"])
    assert options or latest["host"] == "s0.test"


def test_our_own_stalls_are_not_the_hosts_timeouts(farm, db):
    options = ["--probes", "tls", "--per-address", 0, "--rate", 200, "--timeout", 1.5, "--single-pass", "--outage", 0]
    scan = spawn("scan", farm.list_file, "--db", db, *options, lab=farm)
    for stall in range(1, 5):
        wait_until(lambda stall=stall: stored(db, "attempts") > 200 * stall)
        scan.send_signal(signal.SIGSTOP)
        time.sleep(2)
        scan.send_signal(signal.SIGCONT)
    scan.communicate()
    assert_all_healthy(db, farm, "tls12")
    assert_all_healthy(db, farm, "tls13")


def test_five_percent_loss_turns_no_true_verdict_false(tmp_path, db):
    names = ("zero-rtt.test", "nginx.test", "haproxy.test", "caddy.test", "ngtcp2-retry.test", "gnutls.test")
    with lab_of(tmp_path, [host for host in HOSTS if host.name in names]) as lab:
        command = ["scan", *(listed(lab, name) for name in names), "--per-address", 0, "--timeout", 5]
        zerortt(*command, "--db", db, lab=lab)
        with firewall("numgen random mod 100 < 5 drop"):
            zerortt(*command, "--db", tmp_path / "lossy.db", "--rounds", 3, "--every", 1, lab=lab)
    found = Counter()
    for table in ("tfo", "tls12", "tls13", "quic"):
        clean = by_host(db, table)
        for row in export(tmp_path / "lossy.db", table):
            found.update((value, column) for column, value in row.items() if clean[row["host"]][column] is True)
    assert [column for value, column in found if value is False] == []
    assert sum(count for (value, _), count in found.items() if value) > 0.7 * found.total()


def test_a_second_pass_that_is_refused_leaves_what_the_first_one_found(farm, db):
    syns = f"ip daddr {farm.seats['s0.test'].address} {SYN}"
    with firewall(f"{syns} numgen inc mod 1000 == 1 drop; {syns} numgen inc mod 1000 > 0 reject with tcp reset"):
        zerortt("scan", "s0.test", "--db", db, "--probes", "tls13", "--tries", 1, "--timeout", 0.9, lab=farm)
    [row] = export(db, "tls13")
    assert (row["status"], row["supported"], row["resumed"]) == ("timeout", True, None)


def test_an_outage_does_not_use_up_a_lifetime_studys_credentials(farm, db):
    options = ["--mechanisms", "tls13-psk", "--delays", 12, "--per-address", 0, "--timeout", 2]
    study = spawn("lifetime", *farm.seats, "--db", db, *options, lab=farm)
    wait_until(lambda: stored(db, "lifetimes") == len(farm.seats))
    with firewall(f"ip daddr {farm.servers} drop"):
        assert "network seems down" in said(study, "paused")
    study.communicate()
    assert [row["accepted_s"] >= 12 for row in export(db, "lifetimes")] == [True] * len(farm.seats)
