"""A tick under a date that is far ahead costs a campaign no round."""

import time

import pytest

from tests.support.campaigns import aged_presentations, campaign, run_ticks
from tests.support.running import export, lab_of, list_entry, zerortt
from zerortt.lab.hosts import LabHost, Server


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with lab_of(tmp_path_factory.mktemp("lab"), [LabHost("n0.test", Server.OPENSSL, hint_s=600)]) as lab:
        yield lab


@pytest.mark.parametrize(("ahead_in", "right_in"), [(None, None), ("second", "second"), ("second", "third")])
@pytest.mark.parametrize("study", ["rotation", "churn", "scan", "lifetime"])
def test_a_campaign_survives_a_tick_with_the_date_forty_days_ahead(servers, tmp_path, db, study, ahead_in, right_in):
    settings = {"delays": [12]} if study == "lifetime" else {"rounds": 2, "every": "12s"}
    settings |= {"probes": "tls13"} if study == "scan" else {"mechanisms": "tls13-psk"}
    path, began = campaign(tmp_path, study=study, lists=[list_entry(servers, "n0.test")], **settings), time.monotonic()
    zerortt("run", path, lab=servers)
    run_ticks(path, servers, (ahead_in, "+40d", 0))
    run_ticks(path, servers, (right_in, "+0", 0), options=["--follow"])
    assert [(row["status"], row["done"], row["missed"]) for row in export(db, "rounds")] == [("complete", 1, 0)] * 2
    if study in ("lifetime", "rotation"):
        assert [(row["accepted"], row["age_s"] < time.monotonic() - began) for row in aged_presentations(db)] == [
            (True, True)
        ]
