"""Round trips come from the specifications, and are counted from frames. No assertion depends on our own speed."""

import os
import signal
from pathlib import Path
from statistics import median_low

import pytest

import zerortt as api
from tests.support.isolation import need_namespace, need_program
from tests.support.running import count_rows, export, jsonl, spawn, wait_until, zerortt

pytestmark = pytest.mark.slow

_TLS = {"tls12": 4, "tls12-resumed": 3, "tls13": 3, "tls13-resumed": 3, "tls13-0rtt": 2}
ROUND_TRIPS = _TLS | {f"tfo-{name}": count - 1 for name, count in _TLS.items()}
ROUND_TRIPS |= {"tcp": 2, "dtls12": 4, "quic": 2, "quic-retry": 3, "quic-token": 2, "quic-0rtt": 1}


@pytest.fixture(autouse=True)
def _namespaces():
    need_namespace()
    need_program("tc")


def run(experiment, db, *options, **how):
    rows = jsonl(zerortt("testbed", experiment, "--db", db, "--format", "jsonl", *options, **how))
    assert {(row["status"], row["detail"]) for row in rows} == {("ok", None)}
    return rows


def counted(rows):
    stacks = {row["stack"] for row in rows}
    return {stack: median_low(row["round_trips"] for row in rows if row["stack"] == stack) for stack in stacks}


def drawn(folder):
    return {path.stem for path in folder.glob("*.png")}


@pytest.mark.parametrize("servers", ["auto", "embedded"])
def test_every_stack_takes_the_round_trips_of_its_specification(db, servers):
    if servers == "auto":
        need_program("nginx")
        need_program("gtlsserver")
    rows = run("handshakes", db, "--rtt", 80, "--runs", 3, "--servers", servers)
    assert counted(rows) == ROUND_TRIPS == {row["stack"]: row["expected_round_trips"] for row in rows}
    assert all(row["first_byte_ms"] >= 80 * ROUND_TRIPS[row["stack"]] for row in rows)
    assert ({"nginx", "ngtcp2"} <= {row["server"].split()[0] for row in rows}) == (servers == "auto")
    orders = {tuple(row["stack"] for row in rows if row["repeat"] == repeat) for repeat in (1, 2, 3)}
    assert len(orders) == 3
    tables = {"sy-tab-3.5", "sy-tab-5.1", "sy-tab-5.2", "sy-text-1rtt-gain", "turbotls-tab-1"}
    assert drawn(db.parent / "testbed-handshakes") == {"round-trips", *tables}
    until_request = api.exhibit("turbotls-tab-1", db).table.dropna(subset="measured")
    assert list(until_request.measured) == list(until_request.published) == [3, 2, 1, 1, 1]
    times = {(row["stack"], row["repeat"]): row["done_ms"] for row in rows}
    gains = [100 * (1 - times["tls13-resumed", repeat] / times["tls13", repeat]) for repeat in (1, 2, 3)]
    assert list(api.exhibit("sy-text-1rtt-gain", db).table.median_pct) == pytest.approx([median_low(gains)])


def test_each_key_and_exchange_is_really_used_and_shows_in_the_bytes(db):
    suites = ["--keys", "ecdsa,rsa", "--exchanges", "x25519,p-256,dhe,x25519mlkem768"]
    rows = run("handshakes", db, "--stacks", "tls12,tls13,dtls12,quic", "--rtt", 40, "--mbit", 10, "--runs", 1, *suites)
    found = {(row["stack"], row["key"], row["exchange"]): row for row in rows}
    assert len(found) == 5 + 6 + 5 + 6
    assert found["tls13", "rsa", "x25519mlkem768"]["bytes_up"] > found["tls13", "rsa", "x25519"]["bytes_up"] + 900
    assert found["tls12", "rsa", "dhe"]["bytes_down"] > found["tls12", "rsa", "x25519"]["bytes_down"] + 2 * 200
    assert found["tls12", "rsa", "x25519"]["bytes_down"] > found["tls12", "ecdsa", "x25519"]["bytes_down"] + 300
    table = api.exhibit("gaminara-fig-4.13", db).table.set_index("series")
    assert table.loc["TLS 1.2 DHE-RSA", "published_mean_ms"] == 133.8
    assert set(table["samples"]) == {1}


@pytest.mark.parametrize("servers", ["auto", "embedded"])
def test_a_pq_sized_certificate_sends_the_bytes_that_ml_dsa_would_add(db, servers):
    options = ["--stacks", "tls13,tls12", "--keys", "ecdsa,pq-sized", "--rtt", 40, "--runs", 1, "--servers", servers]
    sent = {(row["stack"], row["key"]): row["bytes_down"] for row in run("handshakes", db, *options)}
    more = (1312 + 2 * 2420) - (65 + 2 * 72)  # FIPS 204, Table 2, against P-256
    for stack in ("tls13", "tls12"):
        assert more < sent[stack, "pq-sized"] - sent[stack, "ecdsa"] < 1.1 * more


def test_dhe_runs_whether_or_not_the_systems_nginx_has_it(db):
    rows = run("handshakes", db, "--stacks", "tls12", "--exchanges", "dhe", "--rtt", 40, "--runs", 1)
    assert [(row["exchange"], row["key"]) for row in rows] == [("dhe", "rsa")]


def test_four_clients_make_no_more_handshakes_than_their_round_trips_allow(db):
    rows = run("throughput", db, "--rtt", 132, "--runs", 1, "--keys", "pq-sized", "--exchanges", "x25519mlkem768")
    rates = {row["stack"]: row["handshakes_per_s"] for row in rows}
    assert 0 < rates["tls13"] < 4 / (2 * 0.132)
    assert 0 < rates["turbotls"] < 4 / 0.132
    table = api.exhibit("turbotls-tab-2-throughput", db).table.set_index("stack")
    assert (table.median_per_s.to_dict(), table.published_per_s.to_dict()) == (rates, {"tls13": 15, "turbotls": 29})


def test_a_suite_that_the_turbotls_study_lacks_gets_no_published_value(db):
    run("throughput", db, "--stacks", "tls13", "--rtt", 132, "--runs", 1, "--keys", "pq-sized")
    assert api.exhibit("turbotls-tab-2-throughput", db).table.published_per_s.isna().tolist() == [True]


def test_the_report_shows_the_browsers_loads_beside_the_scripts(db):
    need_program("chromium")
    for experiment in ("browser", "pageload"):
        run(experiment, db, "--stacks", "doudp+h3,doq+h3", "--rtt", 80, "--pages", "small", "--runs", 1)
    table = api.exhibit("sengupta-plt", db).table
    assert list(table.series) == ["DoQ + H3 1-RTT, Chromium", "DoQ + H3 1-RTT, script"]
    assert table.published_median_pct.notna().all()
    assert list(api.exhibit("sengupta-plt-grid", db).table.cell) == ["80 ms, small, Chromium", "80 ms, small, script"]
    assert list(api.exhibit("sengupta-plt-grid", api.load(db, run=1)).table.cell) == ["80 ms, small"]


@pytest.mark.parametrize(("servers", "page"), [("auto", "heavy"), ("embedded", "medium")])
def test_chromium_loads_a_page_after_a_lookup_over_each_transport(db, servers, page):
    need_program("chromium")
    before = Path("/etc/resolv.conf").read_bytes()
    rows = run("browser", db, "--profiles", "4g-medium", "--pages", page, "--runs", 1, "--servers", servers)
    assert {row["stack"]: row["client"].split()[0] for row in rows} == dict.fromkeys(
        ["doudp+h3", "doh+h3", "doq+h3"], "Chromium"
    )
    for row in rows:
        assert round(row["lookup_ms"] / 104.5) >= {"doudp+h3": 1, "doq+h3": 2, "doh+h3": 3}[row["stack"]]
        assert row["done_ms"] > row["lookup_ms"] + 3 * 104  # for the handshake, the document and its scripts
    assert "A stock browser has no DoQ" in api.exhibit("sengupta-plt-grid", db).notes
    assert Path("/etc/resolv.conf").read_bytes() == before


def test_an_ordinary_user_can_run_it(db):
    """Root without its capabilities would not be let into a user namespace, so this one keeps only what that takes."""
    need_program("iptables")
    prefix = [need_program("setpriv"), "--bounding-set=-all,+setfcap", "--inh-caps=-all"] if os.geteuid() == 0 else []
    rows = run(
        "handshakes", db, "--stacks", "tfo-tls13-0rtt,fop-tls13-0rtt,quic", "--rtt", 80, "--runs", 3, prefix=prefix
    )
    assert counted(rows) == {"tfo-tls13-0rtt": 1, "fop-tls13-0rtt": 1, "quic": 2}
    need_program("chromium")
    assert run("browser", db, "--stacks", "doudp+h3", "--pages", "small", "--rtt", 80, "--runs", 1, prefix=prefix)


def test_a_mode_that_does_not_happen_gives_no_time(db, tmp_path):
    (shim := tmp_path / "nginx").write_text(
        f'#!/bin/sh\nfor last; do :; done\n[ -f "$last" ] && sed -i "s/early_data on/early_data off/" "$last"\n'
        f'exec {need_program("nginx")} "$@"\n'
    )
    shim.chmod(0o755)
    options = ["--stacks", "tls13-0rtt,tls13-resumed", "--rtt", 60, "--runs", 1, "--db", db]
    done = zerortt("testbed", "handshakes", *options, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, status=3)
    assert "no sample of tls13-0rtt is good" in done.stderr
    rows = {row["stack"]: (row["status"], row["detail"], bool(row["done_ms"])) for row in export(db, "handshakes")}
    assert rows == {"tls13-0rtt": ("rejected", "no early data", False), "tls13-resumed": ("ok", None, True)}


def test_a_link_that_is_off_is_stored_and_refused(db, tmp_path):
    (shim := tmp_path / "tc").write_text(
        f'#!/bin/sh\nexec {need_program("tc")} $(echo "$@" | sed s/rate.4/rate\\ 2/)\n'
    )
    shim.chmod(0o755)
    options = ["--stacks", "tcp", "--rtt", 60, "--mbit", 4, "--db", db]
    done = zerortt("testbed", "handshakes", *options, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, status=3)
    assert "is off" in done.stderr
    assert {row["status"] for row in export(db, "calibrations")} == {"local_error"}
    assert all(row["measured_down_mbit"] < 2.2 for row in export(db, "calibrations"))
    assert export(db, "handshakes") == []


@pytest.mark.parametrize("servers", ["auto", "embedded"])
def test_no_transfer_beats_its_link(db, servers):
    rows = run("transfer", db, "--mbit", 5, "--rtt", 200, "--sizes", "500kB", "--runs", 1, "--servers", servers)
    assert {row["stack"] for row in rows} == {"tcp", "tls12", "tls13", "dtls12", "quic"}
    assert all(row["done_ms"] > 200 + 8 * 512_000 / 5000 for row in rows)
    assert {row["stack"]: row["lost_bytes"] for row in rows if row["lost_bytes"] is not None} == {"dtls12": 0}
    assert {row["client"].split()[0] for row in rows if "tls" in row["stack"]} == {"OpenSSL"}
    assert drawn(db.parent / "testbed-transfer") == {"transfers", "gaminara-fig-4.19"}


def test_loss_costs_dtls_its_share_and_the_others_nothing(db):
    rows = run("transfer", db, "--stacks", "dtls12,tls13", "--mbit", 5, "--rtt", 60, "--loss", 5, "--runs", 1)
    lost = {row["stack"]: row["lost_bytes"] for row in rows}
    assert lost["tls13"] is None
    assert 0.01 < lost["dtls12"] / 512_000 < 0.12


def test_lookups_take_their_round_trips(db):
    rows = run("dns", db, "--profiles", "4g-medium", "--runs", 3)
    assert counted(rows) == {"doudp": 1, "dot": 3, "doh": 3, "doq": 2, "h3": 2, "h3-0rtt": 1}
    assert drawn(db.parent / "testbed-dns") == {"sengupta-dns", "sengupta-handshake", "sengupta-dns-overheads"}


def test_a_page_follows_its_lookup_and_shared_state_asks_before_the_handshake_ends(db):
    rows = api.run_testbed("pageload", db=db, rtt=80, pages=["small", "heavy"], runs=1).page_times
    assert set(rows.status) == {"ok"}
    assert len(rows) == 8
    assert (rows.lookup_ms < rows.request_ms).all()
    assert set(rows["stack"][rows.request_ms < rows.connect_ms]) == {"doq+h3-0rtt"}
    grid = api.exhibit("sengupta-plt-grid", db).table
    times = rows[rows.page == "small"].set_index("stack").done_ms
    [found] = grid.median_pct[(grid.cell == "80 ms, small") & (grid.series == "DoH + H3 1-RTT")]
    assert found == pytest.approx(100 * (times["doh+h3"] / times["doudp+h3"] - 1))
    assert "emulated link" in api.exhibit("sengupta-plt", db).origin


def processes_with(mark):
    def has(environ):
        try:
            return mark.encode() in environ.read_bytes()
        except OSError:
            return False

    return [environ.parent.name for environ in Path("/proc").glob("[0-9]*/environ") if has(environ)]


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_keeps_its_samples_and_leaves_nothing_behind(db, tmp_path, monkeypatch, how, status):
    """A namespace without a name ends with its last process."""
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    testbed = spawn("testbed", "handshakes", "--rtt", 60, "--runs", 100, "--db", db)
    wait_until(lambda: count_rows(db, "handshakes"))
    assert len(processes_with(str(temporary))) >= 5
    testbed.send_signal(how)
    testbed.communicate()
    assert testbed.returncode == status
    wait_until(lambda: not processes_with(str(temporary)))
    assert list(temporary.iterdir()) == []
    assert not export(db, "runs")[0]["complete"]
    assert "INCOMPLETE" in api.exhibit("round-trips", db).origin


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("handshake", "choose from handshakes"),
        ("dns --stacks quic", "choose from doudp"),
        ("handshakes --rtt fast", "milliseconds"),
        ("handshakes --mbit 0", "Mbit/s"),
        ("handshakes --sizes 5MB", "is for transfer"),
        ("transfer --sizes 5GB", "up to 200MB"),
        ("handshakes --stacks quic --exchanges dhe", "quic takes"),
        ("dns --profiles 5g", "satellite"),
    ],
)
def test_bad_options_name_the_cause_and_store_nothing(db, words, cause):
    assert cause in zerortt("testbed", *words.split(), "--db", db, status=2).stderr
    assert not db.exists()
