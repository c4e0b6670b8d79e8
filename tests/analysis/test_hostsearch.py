"""The files behind the report's host search."""

import gzip

import zerortt as api
from tests.support.data import ROOT
from tests.support.databases import store_run
from tests.support.hostsearch import hosts_in, value_in
from zerortt.analysis import hostsearch
from zerortt.scanners.probes.tfo import Tfo
from zerortt.scanners.probes.tls13 import Tls13
from zerortt.store.reader import StoreReader


def written(db, folder):
    with StoreReader(db) as store:
        hostsearch.write_host_search(store, store.runs(), folder)
    index = value_in(folder / "hosts" / "index.js")
    return index, [hosts_in(folder / "hosts" / f"shard-{number}.js") for number in range(len(index["firsts"]))]


def test_each_host_is_in_the_shard_that_the_index_names_and_none_stays_from_an_earlier_report(
    db, tmp_path, monkeypatch
):
    monkeypatch.setattr(hostsearch, "_SHARD_CHARACTERS", 8000)
    store_run(db, {rank: [Tls13(supported=False)] for rank in range(1, 13)})
    store_run(db, {rank: [Tfo(supported=False)] for rank in range(9, 16)})
    index, shards = written(db, tmp_path)
    hosts = [host for shard in shards for host in shard]
    assert [name for name, _, _ in hosts] == sorted(f"n{rank}.test" for rank in range(1, 16))
    assert index == {"hosts": 15, "firsts": [shard[0][0] for shard in shards]}
    assert len(shards) > 2
    for name, sections, command in hosts:
        told = api.explain(name, db)
        assert sections == [[each.part, each.title, list(map(list, each.lines))] for each in told.sections]
        assert command == told.command
    store_run(other := tmp_path / "other.db", {1: [Tfo()]})
    written(other, tmp_path)
    assert sorted(path.name for path in (tmp_path / "hosts").iterdir()) == ["index.js", "shard-0.js"]


def test_a_long_search_tells_its_progress(db, tmp_path, monkeypatch, caplog):
    store_run(db, {rank: [Tfo(supported=False)] for rank in range(1, 8)}, targets=7)
    written(db, tmp_path)
    assert caplog.messages == []
    monkeypatch.setattr(hostsearch, "_SHARD_CHARACTERS", 1)
    monkeypatch.setattr(hostsearch, "_HOSTS_PER_NOTICE", 3)
    written(db, tmp_path)
    assert "for 7 targets" in caplog.messages[0]
    assert caplog.messages[1:] == [f"the host search has {hosts} hosts so far" for hosts in (3, 6)]


def test_the_page_is_there_before_the_search_and_only_one_artifact_needs_no_search(db, tmp_path, monkeypatch):
    store_run(db, {1: [Tfo(supported=False)]})
    api.report(db, out=tmp_path / "one", only=["sy-fig-4.5"])
    assert not (tmp_path / "one" / "hosts").exists()
    seen = []
    monkeypatch.setattr(
        "zerortt.analysis.report.write_host_search", lambda *given: seen.append((given[-1] / "index.html").exists())
    )
    api.report(db, out=tmp_path / "first", only=["overview"])
    assert seen == [True]


def test_every_host_of_the_released_formats_is_explained(db, tmp_path):
    for released in sorted((ROOT / "tests" / "released").glob("format-*/zerortt.db.gz")):
        (copy := tmp_path / f"{released.parent.name}.db").write_bytes(gzip.decompress(released.read_bytes()))
        _, shards = written(copy, tmp_path)
        with StoreReader(copy) as store:
            listed = store.fetch("SELECT DISTINCT host, run FROM hosts")
        assert [name for shard in shards for name, _, _ in shard] == sorted({host for host, _ in listed})
        assert [
            host for host, run in listed if "None" in str(api.explain(host, copy, run=run)).replace("None was", "")
        ] == []
