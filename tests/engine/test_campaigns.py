"""Churn, and studies driven from cron."""

import re
import time
from collections import Counter
from dataclasses import replace
from datetime import datetime
from hashlib import sha256

import pytest

import zerortt as api
from tests.support.campaigns import campaign
from tests.support.data import ROOT
from tests.support.hosts import tls13_host
from tests.support.isolation import need_namespace
from tests.support.running import by_host, count_rows, export, jsonl, lab_of, list_entry, spawn, wait_until, zerortt
from zerortt.engine.campaign import read_campaign
from zerortt.engine.estimate import shortfall
from zerortt.errors import InputError
from zerortt.lab.hosts import Fault, LabHost, Server
from zerortt.scanners.studies import STUDIES
from zerortt.store.writer import StoreWriter


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    hosts = [
        tls13_host("still.test", tfo=True),
        tls13_host("moves.test", tfo=True, addresses=3),
        tls13_host("plain.test", hint_s=900),
    ]
    hosts += [LabHost("closed.test", Server.NONE), LabHost("silent.test", Server.FAULT, fault=Fault.SILENT)]
    with lab_of(tmp_path_factory.mktemp("lab"), hosts) as lab:
        yield lab


def status(db):
    return jsonl(zerortt("status", "--db", db, "--format", "jsonl"))[-1]


def epoch(text):
    return datetime.fromisoformat(text).timestamp()


def sleep_until(moment):
    time.sleep(max(moment - time.time(), 0))


def test_churn_takes_the_tfo_hosts_of_an_earlier_scan_and_counts_their_addresses(servers, db):
    need_namespace()
    zerortt("scan", servers.list_file, "--db", db, "--probes", "tfo", lab=servers)
    zerortt(
        "churn", "--from-run", 1, "--where", "tfo.supported", "--db", db, "--rounds", 5, "--every", "0.3s", lab=servers
    )
    new = {
        host: [row["new_address"] for row in export(db, "churn") if row["host"] == host]
        for host in by_host(db, "churn")
    }
    assert new == {"still.test": [None] + [False] * 4, "moves.test": [None, True, True, False, False]}
    assert {host: row["addresses"] for host, row in by_host(db, "churn_hosts").items()} == {
        "still.test": 1,
        "moves.test": 3,
    }
    assert {row["run"] for row in export(db, "tfo")} == {1}


@pytest.fixture(scope="module")
def earlier(servers, tmp_path_factory):
    db = tmp_path_factory.mktemp("earlier") / "scan.db"
    zerortt(
        "scan",
        servers.list_file,
        "--db",
        db,
        "--probes",
        "tls",
        "--tries",
        0,
        "--timeout",
        1,
        "--name",
        "first",
        lab=servers,
    )
    return db


@pytest.mark.parametrize(
    ("where", "targets"),
    [
        ("tls13.supported", 3),
        ("tls13", 3),
        ("not tls12.supported", 3),
        ("tls13.supported = null", 2),
        ("tls13_ticket_hint_s > 300 and rank <= 3", 1),
        ("tls13.status='timeout'", 1),
    ],
)
def test_where_chooses_by_results(earlier, where, targets):
    done = zerortt("churn", "--db", earlier, "--from-run", "first", "--where", where, "--dry-run", "--format", "jsonl")
    assert jsonl(done)[0]["targets"] == targets


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("tls13.suported", "try tls13.supported"),
        ("supported", "more than one"),
        ("1; DROP TABLE runs", "write it like"),
        ("rank > 99", "no target"),
    ],
)
def test_a_bad_condition_names_the_cause(earlier, where, cause):
    assert cause in zerortt("churn", "--db", earlier, "--from-run", 1, "--where", where, status=2).stderr


def test_attempts_are_found_by_range_and_time(servers, earlier):
    everything, address = export(earlier, "attempts"), servers.instances["still.test"].address

    def found(*filters):
        return jsonl(zerortt("export", "attempts", "--db", earlier, "--format", "jsonl", *filters))

    assert found("--address", f"{address}/32") == [a for a in everything if a["address"] == address]
    assert found("--since", everything[0]["time"][:16], "--until", everything[-1]["time"][:16]) == everything
    assert found("--until", "2001-01-01") == found("--address", "192.0.2.0/24") == []


def test_separate_ticks_one_killed_and_one_skipped_still_hold_the_truth(tmp_path, db):
    hosts = [LabHost("nginx.test", Server.NGINX, hint_s=30, also=tuple(f"n{n}.test" for n in range(9)))]
    with lab_of(tmp_path, [*hosts, tls13_host("single-use.test", hint_s=30, single_use=True)]) as lab:
        list_entry(lab, "nginx.test")
        settings = {"study": "lifetime", "lists": ["hosts.csv"], "mechanisms": ["tls13-psk"], "delays": [6, 16, 22, 36]}
        zerortt("run", path := campaign(tmp_path, **settings), lab=lab)
        assert (status(db)["state"], status(db)["done"]) == ("waiting", 1)
        obtained_at = epoch(export(db, "rounds")[0]["finished"])

        sleep_until(obtained_at + 6)
        tick = spawn("run", campaign(tmp_path, **settings, per_address=3), lab=lab)
        wait_until(lambda: count_rows(db, "presentations WHERE round = 2 AND host != 'single-use.test'"))
        tick.kill()
        tick.communicate()
        zerortt("run", campaign(tmp_path, **settings), lab=lab)

        for delay in (22, 36):
            sleep_until(obtained_at + delay)
            zerortt("run", path, lab=lab)
    rounds = {row["round"]: row for row in export(db, "rounds")}
    assert (rounds[3]["status"], rounds[3]["missed"], rounds[5]["status"]) == ("missed", 11, "complete")
    assert (rounds[2]["status"], rounds[2]["done"] + rounds[2]["missed"]) == ("partial", 11)
    assert [row["accepted_s"] < 31 and row["refused_s"] > 29 for row in export(db, "lifetimes")] == [True] * 11
    assert set(Counter(a["credential_id"] for a in export(db, "attempts") if a["verb"] == "present").values()) == {1}
    assert (status(db)["state"], status(db)["missed"], len(export(db, "runs"))) == ("complete", 2, 1)


def test_a_tick_beside_a_running_one_and_a_tick_with_nothing_due_send_nothing(servers, tmp_path, db):
    path = campaign(
        tmp_path, study="scan", lists=[list_entry(servers, "plain.test")], probes="tls13", tries=0, rounds=2, every="1h"
    )
    following = spawn("run", path, "--follow", lab=servers)
    wait_until(lambda: count_rows(db))
    assert "another process" in zerortt("run", path, lab=servers).stderr
    assert status(db)["state"] == "running"
    following.terminate()
    following.communicate()
    assert "next due" in zerortt("run", path, lab=servers).stderr
    assert len(export(db, "attempts")) == 1
    changed = campaign(tmp_path, study="scan", lists=["plain.test"], probes="tls12", tries=0, rounds=2, every="1h")
    assert "new name" in zerortt("run", changed, lab=servers, status=2).stderr


def test_a_campaign_without_tries_adopts_the_default_and_is_not_compared_across_that(servers, tmp_path, db):
    settings = {
        "study": "scan",
        "lists": [list_entry(servers, "plain.test")],
        "probes": "tls13",
        "rounds": 2,
        "every": 8,
    }
    zerortt("run", campaign(tmp_path, **settings, tries=2), lab=servers)
    assert "new name" in zerortt("run", campaign(tmp_path, **settings, tries=3), lab=servers, status=2).stderr
    zerortt("run", campaign(tmp_path, **settings), "--follow", lab=servers)
    [run] = export(db, "runs")
    assert (run["options"]["tries"], "--tries changed from 2 to the default" in run["notes"][0]) == (None, True)
    assert set(api.exhibit("adoption-over-time", db).table["round"]) == {2}


def test_a_pause_file_stops_a_campaign_and_the_rounds_that_pass_are_missed(servers, tmp_path, db):
    settings = {"study": "scan", "lists": [list_entry(servers, "plain.test")], "probes": "tls13", "tries": 0}
    path, pause = campaign(tmp_path, **settings, rounds=5, every="2s"), tmp_path / "PAUSE"
    pause.touch()
    assert "paused" in zerortt("run", path, lab=servers).stderr
    assert not db.exists()
    pause.unlink()
    following = spawn("run", path, "--follow", lab=servers)
    wait_until(lambda: count_rows(db))
    pause.touch()
    paused_at = time.time()
    assert status(db)["state"] == "paused"
    sleep_until(paused_at + 5)
    resumed_at = time.time()
    pause.unlink()
    following.communicate()
    assert not [a for a in export(db, "attempts") if paused_at + 1 < epoch(a["time"]) < resumed_at]
    assert "missed" in [row["status"] for row in export(db, "rounds")]
    assert len(export(db, "rounds")) == 5


def test_a_refreshed_list_changes_the_targets_and_a_pinned_one_does_not(servers, tmp_path):
    for refresh, last_round in ((True, {"plain.test", "moves.test"}), (False, {"still.test", "plain.test"})):
        folder = tmp_path / str(refresh)
        folder.mkdir()
        (folder / "list").write_text(f"{list_entry(servers, 'still.test')}\n{list_entry(servers, 'plain.test')}\n")
        path = campaign(
            folder, study="scan", lists="list", refresh=refresh, probes="tls13", tries=0, rounds=2, every="3s"
        )
        following, db = spawn("run", path, "--follow", lab=servers), folder / "test.db"
        wait_until(lambda db=db: count_rows(db, "hosts"))
        (folder / "list").write_text(f"{list_entry(servers, 'plain.test')}\n{list_entry(servers, 'moves.test')}\n")
        following.communicate()
        assert {row["host"] for row in export(db, "tls13") if row["round"] == 2} == last_round
        assert [row["status"] for row in export(db, "rounds")] == ["complete"] * 2
        if refresh:
            first, second = export(db, "lists")
            assert (first["round"], second["round"], first["targets"], second["targets"]) == (1, 2, 2, 2)
            assert second["list_sha256"] == sha256((folder / "list").read_bytes()).hexdigest() != first["list_sha256"]
            assert "; 2 targets; run 1, round 2," in api.exhibit("sy-tab-5.7", db).origin
    report = api.report(db).parent
    assert (report / "adoption-over-time.csv").read_text().count("TLS 1.3,") == 2
    assert ",All,2,2,0,0," in (report / "sy-tab-5.7.csv").read_text()


def test_a_round_that_outlasts_its_interval_is_reported(servers, db):
    options = ["--mechanisms", "tls13-psk", "--rounds", 2, "--every", "0.3s", "--timeout", 1, "--per-address", 0]
    done = zerortt("churn", list_entry(servers, "silent.test"), "--db", db, *options, lab=servers)
    assert "outlasted the interval: round 1, 2" in done.stderr
    assert [(row["status"], row["overran"]) for row in export(db, "rounds")] == [("complete", True)] * 2


def test_a_campaign_that_its_rate_cannot_meet_does_not_start(tmp_path, db):
    path = campaign(tmp_path, study="churn", lists=[f"n{n}.test" for n in range(100)], rate=1, every="1m")
    assert "a round takes at least 1.7 min" in zerortt("run", path, status=2).stderr
    assert not db.exists()


@pytest.mark.parametrize(
    ("controls", "trusted"), [(["still.test", "plain.test", "closed.test"], True), (["closed.test"], False)]
)
def test_control_hosts_decide_whether_a_round_is_trusted(servers, db, controls, trusted):
    options = [
        "--mechanisms",
        "tls13-psk",
        "--rounds",
        2,
        "--every",
        "0.5s",
        "--controls",
        ",".join(list_entry(servers, c) for c in controls),
    ]
    zerortt("churn", list_entry(servers, "plain.test"), "--db", db, *options, lab=servers, status=0 if trusted else 3)
    assert [row["trustworthy"] for row in export(db, "rounds")] == [trusted] * 2
    assert status(db)["untrustworthy"] == (0 if trusted else 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('study = "churn"\nlists = ["a.test"]\nroundz = 3', "'roundz'; the nearest is 'rounds'"),
        ('studdy = "churn"\nlists = ["a.test"]', "'studdy'; the nearest is 'study'"),
        ('study = "churn"\nlists = ["a.test"]\nevery = 45m', "need quotes"),
        ('study = "churn"\nlists = ["a.test"]\nevery = "soon"', "every 'soon'"),
        ('study = "churn"\nlists = ["a.test"]\nrefresh = "no"', "wrong type"),
        ('study = "chrun"\nlists = ["a.test"]', "study must be one of"),
        ('study = "churn"', "exactly one of"),
        ('study = "lifetime"\nlists = ["a.test"]\nrefresh = true', "cannot be refreshed"),
    ],
)
def test_a_bad_campaign_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_campaign(tmp_path / "c.toml", STUDIES)


def test_a_file_saved_on_windows_with_keys_spelt_like_flags_reads_the_same(tmp_path):
    (tmp_path / "c.toml").write_text(
        'study = "churn"\r\nlists = "a.test"\r\nper-address = 2\r\n', encoding="utf-16", newline=""
    )
    [request] = read_campaign(tmp_path / "c.toml", STUDIES).values()
    assert request.given == {"name": "c", "per_address": 2}


@pytest.mark.parametrize(
    "name",
    sorted(path.name for path in (ROOT / "configs").glob("*.toml") if path.stem not in ("atlas", "audit-policy")),
)
def test_the_shipped_campaigns_are_valid_and_feasible_for_their_size(name):
    for request in read_campaign(ROOT / "configs" / name, STUDIES).values():
        study = request.study(request.study.model.of(request.given))
        targets = study.options.top or (32_099 if study.options.from_run else 1_000_000)
        duration_s = targets * study.cost(targets).usual / study.options.rate
        assert shortfall(study, duration_s) is None
        assert all(path.exists() for path in study.options.blocklist)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ('study = "scan"\n[churn]', [], "leave the key study out"),
        ("[scan]\n[churn]\ndelays = 3", [], "there is no key 'delays'"),
        ("[scan]\n[churn]", ["--study", "audit"], "choose from scan, churn"),
        ("[scan]\n[churn]", ["--format", "csv"], "add --study"),
    ],
)
def test_a_file_of_several_studies_is_checked_before_any_begins(tmp_path, db, text, options, cause):
    (path := tmp_path / "c.toml").write_text(f'lists = ["a.test"]\n{text}')
    assert cause in zerortt("run", path, "--db", db, *options, status=2).stderr
    assert not db.exists()


def test_a_dry_run_of_several_studies_shows_each(tmp_path, db):
    (path := tmp_path / "c.toml").write_text('lists = ["a.test"]\nrounds = 2\n[scan]\n[churn]\nrounds = 3')
    said = zerortt("run", path, "--db", db, "--dry-run").stdout
    assert re.findall(r"^\[\w+\]|in \d rounds", said, re.MULTILINE) == [
        "[scan]",
        "in 2 rounds",
        "[churn]",
        "in 3 rounds",
        "[together]",
    ]


@pytest.mark.parametrize(("study", "table"), [("churn", "churn_hosts"), ("rotation", "keys")])
def test_targets_that_missed_every_round_get_a_row_and_fail_the_run(servers, tmp_path, db, study, table):
    settings = {"study": study, "mechanisms": "tls13-psk", "rounds": 2, "every": "0.5s"}
    path = campaign(tmp_path, lists=[list_entry(servers, "silent.test")], **settings)
    tick = spawn("run", path, lab=servers)
    wait_until(lambda: count_rows(db, "hosts"))
    tick.kill()
    tick.communicate()
    time.sleep(1.1)
    assert "1 of 1 targets missed every round" in zerortt("run", path, lab=servers, status=3).stderr
    assert [(row["status"], row["detail"]) for row in export(db, table)] == [("local_error", "every round was missed")]


def test_a_campaign_does_not_pin_the_targets_of_a_scan_that_is_under_way(servers, tmp_path, db):
    hosts = [list_entry(servers, name) for name in ("plain.test", "silent.test")]
    with spawn("scan", *hosts, "--probes", "tls13", "--timeout", 100, "--db", db, lab=servers) as scan:
        wait_until(lambda: count_rows(db))
        scan.kill()
    path = campaign(tmp_path, study="churn", from_run="1", where="tls13.resumed")
    assert "not yet probed 1 of its targets" in zerortt("run", path, lab=servers, status=2).stderr
    done = zerortt("churn", "--from-run", 1, "--where", "tls13.resumed", "--rounds", 1, "--db", db, lab=servers)
    assert "not yet probed 1 of its targets" in done.stderr
    assert export(db, "runs")[-1]["lists"] == ["run 1 where tls13.resumed (unfinished)"]


def test_a_control_without_an_ipv6_address_spoils_no_round(servers, db):
    host = list_entry(servers, "plain.test")
    zerortt("scan", host, "--probes", "tls13", "--ip", "both", "--controls", host, "--db", db, lab=servers)
    assert sorted(row["status"] for row in export(db, "tls13")) == ["no_address", "ok"]
    assert [row["trustworthy"] for row in export(db, "rounds")] == [True]


def test_an_audit_as_a_campaign_fails_by_the_policy_beside_it(servers, tmp_path):
    (tmp_path / "policy.toml").write_text('max_hint = "1m"\nfail_on = "medium"')
    path = campaign(tmp_path, study="audit", lists=[list_entry(servers, "plain.test")], policy="policy.toml")
    assert "long-hint" in zerortt("run", path, lab=servers, status=1).stdout
    with StoreWriter(tmp_path / "test.db") as store:
        store.update_run(replace(store.run_named(1), doubts=("our disk was full",)))
    assert "our disk was full" in zerortt("run", path, lab=servers, status=3).stderr
