"""A user's probe, in one file, gets all that a built-in one has. nginx's settings give the expected values."""

import asyncio
import json
import runpy
import shutil
import signal
import socket
import sqlite3
import ssl
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import pairwise

import pytest

import zerortt as api
from tests.support.data import ROOT
from tests.support.running import count_rows, jsonl, lab_of, list_entry, spawn, wait_until, zerortt
from zerortt.lab.hosts import Fault, LabHost, Server

HSTS = ROOT / "examples" / "hsts.py"
# Each host's header, and the `max_age_s` and `include_subdomains` that RFC 6797, 6.1 makes of it.
HEADERS = {
    "year.test": ("max-age=31536000; includeSubDomains", 31536000, True),
    "quoted.test": ('Max-Age="60"', 60, False),
    "zero.test": ("max-age=0", 0, False),
    "huge.test": ("max-age=" + "9" * 40, 2**63 - 1, False),
    "twice.test": ("max-age=1; max-age=2", None, None),
    "none.test": ("", None, None),
}
TEMPLATE = """
from dataclasses import dataclass
import zerortt

@dataclass(frozen=True)
class Mine(zerortt.Row):
    {columns}

@zerortt.probe(Mine)
{kind} {name}(visit):
    {body}
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    hosts = [
        *(LabHost(name, Server.NGINX, hsts=header) for name, (header, _, _) in HEADERS.items()),
        LabHost("old.test", Server.NGINX, ("1.2",), hsts="max-age=12"),
        LabHost("second.test", Server.NGINX, first_address="closed", dns="in-order"),
        LabHost("closed.test", Server.NONE, fault=Fault.CLOSED),
    ]
    with lab_of(tmp_path_factory.mktemp("hsts"), hosts) as lab:
        list_entry(lab, "year.test")
        yield lab


@pytest.fixture
def year(servers, monkeypatch):
    """One host, with this process pointed at its lab."""
    for name, value in servers.environment.items():
        monkeypatch.setenv(name, value)
    return list_entry(servers, "year.test")


@pytest.fixture
def plugin(tmp_path):
    def write(body="return Mine(value=1)", columns="value: int | None = None", name="mine", kind="async def"):
        (path := tmp_path / "mine.py").write_text(TEMPLATE.format(body=body, columns=columns, name=name, kind=kind))
        return path

    return write


def rows(db, table):
    return {row["host"]: row for row in jsonl(zerortt("export", table, "--db", db, "--format", "jsonl"))}


def test_the_example_has_less_than_50_lines():
    assert len(HSTS.read_text().splitlines()) < 50


@pytest.mark.parametrize("workers", [1, 2])
def test_the_example_finds_what_nginx_is_set_to_send_and_exports_without_its_file(servers, db, tmp_path, workers):
    copy = shutil.copy(HSTS, tmp_path / "copy.py")
    scan = ["scan", servers.list_file, "nx.test", "--db", db, "--plugin", copy, "--probes", "hsts"]
    printed = zerortt(*scan, "--workers", workers, lab=servers)
    copy.unlink()
    found = rows(db, "hsts")
    for name, (_, max_age_s, subdomains) in HEADERS.items():
        expected = {
            "status": "ok",
            "enabled": bool(max_age_s),
            "max_age_s": max_age_s,
            "include_subdomains": subdomains,
        }
        assert found[name].items() >= expected.items()
    assert found["year.test"]["enabled"] is True
    assert found["old.test"]["max_age_s"] == 12
    assert [(found[name]["status"], found[name]["enabled"]) for name in ("closed.test", "nx.test")] == [
        ("refused", None),
        ("nxdomain", None),
    ]
    assert "31536000" in printed.stdout
    assert "hsts: 8 ok" in printed.stderr
    frame = api.load(db).hsts.set_index("host")
    assert (str(frame.enabled.dtype), frame.max_age_s["quoted.test"]) == ("boolean", 60)
    assert "probe hsts from copy.py (SHA-256 " in api.load(db).runs.notes[0][0]


def test_a_plugin_adds_to_the_default_probes_and_to_their_cost(year, db):
    def cost(*options):
        return jsonl(zerortt("scan", "a.test", "b.test", "--dry-run", "--format", "jsonl", *options))[0]["connections"]

    assert cost("--plugin", HSTS) == cost() + 2
    found = api.scan(year, db=db, plugin=HSTS, per_address=0)
    assert (found.hsts.max_age_s[0], found.tls13.resumed[0]) == (31536000, True)


def test_a_plugin_that_the_probes_leave_out_is_mentioned():
    done = zerortt("scan", "a.test", "--dry-run", "--plugin", HSTS, "--probes", "tls13")
    assert "hsts does not run" in done.stderr


@dataclass(frozen=True)
class Tickets(api.Row):
    issued: int | None = None
    resumed: bool | None = None
    greeting: bytes | None = None
    names: tuple[str, ...] = ()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_probe_object_can_use_the_two_verbs_and_a_plain_connection(year, db, workers):
    @api.probe(Tickets, connections=3)
    async def verbs(visit):
        obtained = await visit.obtain("tls13-psk")
        presented = await visit.present("tls13-psk", obtained.credentials[-1])
        async with visit.connect() as channel:
            await channel.send(b"HEAD / HTTP/1.0\r\n\r\n")
            greeting = await channel.receive()
        return Tickets(len(obtained.credentials), presented.accepted, greeting[:12], (visit.endpoint.host,))

    found = api.scan(year, db=db, probes=[verbs], per_address=2, workers=workers)
    row = found.verbs.iloc[0]
    assert (row.issued, row.resumed, row.names) == (2, True, ["year.test"])
    assert bytes.fromhex(row.greeting) == b"HTTP/1.1 400"  # nginx's answer to plain HTTP on a port for TLS
    assert list(found.attempts.verb) == ["obtain", "present", "query"]
    assert min((b - a).total_seconds() for a, b in pairwise(found.attempts.time)) > 0.25


def test_a_plugins_other_port_does_not_keep_the_scan_at_an_address_that_is_dead(servers, year, db):
    @api.probe(Tickets)
    async def elsewhere(visit):
        with socket.create_server((visit.endpoint.address, 0)) as server:
            async with visit.connect(server.getsockname()[1]) as channel:
                with server.accept()[0] as peer:
                    peer.send(b"hello")
                return Tickets(greeting=await channel.receive())

    found = api.scan(list_entry(servers, "second.test"), db=db, probes=["tls13", elsewhere], per_address=0)
    assert (found.tls13.resumed[0], found.tls13.address[0]) == (True, servers.instances["second.test"].address)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_probe_may_call_another_and_keeps_the_defaults_of_its_further_arguments(year, db, workers):
    @api.probe(Tickets)
    async def inner(visit, count=7):
        return Tickets(issued=count)

    @api.probe(Tickets)
    async def outer(visit):
        return await inner(visit)

    assert list(api.scan(year, db=db, probes=[outer], workers=workers).outer.issued) == [7]


def test_a_server_that_shakes_hands_and_never_answers_is_a_timeout(servers, year, db, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(
        servers.launcher.ca.identity_of(servers.instances["year.test"].host).write(tmp_path / "key.pem")
    )

    def serve():
        with context.wrap_socket(server.accept()[0], server_side=True) as connection, suppress(OSError):
            while connection.recv(1000):
                pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        host = f"127.0.0.1:{server.getsockname()[1]}"
        found = api.scan(
            host, db=db, plugin=HSTS, probes="hsts", timeout=2, single_pass=True, outage=0, allow="127.0.0.1"
        ).hsts
    assert (found.status[0], found.detail[0]) == ("timeout", "no HTTP answer to HEAD /")


def test_a_host_that_opted_out_is_not_contacted(year, db, tmp_path):
    (opt_outs := tmp_path / "opt-outs.txt").write_text("year.test\n")
    found = api.scan(year, db=db, probes=runpy.run_path(str(HSTS))["hsts"], blocklist=opt_outs)
    assert (list(found.hsts.status), len(found.attempts)) == (["blocked"], 0)


def test_a_silence_gets_a_second_pass(year, db):
    calls = []

    @api.probe(Tickets)
    async def late(visit):
        calls.append(visit.endpoint)
        await api.head(visit)
        if len(calls) == 1:
            async with visit.connect() as channel:
                await channel.receive()  # nginx waits for us to speak
        return Tickets(issued=len(calls))

    found = api.scan(year, db=db, probes=[late], timeout=0.5, outage=0).late
    assert (list(found.status), list(found.issued)) == (["ok"], [2])


def test_a_campaign_names_its_plugin_relative_to_the_file_and_a_later_study_chooses_by_its_columns(servers, tmp_path):
    shutil.copy(HSTS, tmp_path)
    settings = f'study = "scan"\nlists = ["{servers.list_file}"]\ndb = "c.db"\nplugin = "hsts.py"\nprobes = "hsts"\n'
    (campaign := tmp_path / "daily.toml").write_text(settings)
    zerortt("run", campaign, lab=servers, cwd="/")
    chosen = ["--from-run", 1, "--where", "hsts.enabled", "--where", "hsts.max_age_s < 100"]
    zerortt("scan", "--db", tmp_path / "c.db", *chosen, "--probes", "tls13", "--tries", 0, lab=servers)
    assert rows(tmp_path / "c.db", "tls13").keys() == {"quoted.test", "old.test"}


def test_an_interrupted_run_goes_on_only_with_the_file_that_the_user_names(servers, db, tmp_path):
    marker, copy = tmp_path / "loaded", tmp_path / "hsts.py"
    copy.write_text(f"{HSTS.read_text()}\nopen({str(marker)!r}, 'w').close()\n")
    process = spawn(
        "scan", servers.list_file, "--db", db, "--plugin", copy, "--probes", "hsts", "--rate", 1, lab=servers
    )
    wait_until(lambda: count_rows(db, "hsts"))
    process.send_signal(signal.SIGINT)
    assert f"--plugin {copy}" in process.communicate()[1]
    marker.unlink()
    with closing(sqlite3.connect(db)) as connection, connection:  # as a stranger's database might have it
        [(options,)] = connection.execute("SELECT options FROM runs")
        assert "plugin" not in json.loads(options)
        connection.execute("UPDATE runs SET options = ?", [json.dumps(json.loads(options) | {"plugin": [str(copy)]})])
    assert "--plugin FILE" in zerortt("scan", "--continue", "--db", db, lab=servers, status=2).stderr
    assert len(rows(db, "hsts")) < len(servers.instances)
    assert not marker.exists()
    copy.write_text(HSTS.read_text())
    assert "has changed" in zerortt("scan", "--continue", "--db", db, "--plugin", copy, "--rate", 0, lab=servers).stderr
    assert rows(db, "hsts").keys() == servers.instances.keys()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"body": "return 1 +"}, "SyntaxError"),
        ({"kind": "def"}, "async def mine(visit)"),
        ({"columns": "value: str | None = None\n    def __post_init__(self): self.value.lower()"}, "AttributeError"),
        ({"columns": "value = None"}, "at least one field with a type"),
        ({"columns": "status: int = 0"}, "none named status"),
        ({"columns": "value: list[int] | None = None"}, "the column value must be one of"),
        ({"body": "pass\nzerortt.scan('a.test', probes=[mine], db='stray.db')"}, 'if __name__ == "__main__"'),
        ({"columns": "value: set | None = None"}, "the column value must be one of"),
        ({"columns": "value: int | str = 0"}, "the column value must be one of"),
        ({"columns": "host: str | None = None"}, "has a column host already"),
        ({"columns": "Value: int = 0"}, "'Value' cannot name"),
        ({"name": "tls13"}, "zerortt itself uses the name tls13"),
        ({"name": "attempts"}, "zerortt itself uses the name attempts"),
        ({"name": "order"}, "SQL reserves the name order"),
    ],
)
def test_a_faulty_plugin_is_refused_with_its_cause_before_anything_is_stored(plugin, db, fault, words):
    assert words in zerortt("scan", "a.test", "--db", db, "--plugin", plugin(**fault), status=2).stderr
    assert not db.exists()


def test_a_file_that_is_missing_or_has_no_probe_and_two_probes_of_one_name_are_refused(plugin, db, tmp_path):
    (empty := tmp_path / "empty.py").touch()
    for files, words in (
        ([tmp_path / "missing.py"], "cannot read the plug-in"),
        ([empty], "has no probe"),
        ([HSTS, plugin(name="hsts")], "two probes are named hsts"),
    ):
        named = [word for file in files for word in ("--plugin", file)]
        assert words in zerortt("scan", "a.test", "--db", db, *named, status=2).stderr


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"body": "return 1 / 0"}, "the probe mine, line 11: ZeroDivisionError"),
        ({"body": "return Mine(value=zerortt.head(visit).status)"}, "is an await missing?"),
        ({"body": "pass"}, "it returned NoneType, not Mine"),
        ({"body": "return Mine(value='1')"}, "value = '1'"),
        ({"body": "return Mine(value=2**63)"}, "value = 9223372036854775808"),
        ({"body": "return Mine(value='\\ud800')", "columns": "value: str | None = None"}, "value = "),
        ({"body": "return Mine(value=1)", "columns": "value: bool | None = None"}, "value = 1"),
        ({"body": "raise zerortt.Failure('reset', '\\ud800')"}, "detail = "),
        ({"body": "return Mine(value={'a'})", "columns": "value: tuple[str, ...] | None = None"}, "value = {'a'}"),
        ({"body": "return Mine(status='fine')"}, "not 'fine'"),
        ({"body": "await visit.obtain('tls14')"}, "there is no mechanism"),
    ],
)
def test_a_bug_in_a_probe_is_a_null_and_a_doubt_and_never_the_hosts_fault(year, plugin, db, fault, words):
    done = zerortt("scan", year, "--db", db, "--plugin", plugin(**fault), "--probes", "mine", status=3)
    row = rows(db, "mine")["year.test"]
    assert (row["status"], row["value"]) == ("local_error", None)
    assert words in row["detail"]
    assert words in done.stderr


def test_a_host_without_an_answer_is_null_whatever_the_default_and_prints_stay_out_of_the_output(year, plugin, db):
    body = """print("debug")
    async with visit.connect() as channel:
        channel.send(b"HEAD / HTTP/1.0\\r\\n\\r\\n")  # without await
        return Mine(value=bool(await channel.receive()))"""
    options = ["--plugin", plugin(body, "value: bool = False"), "--probes", "mine", "--format", "jsonl"]
    done = zerortt("scan", year, "nx.test", "--db", db, *options)
    assert {row["host"]: row["value"] for row in jsonl(done)} == {"year.test": True, "nx.test": None}
    assert "debug" in done.stderr


def test_a_table_gains_columns_and_keeps_its_old_rows_but_refuses_a_change_of_type(year, plugin, db):
    def scan(status=0, **code):
        return zerortt("scan", year, "--db", db, "--plugin", plugin(**code), "--probes", "mine", status=status)

    scan()
    scan(columns="other: float | None = None", body="return Mine(other=2)")
    assert "has mine.value as integer, not text" in scan(2, columns="value: str = ''").stderr
    first, second = (api.load(db, run=run).mine.iloc[0] for run in (1, 2))
    assert (first.value, second.other, len(api.load(db).runs)) == (1, 2.0, 2)


def test_a_users_own_table_is_left_alone(year, plugin, db):
    api.scan(year, db=db, probes="tls13", tries=0)
    with closing(sqlite3.connect(db)) as connection:
        connection.execute("CREATE TABLE Mine (note)")
    assert "something else named mine" in zerortt("scan", year, "--db", db, "--plugin", plugin(), status=2).stderr


def test_a_probe_that_cannot_be_sent_to_workers_says_so(year, db):
    lock = threading.Lock()

    @api.probe(Tickets)
    async def locked(visit):
        await asyncio.sleep(0)
        return Tickets(resumed=lock.locked())

    with pytest.raises(api.InputError, match="locked cannot go to workers"):
        api.scan(year, db=db, probes=[locked], workers=2)
