from dataclasses import dataclass

import pytest

import zerortt
from tests.support.databases import store_run
from zerortt.errors import InputError
from zerortt.scanners.probes.tfo import Tfo
from zerortt.scanners.probes.tls13 import Tls13
from zerortt.store.reader import StoreReader
from zerortt.store.schema import PackedRow, Place, Row, columns_of, plugin_table
from zerortt.store.writer import StoreWriter


@dataclass(frozen=True)
class Hsts(Row):
    max_age_s: int | None = None


@pytest.fixture
def results(db):
    run, table = store_run(db, {1: []}, tables=("hosts", "hsts")), plugin_table("hsts", columns_of(Hsts))
    place = Place(run.run, "n1.test", 1, 443, "192.0.2.1", run.started, 4, "n1.test", 1)
    with StoreWriter(db) as store:
        store.add_table(table)
        store.insert_packed([PackedRow(table, table.values(Hsts(600), place))])
    return zerortt.load(db)


def test_a_plugins_table_is_read_and_listed_like_any_other(results):
    assert list(results.hsts["max_age_s"]) == list(results["hsts"]["max_age_s"]) == [600]
    assert all("hsts" in names for names in (list(results), dir(results), repr(results)))
    with pytest.raises(AttributeError, match="hsts"):
        _ = results.htst
    with pytest.raises(InputError, match="hsts"):
        results["htst"]


def test_the_report_passes_over_a_plugins_table(results, tmp_path):
    assert "Nothing to show" in zerortt.report(results, out=tmp_path).read_text()


def test_several_runs_give_the_rows_of_those_that_filled_a_table(db, caplog):
    store_run(db, {1: [Tls13(resumed=True)]}, name="first")
    store_run(db, {1: [Tls13(resumed=False), Tfo(supported=True)]})
    store_run(db, {1: [Tls13()]})
    both = zerortt.load(db, run=[2, "first", 1])
    assert both.tls13[["run", "resumed"]].to_numpy().tolist() == [[2, False], [1, True]]
    assert (list(both.runs["run"]), list(zerortt.load(both).tls13["run"]), caplog.messages) == ([2, 1], [2, 1], [])
    assert (list(both.tfo["run"]), caplog.messages) == ([2], ["run 1 lacks the table tfo"])
    assert both.quic.empty
    assert zerortt.load(db, run=[3]).run == 3
    with pytest.raises(InputError, match="takes one run"):
        zerortt.report(both)
    with pytest.raises(InputError, match="empty"):
        zerortt.load(db, run=[])


def test_a_defect_of_a_run_is_told_once_however_many_of_its_tables_are_read(db, caplog):
    store_run(db, {1: [Tfo(supported=True)]}, doubts=("its path strips options",))
    with StoreReader(db) as store:
        for table in ("hosts", "tfo"):
            assert store.choose_run(table)
    assert caplog.text.count("its path strips options") == 1
