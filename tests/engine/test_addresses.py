"""A name has several addresses: every study finds one that answers, or gives a row for each."""

import json

import pytest

from tests.support.isolation import need_namespace
from tests.support.running import count_rows, export, jsonl, lab_of, spawn, wait_until, zerortt
from tests.support.studies import QUICK, own_resolver, quick
from zerortt.lab.hosts import Fault, LabHost, Server

NAMES = tuple(f"n{n}.test" for n in range(6))
FAULTS = {"closed": Fault.CLOSED, "drops": Fault.BLACK_HOLE, "mute": Fault.SILENT}
ONE_HANDSHAKE = ["--probes", "tls13", "--tries", 0, "--per-address", 0]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    need_namespace()
    hosts = [LabHost(f"{name}.test", Server.FAULT, fault=fault) for name, fault in FAULTS.items() if name != "closed"]
    hosts += [LabHost(f"{name}.test", Server.OPENSSL, tfo=True, covers=NAMES) for name in "abc"]
    with lab_of(tmp_path_factory.mktemp("addresses"), hosts) as lab:
        lab.at = {name.removesuffix(".test"): instance.address for name, instance in lab.instances.items()}
        lab.at["closed"] = lab.allocator.address()
        yield lab


@pytest.fixture
def records(servers):
    return own_resolver(servers)


def addresses(servers, words):
    return [servers.at[word] for word in words.split()]


@pytest.mark.parametrize("study", [name for name in QUICK if name != "crawl"])
def test_every_study_goes_on_to_the_address_that_answers(servers, records, db, study):
    records.update({name: addresses(servers, f"{fault} a") for name, fault in zip(NAMES, FAULTS, strict=False)})
    zerortt(*quick(study), *records, "--db", db, "--ip", 4, "--timeout", 1, *records.option, lab=servers)
    rows = export(db, QUICK[study][1])
    assert {(row["host"], row["address"], row["status"]) for row in rows} == {
        (n, servers.at["a"], "ok") for n in records
    }
    assert {row["address"] for row in export(db, "attempts")} == set(addresses(servers, "closed drops mute a"))


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_crawl_goes_on_to_the_address_that_answers(servers, records, db, fault):
    records["n0.test"] = addresses(servers, f"{fault} a")
    zerortt(*quick("crawl"), "n0.test", "--db", db, "--timeout", 1, *records.option, lab=servers)
    assert [(row["status"], row["http_status"]) for row in export(db, "pages")] == [("ok", 200)]


def test_if_no_address_answers_the_rows_are_those_of_the_first(servers, records, db):
    records["n0.test"] = addresses(servers, "closed mute")
    zerortt("scan", "n0.test", "--db", db, *ONE_HANDSHAKE, "--timeout", 0.5, *records.option, lab=servers)
    assert [(row["address"], row["status"]) for row in export(db, "tls13")] == [(servers.at["closed"], "refused")]


def test_at_most_eight_addresses_are_tried_and_none_that_opted_out(servers, records, db, tmp_path):
    records["n0.test"] = closed = [servers.allocator.address() for _ in range(12)]
    (tmp_path / "opt-outs").write_text(closed[1])
    command = ["scan", "n0.test", *ONE_HANDSHAKE, "--blocklist", tmp_path / "opt-outs", *records.option]
    zerortt(*command, "--db", db, lab=servers)
    assert [row["address"] for row in export(db, "attempts")] == [closed[0], *closed[2:9]]
    [cost] = jsonl(zerortt(*command, "--dry-run", "--format", "jsonl"))
    assert cost["connections_per_host_at_most"] >= 8


def test_a_pinned_address_stays_and_missing_quic_is_no_reason_to_move(servers, records, db):
    records.update({"n0.test": addresses(servers, "closed a"), "n1.test": addresses(servers, "b a")})
    hosts = [f"n0.test@{servers.at['closed']}", "n1.test"]
    zerortt("scan", *hosts, "--db", db, "--probes", "tfo,quic", "--per-address", 0, *records.option, lab=servers)
    assert {row["address"] for row in export(db, "attempts")} == set(addresses(servers, "closed b"))


def test_a_control_host_goes_on_to_the_address_that_answers(servers, records, db):
    records.update({"n0.test": addresses(servers, "drops a"), "n1.test": addresses(servers, "b")})
    options = ["--controls", "n0.test", "--timeout", 0.5, *records.option]
    zerortt("scan", "n1.test", "--db", db, *ONE_HANDSHAKE, *options, lab=servers)
    assert [row["trustworthy"] for row in export(db, "rounds")] == [True]


@pytest.mark.parametrize("study", ["scan", "rotation", "lifetime", "sharing", "audit"])
def test_all_addresses_gives_a_row_for_each(servers, records, db, study):
    records["n0.test"] = addresses(servers, "c closed a b")
    options = ["--all-addresses", "--ip", 4, "--workers", 1 + (study == "scan"), *records.option]
    command = spawn(*quick(study), "n0.test", "--db", db, *options, lab=servers)
    assert "Traceback" not in command.communicate()[1]
    found = {(row["address"], row["status"]) for row in export(db, QUICK[study][1])}
    assert found == {(servers.at["closed"], "refused"), *((address, "ok") for address in addresses(servers, "a b c"))}
    assert [(run["complete"], run["targets"]) for run in export(db, "runs")] == [(True, 4)]
    if study == "lifetime":
        assert sum((row["accepted_s"] or 0) >= 1 for row in export(db, "lifetimes")) == 3


@pytest.mark.parametrize("study", ["churn", "crawl"])
def test_studies_of_what_one_client_meets_refuse_all_addresses(db, study):
    assert "does not apply, since" in zerortt(study, "a.test", "--all-addresses", "--db", db, status=2).stderr


def test_each_round_has_the_addresses_and_the_list_of_its_own_time(servers, records, db, tmp_path):
    settings = {"study": "scan", "lists": ["./list"], "refresh": True, "db": db.name, "all_addresses": True}
    settings |= {"probes": "tls13", "tries": 0, "rounds": 4, "every": "3s", "resolver": records.address}
    (path := tmp_path / "c.toml").write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    )
    plan = [("n0.test", "a b"), ("n0.test", "a c"), ("n1.test", "b c"), ("n0.test", "a b c")]
    campaign, expected = None, []
    for number, (name, words) in enumerate(plan, 1):
        (tmp_path / "list").write_text(name)
        records[name] = addresses(servers, words)
        expected += [(number, name, address) for address in records[name]]
        campaign = campaign or spawn("run", path, "--follow", lab=servers)
        wait_until(lambda expected=expected: count_rows(db) >= len(expected))
    assert (campaign.communicate(), campaign.returncode)[1] == 0
    assert sorted((row["round"], row["host"], row["address"]) for row in export(db, "tls13")) == expected
    assert [(row["status"], row["done"]) for row in export(db, "rounds")] == [("complete", n) for n in (2, 2, 2, 3)]


def test_all_addresses_survives_a_kill_shards_and_a_later_run(servers, records, db, tmp_path):
    records.update(dict.fromkeys(NAMES, addresses(servers, "a b c")))
    expected = sorted((name, address) for name in NAMES for address in records[name])
    for shard in (1, 2):
        command = ["scan", *NAMES, "--db", tmp_path / f"{shard}.db", *ONE_HANDSHAKE, "--shard", f"{shard}/2"]
        scan = spawn(*command, "--all-addresses", "--rate", 3, *records.option, lab=servers)
        wait_until(lambda shard=shard: count_rows(tmp_path / f"{shard}.db"))
        scan.kill()
        scan.communicate()
        zerortt(*command, "--continue", "--rate", 0, lab=servers)
    zerortt("merge", tmp_path / "1.db", tmp_path / "2.db", "--db", db)
    assert sorted((row["host"], row["address"]) for row in export(db, "tls13")) == expected
    hosts = {row["target"]: row for row in export(db, "hosts")}
    assert len(hosts) == len(expected)
    assert all(hosts[row["listed_target"] or row["target"]]["host"] == row["host"] for row in hosts.values())
    where = f"tls13.address = {servers.at['c']}"
    zerortt("scan", "--from-run", 1, "--where", where, "--db", db, *ONE_HANDSHAKE, *records.option, lab=servers)
    assert sorted((row["host"], row["address"]) for row in export(db, "tls13", 2)) == expected
