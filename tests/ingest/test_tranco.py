"""`hosts --fetch` against a stand-in for Tranco."""

import pytest

from tests.support.running import export, zerortt
from tests.support.tranco import DOWNLOAD, LIST, serving_tranco
from zerortt.ingest.tranco import fetch_tranco


@pytest.fixture
def tranco(tmp_path, monkeypatch):
    def fetch(*arguments, status=0):
        return zerortt("hosts", "--fetch", "tranco", *arguments, cwd=tmp_path, status=status)

    with serving_tranco() as (routes, env):
        monkeypatch.setenv("ZERORTT_TRANCO_URL", env["ZERORTT_TRANCO_URL"])
        yield routes, fetch


def test_the_list_id_follows_a_download_into_the_run(tranco, tmp_path, lab, db):
    routes, fetch = tranco
    routes[DOWNLOAD] = [b"", 503, LIST]
    assert "X5K9N" in fetch("--date", "2026-01-31").stderr
    path = tmp_path / "datasets" / "tranco_X5K9N.csv"
    assert path.read_bytes() == LIST
    zerortt("scan", path, "--db", db, "--probes", "tls13", "--tries", 0, lab=lab)
    assert export(db, "runs")[0]["list_id"] == "X5K9N"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "empty"),
        ((LIST, 999), "broke off"),
        (b"<html>", "something other"),
        (LIST.splitlines(keepends=True)[0], "after 1 of 2 hosts"),
        (LIST[:-4], "after 1 of 2 hosts"),
        (b"PK\x03\x04" + bytes(40), "cut short"),
    ],
)
def test_a_bad_download_leaves_no_file(tranco, tmp_path, answer, cause):
    routes, fetch = tranco
    routes[DOWNLOAD] = [answer]
    assert cause in fetch(status=3).stderr
    assert list((tmp_path / "datasets").iterdir()) == []


def test_the_standard_list_is_whole_with_a_million_hosts_and_a_short_one_does_not_replace_it(tranco, tmp_path):
    routes, fetch = tranco
    lines = [b"%d,n%d.test\r\n" % (rank, rank) for rank in range(1, 1_000_001)]
    whole, short = b"".join(lines), b"".join(lines[:-1])
    routes["/api/lists/date/latest"] = [b'{"list_id": "X5K9N"}']
    routes["/download/X5K9N/1000000"] = [short, whole, short]
    assert fetch_tranco(None, tmp_path / "datasets").read_bytes() == whole
    assert "after 999,999 of 1,000,000 hosts" in fetch(status=3).stderr
    assert (tmp_path / "datasets" / "tranco_X5K9N.csv").read_bytes() == whole


def test_a_tick_whose_list_is_cut_short_begins_no_campaign(tranco, tmp_path, db):
    routes, _ = tranco
    routes[DOWNLOAD] = [LIST.splitlines(keepends=True)[0]]
    (tmp_path / "daily.toml").write_text('study = "scan"\nfetch = "tranco"\nresolver = "127.0.0.1:9"\n')
    assert "cut short" in zerortt("run", tmp_path / "daily.toml", "--db", db, status=3).stderr
    assert not db.exists()
    assert list((db.parent / "lists").iterdir()) == []


def test_a_day_without_a_list_and_an_id_that_is_a_path_are_refused(tranco):
    routes, fetch = tranco
    assert "no list for 2001-01-01" in fetch("--date", "2001-01-01", status=2).stderr
    routes["/api/lists/date/latest"] = [b'{"list_id": "../../x"}']
    assert "no list id" in fetch(status=3).stderr
