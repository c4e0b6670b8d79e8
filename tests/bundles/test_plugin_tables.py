"""Bundles of a database with a plug-in's table, made without the plug-in."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import zerortt as api
from tests.support.data import ROOT
from tests.support.databases import store_plugin_run, store_run
from tests.support.hostsearch import unpacked
from tests.support.running import export, list_entry, zerortt
from zerortt.model import Status
from zerortt.store.probetables import Attempt
from zerortt.store.schema import Row


@dataclass(frozen=True)
class Hsts(Row):
    """`source`, `via` and `measurement_id` mean something else in built-in tables."""

    max_age_s: int | None = None
    source: str | None = None
    via: int | None = None
    measurement_id: int | None = None
    redirects: tuple[str, ...] = ()
    headers: Mapping[str, Any] | None = None
    raw: bytes | None = None


def mentioning(text):
    return Hsts(600, text, 3, 4, (f"first\n{text}",), {text: [f"to {text}"]}, b"\xff\x09" + text.encode())


def found_in(bundle, *words):
    content = b"".join(unpacked(path) for path in bundle.rglob("*") if path.is_file())
    return [word for word in words if word.encode() in content]


def test_whoever_opted_out_is_removed_from_every_kind_of_column(db, tmp_path):
    rows = {
        1: Hsts(1),
        2: Hsts(2),
        3: Hsts(status=Status.BLOCKED, detail="edge.cdn.test has opted out"),
        4: mentioning("https://n1.test/ copy-of-n3.test.html edge.cdn.test 192.0.2.2"),
    }
    store_plugin_run(db, "hsts", Hsts, rows)
    (opt_outs := tmp_path / "opt-outs.txt").write_text("n1.test\n192.0.2.2\n")
    bundle = api.export_bundle(db, blocklist=opt_outs, keep_identity=True)
    assert [(row["host"], row["max_age_s"]) for row in export(bundle / "zerortt.db", "hsts")] == [("n4.test", 600)]
    assert found_in(bundle, "n1.test", "n2.test", "n3.test", "cdn.test", "192.0.2.2") == []


def test_the_author_gets_pseudonyms_and_what_was_measured_stays(db, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    measured = "203.0.113.9 /a/b/c"
    options = {"contact": "https://scans.uni.test/about", "vantage": "basement-pc"}
    rows = {1: mentioning("198.51.100.7 https://scans.uni.test/about basement-pc"), 2: mentioning(measured)}
    store_plugin_run(db, "hsts", Hsts, rows, source="198.51.100.7", options=options)
    bundle = api.export_bundle(db)
    assert found_in(bundle, "198.51.100.7", "uni.test", "basement") == []
    assert export(bundle / "zerortt.db", "hsts")[1] == export(db, "hsts")[1]
    assert export(bundle / "zerortt.db", "hsts")[1]["source"] == measured


def test_the_table_of_a_run_that_is_left_out_goes_with_it(db):
    store_plugin_run(db, "private_idea", Hsts, {1: Hsts(source="unpublished")})
    store_run(db, {2: [Attempt(source="192.0.2.9", mechanism="tfo", verb="obtain", duration_ms=1)]})
    assert found_in(api.export_bundle(db, run=2, keep_identity=True), "private_idea", "unpublished") == []


def test_the_campaign_file_names_no_code_whatever_the_database_says(db):
    options = {"probes": ["hsts"], "plugin": ["probe.py"], '"plugin"': "probe.py", "seed = 1\nplugin": "probe.py"}
    store_plugin_run(db, "hsts", Hsts, {1: Hsts(600)}, options=options, version='0\nplugin = "probe.py" #')
    config = api.export_bundle(db, keep_identity=True) / "configs" / "run-1.toml"
    assert tomllib.loads(config.read_text()) == {"study": "scan", "lists": ["../lists/run-1.csv"], "probes": ["hsts"]}


def test_a_scan_with_the_example_is_bundled_without_the_host_that_it_refused(lab, db, tmp_path):
    (opt_outs := tmp_path / "opt-outs.txt").write_text(lab.instances["ids-only.test"].address)
    hosts = [list_entry(lab, name) for name in ("resumes.test", "ids-only.test")]
    plugin = ["--plugin", ROOT / "examples" / "hsts.py", "--probes", "hsts"]
    zerortt("scan", *hosts, *plugin, "--db", db, "--blocklist", opt_outs, lab=lab)
    opt_outs.write_text("elsewhere.test")
    bundle = api.export_bundle(db, keep_identity=True)
    assert [(row["host"], row["enabled"]) for row in export(bundle / "zerortt.db", "hsts")] == [("resumes.test", False)]
    assert found_in(bundle, "ids-only.test", str(ROOT)) == []
    assert "plugin" not in tomllib.loads((bundle / "configs" / "run-1.toml").read_text())
