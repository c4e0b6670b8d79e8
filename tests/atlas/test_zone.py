import socket
import subprocess
from contextlib import closing, contextmanager

import dns.flags
import dns.message
import dns.query
import dns.rcode
import pytest

from tests.support.isolation import need_namespace, need_program
from tests.support.running import spawn, zerortt
from zerortt.lab.processes import Processes

AUTHORITY, RESOLVER, OUTWARD = "127.125.0.1", "127.125.0.2", "127.125.0.3"


@contextmanager
def zone(*options):
    need_namespace()
    with spawn("atlas", "zone", "who.test", "--listen", AUTHORITY, *options) as server:
        try:
            assert "serving" in server.stderr.readline()
            yield
        finally:
            server.terminate()
        assert (server.wait(), server.stderr.read()) == (130, "")


def ask(name, kind, **options):
    return dns.query.udp(dns.message.make_query(name, kind, **options), AUTHORITY, 5, source="127.125.0.9")


@pytest.mark.parametrize("options", [[], ["--spare-bytes", 0]])
def test_kdig_learns_the_outward_address_of_a_real_unbound(options):
    with zone(*options), closing(Processes()) as processes:
        config = processes.folder / "unbound.conf"
        config.write_text(
            f"""server:
              interface: {RESOLVER}
              outgoing-interface: {OUTWARD}
              do-not-query-localhost: no
              do-ip6: no
              use-caps-for-id: yes
              module-config: "iterator"
              local-zone: "." refuse
              local-zone: "test." transparent
              username: ""
              chroot: ""
              pidfile: ""
              use-syslog: no
            stub-zone:
              name: who.test
              stub-addr: {AUTHORITY}
              stub-prime: yes
            """
        )
        processes.start([need_program("unbound"), "-d", "-c", config], processes.folder, RESOLVER, 53)

        def kdig(*question):
            return subprocess.check_output(
                [need_program("kdig"), f"@{RESOLVER}", "+short", *question], text=True
            ).strip()

        assert kdig("7.1800000000.whoami-x.who.test", "A") == OUTWARD
        assert kdig("8.1800000000.whoami-x.who.test", "TXT") == f'"{OUTWARD}"'
        assert kdig("ns.who.test", "A") == AUTHORITY


def test_it_recurses_for_nobody_and_answers_no_answer():
    with zone(), socket.socket(type=socket.SOCK_DGRAM) as sock:
        outside = ask("other.test", "A")
        assert (outside.rcode(), outside.flags & dns.flags.RA, outside.answer) == (dns.rcode.REFUSED, 0, [])
        assert ask("who.test", "AXFR").rcode() == dns.rcode.REFUSED
        assert [ask(name, "A").answer[0].ttl for name in ("x.who.test", "cached-x.who.test")] == [0, 86400]
        assert ask("x.who.test", "AAAA").authority[0].rdtype == dns.rdatatype.SOA
        query = dns.message.make_query("x.who.test", "A")
        for data in (b"", b"\xff" * 40, outside.to_wire(), query.to_wire()):
            sock.sendto(data, (AUTHORITY, 53))
        assert dns.message.from_wire(sock.recv(512)).id == query.id


@pytest.mark.parametrize("kind", ["ANY", "TXT", "SOA", "NS", "MX"])
def test_without_spare_bytes_no_udp_answer_exceeds_its_query(kind):
    with zone("--spare-bytes", 0):
        for options in ({}, {"use_edns": 0}, {"want_dnssec": True}):
            query = dns.message.make_query("who.test", kind, **options)
            answer = dns.query.udp(query, AUTHORITY, 5)
            assert answer.flags & dns.flags.TC
            assert len(answer.wire) <= len(query.to_wire())
        assert dns.query.tcp(query, AUTHORITY, 5).flags & dns.flags.AA


def test_a_burst_from_one_network_soon_gets_truncated_answers():
    with zone("--spare-bytes", 16):
        truncated = [bool(ask("x.who.test", "A").flags & dns.flags.TC) for _ in range(200)]
    assert not truncated[0]
    assert sum(truncated) > 150


def test_an_address_that_is_not_ours_is_named():
    assert "cannot listen" in zerortt("atlas", "zone", "who.test", "--listen", "192.0.2.1:5353", status=2).stderr
