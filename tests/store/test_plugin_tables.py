"""Export, search and merge of a plug-in's table, by commands that never see the plug-in."""

import json
from dataclasses import dataclass

import pyarrow.parquet

from tests.support.databases import store_plugin_run
from tests.support.running import export, zerortt
from zerortt.store.schema import Row


@dataclass(frozen=True)
class Hsts(Row):
    enabled: bool | None = None
    max_age_s: int | None = None


@dataclass(frozen=True)
class WiderHsts(Hsts):
    page: int | None = None  # In built-in tables, merging renumbers a column of this name.
    directives: tuple[str, ...] = ()


def test_it_is_exported_with_its_types(db, tmp_path):
    store_plugin_run(db, "hsts", WiderHsts, {1: WiderHsts(True, 600, directives=("preload",)), 2: WiderHsts(False)})
    zerortt("export", "hsts", "--db", db, "--out", tmp_path / "hsts.parquet")
    for rows in (export(db, "hsts"), pyarrow.parquet.read_table(tmp_path / "hsts.parquet").to_pylist()):
        assert [(row["host"], row["max_age_s"], row["directives"]) for row in rows] == [
            ("n1.test", 600, ["preload"]),
            ("n2.test", None, []),
        ]
        assert rows[0]["enabled"] is True
    assert "hsts" in zerortt("export", "htst", "--db", db, status=2).stderr


def test_it_is_searched_by_address(db):
    store_plugin_run(db, "hsts", Hsts, {1: Hsts(True, 600), 2: Hsts(True, 60)})
    found = zerortt("export", "hsts", "--db", db, "--address", "192.0.2.2", "--format", "jsonl").stdout
    assert [json.loads(line)["max_age_s"] for line in found.splitlines()] == [60]


def test_shards_are_merged_though_one_has_more_columns(db, tmp_path):
    first, second = tmp_path / "1.db", tmp_path / "2.db"
    store_plugin_run(first, "hsts", Hsts, {1: Hsts(True, 600)}, options={"shard": [1, 2]})
    store_plugin_run(second, "hsts", WiderHsts, {2: WiderHsts(True, 60, page=7)}, options={"shard": [2, 2]})
    zerortt("merge", first, second, "--db", db)
    targets = {row["host"]: row["target"] for row in export(db, "hosts")}
    assert [(row["run"], row["target"], row["max_age_s"], row["page"]) for row in export(db, "hsts")] == [
        (1, targets["n1.test"], 600, None),
        (1, targets["n2.test"], 60, 7),
    ]


def test_tables_whose_columns_disagree_are_not_merged(db, tmp_path):
    @dataclass(frozen=True)
    class Other(Row):
        max_age_s: str

    store_plugin_run(db, "hsts", Hsts, {1: Hsts(True, 600)})
    store_plugin_run(tmp_path / "other.db", "hsts", Other, {2: Other("long")}, started=1_800_000_000.0)
    assert "hsts.max_age_s" in zerortt("merge", tmp_path / "other.db", "--db", db, status=2).stderr
    assert len(export(db, "runs")) == 1
