import random
from collections import Counter, defaultdict

import pytest

from tests.support.isolation import need_namespace, need_program
from tests.support.running import export, lab_of, spawn, wait_until, zerortt
from zerortt.lab.hosts import LabHost, Server
from zerortt.scanners import candidates
from zerortt.store.schema import Place

FAST = ["--per-address", 0, "--rate", 0]
MECHANISMS = ("tls12-id", "tls12-ticket", "tls13-psk")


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
        seat, blocks = lab.seats["v1.test"], ""
        for name in seat.names:
            pem = lab.stage.authority.identity_of(LabHost(name, Server.NONE)).write(folder / f"{name}.pem")
            blocks += f"server {{ listen {seat.address}:{seat.port} ssl; server_name {name}; return 200;"
            blocks += f" ssl_certificate {pem}; ssl_certificate_key {pem}; }}"
        paths = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        http = f"access_log {folder}/access; {paths} ssl_protocols TLSv1.2 TLSv1.3; ssl_session_cache shared:c:1m;"
        (folder / "conf").write_text(
            f"daemon off; master_process off; user root; pid {folder}/pid; events {{}} http {{ {http} {blocks} }}"
        )
        lab.stage.processes.start([program, "-e", "stderr", "-c", folder / "conf"], folder, seat.address, seat.port)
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
        assert max(load(db).values()) <= 10


def test_no_request_is_sent_under_another_hosts_name(servers, db):
    log = servers.folder / "access"
    before = len(log.read_text().splitlines())
    hosts = [f"{name}:{servers.seats['v1.test'].port}" for name in ("v1.test", "v2.test")]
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
    assert max(load(db).values()) <= 10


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
        assert max(load(db).values()) <= 10
        assert {row["reason"] for row in export(db, "pairs")} >= {"sample", "key"}


def test_a_thousand_names_that_share_a_key_but_bind_their_tickets_stay_within_the_cap(tmp_path, db):
    with lab_of(tmp_path, [own("bound.test", binds_name=True, also=names("bound", 1000))]) as lab:
        done = zerortt(
            "sharing", lab.list_file, "--db", db, "--mechanisms", "tls13-psk", *FAST, "--timeout", 30, lab=lab
        )
    assert {(row["size"], row["resolved"]) for row in export(db, "groups")} == {(1, False)}
    assert "unresolved: 1,000" in done.stderr
    assert (len(load(db)), max(load(db).values()) <= 10) == (1000, True)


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
        members[target] = candidates.Member(place, key, certificate, 1, 1, 8)
    groups = candidates.Groups(members)
    for wave in candidates.waves(groups):
        for pair in wave:
            a, b = pair.a.place.target, pair.b.place.target
            for issuer, host in ((a, b), (b, a))[: 1 + (truth[a] == truth[b])]:
                groups.note(issuer, host, truth[a] == truth[b])
                pair.a.budget -= 1
                pair.b.budget -= 1
    assert min(member.budget for member in members.values()) >= 0
    assert len({(truth[target], groups.group_of(target)) for target in truth}) == len(set(truth.values()))


@pytest.mark.parametrize("servers", [2, 6])
def test_the_names_of_a_pool_are_one_group_or_unresolved_but_never_apart(tmp_path, servers):
    pool = LabHost("pool.test", Server.OPENSSL, pool=servers, also=("b.test", "c.test"))
    with lab_of(tmp_path, [pool]) as lab:
        for name, mode in (("all", ["--exhaustive"]), ("capped", [])):
            options = ["--db", tmp_path / name, "--mechanisms", "tls13-psk", *mode, "--per-address", 200]
            zerortt("sharing", lab.list_file, *options, lab=lab)
    assert {(row["size"], row["resolved"]) for row in export(tmp_path / "all", "groups")} == {(3, True)}
    assert all(row["size"] == 3 or not row["resolved"] for row in export(tmp_path / "capped", "groups"))
    assert False not in {row["accepted"] for row in export(tmp_path / "capped", "pairs")}
    assert max(load(tmp_path / "capped").values()) <= 10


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
