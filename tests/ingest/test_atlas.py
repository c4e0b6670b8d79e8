import base64
import gzip
import json

import dns.message
import dns.rrset
import pytest

import zerortt as api
from tests.support.data import shared
from tests.support.running import export

RESULTS = """
    quad9_2020_dns_24980149.json quoted_fw5xxx.jsonl sagan_dns_firmwares.jsonl sagan_ping_firmwares.jsonl
    tools_dns_firmwares.jsonl tutorial_2020_24025880.json tma17_dns_5500014.json.gz recdnsfp_2017_google_ping.json.gz
    recdnsfp_2017_google_whoami.json.gz recdnsfp_2017_google_whoami2.json.gz recdnsfp_2017_local_nxdomain.json.gz
"""


def entries_of(path):
    text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
    results = json.loads(text) if text[0] == "[" else map(json.loads, text.splitlines())
    return [entry for result in results for entry in result.get("resultset", [result])]


@pytest.mark.parametrize("name", RESULTS.split())
def test_every_entry_of_the_public_results_is_a_row_or_a_failure(db, name):
    entries, stored = entries_of(shared(f"atlas/{name}")), api.import_atlas(shared(f"atlas/{name}"), db=db)
    times = [float(each["avg"]) if "avg" in each else float(each.get("result", {}).get("rt", -1)) for each in entries]
    assert sorted(stored.resolver_rtts["rtt_ms"]) == pytest.approx(sorted(t for t in times if t >= 0), abs=0.002)
    assert len(stored.atlas_failures) == sum(time < 0 for time in times)


def test_the_campaign_of_9010_probes_has_no_query_that_is_known_to_be_cached(db):
    prefixes = [shared(f"atlas/pfx2as_v{family}_full.tsv.gz") for family in (4, 6)]
    stored = api.import_atlas(shared("atlas/recdnsfp_2017_local_whoami.json.gz"), db=db, prefixes=prefixes)
    rtts = stored.resolver_rtts
    assert (len(rtts), len(stored.atlas_failures), stored.runs["targets"][0]) == (15_757, 1053, 9010)
    assert set(rtts.query("resolver == '8.8.8.8'")["resolver_asn"]) == {15169}
    assert set(rtts["method"]) == {"query"}  # A few probes got two TTLs, but never both without an alias.
    assert api.exhibit("sy-fig-2.4", db).figure is None


def queried(probe, ttl_s, rtt_ms, name="a.test.", alias_of=None):
    response = dns.message.make_response(dns.message.make_query(name, "A"))
    if alias_of:
        response.answer.append(dns.rrset.from_text(name, 5, "IN", "CNAME", alias_of))
    response.answer.append(dns.rrset.from_text(alias_of or name, ttl_s, "IN", "A", "192.0.2.1"))
    answer = {"rt": rtt_ms, "abuf": base64.b64encode(response.to_wire()).decode()}
    return {"type": "dns", "msm_id": 1, "prb_id": probe, "dst_addr": "192.0.2.53", "result": answer}


def test_of_imported_queries_figure_2_4_takes_those_whose_ttl_has_run_down(tmp_path, db):
    repeated = [queried(1, 300, 90), queried(1, 299, 70), queried(1, 240, 4)]
    once = [queried(2, 60, 80), queried(3, 3600, 80), queried(3, 60, 90, "other.test.")]
    aliased = [queried(4, ttl_s, 80, alias_of="b.test.") for ttl_s in (300, 200)]
    (path := tmp_path / "results.json").write_text(json.dumps(repeated + once + aliased))
    assert list(api.import_atlas(path, db=db).resolver_rtts.query("method == 'cached_query'")["rtt_ms"]) == [4]
    table = api.exhibit("sy-fig-2.4", db).table
    assert table[["series", "probes", "median_ms"]].to_numpy().tolist() == [["Cached query, all", 1, 4]]


def answered(name, kind, *records):
    response = dns.message.make_response(dns.message.make_query(name, kind))
    response.answer.append(dns.rrset.from_text(f"{name}.", 60, "IN", kind, *records))
    return {"rt": "7.5", "abuf": base64.b64encode(response.to_wire()).decode()}


@pytest.mark.parametrize(
    ("resolver", "result", "outward", "same_as"),
    [
        ("192.168.1.1", answered("whoami.test", "A", "192.0.2.53"), "192.0.2.53", True),
        (
            "fe80::1%eth0",
            answered("whoami.test", "TXT", '"ip" "192.0.2.1"', '"ns" "198.51.100.1"'),
            "198.51.100.1",
            False,
        ),
        ("100.64.0.1", answered("x.mine.test", "TXT", '"subnet 198.51.100.0/24"', '"192.0.2.9"'), "192.0.2.9", True),
        ("192.168.1.1", answered("www.test", "A", "192.0.2.80"), None, None),
        ("192.168.1.1", answered("whoami.test", "A", "10.0.0.1"), None, None),
        ("198.51.100.1", {"rt": 7.5, "abuf": "!!"}, None, False),
        ("203.0.113.1", {"rt": 7.5}, None, None),
    ],
)
def test_a_private_resolver_is_placed_by_its_outward_address_or_not_at_all(
    tmp_path, db, resolver, result, outward, same_as
):
    (tmp_path / "map").write_text("192.0.2.0 24 64496_64497\n198.51.100.0 24 64511\n192.168.0.0 16 64496\n")
    (tmp_path / "results").write_text(
        json.dumps({"prb_id": 1, "from": "192.0.2.1", "dst_addr": resolver, "result": result})
    )
    api.import_atlas(tmp_path / "results", db=db, prefixes=tmp_path / "map", whoami="mine.test")
    [row] = export(db, "resolver_rtts")
    assert (row["rtt_ms"], row["outward"], row["same_as"]) == (7.5, outward, same_as)


def test_odd_entries_are_counted_and_other_files_named(tmp_path, db):
    (tmp_path / "odd").write_text('[{"prb_id": 1, "type": "traceroute"}, {"prb_id": 2, "result": {"rt": NaN}}, 7]')
    assert sorted(api.import_atlas(tmp_path / "odd", db=db).atlas_failures["reason"]) == [
        "malformed",
        "malformed",
        "unsupported",
    ]
    for name, cause in (
        ("quoted_api_errors.jsonl", "This target cannot be resolved"),
        ("probes_v2_2016.json", "prb_id"),
    ):
        with pytest.raises(api.InputError, match=cause):
            api.import_atlas(shared(f"atlas/{name}"), db=db)
