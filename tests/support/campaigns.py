"""Campaign files, and ticks under another date."""

import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from tests.support.data import ROOT
from tests.support.isolation import need_namespace, need_program, unavailable
from tests.support.running import export


def campaign(folder, **settings):
    path = folder / "campaign.toml"
    settings = {"db": "test.db", "per_address": 0} | settings
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    return path


def wrong_date(clock_file, boot=None):
    """A prefix for commands whose date is off by what `clock_file` says, such as +3h.

    A `boot` is a name for a later boot of the machine.
    """
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None) or unavailable(
        "libfaketime is missing"
    )
    settings = [f"FAKETIME_TIMESTAMP_FILE={clock_file}", "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
    faked = ["env", f"LD_PRELOAD={library}", "NO_FAKE_STAT=1", *settings]
    if not boot:
        return faked
    need_namespace()
    (boot_id := clock_file.with_name(boot)).write_text(boot)
    mount = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    return [need_program("unshare"), "-m", "sh", "-c", mount, str(boot_id), *faked]


def aged_presentations(db):
    """Return the presentations of credentials that were kept for a later round."""
    return [row for row in export(db, "presentations") if row["role"] == "aged"]


@cache
def _fork_server(*, rebooted):
    """Return a process whose date and boot follow the files in the folder. It ends with the tests."""
    folder = tempfile.TemporaryDirectory()
    (clock := Path(folder.name, "clock")).write_text("+0")
    command = [*wrong_date(clock, "boot" if rebooted else None), sys.executable, "-m", "tests.support.forkserver"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT), folder


def run_ticks(path, lab, *dates, options=()):
    """Run a tick for each of `dates`: the name of a boot, the date's offset, and the exit status to expect."""
    for boot, offset, expected in dates:
        server, folder = _fork_server(rebooted=bool(boot))
        Path(folder.name, "clock").write_text(offset)
        Path(folder.name, "boot").write_text(boot or "")
        print(json.dumps([["run", str(path), *options], lab.environment]), file=server.stdin, flush=True)
        status, errors = json.loads(server.stdout.readline())
        assert "Traceback" not in errors, errors
        assert status == expected, errors


def let_pass(db, seconds):
    """Move a database's schedule and connections into the past, as if that much time had gone by without a tick."""
    times = {
        "runs": ("started", "finished", "rule_changed"),
        "hosts": ("due", "lapsed_due", "lapsed_at"),
        "rounds": ("due", "started", "finished"),
        "attempts": ("time",),
    }
    with closing(sqlite3.connect(db)) as connection, connection:
        for table, columns in times.items():
            connection.execute(f"UPDATE {table} SET " + ", ".join(f"{c} = {c} - ?1" for c in columns), (seconds,))
