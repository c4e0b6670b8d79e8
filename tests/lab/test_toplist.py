"""The pools and networks behave as declared, by the account of other clients than ours."""

import socket
import ssl
import struct
from collections import Counter
from itertools import pairwise

import dns.message
import dns.query
import pytest

from tests.support.running import lab_of, list_entry
from zerortt.lab.toplist import NETWORK_HOSTS, POOL_HOSTS, SHARED_POOL_HOSTS
from zerortt.wire.dns import https_name


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with lab_of(tmp_path_factory.mktemp("toplist"), (*POOL_HOSTS, *SHARED_POOL_HOSTS, *NETWORK_HOSTS)) as running:
        yield running


@pytest.fixture
def client(lab):
    context = ssl.create_default_context(cafile=lab.ca_file)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    return context


def visit(lab, client, name, session=None):
    """The response's headers, the session, and whether it was resumed."""
    list_entry(lab, name)
    instance = lab.instances[name]
    with (
        socket.create_connection((instance.address, instance.port), 10) as sock,
        client.wrap_socket(sock, server_hostname=name, session=session) as tls,
    ):
        tls.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
        lines = tls.recv(4096).decode().split("\r\n")
        return dict(line.split(": ") for line in lines if ": " in line), tls.session, tls.session_reused


def servers_met(lab, client, name, visits):
    return [visit(lab, client, name)[0]["X-Server"] for _ in range(visits)]


def resolve(lab, name, kind):
    answer = dns.query.udp(dns.message.make_query(name, kind), lab.dns.resolver, 10, lab.dns.ports["udp"]).answer
    return [record for records in answer for record in records]


@pytest.mark.parametrize("host", [host for host in POOL_HOSTS if host.balance == "turns"], ids=lambda host: host.name)
def test_servers_take_strict_turns(lab, client, host):
    met = servers_met(lab, client, host.name, 3 * host.pool)
    assert len(set(met)) == host.pool
    assert met == met[: host.pool] * 3


@pytest.mark.parametrize("servers", [2, 4, 8])
def test_random_servers_get_equal_shares_and_keep_no_order(lab, client, servers):
    """Each count is binomial with a mean of 50 and a deviation under 7.1, so the bounds are 5 deviations away."""
    met = servers_met(lab, client, f"pool-{servers}-random-own-keys.test", 50 * servers)
    repeats = sum(a == b for a, b in pairwise(met))
    assert len(set(met)) == servers
    assert all(15 <= count <= 85 for count in (*Counter(met).values(), repeats))


@pytest.mark.parametrize(
    ("keys", "tickets", "resumptions"), [("own-keys", True, 1), ("common-key", True, 4), ("common-key", False, 1)]
)
def test_only_a_ticket_under_a_common_key_resumes_at_every_server(lab, client, keys, tickets, resumptions):
    client.options |= 0 if tickets else ssl.OP_NO_TICKET
    name = f"pool-4-turns-{keys}.test"
    _, session, _ = visit(lab, client, name)
    assert sum(visit(lab, client, name, session)[2] for _ in range(4)) == resumptions


def test_two_balancers_front_the_same_servers(lab, client):
    a, b = (set(servers_met(lab, client, host.name, 60)) for host in SHARED_POOL_HOSTS)
    assert (len(a), a) == (4, b)


@pytest.mark.parametrize(
    ("name", "error"), [("first-closed.test", ConnectionRefusedError), ("first-drops.test", TimeoutError)]
)
def test_the_first_address_is_always_the_dead_one(lab, client, name, error):
    visit(lab, client, name)
    instance = lab.instances[name]
    for _ in range(10):
        assert [record.address for record in resolve(lab, name, "A")] == [instance.dead_address, instance.address]
    with pytest.raises(error):
        socket.create_connection((instance.dead_address, instance.port), 0.2)


def test_an_ipv6_only_host_has_no_a_record(lab, client):
    visit(lab, client, "ipv6-only.test")
    assert [[r.address for r in resolve(lab, "ipv6-only.test", kind)] for kind in ("A", "AAAA")] == [[], ["::1"]]


def test_one_source_alone_says_where_quic_is(lab, client):
    by_header, by_record = "quic-alt-svc.test", "quic-https-record.test"
    list_entry(lab, by_header), list_entry(lab, by_record)
    assert f'h3=":{lab.instances[by_header].quic_endpoint[1]}"' in visit(lab, client, by_header)[0]["Alt-Svc"]
    assert not resolve(lab, https_name(by_header, lab.instances[by_header].port), "HTTPS")
    assert "Alt-Svc" not in visit(lab, client, by_record)[0]
    (record,) = resolve(lab, https_name(by_record, lab.instances[by_record].port), "HTTPS")
    (target,) = resolve(lab, record.target, "A")
    assert (target.address, record.params[3].port) == lab.instances[by_record].quic_endpoint


def test_a_burst_gets_three_connections_and_the_rest_are_reset(lab, client):
    list_entry(lab, "three-a-second.test")
    instance, outcomes = lab.instances["three-a-second.test"], []
    socks = [socket.socket() for _ in range(6)]
    for sock in socks:
        sock.settimeout(10)
        sock.connect_ex((instance.address, instance.port))
    for sock in socks:
        with sock:
            try:
                sock.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
                outcomes.append(sock.recv(4))
            except ConnectionError:
                outcomes.append("reset")
    assert outcomes == [b"HTTP"] * 3 + ["reset"] * 3


@pytest.mark.parametrize(("keys", "all_accepted"), [("own-keys", False), ("common-key", True)])
def test_listeners_with_their_own_keys_refuse_each_others_cookies(lab, keys, all_accepted):
    list_entry(lab, f"tfo-pool-4-{keys}.test")
    if not lab.tfo_served:
        pytest.skip("this kernel does not serve TFO")
    instance, accepted = lab.instances[f"tfo-pool-4-{keys}.test"], []
    for _ in range(80):
        with socket.socket() as sock:
            sock.sendto(b"\x16", socket.MSG_FASTOPEN, (instance.address, instance.port))
            sock.sendall(b"\x03")
            (options,) = struct.unpack_from("5xB", sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 8))
            accepted.append(bool(options & 32))  # TCPI_OPT_SYN_DATA
    assert any(accepted)
    assert all(accepted[1:]) == all_accepted
