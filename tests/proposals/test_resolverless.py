import asyncio
import http.client
import socket
import time

import dns.message
import dns.query
import pytest

import zerortt as api
from tests.support.isolation import need_program
from tests.support.proposals import (
    HERE,
    SITE,
    advance_clock,
    dns_handler,
    free_port,
    host_and_identity,
    https,
    serve_dns,
    serve_tcp,
)
from tests.support.running import wait_until
from tests.support.sniffer import datagrams, payload, syns
from zerortt.lab.responders import Responder, Site
from zerortt.lab.tls13 import Tls13Server
from zerortt.proposals.resolverless.cache import ScopedCache
from zerortt.proposals.resolverless.client import ResolverlessClient
from zerortt.proposals.resolverless.header import Record, pull_records
from zerortt.proposals.resolverless.server import serve_asgi

TRUE, FORGED = "127.0.0.3", "127.0.0.4"
ZONE = f"page A {HERE}\nimg A {TRUE}\nimg AAAA ::1\nfonts 300 CNAME img\nbrief 3 A {TRUE}"


def naming(value, *more):
    async def app(scope, receive, send):
        headers = [(b"DNS-Record", value.encode()), (b"content-length", b"0"), *more]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body"})

    return app


def filled(value, resolver, **options):
    return api.DnsRecordMiddleware(naming(value), resolver="{}:{}".format(*resolver), **{"wait_s": 10} | options)


def header_for(port, source=HERE):
    connection = http.client.HTTPConnection(HERE, port, 10, (source, 0))
    connection.request("GET", "/")
    with connection.getresponse() as response:
        value = response.getheader("DNS-Record")
    connection.close()
    return value


def names_asked(packets, port):
    return [str(dns.message.from_wire(data).question[0].name) for data in datagrams(packets, to=port)]


@pytest.fixture
def resolver(embedded):
    return serve_dns(embedded, dns_handler(ZONE).on_datagram)


@pytest.fixture
def page(embedded, tmp_path):
    def serve(app):
        return (
            f"https://page.test:{serve_asgi(embedded, app, host_and_identity('page.test')[1].write(tmp_path / 'pem'))}/"
        )

    return serve


def test_ttls_are_counted_down_and_what_cannot_be_given_is_left_out(embedded, resolver, sniffer, monkeypatch):
    app = filled("hostname=IMG.test, hostname=missing.test, hostname=brief.test, hostname=a b\t.test, A=1", resolver)
    port = serve_asgi(embedded, app, None)
    first = pull_records([(b"dns-record", header_for(port).encode())])
    assert {name: {kind: r.address for kind, r in own.items()} for name, own in first.items()} == {
        "img.test": {"A": TRUE, "AAAA": "::1"}
    }
    sniffer.take()
    now = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + 30)
    assert 10 < pull_records([(b"dns-record", header_for(port).encode())])["img.test"]["A"].ttl_s <= 30
    assert "img.test." not in names_asked(sniffer.take(resolver[1]), resolver[1])


def test_a_silent_resolver_costs_the_header_and_not_the_page(embedded):
    async def silent(*_):
        await asyncio.sleep(0)

    assert (
        header_for(serve_asgi(embedded, filled("hostname=img.test", serve_dns(embedded, silent), wait_s=0.05), None))
        is None
    )


def test_an_answer_serves_the_clients_of_the_scope_that_knot_gives_it(embedded, processes, sniffer):
    folder, knot = processes.folder, free_port()
    views = {"127.1.0.0/16": "192.0.2.1", "127.2.0.0/16": "192.0.2.2"}
    (folder / "views").write_text("img.test:\n" + "".join(f"  - net: {net}\n    A: {a}\n" for net, a in views.items()))
    (folder / "zone").write_text("$TTL 60\ntest. SOA ns.test. root.test. 1 60 60 60 60\ntest. NS ns.test.\n")
    (folder / "conf").write_text(
        f"server:\n  listen: {HERE}@{knot}\n  rundir: {folder}\n  edns-client-subnet: on\n"
        f"database:\n  storage: {folder}\n"
        f"mod-geoip:\n  - id: views\n    config-file: {folder}/views\n    ttl: 60\n    mode: subnet\n"
        f"zone:\n  - domain: test\n    file: {folder}/zone\n    module: mod-geoip/views\n"
    )
    processes.start([need_program("knotd"), "-c", str(folder / "conf")], folder, HERE, knot)
    wait_until(lambda: dns.query.udp(dns.message.make_query("test", "SOA"), HERE, 10, knot).answer)
    port, found = serve_asgi(embedded, filled("hostname=img.test", (HERE, knot)), None), []
    for source in ("127.1.1.9", "127.1.2.9", "127.2.1.9"):
        sniffer.take()
        address = pull_records([(b"dns-record", header_for(port, source).encode())])["img.test"]["A"].address
        queries = [dns.message.from_wire(data) for data in datagrams(sniffer.take(knot), to=knot)]
        found.append((address, [query.options[0].address for query in queries if query.question[0].rdtype == 1]))
    assert found == [("192.0.2.1", ["127.1.1.0"]), ("192.0.2.1", []), ("192.0.2.2", ["127.2.1.0"])]


def test_the_clients_resolver_sees_only_the_pages_own_name_until_the_records_expire(
    embedded, resolver, page, sniffer, monkeypatch
):
    url = page(filled("hostname=img.test, hostname=fonts.test", serve_dns(embedded, dns_handler(ZONE).on_datagram)))
    _, port = serve_tcp(embedded, Tls13Server(*host_and_identity("img.test", "fonts.test"), SITE), TRUE)
    client = ResolverlessClient(https(), resolver, allow=["127.0.0.0/8"])
    client.get(url)
    for name in ("img.test", "fonts.test"):
        assert client.get(f"https://{name}:{port}/a?b", "page.test").body == b"/a?b"
    assert names_asked(sniffer.take(resolver[1]), resolver[1]) == ["page.test."]
    advance_clock(monkeypatch, 61)
    client.get(f"https://fonts.test:{port}/", "page.test")
    assert names_asked(sniffer.take(resolver[1]), resolver[1]) == ["fonts.test."]


def plain(site):
    async def handle(reader, writer):
        writer.write(Responder(site, "http/1.1").receive(await reader.readuntil(b"\r\n\r\n")))

    return handle


@pytest.mark.parametrize(
    ("scheme", "site", "impostor"),
    [
        ("https", "page.test", {"name": "thief.test"}),
        ("https", "page.test", {"name": "img.test", "certificate": "self-signed"}),
        ("https", "another.test", {"name": "img.test"}),
        ("http", "page.test", {}),
    ],
    ids=["another name", "self-signed", "from another site", "plain HTTP"],
)
def test_a_forged_record_never_receives_application_data(embedded, resolver, page, sniffer, scheme, site, impostor):
    stolen = []
    sites = {TRUE: SITE, FORGED: Site(pages=stolen.append)}
    port = free_port()
    for address, settings in ((TRUE, {"name": "img.test"}), (FORGED, impostor)):
        handler = Tls13Server(*host_and_identity(**settings), sites[address]) if impostor else plain(sites[address])
        serve_tcp(embedded, handler, address, port)
    client = ResolverlessClient(https(), resolver, allow=["127.0.0.0/8"])
    client.get(page(naming(f"hostname=img.test; A={FORGED}; A_TTL=60")))
    assert client.get(f"{scheme}://img.test:{port}/secret", site).body == b"/secret"
    to_impostor = [packet for packet in sniffer.take(port) if packet["IP"].dst == FORGED]
    assert len(syns(to_impostor)) == 1
    hellos = [b"\x16"] * ((scheme, site) == ("https", "page.test"))
    assert [data[:1] for data in map(payload, to_impostor) if data] == hellos
    assert stolen == []


@pytest.mark.parametrize(("trusted", "lookups"), [((), ["img.test."]), (["page.test"], [])])
def test_a_true_record_starts_the_connection_that_plain_http_then_uses(
    embedded, resolver, page, sniffer, trusted, lookups
):
    _, port = serve_tcp(embedded, plain(SITE), TRUE)
    client = ResolverlessClient(https(), resolver, allow=["127.0.0.0/8"], trusted=trusted)
    client.get(page(naming(f"hostname=img.test; A={TRUE}; A_TTL=60")))
    sniffer.take()
    assert client.get(f"http://img.test:{port}/x", "page.test").body == b"/x"
    packets = sniffer.take(port, resolver[1])
    assert len(syns(packets)) == len(syns(packets[:1])) == 1
    assert names_asked(packets, resolver[1]) == lookups


@pytest.mark.parametrize(("allow", "age"), [([], b"0"), (["127.0.0.0/8"], b"60")], ids=["inward", "stale in a cache"])
def test_a_record_that_points_inwards_or_is_stale_is_not_tried(embedded, resolver, page, sniffer, allow, age):
    _, port = serve_tcp(embedded, Tls13Server(*host_and_identity("img.test"), SITE), TRUE)
    client = ResolverlessClient(https(), resolver, allow=allow)
    client.get(page(naming(f"hostname=img.test; A={FORGED}; A_TTL=60", (b"age", age))))
    client.get(f"https://img.test:{port}/", "page.test")
    assert FORGED not in {packet["IP"].dst for packet in sniffer.take(port)}


def test_the_dissertations_example_header_is_read():
    found = pull_records([(b"DNS-Record", b"hostname=a.test; A=192.0.2.1; A_TTL=299, hostname=b.test; A=x; A_TTL=1")])
    assert found == {"a.test": {"A": Record("192.0.2.1", 299)}, "b.test": {}}


def test_a_lookup_that_is_overdue_holds_back_no_further_answer(monkeypatch):
    async def ask_twice(silent):
        cache, now = ScopedCache(silent, 0.1), time.monotonic
        first = cache.fill("img.test", "A", None)
        monkeypatch.setattr(time, "monotonic", lambda: now() + 1)
        return first is not None, cache.fill("img.test", "A", None)

    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind((HERE, 0))
        assert asyncio.run(ask_twice(sock.getsockname())) == (True, None)
