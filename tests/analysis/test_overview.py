"""The report's first screen, its files, and the method paragraph."""

import re
from dataclasses import replace

import pandas as pd
import pytest

import zerortt as api
from tests.support.databases import store_run
from tests.support.running import export, zerortt
from zerortt.analysis.funnel import funnel_of
from zerortt.analysis.method import method_of
from zerortt.analysis.origin import describe_origin
from zerortt.analysis.results import FrameReader
from zerortt.lab.hosts import Fault
from zerortt.mechanisms import serverpools
from zerortt.model import Status
from zerortt.scanners.probes.dns import Dns
from zerortt.scanners.probes.quic import Quic
from zerortt.scanners.probes.tls13 import Tls13
from zerortt.store.reader import StoreReader
from zerortt.store.studytables import LifetimeInterval, Round
from zerortt.store.writer import StoreWriter

YES = [Tls13(supported=True)]


def of_last_run(describe, db, **options):
    with StoreReader(db) as store:
        return describe(FrameReader(store, None), store.runs()[-1], **options)


def steps_of(db):
    funnel = of_last_run(funnel_of, db)
    return {step.name: (step.hosts, step.lost) for step in (*funnel.steps, *funnel.by_protocol)}


def store_rounds(db, *statuses, **changes):
    """Store a campaign of two hosts that plans five rounds. Only the first host is in a round that is not complete."""
    run = store_run(db, {1: YES, 2: YES}, **{"complete": False, "rounds": 5, "campaign": True, **changes})
    with StoreWriter(db) as store, store.writing():
        columns = ", ".join(f'"{name}"' for name in store.table("tls13").positions)
        for number, status in enumerate(statuses, 1):
            done, times = 2 if status == "complete" else 1, dict.fromkeys(("due", "started", "finished"), run.started)
            counts = {"done": done, "missed": int(status == "partial"), "overran": False, "trustworthy": None}
            store.add([Round(run=run.run, round=number, status=status, **times, **counts)])
            again = columns.replace('"round"', str(number))
            store.fetch(f"INSERT OR IGNORE INTO tls13 ({columns}) SELECT {again} FROM tls13 WHERE round = 1")
            store.fetch("DELETE FROM tls13 WHERE round = ? AND rank > ?", number, done)
        store.fetch("UPDATE hosts SET round = ?", len(statuses) + (statuses[-1] != "open"))
    return run


@pytest.fixture(scope="module")
def overview(scanned, tmp_path_factory):
    return api.report(scanned, out=tmp_path_factory.mktemp("overview"), only="overview").parent


def test_the_funnel_of_the_lab_adds_up_to_the_headline_and_names_each_fault(overview, lab):
    rows = pd.read_csv(overview / "funnel.csv")
    reached = rows[rows["lost_because"].isna()].set_index("step")["hosts"]
    assert reached["On the list"] == reached["Tried"] == len(lab.list_file.read_text().splitlines())
    for (_, follows), own in rows.groupby(["step", "follows"]):
        assert own["hosts"].sum() == reached[follows]
    faults = [instance.host.fault for instance in lab.instances.values()]
    assert rows.query("step == 'Had an address to contact'").dropna().set_index("lost_because")["hosts"].to_dict() == {
        "no such name": faults.count(Fault.NXDOMAIN),
        "no address": faults.count(Fault.NO_ADDRESS),
        "lookup failed": faults.count(Fault.SERVFAIL) + faults.count(Fault.CNAME_LOOP),
        "opted out or special-purpose address": faults.count(Fault.BLOCKED),
    }
    shares = pd.read_csv(overview / "headline.csv").query("unit == 'host'").set_index("label")
    for label in ("TLS 1.3", "TFO", "HTTP/3"):
        assert shares.loc[label, ["yes", "no"]].sum() == reached[f"Gave a verdict on {label}"]
        assert shares.loc[label, ["yes", "no", "null"]].sum() == reached["Tried"]


def test_the_method_of_the_lab_has_its_settings_and_counts(overview, scanned):
    method, attempts = (overview / "method.txt").read_text(), export(scanned, "attempts")
    presented = sum(row["verb"] == "present" for row in attempts)
    for words in (
        "inside zerortt's lab",
        f"{len(attempts):,} connection attempts to {len({row['address'] for row in attempts})} address",
        f", {presented:,} served to present",
        "refused it 4 times",
        "limited to 500 a second overall, and not limited for one address",
        "deadline was 3 s",
        "No list of opt-outs was given",
        "gave no contact",
        f"vantage point {attempts[0]['vantage']},",
    ):
        assert words in method
    assert not re.search("incomplete|round|plug-in|name servers|sample", method)


def test_a_sample_a_shard_and_hosts_still_to_come_are_losses_of_their_own(db):
    options = {"tries": 2, "ip": "4", "sample": 10, "shard": [1, 2]}
    rows = {1: YES, 2: [Tls13(status=Status.TIMEOUT)], 3: [], 4: []}
    store_run(db, rows, listed=100, options=options, complete=False)
    steps = steps_of(db)
    assert steps["Tried"] == (2, {"not in the sample": 90, "in other shards": 6, "not tried yet": 2})
    assert steps["Gave a verdict"] == (1, {"timed out": 1})


def test_a_host_counts_once_by_the_port_that_came_furthest(db):
    store_run(db, {1: [Tls13(status=Status.REFUSED)], 2: YES})
    with StoreWriter(db) as store:
        for table in ("hosts", "tls13"):
            store.fetch(f"UPDATE {table} SET host = 'n1.test', port = 8443 WHERE rank = 2")
    steps = steps_of(db)
    assert steps["Tried"] == (1, {"a further port or address of a listed host": 1})
    assert steps["Gave a verdict"] == (1, {})


def test_silence_on_udp_is_a_loss_only_where_tcp_failed_too(db):
    silent = Quic(status=Status.TIMEOUT)
    store_run(db, {1: [*YES, silent], 2: [Tls13(status=Status.RESET), silent]})
    steps = steps_of(db)
    assert steps["Gave a verdict"] == (1, {"connection reset": 1})
    assert steps["Gave a verdict on HTTP/3"] == (1, {"timed out": 1})


def test_a_scan_of_other_probes_has_a_funnel_and_no_headline(db):
    store_run(db, {1: [Dns(type="A"), Dns(type="AAAA")], 2: [Dns(type="A", status=Status.TIMEOUT)]})
    assert steps_of(db)["Answered the probe dns"] == (1, {"timed out": 1})
    assert not api.report(db, only="overview").with_name("headline.csv").exists()


@pytest.mark.parametrize(
    ("statuses", "changes", "state"),
    [
        (("complete", "complete"), {}, "round 2"),
        (("complete", "open"), {}, "round 1"),
        (("open",), {}, "round 1, INCOMPLETE"),
        (("partial",), {"complete": True}, "round 1, INCOMPLETE"),
        (("complete",), {"parts": ("a 1/2 2 incomplete",), "options": {"shard": [1, 2]}}, "round 1, INCOMPLETE"),
    ],
)
def test_only_a_round_that_lacks_targets_is_stamped(db, statuses, changes, state):
    store_rounds(db, *statuses, **changes)
    assert of_last_run(describe_origin, db).endswith(f"run 1, {state}, 2023-11-14.")
    assert ("INCOMPLETE" in api.report(db, only="overview").read_text()) == ("INCOMPLETE" in state)


def test_a_round_for_which_a_merged_shard_is_behind_is_stamped(db):
    store_rounds(db, "complete", "complete", parts=("a 1/2 2 incomplete", "b 2/2 1 incomplete"))
    with StoreWriter(db) as store:
        store.fetch("UPDATE hosts SET round = 2 WHERE rank = 2")
    assert "round 2, INCOMPLETE" in of_last_run(describe_origin, db)


def test_a_running_campaign_says_how_far_it_is_and_what_changed(db):
    store_rounds(db, "complete", "complete", "open")
    with StoreWriter(db) as store:
        store.fetch("UPDATE tls13 SET supported = 0 WHERE round = 2 AND rank = 2")
    assert "run 1, 2 of 5 rounds so far," in of_last_run(describe_origin, db, of_all_rounds=True)
    assert "Of 5 planned rounds, 2 ran to the end" in of_last_run(method_of, db)
    page = api.report(db, only="overview")
    assert "zerortt diff 1:1 1:2" in page.read_text()
    changed = pd.read_csv(page.with_name("changes.csv")).query("gained + lost + unknown > 0")
    assert changed[["round", "column", "lost"]].to_numpy().tolist() == [[2, "supported", 1]]


def test_the_method_follows_the_options_and_claims_nothing_that_was_not_stored(db):
    options = {"tries": None, "ip": "6", "top": 50, "sample": 2, "rate": 0, "per_address": 2, "allow": []}
    options |= {"blocklist": ["/home/alice/opt-outs.txt"], "contact": "https://scan.test/why"}
    about = {"listed": 50, "list_id": "X5K9N", "seed": 7, "notes": ("--rate changed from 5 to 0",)}
    run = store_run(db, {1: YES, 2: YES}, options=options, tables=("hosts", "tls13", "tickets"), **about)
    method = of_last_run(method_of, db)
    for words in (
        "50 hosts, from made-up.csv (Tranco list X5K9N)",
        "sampled 2, one from each equal stretch of the list, with seed 7",
        "not limited overall, and limited to 2 a second for one host's address and 20 for one /24",
        "the opt-outs in opt-outs.txt",
        "the contact https://scan.test/why",
        "--rate changed from 5 to 0",
        f"{serverpools.REFUSALS_BY_ISSUER} times if the issuing server",
        f"{serverpools.REFUSALS_AT_POOL} times where a pool",
        f"otherwise {serverpools.REFUSALS_WITHOUT_POOL} times",
    ):
        assert words in method
    assert not re.search("alice|TFO|QUIC|deadline|DNS queries", method)
    with StoreWriter(db) as store:
        store.update_run(replace(run, options={"tries": 0}))
    assert not re.search("honoured one|opt-out|a second", of_last_run(method_of, db))


def test_a_database_without_a_scan_opens_with_its_runs_and_keeps_no_earlier_headline(db, tmp_path):
    (tmp_path / "headline.csv").write_text("from another database")
    known = {"mechanism": "tls13-psk", "issued": True, "hit_rate": 1, "misses_for_refusal": 1, "method": "ladder"}
    lifetime = LifetimeInterval(hint_s=60, accepted_s=1, refused_s=2, **known)
    store_run(db, {1: [lifetime]}, study="lifetime", options={"delays": [1, 2], "mechanisms": ["tls13-psk"]})
    assert "<h1>Results of lifetime</h1>" in api.report(db, out=tmp_path, only="overview").read_text()
    assert "at once and after set delays" in (tmp_path / "method.txt").read_text()
    assert not (tmp_path / "headline.csv").exists()


def test_a_later_scan_that_is_not_over_is_named(db):
    store_run(db, {1: YES})
    store_run(db, {1: YES}, complete=False)
    assert "zerortt report --run 2" in api.report(db, only="overview").read_text()


def test_a_missing_file_of_operators_is_named(db):
    store_run(db, {1: YES})
    assert "absent.toml" in zerortt("report", "--db", db, "--operators", "absent.toml", status=2).stderr


def test_one_host_in_many_does_not_read_as_none(db):
    store_run(db, {rank: [Tls13(supported=rank == 1)] for rank in range(1, 2501)})
    assert "<b>0.04%</b>" in api.report(db, only="overview").read_text()
