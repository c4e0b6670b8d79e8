"""Faults of the machine that runs a study: lost files, signals, and a new public address."""

import signal
from collections import Counter

import pytest

from tests.support.campaigns import aged_presentations, campaign
from tests.support.firewall import firewall
from tests.support.isolation import need_namespace
from tests.support.running import count_rows, export, lab_of, list_entry, spawn, wait_until, zerortt
from zerortt.lab.hosts import Fault, LabHost, Server

TLS = ["tls12-id", "tls12-ticket", "tls13-psk"]
NAMES = tuple(f"n{number}.test" for number in range(1, 12))
BOUND = [LabHost(f"bound{n}.test", Server.TLS13, ("1.3",), False, tfo=True, quic="retry") for n in range(3)]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    hosts = [LabHost("n0.test", Server.OPENSSL, hint_s=600, also=NAMES), *BOUND]
    hosts.append(LabHost("silent.test", Server.FAULT, fault=Fault.SILENT))
    with lab_of(tmp_path_factory.mktemp("lab"), hosts) as lab:
        yield lab


@pytest.mark.parametrize("loss", ["missing", "empty", "another campaign's"])
def test_a_lifetime_campaign_waits_for_its_credential_file(servers, tmp_path, db, loss):
    settings = {
        "study": "lifetime",
        "lists": [list_entry(servers, "n0.test")],
        "mechanisms": ["tls13-psk"],
        "delays": [3],
    }
    zerortt("run", path := campaign(tmp_path, **settings), lab=servers)
    file = tmp_path / "test.db-credentials"
    kept = file.rename(tmp_path / "kept")
    if loss == "empty":
        file.touch()
    elif loss != "missing":
        zerortt("run", campaign(tmp_path, **settings, name="other"), lab=servers)
        campaign(tmp_path, **settings)
    assert str(file) in zerortt("run", path, "--follow", lab=servers, status=2).stderr
    assert not export(db, "runs", "1")[0]["complete"]
    kept.replace(file)
    zerortt("run", path, "--follow", lab=servers)
    assert [row["accepted_s"] >= 3 for row in export(db, "lifetimes", "1")] == [True]


def test_a_credential_file_that_goes_in_mid_run_stops_it(servers, tmp_path, db):
    study = spawn(
        "lifetime",
        list_entry(servers, "n0.test"),
        "--mechanisms",
        "tls13-psk",
        "--delays",
        3,
        "--db",
        db,
        "--per-address",
        0,
        lab=servers,
    )
    wait_until(lambda: count_rows(db, "lifetimes"))
    kept = (tmp_path / "test.db-credentials").rename(tmp_path / "kept")
    assert "test.db-credentials" in study.communicate()[1]
    kept.replace(tmp_path / "test.db-credentials")
    zerortt("lifetime", "--continue", "--db", db, lab=servers)
    assert [row["accepted"] for row in aged_presentations(db)] == [True]


def test_a_rotation_says_that_its_tickets_are_gone_and_keeps_its_rounds(servers, tmp_path, db):
    path = campaign(tmp_path, study="rotation", lists=[list_entry(servers, "n0.test")], rounds=2, every="4s")
    zerortt("run", path, lab=servers)
    (tmp_path / "test.db-credentials").unlink()
    assert "test.db-credentials" in zerortt("run", path, "--follow", lab=servers).stderr
    assert {row["rounds_seen"] for row in export(db, "keys")} == {2}


@pytest.mark.parametrize(("how", "workers"), [(signal.SIGTERM, 1), (signal.SIGTERM, 2), (signal.SIGHUP, 1)])
def test_a_shutdown_costs_a_lifetime_study_only_what_was_in_flight(servers, tmp_path, db, how, workers):
    port = servers.instances["n0.test"].port
    settings = {"study": "lifetime", "lists": [f"{name}:{port}" for name in NAMES], "mechanisms": TLS, "delays": [8]}
    zerortt("run", campaign(tmp_path, **settings), lab=servers)
    tick = spawn("run", campaign(tmp_path, **settings, rate=2 * workers, workers=workers), "--follow", lab=servers)
    wait_until(lambda: count_rows(db, "presentations WHERE role = 'aged'"))
    tick.send_signal(how)
    tick.communicate()
    zerortt("run", campaign(tmp_path, **settings), "--follow", lab=servers)
    presented = [a for a in export(db, "attempts") if a["round"] == 2 and a["verb"] == "present"]
    assert Counter(Counter(a["credential_id"] for a in presented).values()) == {1: len(NAMES) * len(TLS)}
    assert len([row for row in aged_presentations(db) if row["accepted"]]) >= len(NAMES) * len(TLS) - 1


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("study", ["scan", "churn", "rotation", "lifetime", "sharing", "audit"])
def test_a_kill_leaves_a_trace_of_every_address(servers, db, study, workers):
    """The silent host holds the first connection open, so that none has ended."""
    instance, options = servers.instances["silent.test"], ["--db", db, "--workers", workers, "--timeout", 60]
    options += {"scan": ["--probes", "tls13"], "audit": []}.get(study, ["--mechanisms", "tls13-psk"])
    run = spawn(study, list_entry(servers, "silent.test"), *options, lab=servers)
    wait_until(lambda: db.exists() and export(db, "attempts"), 30)
    run.kill()
    run.communicate()
    assert [(a["address"], a["port"], a["verb"]) for a in export(db, "attempts")] == [
        (instance.address, instance.port, "pending")
    ]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_run_that_ends_in_order_leaves_no_pending_row(servers, db, workers):
    hosts = [list_entry(servers, name) for name in ("n0.test", "silent.test")]
    run = spawn("scan", *hosts, "--db", db, "--workers", workers, "--timeout", 60, "--per-address", 0, lab=servers)
    wait_until(lambda: count_rows(db) and count_rows(db, "attempts WHERE host = 'silent.test'"))
    run.terminate()
    run.communicate()
    attempts = export(db, "attempts")
    assert {a["host"] for a in attempts} == {"n0.test", "silent.test"}
    assert "pending" not in {a["verb"] for a in attempts}


@pytest.mark.parametrize("study", [["lifetime", "--delays", "1,7"], ["rotation", "--rounds", 2, "--every", 7]], ids=str)
def test_a_new_public_address_does_not_pass_for_the_end_of_cookies_and_tokens(servers, db, study):
    need_namespace()
    theirs = ", ".join(servers.instances[host.name].address for host in BOUND)
    options = ["--mechanisms", "tfo,quic-token,tls13-psk", "--per-address", 0, "--db", db]
    run, before = (
        spawn(*study, *(host.name for host in BOUND), *options, lab=servers),
        9 * (1 + (study[0] == "lifetime")),
    )
    wait_until(lambda: count_rows(db, "presentations") >= before)
    with firewall(f"ip daddr {{ {theirs} }} snat ip to 127.0.0.9", "nat hook postrouting"):
        errors = run.communicate(timeout=60)[1]
    last = Counter((row["mechanism"], row["accepted"]) for row in aged_presentations(db) if row["age_s"] > 4)
    assert last == {("tfo", None): 3, ("quic-token", None): 3, ("tls13-psk", True): 3}
    assert (run.returncode, "public address" in errors) == (3, True)
    if study[0] == "lifetime":
        assert {row["refused_s"] for row in export(db, "lifetimes")} == {None}
