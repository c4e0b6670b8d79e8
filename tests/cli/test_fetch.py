"""`hosts --fetch` against a stand-in for Tranco."""

import pytest

from tests.support.running import export, zerortt
from tests.support.tranco import LIST, serving_tranco


@pytest.fixture
def tranco(tmp_path):
    def fetch(*arguments, status=0):
        return zerortt("hosts", "--fetch", "tranco", *arguments, env=env, cwd=tmp_path, status=status)

    with serving_tranco() as (routes, env):
        yield routes, fetch


def test_the_list_id_follows_a_download_into_the_run(tranco, tmp_path, lab, db):
    routes, fetch = tranco
    routes["/download/X5K9N/1000000"] = [b"", 503, LIST]
    assert "X5K9N" in fetch("--date", "2026-01-31").stderr
    path = tmp_path / "datasets" / "tranco_X5K9N.csv"
    assert path.read_bytes() == LIST
    zerortt("scan", path, "--db", db, "--probes", "tls13", "--tries", 0, lab=lab)
    assert export(db, "runs")[0]["list_id"] == "X5K9N"


@pytest.mark.parametrize(
    ("answer", "cause"), [(b"", "empty"), ((LIST, 999), "broke off"), (b"<html>", "something other")]
)
def test_a_bad_download_leaves_no_file(tranco, tmp_path, answer, cause):
    routes, fetch = tranco
    routes["/download/X5K9N/1000000"] = [answer]
    assert cause in fetch(status=3).stderr
    assert list((tmp_path / "datasets").iterdir()) == []


def test_a_day_without_a_list_and_an_id_that_is_a_path_are_refused(tranco):
    routes, fetch = tranco
    assert "no list for 2001-01-01" in fetch("--date", "2001-01-01", status=2).stderr
    routes["/api/lists/date/latest"] = [b'{"list_id": "../../x"}']
    assert "no list id" in fetch(status=3).stderr
