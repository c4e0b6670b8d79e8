"""Running zerortt as its users do."""

import io
import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from itertools import count

from tests.support.inprocess import run_in_process
from tests.support.isolation import NO_NAMESPACE, unavailable
from zerortt.lab.lab import Lab
from zerortt.store.formats import write_jsonl
from zerortt.store.reader import StoreReader

ZERORTT = [sys.executable, "-m", "zerortt"]
# For `openssl s_client`, which spends most of its time on loading the system's roots. None signed a lab certificate.
NO_ROOTS = ["-no-CAfile", "-no-CApath"]
_blocks = count(1)


def zerortt(*arguments, lab=None, prefix=(), status=0, stdin=None, cwd=None, env=None, own_process=False):
    """Run a command to its end, and check its exit status.

    It runs in this process, unless the test asks for `own_process` or the command needs one: behind a `prefix`, such
    as faketime, or as `zerortt lab`, which enters a namespace.
    """
    words, variables = list(map(str, arguments)), environment(lab) | (env or {})
    if own_process or prefix or words[0] == "lab":
        options = {"input": stdin, "cwd": cwd, "env": variables, "timeout": 180}
        done = subprocess.run([*prefix, *ZERORTT, *words], capture_output=True, text=True, **options)
    else:
        done = run_in_process(words, stdin, cwd, variables)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def spawn(*arguments, lab=None, prefix=(), **options):
    """Start a command in a process of its own, for a test that acts while it runs."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*prefix, *ZERORTT, *map(str, arguments)], env=environment(lab), **pipes, **options)


def environment(lab):
    return os.environ | (lab.environment if lab else {})


def jsonl(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def export(db, table, run=None):
    """Return the rows that `zerortt export --format jsonl` prints."""
    text = io.StringIO()
    with StoreReader(db) as store:
        write_jsonl(store.table(table).columns, store.default_rows(store.table(table), run), text)
    return [json.loads(line) for line in text.getvalue().splitlines()]


def count_rows(db, table="tls13"):
    """Return how many rows a table has so far. `table` may end in a WHERE clause. Cheap enough for polling."""
    try:
        with closing(sqlite3.connect(f"file:{db}?mode=ro", uri=True)) as connection:
            return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


def by_host(db, table):
    return {row["host"]: row for row in export(db, table)}


def list_entry(lab, name):
    """Return a lab host as NAME:PORT. Skip the test if the host's server is not installed."""
    if name in lab.left_out:
        unavailable(lab.left_out[name])
    return f"{name}:{(lab.instances | lab.resolvers)[name].port}"


@contextmanager
def lab_of(folder, hosts, resolvers=()):
    """Run a lab of just these hosts, on addresses that no other lab of this process has."""
    with Lab(
        folder,
        isolated=not NO_NAMESPACE,
        hosts=hosts,
        study_hosts=(),
        resolvers=resolvers,
        block=next(_blocks) % 120 + 1,
    ) as lab:
        yield lab


def wait_until(condition, patience_s=60):
    """Poll `condition`, and return its first true value."""
    give_up = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.05)
    return result


def wait_for_line(process, words):
    """Return the next line of the process's standard error that holds `words`."""
    return next(line for line in process.stderr if words in line)
