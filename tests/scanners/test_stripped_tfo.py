"""A path that strips the TFO option gives nulls and a doubted run, not a list of hosts without TFO."""

import math
import socket
from contextlib import contextmanager

import pytest

from tests.support.firewall import firewall
from tests.support.isolation import need_namespace
from tests.support.running import export, lab_of, zerortt
from zerortt.lab.embedded import listener
from zerortt.lab.hosts import LabHost, Server
from zerortt.scanners.pathfaults import stripped_spans
from zerortt.store.retractions import TfoAnswer

FAST = ["--per-address", 0, "--rate", 0]
STUDIES = {
    "scan": (["--probes", "tfo"], "tfo", "supported"),
    "churn": (["--rounds", 1], "churn_hosts", "answered"),
    "lifetime": (["--mechanisms", "tfo", "--delays", 1], "lifetimes", "issued"),
    "rotation": (["--mechanisms", "tfo", "--rounds", 1], "presentations", "issued"),
    "sharing": (["--mechanisms", "tfo"], "groups", "honours_own"),
}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    need_namespace()
    hosts = [LabHost(f"{name}.test", Server.OPENSSL, tfo=name != "plain") for name in ("fast", "control", "plain")]
    with lab_of(tmp_path_factory.mktemp("lab"), hosts) as lab:
        yield lab


def stripping():
    return firewall("reset tcp option 34; reset tcp option 254", "filter hook output")


@pytest.mark.parametrize("study", STUDIES)
def test_no_cookie_from_a_control_host_that_has_tfo_makes_the_verdicts_null(servers, db, study):
    options, table, column = STUDIES[study]
    with stripping():
        done = zerortt(
            study, "fast.test", *options, "--tfo-controls", "control.test", "--db", db, *FAST, lab=servers, status=3
        )
    assert "may strip the option" in done.stderr
    assert [(row["status"], row[column]) for row in export(db, table)] == [
        ("local_error", 0 if study == "churn" else None)
    ]


def test_the_audit_does_not_call_that_a_host_without_tfo(servers, db):
    with stripping():
        done = zerortt("audit", "fast.test", "--tfo-controls", "control.test", "--db", db, *FAST, lab=servers, status=3)
    assert ("tfo-unknown" in done.stdout, "no-tfo" in done.stdout) == (True, False)


def test_the_audit_does_not_call_required_tfo_missing_there(servers, db, tmp_path):
    (policy := tmp_path / "policy.toml").write_text('require = ["tfo"]')
    options = ["--policy", policy, "--tfo-controls", "control.test", "--db", db, *FAST]
    with stripping():
        done = zerortt("audit", "fast.test", *options, lab=servers, status=3)
    assert [(row["finding"], row["feature"]) for row in export(db, "findings") if row["feature"]] == [
        ("required-unknown", "tfo")
    ]
    assert "no-tfo" not in done.stdout


def test_a_control_host_is_known_to_have_tfo_from_an_earlier_cookie(servers, db):
    scan = ["scan", "plain.test", "--probes", "tfo", "--controls", "control.test,plain.test", "--db", db, *FAST]
    zerortt(*scan, lab=servers)
    assert [row["supported"] for row in export(db, "tfo")] == [False]
    with stripping():
        zerortt(*scan, lab=servers, status=3)
    assert [row["supported"] for row in export(db, "tfo")] == [None]


@contextmanager
def networks(tmp_path, count):
    """A list of hosts in that many /24s, all of which have TFO."""
    with listener("0.0.0.0", 0, tfo=True) as sock:
        sock.listen(4096)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_FASTOPEN, 4096)
        (path := tmp_path / "list").write_text(
            "".join(f"127.126.{n}.1:{sock.getsockname()[1]}\n" for n in range(count))
        )
        yield path


@pytest.mark.parametrize(("count", "verdict", "status"), [(200, None, 3), (199, False, 0)])
def test_no_cookie_from_two_hundred_networks_makes_the_verdicts_null(servers, tmp_path, db, count, verdict, status):
    with networks(tmp_path, count) as path, stripping():
        zerortt("scan", path, "--probes", "tfo", "--db", db, *FAST, lab=servers, status=status)
    assert [(row["supported"], row["data_accepted"]) for row in export(db, "tfo")] == [(verdict, verdict)] * count


def test_only_the_time_between_two_cookies_is_in_doubt():
    seen = [(1, True, False), (2, False, False), (3, True, True), (4, False, True), (5, True, False), (6, False, True)]
    spans = stripped_spans([TfoAnswer(time, "192.0.2.1", cookie, control) for time, cookie, control in seen])
    assert [span[:2] for span in spans] == [(3, 5), (5, math.inf)]
