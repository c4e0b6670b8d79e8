"""A sweep of 50 lifetimes over 50 million synthetic visits of 4,000 users, against sorting those visits once."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from zerortt.store.imported import Trace
from zerortt.store.reader import StoreReader

ZERORTT = [sys.executable, "-m", "zerortt"]
REPEATS = 3


def command(*arguments):
    """Its seconds, its peak memory in MB, and what it printed."""
    began = time.perf_counter()
    child = subprocess.Popen([*ZERORTT, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss / 1024, output


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder) / "bench.db"
        command("import", "visits", "--synthetic", "--users", 4000, "--days", 61, "--per-day", 208, "--db", db)
        # The sweeps come first: a child inherits the peak memory of its parent.
        sweeps = {
            name: [command("simulate", "tracking", *flags, "--db", db, "--format", "jsonl") for _ in range(REPEATS)]
            for name, flags in (("with prolongation", ["--prolongation"]), ("with and without", []))
        }
        with StoreReader(db) as store:
            traces = list(store.records(Trace, 1))
    users = np.repeat(np.arange(len(traces), dtype=np.uint32), [trace.visits for trace in traces])
    hosts = np.concatenate([np.frombuffer(trace.host_numbers, "<u4") for trace in traces])
    times = np.concatenate([np.frombuffer(trace.times_ms, "<i8") for trace in traces])
    as_logged = np.argsort(times, kind="stable")
    users, hosts, times = users[as_logged], hosts[as_logged], times[as_logged]
    packed = users.astype(np.int64) << 48 | hosts.astype(np.int64) << 33 | times - times[0]
    sorts = {
        "np.lexsort by user, host and time": median(
            timed(lambda: np.lexsort((times, hosts, users))) for _ in range(REPEATS)
        ),
        "np.sort of the three packed into 64 bits": median(timed(lambda: np.sort(packed)) for _ in range(REPEATS)),
    }
    print(f"{len(times):,} visits of {len(traces):,} users; medians of {REPEATS}")
    for name, seconds in sorts.items():
        print(f"{name}: {seconds:.1f} s")
    for name, runs in sweeps.items():
        seconds, lifetimes = (
            median(run[0] for run in runs),
            {json.loads(row)["lifetime_s"] for row in runs[0][2].splitlines()},
        )
        ratios = " and ".join(f"{seconds / sort:.2f}" for sort in sorts.values())
        print(
            f"{len(lifetimes)} lifetimes {name}: {seconds:.1f} s, {ratios} times those; "
            f"{max(run[1] for run in runs):,.0f} MB"
        )


if __name__ == "__main__":
    main()
