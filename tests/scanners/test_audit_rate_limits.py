"""A server that limits connections gets no clean audit by cutting the checks short."""

from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support.audits import above_info, audit
from tests.support.isolation import need_namespace, need_program
from tests.support.proposals import HERE, free_port
from tests.support.running import lab_of
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.processes import Processes


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """A lab for its certificate authority and its resolver."""
    need_namespace()
    with lab_of(tmp_path_factory.mktemp("lab"), []) as lab:
        yield lab


@contextmanager
def haproxy(lab, settings, *rules):
    with closing(Processes()) as processes:
        folder, port = Path(processes.folder), free_port()
        pem = lab.launcher.ca.identity_of(LabHost("own.test", Server.HAPROXY, key="rsa")).write(folder / "pem")
        lines = ["defaults", "mode http", "timeout client 5s", "frontend own"]
        lines += [f"bind {HERE}:{port} ssl crt {pem} {settings}", *rules, "http-request return status 200"]
        (folder / "haproxy.cfg").write_text("\n".join(lines) + "\n")
        processes.start([need_program("haproxy"), "-db", "-f", str(folder / "haproxy.cfg")], folder, HERE, port)
        yield f"own.test:{port}@{HERE}"


@pytest.mark.parametrize("limit", [3, 7, 9, 11, 100])
def test_a_rate_limit_never_hides_a_finding_in_silence(servers, db, limit):
    rules = ["stick-table type ip size 10 store conn_cnt", "tcp-request connection track-sc0 src"]
    rules += [f"tcp-request connection reject if {{ sc0_conn_cnt gt {limit} }}"]
    with haproxy(servers, "ciphers ECDHE+AESGCM:CAMELLIA128-SHA256", *rules) as host:
        found = above_info(audit(servers, db, host))
    assert found == {"no-aead", "no-forward-secrecy"} or ("inconclusive" in found and limit < 100)
