import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.data import ROOT
from tests.support.expected import expected
from tests.support.isolation import GUARD, need_namespace, need_program, without_privilege
from tests.support.running import ZERORTT, by_host, spawn, wait_until, zerortt
from zerortt.lab.hosts import HOSTS


def marked(mark):
    """The live processes that inherited a variable."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path] if mark.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_lab_leaves_no_process_or_key_behind(tmp_path, monkeypatch, how):
    scratch = tmp_path / "s"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with spawn("lab", "--dir", tmp_path, "--format", "jsonl") as lab:
        assert "zero-rtt.test" in lab.stdout.readline()
        assert len(marked(str(scratch))) > 1
        lab.send_signal(how)
    wait_until(lambda: not marked(str(scratch)) and not list(scratch.iterdir()))


def test_the_commands_status_comes_back_and_it_has_no_route_out(tmp_path):
    need_namespace()
    done = zerortt(
        "lab", "--dir", tmp_path, "--", "sh", "-c", "tail -n +3 /proc/net/dev; cat /proc/net/route; exit 7", status=7
    )
    assert "in a namespace" in done.stderr
    assert not [line for line in done.stdout.splitlines()[1:] if "\t00000000\t" in line]


MACOS = """
import os, sys
del os.fork
import zerortt.lab.programs
zerortt.lab.programs.find_program = lambda name: None
import zerortt.cli
sys.platform = "darwin"
zerortt.cli.main()
"""


@pytest.mark.slow
def test_the_demo_works_with_one_address_no_fork_no_tfo_and_no_servers(tmp_path):
    need_namespace()
    ip = need_program("ip")
    setup = f"{ip} link set lo up; {ip} address del 127.0.0.1/8 dev lo; {ip} address add 127.0.0.1/32 dev lo; "
    setup += f'{ip} address del ::1/128 dev lo; echo 0 > /proc/sys/net/ipv4/tcp_fastopen; exec "$@"'
    lab = [sys.executable, "-c", MACOS, "lab", "--dir", tmp_path, "--", "sh", ROOT / "docs" / "demo.sh", tmp_path]
    command = ["unshare", "--net", "sh", "-c", setup, "sh", *without_privilege(), *lab]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "on loopback" in done.stderr
    assert "nginx is not installed" in done.stderr
    assert (tmp_path / "report" / "sy-tab-5.7.png").exists()
    assert "resolver.test" in done.stdout
    for name in ("sy-fig-3.2", "sy-fig-3.3", "sy-fig-4.8", "sy-fig-4.9", "sy-fig-4.10", "hint-vs-lifetime"):
        assert (tmp_path / "report" / f"{name}.png").exists()
    db = tmp_path / "zerortt.db"
    assert {row["supported"] for row in by_host(db, "tfo").values()} == {None}
    for table in ("tls12", "tls13", "quic"):
        rows = by_host(db, table)
        assert {row["address"] for row in rows.values() if row["supported"]} == {"127.0.0.1"}
        for host in (host for host in HOSTS if host.name in rows):
            wanted = expected(host, tries=None, tfo_served=False)[table]
            assert {name: rows[host.name][name] for name in wanted} == wanted


def test_the_guard_fails_a_socket_aimed_beyond_loopback():
    """It raises the audit event itself, so nothing could be sent even if the guard slept."""
    script = "import sys; [sys.audit('socket.connect', None, (to, 1)) for to in ('127.0.0.1', '192.0.2.1')]"
    done = subprocess.run([ZERORTT[0], "-c", script], env=os.environ | {"PYTHONPATH": str(GUARD)}, capture_output=True)
    assert b"aimed a socket at 192.0.2.1" in done.stderr
