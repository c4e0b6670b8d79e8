"""What a scan stores about who runs a host, and the operators that follow from it."""

import csv
import io

import pytest

import zerortt as api
from tests.support.databases import store_run
from tests.support.running import by_host, export, jsonl, lab_of, list_entry, zerortt
from zerortt.lab.hosts import LabHost, Server
from zerortt.scanners.probes.quic import Quic
from zerortt.scanners.probes.tls13 import Tls13
from zerortt.store.schema import Place
from zerortt.store.tables import Observation
from zerortt.store.trackingtables import Finding
from zerortt.store.writer import StoreWriter

HOSTILE = '=HYPERLINK("http://x.test","y") \x1b[2J<b>$x_&\\'
HOSTS = (
    LabHost("hostile.test", Server.NGINX, server_header=HOSTILE),
    LabHost("long.test", Server.TLS13, ("1.3",), alpn=("h2",), server_header="x" * 5000),
    LabHost("old.test", Server.OPENSSL, ("1.2",), server_header="cloudflare"),
    LabHost("aliased.test", Server.OPENSSL, dns="alias"),
    LabHost("h3.test", Server.OPENSSL, quic="on", server_header="a\0b"),
)
# Made-up prefixes for three ASes: Cloudflare's, Amazon's, and one without a rule.
CDN, CLOUD, SMALL, UNROUTED = "192.0.2.1", "198.51.100.1", "203.0.113.1", "203.0.113.200"
PREFIXES = "192.0.2.0/24\t13335\n198.51.100.0/24\t16509\n203.0.113.0/25\t64496\n"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators")
    with lab_of(folder / "lab", HOSTS) as lab:
        names = [list_entry(lab, host.name) for host in HOSTS]
        zerortt("scan", *names, "--db", folder / "lab.db", "--per-address", 0, "--tries", 0, lab=lab)
    return folder / "lab.db"


@pytest.fixture
def prefixes(tmp_path):
    (path := tmp_path / "prefixes.txt").write_text(PREFIXES)
    return path


def store_hosts(db, hosts):
    """Store hosts that are each given as an address and a row of `tls13`."""
    run = store_run(db, {1: []}, tables=("hosts", "tls13"))
    with StoreWriter(db) as store:
        store.insert(
            Observation(Place(run.run, f"n{n}.test", n, 443, address, 0, 4, f"n{n}.test", n), row)
            for n, (address, row) in enumerate(hosts, 1)
        )


def test_a_scan_stores_the_header_and_the_aliases(served):
    rows = jsonl(zerortt("operators", "--db", served, "--format", "jsonl"))
    assert [(row["server"], row["aliases"], row["operator"]) for row in rows] == [
        (HOSTILE, [], None),
        ("x" * 200, [], None),
        ("cloudflare", [], "Cloudflare"),
        (None, ["via.aliased.test", "aliased.cdn.test"], None),
        ("a b", [], None),  # HTTP/1.1 gives no answer with a NUL, and HTTP/3 reads it as a space.
    ]
    assert by_host(served, "tls13")["hostile.test"]["server"] == HOSTILE


def test_a_server_with_only_quic_gives_its_header(scanned, lab):
    list_entry(lab, "ngtcp2.test")
    assert "ngtcp2" in by_host(scanned, "quic")["ngtcp2.test"]["server"]


@pytest.mark.parametrize("words", ["operators", "shares tls13.supported --by server", "export tls13"])
def test_a_hostile_header_stays_text(served, words):
    escaped = HOSTILE.replace("\x1b", r"\x1b")
    assert escaped in zerortt(*words.split(), "--db", served).stdout
    rows = csv.reader(io.StringIO(zerortt(*words.split(), "--db", served, "--format", "csv").stdout))
    assert [cell for row in rows for cell in row if "HYPERLINK" in cell] == [f"'{escaped}"]


def test_conflicting_evidence_follows_the_stated_precedence(db, prefixes):
    cases = [
        (CDN, ("a.fastly.net",), "AmazonS3", ("Cloudflare", "asn", "AS13335", ("Fastly", "Amazon"))),
        (
            CLOUD,
            ("a.edgekey.net", "b.fastly.net"),
            "gws",
            ("Fastly", "alias", "b.fastly.net", ("Akamai", "Google", "Amazon")),
        ),
        (CLOUD, (), "vercel", ("Vercel", "server", "vercel", ("Amazon",))),
        (CLOUD, ("notfastly.net", "fastly.net.test"), "gwsx/1", ("Amazon", "hosting_asn", "AS16509", ())),
        (SMALL, None, "BunnyCDN-DE1-860", ("Bunny", "server", "BunnyCDN-DE1-860", ())),
        (SMALL, None, "nginx", ("AS64496", "other_asn", "AS64496", ())),
    ]
    store_hosts(db, [(address, Tls13(aliases=aliases, server=server)) for address, aliases, server, _ in cases])
    found = api.operators(db, prefixes=prefixes)[["operator", "basis", "evidence", "overruled"]]
    assert list(found.itertuples(index=False, name=None)) == [wanted for *_, wanted in cases]


def test_each_operator_counts_once_and_hosts_without_one_not_at_all(db, prefixes):
    verdicts = {CDN: [True] * 6 + [False, None], CLOUD: [True, False], SMALL: [None], UNROUTED: [True] * 3}
    store_hosts(db, [(address, Tls13(supported=each)) for address, found in verdicts.items() for each in found])
    rows = api.shares(db=db, prefixes=prefixes).query("label == 'TLS 1.3'").set_index("unit")
    assert rows[["yes", "no", "null"]].T.to_dict("list") == {
        "host": [10, 2, 2],
        "address": [3, 0, 1],
        "operator": [1, 1, 1],
    }
    assert rows.loc["operator", "among"] == "operators with a verdict, without 3 hosts of no known operator"
    for by, names in [("operator", ["Cloudflare", "Amazon", "AS64496"]), ("as", ["AS13335", "AS16509", "AS64496"])]:
        groups = api.shares("tls13.supported", db, by=by, prefixes=prefixes).fillna({"group": "?"})
        assert list(zip(groups["group"], groups["yes"], strict=True)) == list(
            zip([*names, "?"], [6, 1, 0, 3], strict=True)
        )


def test_a_users_rules_add_to_the_shipped_ones_and_replace_them(db, tmp_path):
    rules = tmp_path / "mine.toml"
    rules.write_text('[[operator]]\nname = "My-CDN"\naliases = "*.CDN.test."\nservers = ["Vercel"]\nasns = "AS64496"\n')
    rules.write_text(rules.read_text() + '[[operator]]\nname = "Own"\naliases = ["n4.test"]\n')
    rows = [Tls13(aliases=("a.cdn.test",)), Tls13(server="Vercel"), Tls13(server="Netlify"), Tls13(supported=True)]
    store_hosts(db, [(SMALL, row) for row in rows])
    assert api.operators(db, operators=rules)["operator"].tolist() == ["My-CDN", "My-CDN", "Netlify", "Own"]
    groups = api.shares("tls13.supported", db, by="operator", operators=rules)
    assert groups[["group", "yes", "null"]].to_numpy().tolist() == [["My-CDN", 0, 2], ["Netlify", 0, 1], ["Own", 1, 0]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[Example]\nasns = [1]", "[[operator]]"),
        ("[[operator]]\nasns = [1]", "rule 1: it has no name"),
        ('[[operator]]\nname = "a"\ncnames = []', "no key 'cnames'"),
        ('[[operator]]\nname = "a"\nasns = ["x"]', "asns has 'X'"),
        ('[[operator]]\nname = "a"\naliases = ["a b"]', "aliases has 'a b'"),
        ('[[operator]]\nname = "a"\nservers = [""]', "servers has ''"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(db, tmp_path, content, cause):
    (rules := tmp_path / "mine.toml").write_text(content)
    store_run(db, {1: [Tls13()]})
    assert cause in zerortt("operators", "--db", db, "--operators", rules, status=2).stderr


def test_a_bundle_cleans_the_evidence_of_opt_outs_and_of_the_author(db, tmp_path):
    (blocklist := tmp_path / "opt-outs.txt").write_text("away.test\n")
    rows = {
        1: [Quic(aliases=("edge.away.test", "b.test"))],
        2: [Quic(server="proxy-away.test/1.0")],
        3: [Quic(server="echo 198.51.100.7", aliases=("web.my-lab.test", "c.test"))],
    }
    options = {"tries": 2, "ip": "4", "contact": "https://my-lab.test"}
    store_run(db, rows, options=options, source="198.51.100.7")
    folder = api.export_bundle(db, blocklist=blocklist)
    kept = export(folder / "zerortt.db", "quic")
    assert ([row["host"] for row in kept], kept[1]["aliases"][1]) == (["n2.test", "n3.test"], "c.test")
    content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert [word for word in (b"away.test", b"198.51.100.7", b"my-lab.test") if word in content] == []


@pytest.mark.parametrize(
    "row",
    [
        Quic(aliases=("www.away.test.cdn.test", "edge.cdn.test")),
        Finding(server_evidence='its Via header is "1.1 proxy-away.test"'),
    ],
)
def test_a_bundle_hides_an_opted_out_name_inside_a_longer_one(db, tmp_path, row):
    (blocklist := tmp_path / "opt-outs.txt").write_text("away.test\n")
    store_run(db, {1: [row]})
    folder = api.export_bundle(db, blocklist=blocklist)
    content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert (b"n1.test" in content, b"away.test" in content) == (True, False)
