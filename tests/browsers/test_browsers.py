"""The controls' habits give their verdicts. Of real browsers, only what their makers document is expected."""

import re
import subprocess
import time
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

import zerortt as api
from tests.support.isolation import need_namespace, need_program
from tests.support.running import export, jsonl, spawn, zerortt
from zerortt.browsers.harness import Harness
from zerortt.browsers.observer import Observation
from zerortt.browsers.options import MECHANISMS, SCENARIOS, BrowserOptions
from zerortt.browsers.verdicts import judge
from zerortt.lab.remote import Remote
from zerortt.net.chromium import trust

pytestmark = pytest.mark.slow

CONTEXTS = ("third-party", "virtual-hosts", "private-mode", "application")
KEPT = MECHANISMS[1:]


def verdicts(db, *options):
    need_namespace()
    rows = jsonl(zerortt("browsers", "--db", db, "--format", "jsonl", "--gaps", 1, *options))
    return {(row["scenario"], row["mechanism"]): row["verdict"] for row in rows}


def test_the_linkable_client_is_linked_everywhere_but_by_a_cookie_at_a_new_address(db):
    found = verdicts(db, "--browsers", "linkable", "--hint", 4)
    expected = {(scenario, mechanism): "linked" for scenario in SCENARIOS for mechanism in MECHANISMS}
    expected |= {("expired-hint", name): "not applicable" for name in ("tfo", "tls12-id", "quic-token")}
    assert found == expected | {("address", "tfo"): "protected"}
    seen = [row for row in export(db, "browser_connections") if row["scenario"] == "restart"]
    first = {row["mechanism"]: row["connection"] for row in seen if row["visit"] == 1}
    assert {row["mechanism"]: row["linked_to"] for row in seen if row["visit"] == 3} == first


def test_the_partitioned_client_is_linked_only_on_a_plain_revisit(db):
    scenarios = ("revisit", *CONTEXTS, "address", "restart", "expired-hint", "prolongation")
    found = verdicts(db, "--browsers", "partitioned", "--scenarios", ",".join(scenarios))
    assert {key for key, verdict in found.items() if verdict == "linked"} == {("revisit", name) for name in KEPT}
    assert {found[scenario, "tls13-psk"] for scenario in scenarios[1:]} == {"protected"}
    assert {found[scenario, name] for scenario in CONTEXTS for name in KEPT} == {"protected"}


def test_the_unlinkable_client_is_never_called_protected(db):
    found = verdicts(db, "--browsers", "unlinkable", "--scenarios", "revisit,third-party,restart")
    assert set(found.values()) == {"not used"}


def test_the_kernels_cookie_crosses_from_curl_to_another_application(db):
    need_program("curl")
    found = verdicts(db, "--browsers", "curl", "--scenarios", "application,address")
    assert (found["application", "tfo"], found["address", "tfo"]) == ("linked", "protected")
    table = api.exhibit("sy-tab-3.2", db).table.set_index("scenario")
    assert list(table["2018: Chrome 68"]) == ["linked", "protected"]


@pytest.mark.parametrize(("browser", "program"), [("chromium", "chromium"), ("firefox", "firefox-esr")])
def test_a_real_browser_keeps_its_contexts_apart(db, browser, program):
    need_program(program)
    found = verdicts(db, "--browsers", browser, "--scenarios", ",".join(("revisit", *CONTEXTS, "restart")))
    assert "inconclusive" not in found.values()
    for name in ("tls12-ticket", "tls13-psk", "quic-token"):
        assert found["revisit", name] == "linked"
        assert {found[scenario, name] for scenario in CONTEXTS} == {"protected"}
    assert all(row["version"][0].isdigit() and "--headless" in row["flags"] for row in export(db, "browser_tests"))
    assert all(api.exhibit(name, db).figure for name in ("sy-tab-3.2", "sy-tab-4.2", "sy-tab-6.1"))


def test_chromium_without_partitioning_is_found_out(db):
    need_program("chromium")
    flag = "--disable-features=PartitionConnectionsByNetworkIsolationKey"
    found = verdicts(db, "--browsers", "chromium", "--scenarios", "third-party", f"--flag={flag}")
    assert found["third-party", "tls13-psk"] == "linked"
    assert flag in export(db, "browser_tests")[0]["flags"]


def test_the_browsers_network_gets_no_address_by_itself():
    need_namespace()
    with closing(Remote(Harness)) as harness:
        harness.call(Harness.build_isolated, BrowserOptions.of({}))
        time.sleep(1.5)  # A link-local address comes once the kernel has noticed the carrier, within a second.
        net = Path(f"/proc/{harness.pid}/net")
        assert "client" in (net / "dev").read_text()
        lines = [line for table in net.glob("if_inet6") for line in table.read_text().splitlines()]
    assert {line.split()[-1] for line in lines} <= {"lo"}


def test_a_browser_that_only_follows_the_printed_steps_is_tested(db, tmp_path):
    need_namespace()
    server = spawn("browsers", "--serve", "--scenarios", "revisit,third-party", "--db", db)
    try:
        steps = "".join(server.stderr.readline() for _ in range(4))
        (ca := tmp_path / "ca.pem").write_bytes(urllib.request.urlopen(re.search(r"http://\S+", steps)[0]).read())
        trust(ca, tmp_path / ".pki" / "nssdb")
        flags = [
            "--headless",
            "--no-sandbox",
            "--remote-debugging-port=0",
            "--host-resolver-rules=MAP *.test 127.0.0.1",
        ]
        command = [need_program("chromium"), *flags, f"--user-data-dir={tmp_path}", re.search(r"https://\S+", steps)[0]]
        with subprocess.Popen(command, env={"HOME": str(tmp_path)}, stderr=subprocess.DEVNULL) as browser:
            try:
                assert "Remove the CA" in server.communicate(timeout=120)[1]
            finally:
                browser.terminate()
    finally:
        server.kill()
    found = {row["scenario"]: row for row in export(db, "browser_tests") if row["mechanism"] == "tls13-psk"}
    assert (found["revisit"]["verdict"], found["third-party"]["verdict"]) == ("linked", "protected")
    assert "Chrome/" in found["revisit"]["version"]


def visit(at, presented=None, *, served=True):
    return [Observation("tls13-psk", "192.0.2.1", at, {presented} - {None}, {at}, True, served)]


@pytest.mark.parametrize(
    ("scenario", "visits", "word"),
    [
        ("third-party", [visit(0), visit(1, 0), visit(2), visit(3, 1)], "protected"),
        ("third-party", [visit(0), visit(1, 0), visit(2), visit(3)], "inconclusive"),
        ("third-party", [visit(0), visit(1, 0), [], visit(3, 1)], "inconclusive"),
        ("third-party", [visit(0, served=False), visit(1), visit(2), visit(3)], "inconclusive"),
        ("expired-hint", [visit(0), visit(7), visit(20)], "inconclusive"),
        ("address", [visit(0), visit(1, 0), visit(2)], "inconclusive"),
        ("private-mode", [visit(0), visit(1, 0), visit(2), visit(3, 2)], "linked"),
        ("restart", [visit(0), visit(1, 0), visit(300), visit(600)], "inconclusive"),
        ("restart", [visit(0), visit(1, 0), visit(2, 1.5), visit(3, 2)], "inconclusive"),
        ("application", [visit(0), visit(1, 0), visit(2), visit(3), visit(4, 1)], "inconclusive"),
    ],
    ids=[
        "sound",
        "no ticket left",
        "no visit",
        "an untrusted CA",
        "a late control",
        "the same address",
        "a leak back",
        "a slow user",
        "a preconnect",
        "another that never resumes",
    ],
)
def test_nothing_is_protected_for_another_reason_than_the_scenario(scenario, visits, word):
    assert judge(scenario, "tls13-psk", visits, 6).word == word
