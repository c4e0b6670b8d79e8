"""An outage of our resolver or our link, at any moment of any study, is blamed on no host."""

import pytest

from tests.support.firewall import firewall
from tests.support.isolation import need_namespace
from tests.support.running import count_rows, export, lab_of, spawn, wait_for_line, wait_until, zerortt
from tests.support.studies import PSK, QUICK, own_resolver, quick
from zerortt.lab.hosts import LabHost, Server

pytestmark = pytest.mark.slow

NAMES = tuple(f"n{n}.test" for n in range(6))
SYN = "tcp flags & (syn | ack) == syn"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Three servers in networks of their own, with one ticket key."""
    need_namespace()
    hosts = [LabHost(f"{name}.test", Server.TLS13, ("1.3",), ticket_key="k", covers=NAMES, quic="on") for name in "abc"]
    with lab_of(tmp_path_factory.mktemp("outages"), hosts) as lab:
        lab.addresses = [instance.address for instance in lab.instances.values()]
        lab.link = "ip daddr {" + ",".join(lab.addresses) + "}"
        yield lab


@pytest.fixture
def records(servers):
    records = own_resolver(servers)
    records.update({name: [servers.addresses[n % 3]] for n, name in enumerate(NAMES)})
    return records


def finish(process):
    warnings = process.communicate()[1]
    assert process.returncode == 0, warnings


def statuses(db, table):
    return {(row.get("host") or row["site"], row["status"]) for row in export(db, table)}


@pytest.mark.parametrize("study", QUICK)
def test_a_resolver_outage_blames_no_host(servers, records, db, study):
    names = NAMES[:2] if study == "crawl" else NAMES
    with firewall(f"ip daddr {records.address} drop"):
        process = spawn(*quick(study), *names, "--db", db, "--timeout", 1, *records.option, lab=servers)
        assert "resolver seems down" in wait_for_line(process, "paused")
    finish(process)
    assert statuses(db, QUICK[study][1]) == {(name, "ok") for name in names}


@pytest.mark.parametrize("denies_from_cache", [False, True])
@pytest.mark.parametrize("study", ["scan", "lifetime"])
def test_a_resolver_that_answers_only_from_its_cache_blames_no_host(servers, records, db, study, denies_from_cache):
    records.fail = lambda name: name != NAMES[0] and (name in NAMES or not denies_from_cache)
    process = spawn(*quick(study), *NAMES, "--db", db, "--timeout", 2, *records.option, lab=servers)
    assert "SERVFAIL" in wait_for_line(process, "paused")
    del records.fail
    finish(process)
    assert statuses(db, QUICK[study][1]) == {(name, "ok") for name in NAMES}


def test_a_link_that_is_down_from_the_start_does_not_end_a_study_of_one_host(servers, records, db):
    with firewall(f"{servers.link} drop"):
        process = spawn(*quick("lifetime"), NAMES[0], "--db", db, "--timeout", 1, *records.option, lab=servers)
        wait_for_line(process, "paused")
    finish(process)
    assert statuses(db, "lifetimes") == {(NAMES[0], "ok")}


@pytest.mark.parametrize("study", QUICK)
def test_a_link_outage_blames_no_host(servers, records, db, study):
    names = NAMES[:3] if study == "crawl" else NAMES
    process = spawn(*quick(study), *names, "--db", db, "--timeout", 1, "--rate", 4, *records.option, lab=servers)
    wait_until(lambda: count_rows(db, "attempts WHERE status = 'ok'"))
    with firewall(f"{servers.link} drop"):
        assert "network seems down" in wait_for_line(process, "paused")
    finish(process)
    assert statuses(db, QUICK[study][1]) == {(name, "ok") for name in names}


def test_a_link_that_is_down_from_the_start_blames_no_host(servers, records, db):
    with firewall(f"{servers.link} drop"):
        process = spawn(*quick("churn"), *NAMES, "--db", db, "--timeout", 1, *records.option, lab=servers)
        wait_for_line(process, "paused")
    finish(process)
    assert statuses(db, "churn") == {(name, "ok") for name in NAMES}


def test_a_silence_from_before_anybody_had_answered_is_tried_again(servers, records, db):
    """Two names at one address go one after the other. The second one's retransmitted SYN outlives the outage."""
    names, options = NAMES[::3], ["--timeout", 6, "--single-pass", "--probes", "tls13", "--per-address", 1]
    with firewall(f"{servers.link} drop"):
        process = spawn("scan", *names, "--db", db, *options, *records.option, lab=servers)
        wait_until(lambda: count_rows(db, "attempts WHERE status = 'timeout'"))
    finish(process)
    assert statuses(db, "tls13") == {(name, "ok") for name in names}


def test_an_outage_that_is_over_before_the_step_does_not_pass_for_missing_quic(servers, records, db):
    """Only a knock in the middle of the step can show it, since witnesses answer again before QUIC times out."""
    options = ["--probes", "tls13,quic", "--tries", 0, "--timeout", 12, "--single-pass", *records.option]
    with firewall(f"{servers.link} udp dport 443 drop"):
        process = spawn("scan", NAMES[0], "--db", db, *options, lab=servers)
        wait_until(lambda: count_rows(db, "attempts"))
        with firewall(f"{servers.link} drop", table="link"):
            wait_until(lambda: count_rows(db, "attempts WHERE verb = 'control' AND status = 'timeout'"))
        wait_until(lambda: count_rows(db, "attempts WHERE mechanism LIKE 'quic%'"))
    finish(process)
    assert [row["supported"] for row in export(db, "quic")] == [True]


def test_an_outage_during_the_pairs_leaves_the_group_whole(servers, records, db):
    options = ["--exhaustive", "--timeout", 1, "--rate", 20, *records.option]
    process = spawn(*quick("sharing"), *NAMES, "--db", db, *options, lab=servers)
    wait_until(lambda: count_rows(db, "traits") == len(NAMES))
    with firewall(f"{servers.link} drop"):
        wait_for_line(process, "paused")
    finish(process)
    assert {(row["status"], row["accepted"]) for row in export(db, "pairs")} == {("ok", True)}
    assert {row["size"] for row in export(db, "groups")} == {len(NAMES)}


def test_a_credential_that_an_outage_kept_from_leaving_is_presented_after_it(servers, records, db):
    """The knock before the presentation gets through, and nothing after it."""
    options = [*PSK, "--delays", 4, "--timeout", 1, *records.option]
    process = spawn("lifetime", NAMES[0], "--db", db, *options, lab=servers)
    wait_until(lambda: count_rows(db, "lifetimes"))
    with firewall(f"{servers.link} {SYN} numgen inc mod 1000 > 0 drop"):
        wait_until(lambda: count_rows(db, "attempts WHERE round = 2 AND verb = 'present'"))
    finish(process)
    assert [(row["role"], row["accepted"]) for row in export(db, "presentations")] == [("fresh", True), ("aged", True)]


def test_lost_lookups_and_connections_drop_no_host_from_a_lifetime_study(servers, records, db):
    """The first look-up loses all three queries, and every third connection its SYN."""
    lost = f"ip daddr {records.address} numgen inc mod 1000 < 3 drop; {servers.link} {SYN} numgen inc mod 3 == 1 drop"
    with firewall(lost):
        options = [*PSK, "--delays", "1,5", "--timeout", 0.9, *records.option]
        zerortt("lifetime", NAMES[0], "--db", db, *options, lab=servers)
    assert [(row["status"], row["accepted"]) for row in export(db, "presentations")] == [("ok", True)] * 3


def test_the_only_host_is_blamed_in_the_end_if_it_stays_silent_while_the_resolver_answers(servers, records, db):
    options = [*PSK, "--rounds", 2, "--every", 3, "--timeout", 0.3, *records.option]
    process = spawn("churn", NAMES[0], "--db", db, *options, lab=servers)
    wait_until(lambda: count_rows(db, "churn"))
    with firewall(f"{servers.link} drop"):
        finish(process)
    assert [row["status"] for row in export(db, "churn")] == ["ok", "timeout"]


def test_a_campaign_that_an_outage_stops_is_not_told_to_use_continue(servers, records, db, tmp_path):
    (path := tmp_path / "c.toml").write_text(
        f'study = "churn"\nlists = ["{NAMES[0]}"]\ndb = "{db.name}"\nrounds = 1\nmechanisms = "tls13-psk"\n'
        f'resolver = "{records.address}"\ntimeout = 0.3\noutage = 0.5'
    )
    with firewall(f"ip daddr {records.address} drop"):
        error = zerortt("run", path, lab=servers, status=3).stderr
    assert "zerortt run" in error
    assert "--continue" not in error
    zerortt("run", path, lab=servers)
    assert statuses(db, "churn") == {(NAMES[0], "ok")}
