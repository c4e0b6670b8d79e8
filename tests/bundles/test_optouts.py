"""Opt-outs that only the stored rows remember: no blocklist has them any more."""

import pytest

import zerortt as api
from tests.support.databases import store_run
from tests.support.hostsearch import unpacked
from tests.support.running import export
from zerortt.model import Status
from zerortt.scanners.probes.dns import Dns
from zerortt.scanners.probes.tfo import Tfo
from zerortt.store.atlastables import AtlasFailure
from zerortt.store.imported import Page
from zerortt.store.writer import StoreWriter

# Format 1 stored the first wording. The second shows that none is relied on.
WORDINGS = pytest.mark.parametrize("wording", ["{} has opted out", "we were asked to stay away from {}"])
PUBLIC = "8.8.4.4"  # Only ever stored, never contacted.


def blocked(detail):
    return Tfo(status=Status.BLOCKED, detail=detail)


def bundle_of(db, **options):
    """The hosts of the bundle's latest run, and all bytes of its files."""
    folder = api.export_bundle(db, keep_identity=True, **options)
    content = b"".join(unpacked(path) for path in folder.rglob("*") if path.is_file())
    return [row["host"] for row in export(folder / "zerortt.db", "hosts")], content


@WORDINGS
@pytest.mark.parametrize(
    ("address", "prefix", "refused"),
    [
        pytest.param(None, "", "n1.test", id="its name"),
        pytest.param(None, "", "edge.cdn.test", id="its CNAME"),
        pytest.param(None, "", "bareword", id="a CNAME of one label"),
        pytest.param(PUBLIC, "", "edge.cdn.test", id="its CNAME, after resolution"),
        pytest.param(PUBLIC, "", PUBLIC, id="its address"),
        pytest.param("10.1.2.3", "", "10.1.2.3", id="an address that the run allowed"),
        pytest.param(PUBLIC, "at the advertised h3.n1.test:443: ", "2a00:1::7", id="its QUIC endpoint"),
    ],
)
def test_a_target_that_a_run_refused_is_left_out(db, wording, address, prefix, refused):
    options = {"tries": 2, "ip": "4", "allow": ["10.0.0.0/8"]}
    store_run(db, {1: [blocked(prefix + wording.format(refused))]}, address=address, options=options)
    store_run(db, {2: [Tfo(supported=True)]})
    hosts, content = bundle_of(db)
    assert hosts == ["n2.test"]
    assert [word for word in ("n1.test", refused) if word.encode() in content] == []


@WORDINGS
def test_a_refusal_in_a_run_that_is_left_out_cleans_the_chosen_run(db, wording):
    store_run(db, {1: [blocked(wording.format("n1.test"))]}, address=None)
    store_run(db, {1: [Tfo(supported=True)], 2: [Tfo(supported=True)]})
    hosts, content = bundle_of(db, run=2)
    assert (hosts, b"n1.test" in content) == (["n2.test"], False)


@WORDINGS
@pytest.mark.parametrize("refused", ["ns.provider.test", PUBLIC])
def test_a_name_server_that_opted_out_is_withheld_and_its_customer_stays(db, wording, refused):
    detail = f"ns.provider.test: {wording.format(refused)}"
    store_run(db, {1: [Dns(type="A", status=Status.BLOCKED, detail=detail)]})
    hosts, content = bundle_of(db)
    assert (hosts, refused.encode() in content) == (["n1.test"], False)


def test_a_host_refused_to_a_crawl_or_an_atlas_ping_is_withheld(db):
    store_run(db, {1: [Tfo(supported=True)]})
    detail = "moved.test has opted out"
    with StoreWriter(db) as store:
        store.add([Page(run=1, page=1, site="n1.test", recording="Chromium", status=Status.BLOCKED, detail=detail)])
        store.add([AtlasFailure(run=1, probe_id=7, target=PUBLIC, reason="blocked", detail="it has opted out")])
    hosts, content = bundle_of(db)
    assert (hosts, b"moved.test" in content, PUBLIC.encode() in content) == (["n1.test"], False, False)


@pytest.mark.parametrize(
    "detail",
    [
        "192.0.2.1 is a special-purpose address; --allow opens its range",
        "left out, as it asks for a client certificate",
        "the page wanted more than 1,000 connections",
        "it redirects to another host or port: name that one",
    ],
)
def test_a_target_that_was_blocked_for_another_reason_stays(db, detail):
    store_run(db, {1: [blocked(detail)]})
    hosts, content = bundle_of(db)
    assert (hosts, detail.encode() in content) == (["n1.test"], True)


def test_a_name_that_opted_out_is_hidden_inside_a_cdns_alias_in_the_dns_rows(db, tmp_path):
    (opt_outs := tmp_path / "opt-outs.txt").write_text("away.test\n")
    alias = "www.away.test.cdn.test"
    store_run(
        db, {1: [Dns(type="HTTPS", owner=alias, aliases=(alias,), https_alias=alias, h3_endpoints=(f"{alias}:443",))]}
    )
    hosts, content = bundle_of(db, blocklist=opt_outs)
    assert (hosts, b"away.test" in content) == (["n1.test"], False)
