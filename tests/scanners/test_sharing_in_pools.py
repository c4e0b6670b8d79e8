"""A miss at a pool of servers does not part names that share state."""

from dataclasses import replace

import pytest

from tests.support.running import by_host, export, lab_of, list_entry, zerortt
from tests.support.sharing import FAST, MECHANISMS, connections_by_host, groups_in, names
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.toplist import POOL_HOSTS, SHARED_POOL_HOSTS
from zerortt.scanners.sharing import _servers_of
from zerortt.store.schema import Place
from zerortt.store.studytables import Trait


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    in_vain = LabHost("ids-in-vain.test", Server.NGINX, session_cache=False)
    with lab_of(tmp_path_factory.mktemp("pools"), [*POOL_HOSTS, *SHARED_POOL_HOSTS, in_vain]) as lab:
        list_entry(lab, "front-a.test")
        yield lab


@pytest.mark.parametrize("mode", [[], ["--exhaustive"]])
def test_the_names_of_a_pool_are_one_group_with_or_without_a_common_key(pools, db, mode):
    hosts = [host for host in POOL_HOSTS if host.balance == "turns" and (host.pool == 2 or not mode)]
    names = [f"{name}:{pools.instances[host.name].port}" for host in hosts for name in (host.name, *host.also)]
    zerortt("sharing", *names, "--db", db, "--mechanisms", ",".join(MECHANISMS), *mode, *FAST, lab=pools)
    for mechanism in MECHANISMS:
        assert groups_in(db, mechanism) == {frozenset((host.name, *host.also)) for host in hosts}


def test_a_pool_is_not_split_because_its_first_tries_were_lucky(tmp_path, db):
    """Ten pools of two, each behind two balancers. A refusal after one lucky try would split one in five."""
    first = [replace(SHARED_POOL_HOSTS[0], name=f"a{n}.test", pool=2, covers=(f"b{n}.test",)) for n in range(10)]
    second = [replace(host, name=host.covers[0], pool_of=host.name) for host in first]
    with lab_of(tmp_path, [*first, *second]) as lab:
        list_entry(lab, "a0.test")
        zerortt("sharing", lab.list_file, "--db", db, "--mechanisms", ",".join(MECHANISMS), *FAST, lab=lab)
    whole = [len(group) == 2 for mechanism in MECHANISMS for group in groups_in(db, mechanism)]
    assert sum(whole) >= 28  # The rule errs in under 1% of its refusals.


@pytest.mark.parametrize("mechanism", ["tls12-id", "tls13-psk"])
def test_names_that_fall_into_step_with_servers_in_turn_are_one_group(tmp_path, db, mechanism):
    """Two names at a time alternate at two servers, so every first try is honoured."""
    with lab_of(tmp_path, [LabHost("two.test", Server.NGINX, pool=2, also=names("two", 6))]) as lab:
        list_entry(lab, "two.test")
        zerortt("sharing", lab.list_file, "--db", db, "--mechanisms", mechanism, "--per-address", 2, lab=lab)
    assert {row["size"] for row in export(db, "groups")} == {6}


@pytest.mark.parametrize(("other", "is_pool"), [(b"name", False), (b"else" * 4, True)])
def test_a_key_name_that_is_cut_short_is_not_another_servers(other, is_pool):
    place = Place(1, "a.test", 1, 443, "192.0.2.1", 0, 4, None, 1)
    rows = [Trait(mechanism="tls13-psk", key_prefix=key) for key in (b"name" * 4, b"name" * 4, other)]
    [servers] = _servers_of([(place, row) for row in rows]).values()
    assert servers.is_pool == is_pool


def test_a_server_that_issues_ids_and_honours_none_is_resolved(pools, db):
    zerortt("sharing", list_entry(pools, "ids-in-vain.test"), "--db", db, "--mechanisms", "tls12-id", *FAST, lab=pools)
    assert [(row["honours_own"], row["size"], row["resolved"]) for row in export(db, "groups")] == [(False, 1, True)]


def test_a_cap_that_ends_the_tries_gives_null_and_is_kept(pools, db):
    instance = pools.instances["pool-8-turns-own-keys.test"]
    names = [list_entry(pools, "ids-in-vain.test"), *(f"{name}:{instance.port}" for name in instance.names)]
    zerortt("sharing", *names, "--db", db, "--mechanisms", "tls12-id", "--cap", 12, *FAST, lab=pools)
    row = by_host(db, "groups")["ids-in-vain.test"]
    assert (row["honours_own"], "--cap" in row["detail"]) == (None, True)
    assert False not in {row["accepted"] for row in export(db, "pairs")}
    assert max(connections_by_host(db).values()) == 12
