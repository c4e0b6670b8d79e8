"""`zerortt merge` joins the shards of one run, and keeps other runs apart."""

import pytest

from tests.support.databases import store_run
from tests.support.running import export, zerortt
from zerortt.scanners.probes.tfo import Tfo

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
