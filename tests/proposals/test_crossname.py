import pytest

from tests.support.proposals import SITE, host_and_identity, https, serve_tcp
from tests.support.running import list_entry
from tests.support.sniffer import payload
from zerortt import trees
from zerortt.analysis.models.pageloads import Trust, page_figures
from zerortt.clients.https import Https, NotAuthenticated
from zerortt.proposals.crossname import CrossNameClient, CrossNameServer
from zerortt.wire.certificates import Roots
from zerortt.wire.tls.codes import Extension
from zerortt.wire.tls.messages import pull_client_hello

GROUPS = [("news.test", "static.news.test", "video.news.test"), ("ads.test", "pixel.ads.test"), ("fonts.test",)]
PAGE = {
    "news.test": None,
    "static.news.test": 0,
    "ads.test": 0,
    "fonts.test": 1,
    "pixel.ads.test": 2,
    "video.news.test": 4,
}


def offers_a_ticket(packets):
    hellos = [data for data in map(payload, packets) if data[:1] == b"\x16" and data[5:6] == b"\x01"]
    messages = [pull_client_hello(data[5 : 5 + int.from_bytes(data[3:5])]) for data in hellos]
    return [Extension.PRE_SHARED_KEY in hello.extensions for hello in messages]


def test_a_pages_full_handshakes_are_the_simulations(embedded, sniffer):
    peers, certified = {}, {}
    for group in GROUPS:
        for name in group:
            host, identity = host_and_identity(group[0], f"*.{group[0]}", ticket_key=group[0])
            peers[name] = serve_tcp(embedded, CrossNameServer(host, identity, SITE, group))
            certified[name] = host.covers
    client = CrossNameClient(https())
    full = {name for name in PAGE if not client.get(name, peers[name], "/").resumed}
    tree = [trees.Node(name, 443, True, True, parent, trees.Attribution.INITIATOR) for name, parent in PAGE.items()]
    simulated = page_figures(tree, Trust(certified, {}))
    assert len(full) == simulated["groups"] == 3
    assert trees.longest_chain(tree, lambda node: node.host in full) == simulated["group_depth"] == 2
    assert offers_a_ticket(sniffer.take(*(port for _, port in peers.values()))) == [name not in full for name in PAGE]


def test_a_listed_name_outside_the_certificate_and_an_unlisted_one_inside_it_get_no_ticket(embedded, sniffer):
    server = CrossNameServer(*host_and_identity("a.test", "b.test", "c.test"), SITE, ["b.test", "bank.test"])
    peer, client = serve_tcp(embedded, server), CrossNameClient(https())
    client.get("a.test", peer, "/")
    with pytest.raises(NotAuthenticated, match="does not cover"):
        client.get("bank.test", peer, "/")
    client.get("c.test", peer, "/")
    assert client.get("b.test", peer, "/").early_data_accepted
    assert offers_a_ticket(sniffer.take(peer[1])) == [False, False, False, True]


def test_only_a_client_that_asks_is_sent_the_list(embedded):
    peer = serve_tcp(embedded, CrossNameServer(*host_and_identity("a.test", "b.test"), SITE, ["b.test"]))
    assert https().get("a.test", peer, "/").leaf_extensions == {}


def test_nginx_ignores_the_offer_and_resumes_under_its_own_name(lab):
    port = int(list_entry(lab, "nginx.test").partition(":")[2])
    client, peer = CrossNameClient(Https(Roots(lab.ca_file.read_bytes()))), (lab.instances["nginx.test"].address, port)
    assert [client.get("nginx.test", peer, "/").resumed for _ in range(2)] == [False, True]
