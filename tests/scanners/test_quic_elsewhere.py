"""QUIC on the port and at the address that Alt-Svc or an HTTPS record names."""

import asyncio

import dns.rrset
import pytest

import zerortt as api
from tests.support.campaigns import campaign
from tests.support.running import by_host, count_rows, export, jsonl, lab_of, list_entry, zerortt
from zerortt.lab.embedded import listener
from zerortt.lab.programs import nginx_with
from zerortt.lab.toplist import NETWORK_HOSTS
from zerortt.wire.alternatives import h3_in_alt_svc, h3_in_https

FAST = ["--per-address", 0, "--rate", 0]
FOUND_BY = {"quic-alt-svc.test": "alt_svc", "quic-https-record.test": "https_record"}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with lab_of(tmp_path_factory.mktemp("quic"), [host for host in NETWORK_HOSTS if host.name in FOUND_BY]) as lab:
        for name in FOUND_BY:
            list_entry(lab, name)
        yield lab


def test_a_scan_finds_it_and_says_where(servers, db):
    zerortt("scan", servers.list_file, "--probes", "quic,dns", "--db", db, *FAST, lab=servers)
    rows = by_host(db, "quic")
    for name, found_by in FOUND_BY.items():
        row, instance = rows[name], servers.instances[name]
        assert (row["status"], row["supported"], row["resumed"], row["early_data_accepted"]) == ("ok", True, True, True)
        assert (row["found_by"], row["quic_address"], row["quic_port"]) == (found_by, *instance.quic_endpoint)
        assert (row["address"], row["port"], row["certificate_valid"]) == (instance.address, instance.port, True)
    [stated] = [row["h3_endpoints"] for row in export(db, "dns") if row["h3_endpoints"]]
    assert stated == rows["quic-https-record.test"]["https_endpoints"]


def test_the_audit_does_not_miss_it(servers, db):
    done = zerortt(
        "audit", servers.list_file, "--db", db, "--format", "jsonl", "--fail-on", "never", *FAST, lab=servers
    )
    assert {row["finding"] for row in jsonl(done)} & {"no-quic", "inconclusive", "early-data"} == {"early-data"}


def test_a_slow_answer_does_not_hide_the_alt_svc_header(servers, db):
    instance = servers.instances["quic-alt-svc.test"]
    slow = f"""
        listen {instance.address}:4443 ssl; ssl_protocols TLSv1.3; ssl_certificate {{pem}}; ssl_certificate_key {{pem}};
        add_header Alt-Svc 'h3=":{instance.quic_endpoint[1]}"' always;
        location / {{{{ proxy_pass http://{instance.address}:4444; }}}}
    """

    async def answer_late(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        await asyncio.sleep(2.5)
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n")

    launcher = servers.launcher
    launcher.embedded.serve_tcp(listener(instance.address, 4444), answer_late)
    nginx, folder = launcher.prepare("nginx", "slow")
    pem = launcher.ca.identity_of(instance.host).write(folder / "pem")
    launcher.processes.start([nginx, *nginx_with(folder, slow.format(pem=pem))], folder, instance.address, 4443)
    zerortt("scan", "quic-alt-svc.test:4443", "--probes", "tls13,quic", "--db", db, *FAST, lab=servers)
    assert [(row["supported"], row["found_by"]) for row in export(db, "quic")] == [(True, "alt_svc")]


def test_every_study_finds_it(servers, db):
    common = [servers.list_file, "--db", db, *FAST, "--mechanisms"]
    zerortt("churn", *common, "quic-psk", "--rounds", 1, lab=servers)
    assert [row["issued"] for row in export(db, "churn")] == [True] * 2
    zerortt("rotation", *common, "quic-psk", "--rounds", 2, "--every", 1, lab=servers)
    assert [row["accepted"] for row in export(db, "presentations") if row["role"] == "aged"] == [True] * 2
    zerortt("lifetime", *common, "tls13-psk,quic-psk", "--delays", "0.5,1", lab=servers)
    assert [(row["accepted_s"] >= 1, row["refused_s"]) for row in export(db, "lifetimes")] == [(True, None)] * 4
    zerortt("sharing", *common, "quic-psk", "--exhaustive", lab=servers)
    assert [row["accepted"] for row in export(db, "pairs")] == [False] * 2


@pytest.mark.parametrize("refusal", ["domain", "address", "special-purpose"])
def test_an_advertised_endpoint_is_refused_like_any_other(servers, db, tmp_path, refusal):
    name = "quic-https-record.test"
    instance, (address, _) = servers.instances[name], servers.instances[name].quic_endpoint
    if address == instance.address:
        pytest.skip("this system has one loopback address")
    zerortt("scan", list_entry(servers, name), "--probes", "dns", "--db", db, lab=servers)
    [[endpoint]] = [row["h3_endpoints"] for row in export(db, "dns") if row["h3_endpoints"]]
    (opt_outs := tmp_path / "opt-outs.txt").write_text(endpoint.partition(":")[0] if refusal == "domain" else address)
    options = ["--allow", instance.address] if refusal == "special-purpose" else ["--blocklist", opt_outs]
    zerortt("scan", list_entry(servers, name), "--probes", "quic", "--db", db, *options, *FAST, lab=servers)
    assert [(row["status"], row["supported"]) for row in export(db, "quic")] == [("blocked", None)]
    assert address not in {attempt["address"] for attempt in export(db, "attempts")}


def test_an_endpoint_whose_name_opts_out_later_gets_no_credential_and_leaves_the_bundle(servers, db, tmp_path):
    name, opt_outs = "quic-https-record.test", tmp_path / "opt-outs.txt"
    opt_outs.touch()
    settings = {
        "lists": [list_entry(servers, name)],
        "mechanisms": "quic-psk",
        "delays": [4],
        "blocklist": opt_outs.name,
    }
    zerortt("run", path := campaign(tmp_path, study="lifetime", **settings), lab=servers)
    [via] = {attempt["via"] for attempt in export(db, "attempts")} - {None}
    opt_outs.write_text(via)
    zerortt("run", path, "--follow", lab=servers)
    assert [row["status"] for row in export(db, "presentations") if row["role"] == "aged"] == ["blocked"]
    bundled = api.export_bundle(db) / "zerortt.db"
    assert [count_rows(bundled, table) for table in ("attempts", "clocks", "runs")] == [0, 0, 1]


@pytest.mark.parametrize(
    ("header", "endpoints"),
    [
        ('h3=":8443"; ma=86400', ["a.test:8443"]),
        ('h2=":443", h3-29=":1", h3="B.test:444";persist=1 , h3="[::1]:445"', ["b.test:444", "[::1]:445"]),
        ('quic=":443"; v="46,h3=\\":1\\"", h3=":443", h3=":443"', ["a.test:443"]),
        ('clear, h3=":0", h3=":65536", h3=":123456", h3="a b:1"', []),
    ],
)
def test_alt_svc_gives_hosts_and_ports(header, endpoints):
    assert list(map(str, h3_in_alt_svc(header, "a.test"))) == endpoints


def test_https_records_give_targets_and_ports_by_priority():
    records = ["3 . alpn=h3", "1 b.test. alpn=h2,h3 port=8443", "2 c.test. alpn=h2 port=1"]
    found = h3_in_https(dns.rrset.from_text("a.test.", 60, "IN", "HTTPS", *records), 443)
    assert list(map(str, found)) == ["b.test:8443", "a.test:443"]
