"""Nobody is contacted under a name whose alias has opted out, whatever the connection is for."""

import pytest

from tests.support.firewall import firewall
from tests.support.isolation import need_namespace
from tests.support.running import count_rows, export, lab_of, spawn, wait_until, zerortt
from tests.support.studies import PSK, QUICK, own_resolver, quick
from zerortt.engine.context import build_context
from zerortt.lab.hosts import LabHost, Server
from zerortt.model import Cause, Endpoint, Failure, OptOuts, Status
from zerortt.net.dialer import Dialer
from zerortt.net.loop import run_blocking
from zerortt.options.base import NetworkOptions

NAMES = ("shop.test", "blog.test", "news.test")


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    need_namespace()
    hosts = [LabHost("a.test", Server.OPENSSL, covers=NAMES)]
    with lab_of(tmp_path_factory.mktemp("aliases"), hosts) as lab:
        lab.address = lab.instances["a.test"].address
        yield lab


@pytest.fixture
def records(servers, tmp_path):
    """shop.test is an alias within a domain that has opted out."""
    records = own_resolver(servers)
    records.update(dict.fromkeys(("edge.cdn.test", "blog.test", "news.test"), (servers.address,)))
    records["shop.test"] = "edge.cdn.test"
    (tmp_path / "opt-outs").write_text("cdn.test")
    records.option += ["--blocklist", tmp_path / "opt-outs"]
    return records


def contacted(db):
    return {row["name"] for row in export(db, "attempts")}


@pytest.mark.parametrize(
    "study", [*(name for name in QUICK if name != "crawl"), pytest.param("crawl", marks=pytest.mark.slow)]
)
def test_a_pinned_address_is_no_way_around_the_alias(servers, records, db, study):
    pinned = f"shop.test@{servers.address}"
    zerortt(*quick(study), pinned, "blog.test", "--db", db, *records.option, lab=servers)
    assert contacted(db) == {"blog.test"}
    assert "blocked" in {row["status"] for row in export(db, QUICK[study][1])}


def test_a_control_host_whose_alias_opted_out_is_left_alone(servers, records, db):
    controls = ["--controls", f"shop.test@{servers.address},blog.test,news.test"]
    zerortt(*quick("scan"), "blog.test", "--db", db, *controls, *records.option, lab=servers)
    assert contacted(db) == {"blog.test", "news.test"}


@pytest.mark.parametrize("workers", [1, 2])
def test_an_alias_that_appears_between_a_hosts_turn_and_its_pairs_ends_them(servers, records, db, workers):
    records["shop.test"] = [servers.address]
    command = [*quick("sharing"), *NAMES, "--exhaustive", "--db", db, "--workers", workers, *records.option]
    sharing = spawn(*command, "--rate", 10, lab=servers)
    wait_until(lambda: count_rows(db, "traits") == len(NAMES))
    sharing.kill()
    sharing.communicate()
    before = count_rows(db, "attempts WHERE name = 'shop.test'")
    records["shop.test"] = "edge.cdn.test"
    zerortt(*command, "--continue", "--rate", 0, lab=servers)
    assert count_rows(db, "attempts WHERE name = 'shop.test'") == before
    assert {row["status"] for row in export(db, "pairs")} == {"ok", "blocked"}


def test_a_credential_waits_while_its_hosts_aliases_cannot_be_known(servers, records, db):
    command = ["lifetime", "blog.test", *PSK, "--delays", 4, "--db", db, "--timeout", 0.5, *records.option]
    study = spawn(*command, lab=servers)
    wait_until(lambda: count_rows(db, "lifetimes"))
    study.kill()
    study.communicate()
    with firewall(f"ip daddr {records.address} drop"):
        zerortt(*command, "--continue", "--outage", 1, lab=servers, status=3)
    assert count_rows(db, "attempts WHERE round = 2") == 0
    zerortt(*command, "--continue", lab=servers)
    assert [row["accepted"] for row in export(db, "presentations")] == [True, True]


def test_every_connection_is_checked_by_the_last_known_aliases_and_none_is_made_without(servers, records, monkeypatch):
    context = build_context(NetworkOptions(resolver=records.address, allow=("127.0.0.0/8",), timeout=0.3))

    def connect(name):
        async def attempt():
            try:
                async with dialer.tcp(Endpoint(name, servers.address, 443)):
                    return None
            except Failure as failure:
                return failure

        dialer = Dialer(context.network)
        failure = run_blocking(attempt)
        assert len(dialer.connections) == (failure is None)
        return failure

    assert connect("shop.test") is None
    context.network.policy.adopt(OptOuts(domains=frozenset({"cdn.test"})))
    assert connect("shop.test").status == Status.BLOCKED
    assert connect("blog.test") is None
    monkeypatch.setattr("zerortt.net.resolver._FRESH_S", 0)
    with firewall(f"ip daddr {records.address} drop"):
        assert connect("shop.test").status == Status.BLOCKED
        assert connect("blog.test") is None
        assert connect("news.test").cause is Cause.RESOLVER_SILENT
    records["blog.test"] = "edge.cdn.test"
    assert connect("blog.test").status == Status.BLOCKED
