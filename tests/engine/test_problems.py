"""`zerortt status --check`, and the summary of a tick. The ticks are real, and time passes in the database."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import zerortt as api
from tests.support.campaigns import campaign, let_pass
from tests.support.data import ROOT
from tests.support.hosts import tls13_host
from tests.support.isolation import need_namespace
from tests.support.running import jsonl, lab_of, zerortt
from tests.support.studies import own_resolver
from zerortt.store.locks import claim
from zerortt.store.progress import bytes_to_come
from zerortt.store.reader import StoreReader

MINUTE, HOUR, DAY = 60, 3600, 86400
NAMES = tuple(f"n{n}.test" for n in range(10))


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    need_namespace()
    with lab_of(tmp_path_factory.mktemp("problems"), [tls13_host("up.test", covers=NAMES, hint_s=DAY)]) as lab:
        lab.records = own_resolver(lab)
        yield lab


@pytest.fixture
def tick(servers, tmp_path, db):
    """Return a function that lets time pass and runs a tick of a daily scan, with the first `down` hosts down."""

    def run(after_s=0, down=0, status=0, **settings):
        up, closed = servers.instances["up.test"].address, servers.allocator.address()
        servers.records.update({name: [closed if n < down else up] for n, name in enumerate(NAMES)})
        if after_s:
            let_pass(db, after_s)
        daily = {"study": "scan", "probes": "tls13", "tries": 0, "rounds": 40, "every": "1d"}
        settings = {"lists": NAMES} | ({} if "study" in settings else daily) | settings
        path = campaign(tmp_path, resolver=servers.records.address, outage=0, **settings)
        return zerortt("run", path, lab=servers, status=status).stderr

    return run


def problems(db, **options):
    found = api.status(db, check=True, **options)
    return dict(zip(found["problem"], found["detail"], strict=True))


def test_a_late_tick_is_no_problem_and_a_dead_cron_is(tick, db):
    tick()
    let_pass(db, DAY + 11 * MINUTE)
    healthy = zerortt("status", "--check", "--db", db, "--format", "csv")
    assert (healthy.stdout, healthy.stderr) == ("", "")
    assert list(problems(db, grace="5m")) == ["overdue"]
    let_pass(db, 3 * DAY)
    [line] = zerortt("status", "--check", "--db", db, status=3).stdout.splitlines()
    assert line.startswith("campaign (run 1): overdue: no tick has done the work that is due for 3 d")
    [row] = jsonl(zerortt("status", "--check", "--db", db, "--format", "jsonl", status=3))
    assert (row["run"], row["problem"]) == (1, "overdue")
    assert problems(db, ignore=1) == problems(db, ignore="campaign:overdue") == {}
    assert list(problems(db, ignore="campaign:paused")) == ["overdue"]
    assert "one of overdue" in zerortt("status", "--check", "--ignore", "1:late", "--db", db, status=2).stderr


def test_short_intervals_are_overdue_after_two_of_them(tick, db):
    tick(every="5m")
    let_pass(db, 6 * MINUTE)
    assert problems(db) == {}
    let_pass(db, 10 * MINUTE)
    assert list(problems(db)) == ["overdue"]


def test_a_running_tick_is_no_problem_until_it_hangs(tick, db):
    tick()
    let_pass(db, 3 * DAY)
    with claim(db, "campaign campaign"):
        assert problems(db) == {}
        [lock] = db.parent.glob("*.lock")
        os.utime(lock, (time.time() - 2 * HOUR,) * 2)
        assert "stored nothing for 2 h" in problems(db)["overdue"]


def test_missed_rounds_are_told_when_found_and_then_give_way_to_new_ones(tick, db):
    tick()
    summary = tick(4 * DAY)
    assert ("round 5 of 40, 10 targets" in summary, "missed: round 2, 3, 4" in summary) == (True, True)
    assert problems(db) == {"missed": "rounds 2 to 4 of 40"}
    assert "missed:" not in tick(DAY)
    let_pass(db, 2 * HOUR)
    assert problems(db) == {}
    assert list(problems(db, within="7d")) == ["missed"]
    tick(2 * DAY)
    assert problems(db) == {"missed": "round 7 of 40"}


def test_a_ticks_summary_is_of_its_own_round(tick):
    assert "  tls13: 10 ok\n" in tick(rounds=3)
    assert "visited no target" in tick(rounds=3).splitlines()[-1]
    assert "  tls13: 8 ok, 2 refused\n" in tick(DAY, down=2, rounds=3)
    last = tick(DAY, rounds=3)
    assert ("round 3 of 3, 10 targets; the campaign is over" in last, "  tls13: 10 ok\n" in last) == (True, True)


def test_a_paused_campaign_is_one_problem_and_a_complete_or_merged_one_is_none(tick, db, tmp_path):
    tick(rounds=2)
    api.merge(db, db=(merged := tmp_path / "merged.db"))
    (pause := tmp_path / "PAUSE").touch()
    for each in (db, merged):
        let_pass(each, DAY + 2 * HOUR)
    assert (list(problems(db)), problems(merged)) == (["paused"], {})
    pause.unlink()
    tick(rounds=2)
    pause.touch()
    assert problems(db) == {}


def test_hosts_that_were_always_down_are_no_loss_and_many_more_are(tick, db):
    tick(down=3)
    tick(DAY, down=3)
    tick(DAY, down=5)
    assert problems(db) == {}
    tick(DAY, down=8)
    assert problems(db) == {"lost-hosts": "2 of 10 targets (20%) answered in tls13 in round 4, against 70% before"}
    tick(DAY, down=3)
    let_pass(db, 2 * HOUR)
    assert problems(db) == {}


def test_failed_controls_are_a_doubt(tick, db):
    tick(down=1, controls=NAMES[0], status=3)
    assert problems(db) == {"doubted": "the control hosts failed, or the date was wrong, in round 1"}


BROKEN = """
from dataclasses import dataclass
import zerortt

@dataclass(frozen=True)
class Answer(zerortt.Row):
    works: bool | None = None

@zerortt.probe(Answer)
async def broken(visit):
    return 1 / 0
"""


def test_our_own_failures_are_a_doubt_until_a_day_after_the_end(tick, db, tmp_path):
    (tmp_path / "broken.py").write_text(BROKEN)
    settings = {"plugin": "broken.py", "probes": "broken", "rounds": 2, "status": 3}
    tick(**settings)
    assert problems(db) == {"doubted": "10 of 10 broken rows failed on our side in round 1"}
    tick(DAY, **settings)
    assert "20 of 20 broken rows" in problems(db)["doubted"]
    let_pass(db, 2 * DAY)
    assert problems(db) == {}


def test_a_lifetime_campaign_is_healthy_between_its_delays(tick, db):
    settings = {"study": "lifetime", "mechanisms": "tls13-psk", "delays": "10m,20m,3d", "lists": NAMES[:4], "down": 2}
    for after_s in (0, 11 * MINUTE, 21 * MINUTE):  # A credential's own age does not move with the database.
        summary = tick(after_s, **settings)
        assert problems(db) == {}
    assert "round 3 of 4, 2 targets" in summary
    let_pass(db, 2 * DAY)
    assert problems(db) == {}
    let_pass(db, 2 * DAY)
    assert list(problems(db)) == ["overdue"]


@pytest.mark.slow
def test_the_disk_is_a_problem_if_the_rounds_left_do_not_fit(tick, db, servers, monkeypatch):
    names = [f"absent{n}.test" for n in range(20)] + [f"n{n}.up.test" for n in range(80)]
    servers.records.update({name: [servers.instances["up.test"].address] for name in names[20:]})
    tick(lists=names, rounds=4)
    with StoreReader(db) as store:
        expected, before = bytes_to_come(store, store.run_named(1), rounds_are_alike=True), db.stat().st_size
    usage = shutil.disk_usage(db)
    for free, found in ((2 * expected, []), (expected / 2, ["disk"])):
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda _, free=free: usage._replace(free=free))
            assert list(problems(db)) == found
    for _ in range(3):
        tick(DAY, lists=names, rounds=4)
    assert expected == pytest.approx(db.stat().st_size - before, rel=0.5)  # A small file grows in coarse steps.


def test_a_missing_or_foreign_database_is_a_problem(db):
    assert "no database" in zerortt("status", "--check", "--db", db, status=3).stdout
    assert not db.exists()
    db.write_text("not a database, but long enough to be taken for one" * 9)
    assert "not a zerortt database" in zerortt("status", "--check", "--db", db, status=3).stdout


@pytest.mark.slow
def test_the_shipped_crontab_checks_the_database_of_its_campaigns(tick, db, tmp_path):
    [command] = re.findall(r"^[\d* /]+ (cd .*--check.*)$", (ROOT / "configs" / "crontab").read_text(), re.M)
    tick()
    let_pass(db, 3 * DAY)
    (tmp_path / "results").mkdir()
    shutil.copy(db, tmp_path / "results" / "zerortt.db")
    (tmp_path / ".venv").symlink_to(Path(sys.executable).parent.parent)
    done = subprocess.run(command, shell=True, env=os.environ | {"HERE": tmp_path}, capture_output=True, text=True)
    assert (done.returncode, "overdue" in done.stdout) == (3, True)
