import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from tests.support.isolation import need_namespace, need_program
from tests.support.running import by_host, export, lab_of, list_entry, spawn, wait_until, zerortt
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.toplist import POOL_HOSTS, SHARED_POOL_HOSTS
from zerortt.scanners import pairing
from zerortt.scanners.sharing import _servers_of
from zerortt.store.schema import Place
from zerortt.store.studytables import Trait

FAST = ["--per-address", 0, "--rate", 0]
MECHANISMS = ("tls12-id", "tls12-ticket", "tls13-psk")
# Its own test, eight tests in pairs, and once a credential with five presentations to show that it is one server.
AT_ONE_SERVER = 2 + 8 + 6


def nginx(name, key, certificate, **settings):
    return LabHost(name, Server.NGINX, ticket_key=key, certificate_of=certificate, **settings)


def own(name, **settings):
    return LabHost(name, Server.TLS13, ("1.3",), False, **settings)


def groups_in(db, mechanism):
    found = defaultdict(set)
    for row in export(db, "groups"):
        if row["mechanism"] == mechanism and row["group"] is not None:
            found[row["group"]].add(row["host"])
    return {frozenset(hosts) for hosts in found.values()}


def as_groups(*groups):
    return {frozenset(f"{name}.test" for name in group.split()) for group in groups}


def load(db):
    return Counter((attempt["host"], attempt["mechanism"]) for attempt in export(db, "attempts"))


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Beside the declared ones, an nginx with two virtual hosts that have different certificates."""
    hosts = [
        nginx("a.test", "one", "a.test"),
        nginx("both.test", "one", "a.test"),
        nginx("key-only.test", "one", "key-only.test"),
        nginx("cert-only.test", "two", "a.test"),
        LabHost("asks.test", Server.OPENSSL, client_certificate="optional"),
        LabHost("v1.test", Server.NONE, also=("v2.test",)),
    ]
    folder, program = tmp_path_factory.mktemp("sharing"), need_program("nginx")
    with lab_of(folder, hosts) as lab:
        instance, blocks = lab.instances["v1.test"], ""
        for name in instance.names:
            pem = lab.launcher.ca.identity_of(LabHost(name, Server.NONE)).write(folder / f"{name}.pem")
            blocks += f"server {{ listen {instance.address}:{instance.port} ssl; server_name {name}; return 200;"
            blocks += f" ssl_certificate {pem}; ssl_certificate_key {pem}; }}"
        paths = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        http = f"access_log {folder}/access; {paths} ssl_protocols TLSv1.2 TLSv1.3; ssl_session_cache shared:c:1m;"
        (folder / "conf").write_text(
            f"daemon off; master_process off; user root; pid {folder}/pid; events {{}} http {{ {http} {blocks} }}"
        )
        lab.launcher.processes.start(
            [program, "-e", "stderr", "-c", folder / "conf"], folder, instance.address, instance.port
        )
        yield lab


@pytest.mark.parametrize("mode", [[], ["--exhaustive"]])
def test_groups_equal_the_truth_of_real_nginx_servers(servers, db, mode):
    done = zerortt(
        "sharing", servers.list_file, "--db", db, "--mechanisms", ",".join(MECHANISMS), *mode, *FAST, lab=servers
    )
    # nginx ties a session to the default server's certificate, and keeps IDs in the cache of one process.
    for mechanism in MECHANISMS[1:]:
        assert groups_in(db, mechanism) == as_groups("a both", "key-only", "cert-only", "v1 v2")
    assert groups_in(db, "tls12-id") == as_groups("a", "both", "key-only", "cert-only", "v1 v2")
    assert {row["status"] for row in export(db, "groups") if row["host"] == "asks.test"} == {"blocked"}
    assert not [row for row in export(db, "pairs") if "asks.test" in (row["host"], row["issuer"])]
    if mode:
        stated = int(done.stderr.partition("up to ")[2].split()[0].replace(",", ""))
        assert load(db).total() <= stated
        assert len({(row["issuer"], row["host"]) for row in export(db, "pairs")}) == 6 * 5
    else:
        assert max(load(db).values()) <= AT_ONE_SERVER


def test_no_request_is_sent_under_another_hosts_name(servers, db):
    log = servers.folder / "access"
    before = len(log.read_text().splitlines())
    hosts = [f"{name}:{servers.instances['v1.test'].port}" for name in ("v1.test", "v2.test")]
    zerortt("sharing", *hosts, "--db", db, "--mechanisms", "tls13-psk", "--exhaustive", *FAST, lab=servers)
    assert len(log.read_text().splitlines()) - before == len(export(db, "attempts")) - 2
    assert "early data" in zerortt("sharing", *hosts, "--db", db, "--mechanisms", "tls13-0rtt", status=2).stderr


def test_one_way_acceptance_keeps_its_direction_and_makes_no_group(tmp_path, db):
    with lab_of(
        tmp_path, [own("open.test", ticket_key="k"), own("bound.test", ticket_key="k", binds_name=True)]
    ) as lab:
        zerortt("sharing", lab.list_file, "--db", db, "--mechanisms", "tls13-psk", "--exhaustive", *FAST, lab=lab)
    pairs = {(row["issuer"], row["host"]): row["accepted"] for row in export(db, "pairs")}
    assert pairs == {("bound.test", "open.test"): True, ("open.test", "bound.test"): False}
    assert groups_in(db, "tls13-psk") == as_groups("open", "bound")


def test_cookies_tokens_and_single_use_tickets_are_shared_by_the_names_of_one_server(tmp_path, db):
    need_namespace()
    hosts = [own(f"{n}.test", also=(f"www.{n}.test",), tfo=True, quic="retry", single_use=True) for n in "ab"]
    with lab_of(tmp_path, hosts) as lab:
        zerortt("sharing", lab.list_file, "--db", db, "--mechanisms", "tfo,tls13-psk,quic-token", *FAST, lab=lab)
    for mechanism in ("tfo", "tls13-psk", "quic-token"):
        assert groups_in(db, mechanism) == as_groups("a www.a", "b www.b")
    assert max(load(db).values()) <= 2 * AT_ONE_SERVER  # An honoured token takes a control connection.


def names(prefix, count):
    return tuple(f"{prefix}-{number}.test" for number in range(1, count))


def test_a_thousand_names_fall_into_their_groups_within_the_cap(tmp_path, db):
    need_program("nginx")
    sizes = {"big": 400, "twin": 200, "key": 150, "cert": 100, "own": 100, "partner": 40}
    hosts = [
        nginx("big.test", "one", "big.test", also=names("big", 400)),
        nginx("twin.test", "one", "big.test", also=names("twin", 200)),
        nginx("key.test", "one", "key.test", also=names("key", 150)),
        nginx("cert.test", "two", "big.test", also=names("cert", 100)),
        own("own.test", ticket_key="three", also=names("own", 100)),
        own("partner.test", ticket_key="three", also=names("partner", 40)),
        *(own(f"alone{n}.test") for n in range(10)),
    ]
    members = {name: frozenset((f"{name}.test", *names(name, size))) for name, size in sizes.items()}
    truth = {members["big"] | members["twin"], members["key"], members["cert"], members["own"] | members["partner"]}
    with lab_of(tmp_path, hosts) as lab:
        options = ["--db", db, "--mechanisms", "tls13-psk", "--per-address", 0, "--rate", 0, "--timeout", 30]
        zerortt("sharing", lab.list_file, *options, lab=lab)
        assert groups_in(db, "tls13-psk") == truth | as_groups(*(f"alone{n}" for n in range(10)))
        assert len(load(db)) == 1000
        assert sum(count > 10 for count in load(db).values()) < 100
        assert max(load(db).values()) <= AT_ONE_SERVER
        assert {row["reason"] for row in export(db, "pairs")} >= {"sample", "key"}


def test_a_thousand_names_that_share_a_key_but_bind_their_tickets_stay_within_the_cap(tmp_path, db):
    with lab_of(tmp_path, [own("bound.test", binds_name=True, also=names("bound", 1000))]) as lab:
        done = zerortt(
            "sharing", lab.list_file, "--db", db, "--mechanisms", "tls13-psk", *FAST, "--timeout", 30, lab=lab
        )
    assert {(row["size"], row["resolved"]) for row in export(db, "groups")} == {(1, False)}
    assert "unresolved: 1,000" in done.stderr
    assert (len(load(db)), max(load(db).values()) <= AT_ONE_SERVER) == (1000, True)


def test_a_killed_run_goes_on_with_the_pairs_that_are_left(tmp_path, db):
    with lab_of(tmp_path, [own(f"{n}.test", also=names(n, 15)) for n in "ab"]) as lab:
        study = spawn("sharing", lab.list_file, "--db", db, "--mechanisms", "tls13-psk", "--per-address", 25, lab=lab)
        wait_until(lambda: db.exists() and export(db, "pairs"))
        study.kill()
        study.communicate()
        zerortt("sharing", "--continue", "--db", db, "--per-address", 0)
    assert groups_in(db, "tls13-psk") == {frozenset((f"{n}.test", *names(n, 15))) for n in "ab"}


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
    for wave in pairing.batches(groups):
        for pair in wave:
            a, b = pair.a.place.target, pair.b.place.target
            for issuer, host in ((a, b), (b, a))[: 1 + (truth[a] == truth[b])]:
                groups.note(issuer, host, truth[a] == truth[b])
                pair.a.budget -= 1
                pair.b.budget -= 1
    assert min(member.budget for member in members.values()) >= 0
    assert len({(truth[target], groups.group_of(target)) for target in truth}) == len(set(truth.values()))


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
    assert max(load(db).values()) == 12


def test_a_host_does_not_share_with_itself_in_the_other_family(lab, db):
    need_namespace()
    done = zerortt("sharing", "zero-rtt.test", "--ip", "both", "--db", db, "--mechanisms", "tls13-psk", *FAST, lab=lab)
    assert [row["size"] for row in export(db, "groups")] == [1, 1]
    assert "hosts that share: 0" in done.stderr


def test_an_earlier_runs_targets_are_found_as_it_found_them(lab, db):
    need_namespace()
    options = ["--db", db, *FAST]
    zerortt("scan", "zero-rtt.test", "lame.test", "--www", "--ip", "both", "--probes", "tls13", *options, lab=lab)
    zerortt("sharing", "--from-run", 1, "--where", "tls13.resumed", "--mechanisms", "tls13-psk", *options, lab=lab)
    found = [(row["name"], row["family"], row["status"]) for row in export(db, "groups")]
    assert found == [("zero-rtt.test", 4, "ok"), ("zero-rtt.test", 6, "ok"), ("www.lame.test", 4, "ok")]
