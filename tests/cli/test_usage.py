import re
import shlex
import subprocess
import sys

import pytest

from tests.support.manual import COMMANDS
from tests.support.running import ZERORTT, jsonl, list_entry, zerortt


def test_help_loads_neither_pandas_nor_scapy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *ZERORTT[1:], "scan", "--help"], capture_output=True, text=True
    )
    assert "--per-address" in done.stdout
    assert not any(heavy in done.stderr for heavy in ("pandas", "scapy", "matplotlib"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("scan", "no list"),
        ("scan hosts.csv", "no such file"),
        ("scan a.test --source 192.0.2.99", "not an address of this machine"),
        ("scan a.test --ca-file none.pem", "--ca-file"),
        ("scan a.test --blocklist none.txt", "none.txt"),
        ("scan a.test --rat 5", "--rate"),
        ("scan --continue", "no database"),
        ("export tls14", "choose from"),
        ("export tfo --format parquet", "--out"),
        ("report", "no database"),
        ("hosts --date 2026-01-01", "--fetch"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(tmp_path, arguments, cause):
    done = zerortt(*arguments.split(" "), status=2, cwd=tmp_path)
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []


def test_hosts_reads_standard_input_and_its_own_output():
    printed = zerortt("hosts", "-", "--format", "csv", stdin="B.test:853\noops!\n192.0.2.1\n")
    assert "line 2" in printed.stderr
    assert jsonl(zerortt("hosts", "-", "--format", "jsonl", stdin=printed.stdout)) == [
        {"rank": 1, "host": "b.test", "port": 853, "address": None},
        {"rank": 3, "host": "192.0.2.1", "port": 443, "address": "192.0.2.1"},
    ]


def test_a_closed_pipe_is_no_error(tmp_path):
    (tmp_path / "list").write_text("".join(f"n{n}.test\n" for n in range(20_000)))
    done = subprocess.run(
        ["sh", "-c", '"$@" | head -1', "sh", *ZERORTT, "hosts", tmp_path / "list"], capture_output=True
    )
    assert (done.stdout.split()[0], done.stderr) == (b"rank", b"")


def test_a_few_hosts_print_as_a_table_and_progress_stays_plain(lab, db):
    done = zerortt("scan", list_entry(lab, "ids-only.test"), "nxdomain.test", "--db", db, "--probes", "tls12", lab=lab)
    header, *rows = (line.split()[1:] for line in done.stdout.splitlines())
    assert header == ["tls1.2", "id", "ticket", "pool", "problem"]
    assert [row[:4] for row in rows] == [["yes", "yes", "none"], ["?", "?", "?", "nxdomain:"]]
    assert "tls12: 1 nxdomain, 1 ok" in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_every_help_has_an_example_that_uses_only_real_options(words):
    command = COMMANDS[words]
    examples = re.findall(rf"(?<![`\w]){' '.join(words)}\b(.*)", command.help.partition("\b")[2].replace("\\\n", ""))
    assert examples
    if not getattr(command, "commands", None):
        known = {option for parameter in command.params for option in parameter.opts}
        for example in examples:
            used = shlex.split(example.partition(" -- ")[0])
            assert {word.partition("=")[0] for word in used if word.startswith("--")} <= known
