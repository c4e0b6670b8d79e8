"""A date that is set, or is wrong after a boot, gives no false age."""

import time

import pytest

from tests.support.campaigns import aged_presentations, campaign, run_ticks, wrong_date
from tests.support.running import count_rows, export, lab_of, list_entry, spawn, wait_until
from zerortt.lab.hosts import LabHost, Server

NAMES = tuple(f"n{number}.test" for number in range(1, 12))


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with lab_of(tmp_path_factory.mktemp("lab"), [LabHost("n0.test", Server.OPENSSL, hint_s=600, also=NAMES)]) as lab:
        yield lab


def test_a_lifetime_study_that_lost_its_last_delay_at_many_hosts_is_doubted(servers, tmp_path, db):
    port = servers.instances["n0.test"].port
    settings = {"lists": [f"{name}:{port}" for name in NAMES], "mechanisms": "tls13-psk", "delays": "1h"}
    run_ticks(campaign(tmp_path, study="lifetime", **settings), servers, (None, "+0", 0), ("second", "+40d", 3))
    assert "11 of 11 lifetimes" in export(db, "runs")[0]["doubts"][0]


@pytest.mark.parametrize("step", ["+3h", "-3h"])
@pytest.mark.parametrize("study", [["lifetime", "--delays", 4], ["rotation", "--rounds", 2, "--every", 4]], ids=str)
def test_a_date_that_is_set_in_mid_run_changes_no_age(servers, tmp_path, db, study, step):
    (clock := tmp_path / "clock").write_text("+0")
    options = ["--mechanisms", "tls13-psk", "--per-address", 0, "--db", db]
    began = time.monotonic()
    run = spawn(*study, list_entry(servers, "n0.test"), *options, lab=servers, prefix=wrong_date(clock))
    wait_until(lambda: count_rows(db, "presentations"))
    clock.write_text(step)
    run.communicate(timeout=60)
    assert [(row["accepted"], 2 < row["age_s"] < time.monotonic() - began) for row in aged_presentations(db)] == [
        (True, True)
    ]


@pytest.mark.parametrize("later", ["second", "third"])
def test_a_rotation_whose_last_round_ran_under_a_wrong_date_goes_on_without_it(servers, tmp_path, db, later):
    settings = {"lists": [list_entry(servers, "n0.test")], "mechanisms": "tls13-psk", "rounds": 4, "every": "1d"}
    path = campaign(tmp_path, study="rotation", **settings)
    run_ticks(path, servers, (None, "+0", 0), ("second", "+3d", 0), (later, "+0", 3), (later, "+0", 0))
    assert [row["in_use_s"] < 60 for row in export(db, "keys")] == [True]
    run_ticks(path, servers, ("fourth", "+1d", 0), ("fifth", "+2d", 0), ("sixth", "+3d", 0))
    rounds = [(row["status"], row["done"], row["trustworthy"]) for row in export(db, "rounds")]
    assert rounds == [("complete", 1, None)] * 3 + [("complete", 1, False)]
    assert [(row["rounds_seen"], round(row["in_use_s"] / 86400)) for row in export(db, "keys")] == [(3, 2)]


@pytest.mark.parametrize("ahead", ["+3d", "+7300"])
def test_an_age_that_was_measured_by_a_wrong_date_becomes_null(servers, tmp_path, db, ahead):
    settings = {"lists": [list_entry(servers, "n0.test")], "mechanisms": "tls13-psk", "delays": "1h,2h"}
    run_ticks(path := campaign(tmp_path, study="lifetime", **settings), servers, (None, "+0", 0), ("second", ahead, 0))
    assert export(db, "lifetimes")[0]["accepted_s"] > 7200
    run_ticks(path, servers, ("second", "+0", 3))
    assert [row["accepted_s"] < 60 for row in export(db, "lifetimes")] == [True]
    run_ticks(path, servers, ("third", "+1h", 3))  # The run as a whole has lost a delay.
    assert [row["accepted"] for row in aged_presentations(db)] == [True, None]


def test_a_date_that_is_corrected_soon_after_a_boot_is_followed(servers, tmp_path, db):
    settings = {"lists": [list_entry(servers, "n0.test")], "mechanisms": "tls13-psk", "delays": [8]}
    path, began = campaign(tmp_path, study="lifetime", **settings), time.monotonic()
    run_ticks(path, servers, (None, "+0", 0), ("second", "-50", 0))
    run_ticks(path, servers, ("second", "+0", 0), options=["--follow"])
    assert time.monotonic() - began - 8 < aged_presentations(db)[0]["age_s"] < time.monotonic() - began
