"""A thousand names fall into their groups with few connections at each."""

import random

import pytest

from tests.support.hosts import tls13_host
from tests.support.isolation import need_program
from tests.support.running import export, lab_of, zerortt
from tests.support.sharing import (
    AT_ONE_SERVER,
    FAST,
    as_groups,
    connections_by_host,
    groups_in,
    names,
    nginx,
)
from zerortt.scanners import pairing
from zerortt.store.schema import Place


def test_a_thousand_names_fall_into_their_groups_within_the_cap(tmp_path, db):
    need_program("nginx")
    sizes = {"big": 400, "twin": 200, "key": 150, "cert": 100, "own": 100, "partner": 40}
    hosts = [
        nginx("big.test", "one", "big.test", also=names("big", 400)),
        nginx("twin.test", "one", "big.test", also=names("twin", 200)),
        nginx("key.test", "one", "key.test", also=names("key", 150)),
        nginx("cert.test", "two", "big.test", also=names("cert", 100)),
        tls13_host("own.test", ticket_key="three", also=names("own", 100)),
        tls13_host("partner.test", ticket_key="three", also=names("partner", 40)),
        *(tls13_host(f"alone{n}.test") for n in range(10)),
    ]
    members = {name: frozenset((f"{name}.test", *names(name, size))) for name, size in sizes.items()}
    truth = {members["big"] | members["twin"], members["key"], members["cert"], members["own"] | members["partner"]}
    with lab_of(tmp_path, hosts) as lab:
        options = ["--db", db, "--mechanisms", "tls13-psk", "--per-address", 0, "--rate", 0, "--timeout", 30]
        zerortt("sharing", lab.list_file, *options, lab=lab)
        assert groups_in(db, "tls13-psk") == truth | as_groups(*(f"alone{n}" for n in range(10)))
        assert len(connections_by_host(db)) == 1000
        assert sum(count > 10 for count in connections_by_host(db).values()) < 100
        assert max(connections_by_host(db).values()) <= AT_ONE_SERVER
        assert {row["reason"] for row in export(db, "pairs")} >= {"sample", "key"}


def test_a_thousand_names_that_share_a_key_but_bind_their_tickets_stay_within_the_cap(tmp_path, db):
    with lab_of(tmp_path, [tls13_host("bound.test", binds_name=True, also=names("bound", 1000))]) as lab:
        done = zerortt(
            "sharing", lab.list_file, "--db", db, "--mechanisms", "tls13-psk", *FAST, "--timeout", 30, lab=lab
        )
    assert {(row["size"], row["resolved"]) for row in export(db, "groups")} == {(1, False)}
    assert "unresolved: 1,000" in done.stderr
    assert (len(connections_by_host(db)), max(connections_by_host(db).values()) <= AT_ONE_SERVER) == (1000, True)


@pytest.mark.parametrize("seed", range(8))
def test_the_plan_finds_groups_of_any_size_behind_one_address_and_never_overspends(seed):
    """Groups are told apart by their certificate or their key, and some have several certificates."""
    chance, truth, members = random.Random(seed), {}, {}
    for target in range(1, 1001):
        truth[target] = group = int(chance.paretovariate(0.7)) % 60
        key, certificate = bytes([group // 2]), bytes([group, chance.randrange(1 + group % 3)])
        place = Place(1, f"n{target}.test", target, 443 + group % 7, "192.0.2.1", 0, 4, None, target)
        members[target] = pairing.Member(place=place, key=key, certificate=certificate, tests=8, budget=8)
    groups = pairing.Groups(members)
    for batch in pairing.batches(groups):
        for pair in batch:
            a, b = pair.a.place.target, pair.b.place.target
            for issuer, host in ((a, b), (b, a))[: 1 + (truth[a] == truth[b])]:
                groups.note(issuer, host, truth[a] == truth[b])
                pair.a.budget -= 1
                pair.b.budget -= 1
    assert min(member.budget for member in members.values()) >= 0
    assert len({(truth[target], groups.group_of(target)) for target in truth}) == len(set(truth.values()))
