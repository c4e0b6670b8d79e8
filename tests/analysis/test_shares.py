"""Shares against the lab's settings, arithmetic and SciPy."""

import gzip
from collections import Counter
from dataclasses import dataclass

import pandas as pd
import pytest
from scipy.stats import binomtest

import zerortt as api
from tests.support.data import ROOT
from tests.support.databases import store_plugin_run, store_run
from tests.support.expected import VERDICTS, expected
from tests.support.running import jsonl, zerortt
from zerortt.analysis.shares import headline
from zerortt.lab.embedded import is_tfo_served
from zerortt.model import Status
from zerortt.scanners.probes.quic import Quic
from zerortt.scanners.probes.resolver import ResolverTransport
from zerortt.scanners.probes.tfo import Tfo
from zerortt.scanners.probes.tls13 import Tls13
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Place
from zerortt.store.studytables import Round
from zerortt.store.tables import Observation
from zerortt.store.writer import StoreWriter

COLUMNS = ["group", "yes", "no", "null", "share_pct", "ci_low_pct", "ci_high_pct"]


def counts(verdict, db, **options):
    rows = api.shares(verdict, db, **options)[COLUMNS[:4]].itertuples(index=False)
    return {None if pd.isna(group) else group: tuple(numbers) for group, *numbers in rows}


def counted(verdicts):
    found = Counter(verdicts)
    return found[True], found[False], found[None]


def store_rows(db, rows, **changes):
    """Store rows of `tls13`, each given as its verdict and what differs about its place."""
    run = store_run(db, {1: []}, tables=("hosts", "tls13"), **changes)
    usual = {"run": run.run, "rank": 1, "port": 443, "address": "192.0.2.1", "time": 0, "family": 4, "name": None}
    with StoreWriter(db) as store:
        store.insert(
            Observation(Place(**usual | {"host": "a.test", "target": number} | place), Tls13(supported=verdict))
            for number, (verdict, place) in enumerate(rows, 1)
        )


@pytest.fixture(scope="module")
def settings(lab):
    """What each lab host's settings imply, by table."""
    hosts = [each.host for each in lab.instances.values()]
    return [expected(host, tries=4, tfo_served=is_tfo_served()) for host in hosts]


@pytest.mark.parametrize("verdict", [f"{t}.{c}" for t, columns in VERDICTS.items() for c in columns])
def test_a_share_is_the_count_from_the_labs_settings_with_scipys_interval(scanned, settings, verdict):
    def implied(host):
        table, column = verdict.split(".")
        over_tcp = any(host[name]["supported"] is not None for name in ("tfo", "tls12", "tls13"))
        is_silent = verdict == "quic.supported" and host["quic"]["status"] in ("refused", "timeout")
        return False if is_silent and over_tcp else host[table][column]

    yes, no, null = counted(map(implied, settings))
    interval = binomtest(yes, yes + no).proportion_ci(method="wilson")
    [row] = jsonl(zerortt("shares", verdict, "--db", scanned, "--format", "jsonl"))
    assert list(row) == COLUMNS
    shares = [pytest.approx(100 * each, abs=1e-5) for each in (yes / (yes + no), interval.low, interval.high)]
    assert list(row.values()) == ["all", yes, no, null, *shares]


def test_among_and_by_read_other_tables_of_the_scan(scanned, settings):
    chosen = [host for host in settings if host["tls12"]["ticket_resumed"]]
    assert counts("tls13.resumed", scanned, among="tls12.ticket_resumed", by="tls12.version") == {
        version: counted(host["tls13"]["resumed"] for host in chosen if host["tls12"]["version"] == version)
        for version in ("TLSv1.0", "TLSv1.1", "TLSv1.2")
    }


def test_the_headline_and_the_report_agree_with_shares(scanned):
    rows = api.shares(db=scanned).set_index(["label", "unit"])
    assert len(rows) == 6 * 3
    assert rows.loc["HTTP/3", "host"]["among"] == "hosts that answered over TCP or QUIC"
    for label, artifact, series in [("HTTP/3", "sy-tab-6.2", "HTTP/3 handshake"), ("TLS 1.3", "sy-tab-5.7", "TLS 1.3")]:
        row, table = rows.loc[label, "host"], api.exhibit(artifact, scanned).table
        tiers = table[table["series"] == series].set_index("tier")
        by_rank = counts(row["verdict"], scanned, by="rank")
        assert by_rank == {tier: (each["yes"], each["no"], each["null"]) for tier, each in tiers.iterrows()}
        assert by_rank["All"] == (row["yes"], row["no"], row["null"])
        assert tiers.loc["All", "of_answered_pct"] == row["share_pct"] < 100


def test_silence_on_udp_is_a_no_only_where_tcp_answered(db):
    hosts = [
        [Quic(supported=True), Tls13()],
        [Quic(status=Status.TIMEOUT), Tls13(supported=False)],
        [Quic(status=Status.REFUSED, alt_svc_h3=False), Tls13()],
        [Quic(status=Status.TIMEOUT), Tls13()],
        [Quic(status=Status.LOCAL_ERROR), Tls13(supported=True)],
    ]
    store_run(db, dict(enumerate(hosts, 1)))
    assert counts("quic.supported", db) == {"all": (1, 2, 2)}
    assert counts("quic.resumed", db) == {"all": (0, 0, 5)}
    assert api.shares("quic.resumed", db)[COLUMNS[4:]].isna().all(axis=None)


def test_a_host_counts_once_however_many_rows_it_has(db):
    elsewhere = {"address": "192.0.2.2"}
    rows = [
        *((False, {}), (True, {"port": 8443}), (None, elsewhere)),
        *((False, {"host": "b.test"}), (None, {"host": "b.test"} | elsewhere)),
        (True, {"host": "b.test", "family": 6, "address": "2001:db8::1"}),
        (None, {"host": "c.test", "address": None}),
    ]
    store_rows(db, rows, options={"tries": 2, "ip": "both"})
    assert counts("tls13.supported", db) == {"all": (1, 1, 1)}
    assert counts("tls13.supported", db, family=6) == {"all": (1, 0, 0)}
    assert counts("tls13.supported", db, by="family") == {"4": (1, 1, 1), "6": (1, 0, 0)}
    assert counts("tls13.supported", db, by="port") == {"443": (0, 2, 1), "8443": (1, 0, 0)}
    assert counts("tls13.supported", db, unit="address") == {"all": (1, 0, 1)}
    table = api.exhibit("sy-tab-5.7", db).table.set_index("series")
    assert table.loc["TLS 1.3, IPv4", ["yes", "no", "null"]].tolist() == [1, 1, 1]


def test_the_latest_finished_round_counts_and_rounds_are_never_pooled(db):
    verdicts = {1: True, 2: False, 3: True, 4: None}
    store_rows(db, [(v, {"round": n, "target": 1}) for n, v in verdicts.items()], rounds=5, complete=False)
    states = {1: ("complete", None), 2: ("complete", True), 3: ("complete", False), 4: ("open", None)}
    usual = {"run": 1, "due": 0, "started": 0, "finished": 0, "done": 1, "missed": 0, "overran": False}
    with StoreWriter(db) as store:
        store.add([Round(round=n, status=status, trustworthy=trust, **usual) for n, (status, trust) in states.items()])
    assert counts("tls13.supported", db) == {"all": (0, 1, 0)}
    assert set(api.shares(db=db)["round"]) == {2}
    assert counts("tls13.supported", db, by="round") == {str(n): counted([v]) for n, v in verdicts.items()}
    assert api.exhibit("adoption-over-time", db).data[["round", "yes"]].to_numpy().tolist() == [[1, 1], [2, 0]]
    assert "round 4 of run 1 is not finished" in zerortt("shares", "--db", db, "--round", 4).stderr
    assert "no rows of round 5" in zerortt("shares", "--db", db, "--round", 5, status=2).stderr


def test_a_plugins_table_is_counted_without_its_code(db):
    @dataclass(frozen=True)
    class Hsts(api.Row):
        order: bool | None = None
        group: str | None = None

    rows = [Hsts(order=True, group="a"), Hsts(order=False, group="b"), Hsts(order=True, group="b"), Hsts()]
    store_plugin_run(db, "hsts", Hsts, dict(enumerate(rows, 1)))
    assert [*counts("hsts.order", db, by="group").items()] == [("b", (1, 1, 0)), ("a", (1, 0, 0)), (None, (0, 0, 1))]


def test_a_table_with_several_rows_for_a_target_says_so(db):
    rows = [ResolverTransport(transport="dot", answered=True), ResolverTransport(transport="doq", answered=False)]
    store_run(db, {1: rows})
    assert "a row for each transport" in api.shares("resolver.answered", db).attrs["note"]
    assert counts("resolver.answered", db, by="transport") == {"doq": (0, 1, 0), "dot": (1, 0, 0)}


def test_the_headline_is_of_the_latest_scan_that_has_one(db):
    store_run(db, {1: [Tfo(supported=True)]})
    store_run(db, {1: [ResolverTransport(transport="dot")]})
    assert api.shares(db=db, unit="host")[["label", "yes"]].to_numpy().tolist() == [["TFO", 1]]


def test_a_run_that_is_no_scan_has_an_empty_headline(db):
    run = store_run(db, {1: [Tfo(supported=True)]}, study="churn")
    with StoreReader(db) as store:
        frame = headline(store, run)
    assert (len(frame), list(frame)) == (0, ["label", "verdict", "among", "unit", "round", *COLUMNS[1:]])


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_format_has_shares_and_no_stored_evidence(db, version):
    db.write_bytes(gzip.decompress((ROOT / f"tests/released/format-{version}/zerortt.db.gz").read_bytes()))
    # Its first run is of nginx.test, zero-rtt.test, silent.test and a name that does not exist.
    assert counts("tls13.early_data_accepted", db, run=1, by="operator") == {None: (2, 0, 2)}
    assert api.operators(db, run=1)[["server", "aliases"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("resumed", "TABLE.COLUMN"),
        ("tls14.resumed", "no table 'tls14'"),
        ("tls13.resumd", "no column 'resumd'"),
        ("tls13.cipher", "is no verdict"),
        ("runs.complete", "no verdicts on hosts"),
        ("quic.supported", "no run has filled the table quic"),
        ("tls13.resumed --among tfo.supported", "has tls13 but not tfo"),
        ("tls13.resumed --by as", "needs --prefixes"),
        ('tls13.resumed --by x";--', "has no column"),
        ("tls13.resumed --unit port", "choose from host"),
        ("tls13.resumed --family 5", "choose 4 or 6"),
        ("--by rank", "need a verdict"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(db, words, cause):
    store_run(db, {1: [Tls13()]})
    assert cause in zerortt("shares", *words.split(), "--db", db, status=2).stderr
