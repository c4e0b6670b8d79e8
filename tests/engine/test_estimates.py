"""What a run is expected to cost, how long it has left, and whether its disk can hold it."""

import shutil

import pytest

from tests.support.campaigns import campaign
from tests.support.running import count_rows, jsonl, lab_of, list_entry, zerortt
from zerortt.engine.campaign import read_campaign, require_room_for_all
from zerortt.engine.timeleft import Forecast
from zerortt.errors import InputError
from zerortt.lab.hosts import LabHost, Server
from zerortt.scanners.studies import STUDIES
from zerortt.store.room import empty_bytes
from zerortt.store.schedule import CROWDED
from zerortt.units import format_size

NAMES = [f"n{n}.test" for n in range(100)]


def estimate(*words, **settings):
    [found] = jsonl(zerortt(*words, "--dry-run", "--format", "jsonl", **settings))
    return found


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with lab_of(
        tmp_path_factory.mktemp("estimates"), [LabHost("a.test", Server.NGINX, early_data="on", tfo=True)]
    ) as lab:
        yield lab


@pytest.fixture
def free(monkeypatch, tmp_path):
    """Sets how many bytes every disk has free."""
    usage = shutil.disk_usage(tmp_path)
    return lambda count: monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=count))


@pytest.mark.parametrize(
    "study",
    [
        "scan --probes tfo,tls",
        "scan --probes tls13 --tries 0",
        "scan --probes tls --rounds 2 --every 1s",
        "rotation --mechanisms tls13-psk --rounds 2 --every 1s",
    ],
)
def test_the_connections_to_a_host_that_honours_everything_are_known_beforehand(servers, db, study):
    command = [*study.split(), list_entry(servers, "a.test"), "--per-address", 0, "--db", db]
    said = estimate(*command, lab=servers)
    assert not db.exists()
    zerortt(*command, lab=servers)
    assert said["connections"] == count_rows(db, "attempts WHERE verb != 'control'")


def test_a_campaigns_estimate_covers_all_its_rounds(tmp_path, db):
    one = estimate("scan", *NAMES, "--db", db)
    month = estimate("run", campaign(tmp_path, study="scan", lists=NAMES, rounds=30, every="1d"))
    for figure in ("connections", "packets", "traffic_bytes"):
        assert month[figure] == pytest.approx(30 * one[figure], rel=0.001)
    assert month["disk_bytes"] > one["disk_bytes"]
    assert month["span_s"] == pytest.approx(29 * 86400, abs=60)


def test_names_at_one_address_take_as_long_as_its_rate_asks(tmp_path, db):
    (listed := tmp_path / "list.csv").write_text("".join(f"192.0.2.1,{name}\n" for name in NAMES))
    said = estimate("scan", listed, "--probes", "tfo,tls13", "--per-address", 2, "--db", db)
    assert (said["connections"], said["duration_s"]) == (2 + 2 * 100, 101)
    assert estimate("scan", listed, "--probes", "tfo", "--db", db)["packets"] < 20


def test_workers_share_the_hosts_that_are_timed_one_at_a_time(db):
    one, four = (estimate("scan", *NAMES, "--probes", "timing", "--workers", n, "--db", db) for n in (1, 4))
    assert four["duration_s"] == pytest.approx(one["duration_s"] / 4, abs=0.1)


def test_the_studies_of_one_file_must_fit_the_disk_together(servers, tmp_path, db, free):
    sections = "".join(f"[{study}]\nrounds = 3000\n" for study in ("scan", "rotation", "churn"))
    (path := tmp_path / "all.toml").write_text(f'lists = ["{list_entry(servers, "a.test")}"]\n{sections}')
    command = ["run", path, "--db", db]
    needs = [estimate(*command, "--study", study, lab=servers)["disk_bytes"] for study in ("scan", "rotation", "churn")]
    free(max(needs) // 2 + 1)  # Each alone would start.
    said = zerortt(*command, "--dry-run", lab=servers)
    assert f"[together]\ndisk         {format_size(sum(needs) - 2 * empty_bytes())}" in said.stdout
    assert said.stderr.count("It would not start") == 1
    assert "the whole campaign needs" in zerortt(*command, lab=servers, status=2).stderr
    assert not db.exists()


def test_studies_that_do_not_fit_do_not_stop_one_of_their_file_that_has_begun(servers, tmp_path, db, free):
    head = f'lists = ["{list_entry(servers, "a.test")}"]\nper_address = 0\n'
    running = '[scan]\nprobes = "tls13"\nrounds = 2\nevery = "20s"\n'
    (path := tmp_path / "all.toml").write_text(head + running)
    zerortt("run", path, "--db", db, lab=servers)
    path.write_text(f"{head}{running}[rotation]\nrounds = 3000\n[churn]\nrounds = 3000\n")
    free(1)
    require_room_for_all(read_campaign(path, STUDIES, db).values())
    with pytest.raises(InputError, match="the whole campaign needs"):
        require_room_for_all(read_campaign(path, STUDIES, tmp_path / "new.db").values())


def test_the_doctor_gives_the_figures_of_a_dry_run(db):
    said = estimate("scan", *NAMES, "--db", db)
    checks = {check["check"]: check for check in jsonl(zerortt("doctor", "--targets", 100, "--format", "jsonl"))}
    assert f"about {said['connections']:,} connections" in checks["time"]["detail"]


def test_a_run_that_the_disk_clearly_cannot_hold_does_not_start(servers, db, free):
    command = ["scan", list_entry(servers, "a.test"), "--probes", "tls13", "--db", db]
    need = estimate(*command, lab=servers)["disk_bytes"]
    free(need // 3)
    assert "It would not start" in zerortt(*command, "--dry-run", lab=servers).stderr
    assert "free some space" in zerortt(*command, lab=servers, status=2).stderr
    assert not db.exists()
    free(need - 1)
    assert "free some space" in zerortt(*command, lab=servers).stderr
    assert count_rows(db) == 1


def test_the_doctor_says_whether_a_month_of_a_million_hosts_fits(free):
    for gigabytes, result in ((5, "problem"), (500, "ok")):
        free(gigabytes * 10**9)
        checks = jsonl(zerortt("doctor", "--targets", 10**6, "--rounds", 30, "--format", "jsonl"))
        assert {check["check"]: check["result"] for check in checks}["disk"] == result


def forecast_after_100_steps(crowded_every):
    """Follow 100 steps of ten connections for 10 s. Some wait at one address, and two of those have been let in."""
    forecast, waiting = Forecast(per_address=2, usual=10, now=0), 0
    for target in range(100):
        is_crowded = crowded_every and target % crowded_every == 0
        address = "192.0.2.1" if is_crowded else f"10.0.{target}.1"
        forecast.locate(target, address, None, now=0)
        waiting += bool(is_crowded)
        if not is_crowded or waiting > 48:
            for _ in range(10):
                forecast.connect(target, address, 0.01)
            forecast.end(target)
    return forecast


def test_without_crowds_the_time_left_follows_from_the_rate_so_far():
    assert forecast_after_100_steps(0).seconds_left({None: 900}, now=10) == pytest.approx(90)


def test_the_time_left_allows_for_the_names_that_will_queue_at_a_crowded_address():
    """48 wait, and so will half of the 900 that are not yet resolved. The address takes two connections a second."""
    assert forecast_after_100_steps(2).seconds_left({None: 948}, now=10) == pytest.approx(498 * 10 / 2, rel=0.15)


def test_names_that_were_put_off_count_at_the_address_that_put_them_off():
    forecast = forecast_after_100_steps(2)
    for target in range(0, 96, 2):
        forecast.end(target, crowded_out=True)
    forecast.locate(0, "192.0.2.1", CROWDED, now=10)
    assert forecast.seconds_left({CROWDED: 48}, now=10) == pytest.approx(48 * 10 / 2, rel=0.15)


def test_no_time_left_is_given_before_the_first_connection():
    assert Forecast(2, 10, now=0).seconds_left({None: 10}, now=1) is None
