"""A bundle does not tell who made it."""

import json
import re
import socket
import sqlite3
import zipfile
import zlib
from contextlib import closing, suppress
from ipaddress import ip_address, ip_network

import pytest

import zerortt as api
from tests.support.atlas import ZONE, Probe, Resolver, StandIn, serving
from tests.support.databases import store_run
from tests.support.hostsearch import unpacked
from tests.support.running import export, list_entry, zerortt
from zerortt.scanners.probes.tfo import Tfo

SOURCE = "127.201.202.203"


def everything_in(bundle):
    """Each file's name and bytes, with the compressed parts of PDF, PNG and the host search's files unpacked."""
    parts = []
    for path in (path for path in bundle.rglob("*") if path.is_file()):
        parts += [str(path.relative_to(bundle)).encode(), data := unpacked(path)]
        for start in re.finditer(rb"stream\n|(?:zTXt|iTXt)[^\0]*\0+", data):
            with suppress(zlib.error):
                parts.append(zlib.decompressobj().decompress(data[start.end() :]))
    return b"\n".join(parts).lower()


def found_in(bundle, words):
    everything = everything_in(bundle)
    return [word for word in words if any(word.lower().encode(code) in everything for code in ("utf-8", "utf-16-be"))]


def sql(db, statement, *values):
    with closing(sqlite3.connect(db)) as connection, connection:
        return connection.execute(statement, values).fetchall()


@pytest.fixture(scope="module")
def study(lab, tmp_path_factory):
    """A database of real runs, and the values in it that tell of its author."""
    (folder := tmp_path_factory.mktemp("study") / "home" / "mallory").mkdir(parents=True)
    db, control = folder / "study.db", list_entry(lab, "ids-only.test")
    (hosts := folder / "mallory-top.txt").write_text(
        f"{list_entry(lab, 'zero-rtt.test')}\n{list_entry(lab, 'resumes.test')}\n"
    )
    (opt_outs := folder / "wonderland-opt-outs.txt").write_text("elsewhere.test\n")
    common = [hosts, "--db", db, "--per-address", 0, "--source", SOURCE, "--blocklist", opt_outs, "--controls", control]
    common += ["--contact", "https://scans.wonderland.test/about", "--allow", "127.0.0.0/8,10.77.0.0/16"]
    named = ["--vantage", "Rabbit Hole", "--name", "mallory-first"]
    zerortt("scan", *common, *named, "--probes", "tls,quic", "--subnet", "198.51.77.0/24", lab=lab)
    zerortt("scan", *common, "--vantage", "teapot.wonderland.test", "--probes", "tls13", lab=lab)
    campaign = f'study = "lifetime"\nlists = ["{hosts}"]\ndelays = "1h"\nmechanisms = "tls13-psk"\nper_address = 0\n'
    for contact in ("hatter@former.test", "hare@latter.test"):
        (folder / "long.toml").write_text(f'{campaign}contact = "{contact}"\n')
        zerortt("run", folder / "long.toml", "--db", db, lab=lab)
    resolver = lab.environment["ZERORTT_RESOLVER"].rpartition(":")[0]
    planted = [SOURCE, f"{resolver}:", "ids-only.test", lab.instances["ids-only.test"].address, "mallory", "wonderland"]
    planted += ["10.77.0", "198.51.77", "Rabbit Hole", "teapot", "hatter", "former.test", "latter.test"]
    return db, planted


@pytest.fixture(scope="module")
def bundle(study):
    zerortt("export", "--bundle", archive := study[0].with_name("paper.zip"), "--db", study[0])
    with zipfile.ZipFile(archive) as packed:
        packed.extractall(archive.parent / "reviewer")
    return archive.parent / "reviewer" / "paper"


def test_no_byte_of_a_bundle_tells_of_its_author(study, bundle):
    db, planted = study
    assert [word for word in planted if word.encode() not in db.read_bytes()] == []
    assert found_in(bundle, planted) == []
    assert (socket.gethostname(),) in sql(db, "SELECT vantage FROM attempts")
    assert (socket.gethostname(),) not in sql(bundle / "zerortt.db", "SELECT vantage FROM attempts")


def test_what_was_measured_stays_and_vantage_points_still_compare(study, bundle, tmp_path):
    db, copy = study[0], bundle / "zerortt.db"
    for table in ("tls12", "tls13", "quic", "tickets", "hosts"):
        ours, theirs = ([row | {"vantage": None} for row in export(each, table, 1)] for each in (db, copy))
        assert ours == theirs
    assert sql(copy, "SELECT count(DISTINCT vantage), count(DISTINCT source) FROM attempts WHERE run < 3") == [(2, 1)]
    assert sql(copy, "SELECT DISTINCT source FROM attempts WHERE run = 1") == [(export(copy, "runs")[0]["source"],)]
    assert ip_network(export(copy, "runs")[0]["options"]["subnet"]).prefixlen == 24
    merged = api.merge(copy, db=tmp_path / "merged.db")
    assert len(merged.runs) == 3
    assert api.load(copy, run=1).tls13["resumed"].tolist() == [True, True]
    zerortt("status", "--db", copy)
    zerortt("report", "--db", copy, "--compare", 1, 2, "--out", tmp_path / "report")


def test_an_option_keeps_the_identity(study, tmp_path):
    zerortt("export", "--bundle", tmp_path / "open", "--db", study[0], "--run", 1, "--keep-identity")
    words = [SOURCE, "Rabbit Hole", "scans.wonderland.test", "198.51.77.0/24"]
    assert found_in(tmp_path / "open", words) == words


def test_pseudonyms_depend_on_the_authors_secret_and_on_nothing_else(db, tmp_path, monkeypatch):
    def pseudonyms(author, out):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / author))
        run = export(api.export_bundle(db, out=tmp_path / out) / "zerortt.db", "runs")[-1]
        return {run["source"], run["resolver"], run["options"]["vantage"]}

    settings = {"source": "192.0.2.77", "options": {"tries": 2, "vantage": "campus"}}
    store_run(db, {1: []}, **settings)
    first = pseudonyms("one", "first")
    store_run(db, {2: []}, **settings)
    assert pseudonyms("one", "second") == first
    assert pseudonyms("another", "third").isdisjoint(first)
    key = tmp_path / "one" / "zerortt" / "pseudonym-key"
    assert key.stat().st_mode & 0o077 == 0
    assert key.read_bytes().lower() not in everything_in(tmp_path / "first")
    key.write_bytes(b"")
    with pytest.raises(api.InputError, match="is damaged"):
        pseudonyms("one", "fourth")


def test_texts_lose_the_authors_traces_and_keep_the_targets(db, tmp_path):
    details = [
        "resolver 10.1.2.3: timed out",
        "resolver fd00:77::53: refused, as did [fd00:78::53]:5353 and ::ffff:10.4.5.6.",
        "cannot start /home/mallory/opt/chromium or /srv/wonderland/chrome on TEAPOT",
        "cannot read /data/looking glass/roots.pem",
        "192.0.2.1 reset n1.test at 03:12:45 (TLS 1.3, 1/2 done)",
    ]
    options = {"tries": 2, "cluster": "tls://queen.cards.test:8786", "ca_file": "/data/looking glass/roots.pem"}
    store_run(
        db,
        {rank: [Tfo(supported=None, detail=detail)] for rank, detail in enumerate(details, 1)},
        options=options,
        notes=("2026-01-01 10:00: --cluster changed from tcp://king.test:1 to None", "lost queen.cards.test"),
        doubts=(f"9 of 9 rows failed on our side, most with: {details[0]}",),
    )
    sql(db, "UPDATE tfo SET vantage = 'teapot.campus.test/' || iif(rank = 1, 'dormouse', 'tcp://10.7.8.9:4000')")
    bundle = api.export_bundle(db)
    words = ["10.1.2.3", "fd00:7", "10.4.5.6", "mallory", "wonderland", "teapot", "looking glass", "queen", "king.test"]
    assert found_in(bundle, [*words, "campus", "dormouse", "10.7.8.9", "192.0.2.53"]) == []
    rows = export(bundle / "zerortt.db", "tfo")
    assert ip_address(re.fullmatch("resolver (.*): timed out", rows[0]["detail"])[1]).is_reserved
    assert export(bundle / "zerortt.db", "runs")[0]["doubts"][0].endswith(rows[0]["detail"])
    assert rows[-1]["detail"] == details[-1]
    places, workers = zip(*(row["vantage"].split("/") for row in rows), strict=True)
    assert (len(set(places)), len(set(workers))) == (1, 2)


def test_a_token_that_holds_our_address_in_the_clear_loses_it(db):
    store_run(db, {1: []}, source="198.51.100.77")
    packed = ip_address("198.51.100.77").packed
    sql(db, "INSERT INTO tickets (run, target, mechanism, prefix) VALUES (1, 1, 'quic-token', ?)", b"v1" + packed)
    [(prefix,)] = sql(api.export_bundle(db) / "zerortt.db", "SELECT prefix FROM tickets")
    assert (prefix[:2], len(prefix), packed in prefix) == (b"v1", 6, False)


def test_a_target_that_is_the_authors_own_stays_with_a_warning(db, caplog):
    store_run(db, {1: [Tfo(supported=True)]}, options={"tries": 2, "contact": "https://n1.test/scans"})
    assert export(api.export_bundle(db) / "zerortt.db", "tfo")[0]["host"] == "n1.test"
    assert "stay where they were measured: n1.test" in caplog.text


def test_an_atlas_campaign_loses_its_server_its_zone_and_its_measurements_numbers(db, tmp_path, monkeypatch):
    server = "203.0.113.53"
    stand_in = StandIn([Probe(1, "192.0.2.1", 64496, [Resolver("10.0.0.1", "198.51.100.53", 5)], direct_ms=20)], server)
    settings = {"zone": ZONE, "server": server, "count": 1, "poll": 0.02, "patience": 0.5, "settle": 0.3}
    (path := tmp_path / "atlas.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
    with serving(stand_in, tmp_path) as environment:
        zerortt("atlas", "run", path, "--db", db, "--max-credits", 1000, env=environment)
        zerortt("atlas", "fetch", *stand_in.measurements, "--db", db, "--server", server, env=environment)
    bundle = api.export_bundle(db)
    label, nonce = export(db, "atlas_measurements")[0]["description"].split()[1:3]
    labels = export(db, "runs")[1]["lists"]
    assert found_in(bundle, [server, ZONE, label, nonce, *(f'{each}"' for each in labels)]) == []
    ours, theirs = (export(each, "resolver_rtts", 1) for each in (db, bundle / "zerortt.db"))
    assert [row | {"measurement_id": 0} for row in ours] == [row | {"measurement_id": 0} for row in theirs]
    numbers = {row["measurement_id"] for row in export(bundle / "zerortt.db", "atlas_measurements")}
    assert {row["measurement_id"] for row in theirs} <= numbers - stand_in.measurements.keys()
