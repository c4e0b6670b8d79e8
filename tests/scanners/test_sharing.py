import pytest

from tests.support.hosts import tls13_host
from tests.support.isolation import need_namespace, need_program
from tests.support.running import count_rows, export, lab_of, spawn, wait_until, zerortt
from tests.support.sharing import (
    AT_ONE_SERVER,
    FAST,
    MECHANISMS,
    as_groups,
    connections_by_host,
    groups_in,
    names,
    nginx,
)
from zerortt.lab.hosts import LabHost, Server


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
        assert connections_by_host(db).total() <= stated
        assert len({(row["issuer"], row["host"]) for row in export(db, "pairs")}) == 6 * 5
    else:
        assert max(connections_by_host(db).values()) <= AT_ONE_SERVER


def test_no_request_is_sent_under_another_hosts_name(servers, db):
    log = servers.folder / "access"
    before = len(log.read_text().splitlines())
    hosts = [f"{name}:{servers.instances['v1.test'].port}" for name in ("v1.test", "v2.test")]
    zerortt("sharing", *hosts, "--db", db, "--mechanisms", "tls13-psk", "--exhaustive", *FAST, lab=servers)
    assert len(log.read_text().splitlines()) - before == len(export(db, "attempts")) - 2
    assert "early data" in zerortt("sharing", *hosts, "--db", db, "--mechanisms", "tls13-0rtt", status=2).stderr


def test_one_way_acceptance_keeps_its_direction_and_makes_no_group(tmp_path, db):
    with lab_of(
        tmp_path, [tls13_host("open.test", ticket_key="k"), tls13_host("bound.test", ticket_key="k", binds_name=True)]
    ) as lab:
        zerortt("sharing", lab.list_file, "--db", db, "--mechanisms", "tls13-psk", "--exhaustive", *FAST, lab=lab)
    pairs = {(row["issuer"], row["host"]): row["accepted"] for row in export(db, "pairs")}
    assert pairs == {("bound.test", "open.test"): True, ("open.test", "bound.test"): False}
    assert groups_in(db, "tls13-psk") == as_groups("open", "bound")


def test_cookies_tokens_and_single_use_tickets_are_shared_by_the_names_of_one_server(tmp_path, db):
    need_namespace()
    hosts = [tls13_host(f"{n}.test", also=(f"www.{n}.test",), tfo=True, quic="retry", single_use=True) for n in "ab"]
    with lab_of(tmp_path, hosts) as lab:
        zerortt("sharing", lab.list_file, "--db", db, "--mechanisms", "tfo,tls13-psk,quic-token", *FAST, lab=lab)
    for mechanism in ("tfo", "tls13-psk", "quic-token"):
        assert groups_in(db, mechanism) == as_groups("a www.a", "b www.b")
    assert max(connections_by_host(db).values()) <= 2 * AT_ONE_SERVER  # An honoured token takes a control connection.


def test_a_killed_run_goes_on_with_the_pairs_that_are_left(tmp_path, db):
    with lab_of(tmp_path, [tls13_host(f"{n}.test", also=names(n, 15)) for n in "ab"]) as lab:
        study = spawn("sharing", lab.list_file, "--db", db, "--mechanisms", "tls13-psk", "--per-address", 25, lab=lab)
        wait_until(lambda: count_rows(db, "pairs"))
        study.kill()
        study.communicate()
        zerortt("sharing", "--continue", "--db", db, "--per-address", 0)
    assert groups_in(db, "tls13-psk") == {frozenset((f"{n}.test", *names(n, 15))) for n in "ab"}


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
