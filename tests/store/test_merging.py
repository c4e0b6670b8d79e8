"""`zerortt merge` joins the shards of one run, and keeps other runs apart."""

from dataclasses import replace

import pytest

from tests.support.campaigns import campaign
from tests.support.databases import store_run
from tests.support.running import export, zerortt
from zerortt.scanners.probes.tfo import Tfo
from zerortt.store.writer import StoreWriter

pytestmark = pytest.mark.slow
UNPACED = ["--rate", 0, "--per-address", 0]


def test_merging_into_a_shards_own_database_keeps_every_row_with_its_host(nginx_lab, tmp_path):
    options = ["--probes", "tls13", "--tries", 0, *UNPACED]
    for n in (1, 2):
        zerortt("scan", nginx_lab.list_file, "--db", tmp_path / f"{n}.db", *options, "--shard", f"{n}/2", lab=nginx_lab)
    zerortt("merge", tmp_path / "2.db", "--db", tmp_path / "1.db")
    [run] = export(tmp_path / "1.db", "runs")
    assert (run["complete"], len(run["parts"])) == (True, 2)
    hosts = {row["target"]: row["host"] for row in export(tmp_path / "1.db", "hosts")}
    assert sorted(hosts.values()) == sorted(nginx_lab.names)
    assert all(hosts[row["target"]] == row["host"] for row in export(tmp_path / "1.db", "tickets"))


def test_a_shard_that_lacks_a_newer_option_joins_the_others(db, tmp_path):
    for number, options in ((1, {}), (2, {"all_addresses": False})):
        store_run(tmp_path / f"{number}.db", {number: [Tfo(supported=True)]}, options={"shard": [number, 2], **options})
    zerortt("merge", tmp_path / "1.db", tmp_path / "2.db", "--db", db)
    assert [(run["complete"], run["targets"]) for run in export(db, "runs")] == [(True, 2)]


def test_vantage_points_stay_runs_of_their_own(nginx_lab, db, tmp_path):
    for place in ("home", "campus"):
        zerortt("scan", "s1.test", "--db", tmp_path / place, "--probes", "tls13", "--vantage", place, lab=nginx_lab)
    zerortt("merge", tmp_path / "home", tmp_path / "campus", "--db", db)
    assert [[row["vantage"] for row in export(db, "tls13", run)] for run in (1, 2)] == [["home"], ["campus"]]
    assert len(export(db, "certificates", 2)) == 1


def test_a_merged_round_keeps_what_is_known_of_its_date_and_its_path(nginx_lab, db, tmp_path):
    zerortt("scan", "s1.test", "--db", source := tmp_path / "source.db", "--probes", "tls13", lab=nginx_lab)
    with StoreWriter(source) as store, store.writing():
        store.fetch("UPDATE rounds SET wrong_date = 1, path_checked = 1")
    zerortt("merge", source, "--db", db)
    assert export(db, "rounds") == export(source, "rounds")


def test_a_campaign_that_began_before_a_table_existed_exports_and_merges_its_rows(nginx_lab, db, tmp_path):
    path = campaign(tmp_path, study="scan", lists=["s1.test"], probes="tls13", rounds=2, every="10s", per_address=0)
    zerortt("run", path, "--db", db, lab=nginx_lab)
    with StoreWriter(db) as store, store.writing():
        [run] = store.runs()
        store.update_run(replace(run, tables=tuple(name for name in run.tables if name != "round_trips")))
        store.delete("round_trips", run=run.run)
    zerortt("run", path, "--db", db, "--follow", lab=nginx_lab)
    zerortt("merge", db, "--db", merged := tmp_path / "merged.db")
    for each in (db, merged):
        assert [(row["round"], row["tcp_first"]) for row in export(each, "round_trips")] == [(2, 3)]
