"""Which failures of a web API are retried, and how Atlas's answers are classified."""

import socket

import pytest

from tests.support.atlas import KEY, StandIn, serving
from zerortt.errors import RunError
from zerortt.net.atlasapi import AtlasApi, Problem
from zerortt.net.loop import run_blocking
from zerortt.readers.atlas import error_text

PING = {"type": "ping", "af": 4, "target": "192.0.2.1", "description": "a ping"}


@pytest.fixture
def atlas(tmp_path, monkeypatch):
    stand_in = StandIn([], "192.0.2.1")
    with serving(stand_in, tmp_path) as environment:
        monkeypatch.setenv("ZERORTT_ATLAS_URL", environment["ZERORTT_ATLAS_URL"])
        stand_in.api = AtlasApi(KEY, environment["ZERORTT_CA_FILE"], 0.5, 0, error_text)
        yield stand_in


@pytest.mark.parametrize(
    ("response", "problem"),
    [
        ((201, {"measurements": [1]}), None),
        ((200, "<html>"), Problem.NO_RESULT),
        ((503, "over quota"), Problem.NO_RESULT),
        ((408, ""), Problem.NO_RESULT),
        ("drop", Problem.NO_RESULT),
        ((429, ""), Problem.OVER_QUOTA),
        ((400, "more than 100 concurrent measurements"), Problem.OVER_QUOTA),
        ((400, "more than 25 concurrent measurements to the same target"), Problem.TARGET_OVER_QUOTA),
        ((400, "This target is not allowed"), Problem.BAD_TARGET),
        ((403, "This key may not use that target"), Problem.REFUSED),
    ],
    ids=str,
)
def test_each_response_of_atlas_has_its_problem(atlas, response, problem):
    atlas.before = lambda *_: response
    assert run_blocking(lambda: atlas.api.create(PING, ["1"])).problem is problem


def test_a_server_error_is_tried_seven_times_whatever_it_says(atlas):
    atlas.before = lambda *_: (502, "the backend's certificate has expired")
    with pytest.raises(RunError, match="HTTP 502"):
        run_blocking(lambda: atlas.api.get("/api/v2/probes/"))
    assert len(atlas.requests) == 7


def test_an_untrusted_certificate_is_not_retried(atlas, monkeypatch):
    monkeypatch.setattr("zerortt.net.web._LONGEST_WAIT_S", None)  # A pause before a retry would raise TypeError.
    api = AtlasApi(None, None, 5, 0, error_text)
    with pytest.raises(RunError, match="its certificate is not trusted"):
        run_blocking(lambda: api.get("/api/v2/probes/"))


@pytest.mark.parametrize(("listens", "reason"), [(True, "no answer in time"), (False, "the connection failed")])
def test_silence_is_told_from_a_refused_connection(monkeypatch, listens, reason):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        monkeypatch.setenv("ZERORTT_ATLAS_URL", f"https://127.0.0.1:{server.getsockname()[1]}")
        api = AtlasApi(KEY, None, 0.2, 0, error_text)
        assert api.describe(run_blocking(lambda: api.create(PING, ["1"]))) == reason
