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
