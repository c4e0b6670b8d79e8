"""The dns probe, against Knot, the embedded zones, and unbound as a cache in between."""

import dns.flags
import dns.message
import dns.query
import dns.rrset
import pytest
from dns.rcode import Rcode

import zerortt as api
from tests.support.isolation import need_namespace
from tests.support.running import export, lab_of, list_entry, wait_until, zerortt
from zerortt.lab import zones
from zerortt.lab.hosts import HOSTS, Fault, LabHost, Server
from zerortt.lab.nameserver import DnsFrontend

NO_RECORD = {
    Fault.NXDOMAIN: "nxdomain",
    Fault.SERVFAIL: "dns_error",
    Fault.CNAME_LOOP: "dns_error",
    Fault.NO_ADDRESS: "ok",
}


@pytest.fixture(scope="module")
def scan(lab, tmp_path_factory):
    db = tmp_path_factory.mktemp("dns") / "dns.db"
    zerortt("scan", lab.list_file, "--db", db, "--probes", "dns", "--subnet", zones.SUBNET, "--timeout", 3, lab=lab)
    return db


@pytest.fixture(scope="module")
def rows(scan):
    return {(row["host"], row["type"]): row for row in export(scan, "dns")}


@pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.name)
def test_records_equal_the_zone(lab, rows, host):
    list_entry(lab, host.name)
    instance, (a, aaaa, https) = lab.instances[host.name], (rows[host.name, kind] for kind in ("A", "AAAA", "HTTPS"))
    if host.fault in NO_RECORD:
        assert (a["status"], a["ttl_s"]) == (NO_RECORD[host.fault], None)
        return
    assert (a["status"], a["ttl_s"], a["ecs_scope"], a["owner"]) == (
        "ok",
        host.ttl_s,
        host.ecs_scope,
        zones.owner_of(instance),
    )
    assert (aaaa["present"], aaaa["ttl_s"]) == ((True, 2 * host.ttl_s) if instance.address6 else (False, None))
    assert a["edns"] == (host.dns != "no-edns")
    if host.dns == "malformed":
        assert (https["status"], https["present"]) == ("protocol_error", None)
    elif host.advertises_h3:
        assert (https["alpn"], https["ech"], https["addresses"]) == (["h3", "h2"], True, [instance.address])
    else:
        assert (https["status"], https["present"]) == ("ok", False)


def test_an_alias_is_followed_into_another_zone(rows):
    row = rows["resumes.test", "A"]
    assert (row["aliases"], row["alias_ttl_s"], row["zone"]) == (["resumes.test", "via.resumes.test"], 600, "cdn.test")


def test_every_query_to_a_name_server_is_an_attempt(lab, scan):
    """Besides them there are only the handshakes that check our own network."""
    made = {(a["port"], a["mechanism"], a["verb"]) for a in export(scan, "attempts")}
    assert made - {(lab.dns.ns_port, "tcp", "control")} == {(lab.dns.ns_port, "dns", "query")}


@pytest.mark.parametrize("name", ["www.knot.test", "resumes.test"])
def test_the_ttl_is_the_zones_although_unbound_has_run_it_down(lab, db, name):
    list_entry(lab, "unbound.test")
    cache, port, ttl_s = lab.resolvers["unbound.test"].address, lab.dns.ports["udp"], lab.instances[name].host.ttl_s
    target = list_entry(lab, name)
    wait_until(lambda: dns.query.udp(dns.message.make_query(name, "A"), cache, 5, port).answer[-1].ttl < ttl_s)
    zerortt("scan", target, "--db", db, "--probes", "dns", "--resolver", f"{cache}:{port}", lab=lab)
    assert export(db, "dns")[0]["ttl_s"] == ttl_s


@pytest.mark.parametrize("entry", ["ns1.test", "address"])
def test_name_servers_can_opt_out(in_lab, db, tmp_path, entry):
    (tmp_path / "opt-outs").write_text(in_lab.dns.authoritative if entry == "address" else entry)
    api.scan("zero-rtt.test", db=db, probes="dns", blocklist=tmp_path / "opt-outs")
    assert {(row["status"], row["ttl_s"]) for row in export(db, "dns")} == {("blocked", None)}
    assert export(db, "attempts") == []


def answer(query, records=None, rcode=Rcode.NOERROR, flags=dns.flags.AA):
    response = dns.message.make_response(query)
    response.set_rcode(rcode)
    response.flags |= flags
    if records and query.question[0].rdtype == 1:
        response.answer.append(dns.rrset.from_text(query.question[0].name, 77, "IN", "A", records))
    return response


def drop():
    raise OSError


ODD_SERVERS = {
    "drops EDNS": (lambda q: drop() if q.edns >= 0 else answer(q, "127.0.0.1"), ["ok", "ok", "ok"]),
    "refuses ECS": (
        lambda q: answer(q, rcode=Rcode.REFUSED) if q.options else answer(q, "127.0.0.1"),
        ["ok", "ok", "ok"],
    ),
    "drops HTTPS": (
        lambda q: drop() if q.question[0].rdtype == 65 else answer(q, "127.0.0.1"),
        ["ok", "ok", "timeout"],
    ),
    "answers from a cache": (lambda q: answer(q, "127.0.0.1", flags=dns.flags.RA), ["dns_error"] * 3),
    "is silent": (lambda q: drop(), ["timeout"] * 3),
}


@pytest.mark.parametrize(("respond", "statuses"), ODD_SERVERS.values(), ids=ODD_SERVERS)
def test_an_odd_name_server_costs_only_the_answers_that_it_spoils(tmp_path, db, respond, statuses):
    rows = odd_scan(tmp_path, db, respond)
    assert [row["status"] for row in rows] == statuses
    assert rows[0]["ttl_s"] == (77 if statuses[0] == "ok" else None)


def test_a_referral_is_followed_when_the_resolver_cannot_name_the_zone(tmp_path, db):
    need_namespace()
    with lab_of(tmp_path, [LabHost("a.child.test", Server.NONE), LabHost("ns-child.test", Server.NONE)]) as lab:

        def parent(query):
            response = answer(query, flags=0)
            response.authority.append(dns.rrset.from_text("child.test.", 5, "IN", "NS", "ns-child.test."))
            return response

        for address, respond in (
            (lab.dns.authoritative, parent),
            (lab.instances["ns-child.test"].address, lambda q: answer(q, "127.0.0.1")),
        ):
            lab.launcher.embedded.serve_udp(address, 5300, DnsFrontend(respond).on_datagram)
        zerortt("scan", "a.child.test", "--db", db, "--probes", "dns", "--ns-port", 5300, lab=lab)
    assert (export(db, "dns")[0]["ttl_s"], export(db, "dns")[0]["zone"]) == (77, "child.test")


def odd_scan(tmp_path, db, respond):
    with lab_of(tmp_path, [LabHost("odd.test", Server.NONE)]) as lab:
        port = lab.allocator.port(lab.dns.authoritative)
        lab.launcher.embedded.serve_udp(lab.dns.authoritative, port, DnsFrontend(respond).on_datagram)
        options = ["--ns-port", port, "--subnet", zones.SUBNET, "--timeout", 0.6]
        zerortt("scan", "odd.test", "--db", db, "--probes", "dns", *options, lab=lab)
    return export(db, "dns")


def test_an_answer_to_a_query_without_the_subnet_says_so(tmp_path, db):
    row = odd_scan(tmp_path, db, lambda q: drop() if q.options else answer(q, "127.0.0.1"))[0]
    assert (row["ttl_s"], row["edns"], row["subnet_sent"]) == (77, True, False)


def test_an_https_record_in_alias_mode_is_present_though_its_target_has_none(tmp_path, db):
    def respond(query):
        response, question = answer(query), query.question[0]
        if (question.rdtype, str(question.name)) == (65, "odd.test."):
            response.answer.append(dns.rrset.from_text("odd.test.", 55, "IN", "HTTPS", "0 other.test."))
        return response

    row = odd_scan(tmp_path, db, respond)[2]
    assert (row["present"], row["ttl_s"], row["https_alias"]) == (True, 55, "other.test")
