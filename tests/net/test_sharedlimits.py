"""One user's runs keep the limits together."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tests.support.isolation import need_namespace, need_program
from tests.support.running import export, list_entry, spawn
from zerortt.net import sharedlimits
from zerortt.net.pacer import Pacer, network_of
from zerortt.net.sharedlimits import SharedLimits

ADDRESS = "192.0.2.1"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where this process keeps its bookings for one test."""
    monkeypatch.setattr(sharedlimits, "_FOLDERS", (str(tmp_path),))
    monkeypatch.setattr(sharedlimits, "_file", sharedlimits._File())
    return tmp_path


@pytest.fixture
def clock(folder, monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(sharedlimits, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def book(run, address=ADDRESS, rate=5):
    return run.book(network_of(address), address, 1 / rate, 0.1 / rate, lambda moment: moment)


def runs(count):
    return [SharedLimits("targets") for _ in range(count)]


def most_within(moments, seconds):
    moments = sorted(moments)
    return max(bisect_left(moments, moment + seconds) - at for at, moment in enumerate(moments))


def test_runs_take_turns_at_an_address_and_in_its_network(clock):
    assert [book(run) for run in runs(3)] == pytest.approx([1000, 1000.2, 1000.4])
    assert [book(run, f"192.0.2.{n + 2}") for n, run in enumerate(runs(2))] == pytest.approx([1000.02, 1000.04])
    assert book(*runs(1), "198.51.100.1") == book(SharedLimits("name servers")) == 1000


def test_the_highest_rate_holds_for_all_and_a_slow_run_drags_nobody_down(clock):
    slow, fast, other_slow = runs(3)
    assert [book(slow, rate=0.1), book(fast), book(other_slow, rate=0.1)] == pytest.approx([1000, 1000.2, 1010])
    assert book(fast) == pytest.approx(1000.4)


def test_bookings_from_before_a_reboot_count_for_nothing(clock):
    assert [book(run, rate=0.001) for run in runs(2)] == [1000, 2000]
    clock.now = 20
    assert book(*runs(1), rate=0.001) == 20


def test_the_file_stays_small_however_many_addresses_are_booked(clock, folder):
    [run] = runs(1)
    assert {book(run, f"10.{n >> 8}.{n & 255}.1") for n in range(20_000)} == {1000}
    assert {book(run, f"2001:db8::{n:x}") for n in range(400)} == {1000}
    assert [file.stat().st_size <= 8 * 2**20 for file in folder.iterdir()] == [True]


def test_runs_meet_again_after_a_cleaner_removed_the_file(clock, folder):
    [first] = runs(1)
    [file] = folder.iterdir()
    file.unlink()
    clock.now += 1
    book(first)
    sharedlimits._file = sharedlimits._File()
    assert book(*runs(1)) == pytest.approx(1001.2)


def test_what_others_put_in_the_files_place_is_left_untouched(clock, folder):
    names = [folder / f"zerortt-limits-{os.geteuid()}-{number}" for number in range(7)]
    (precious := folder / "precious").write_text("mine")
    precious.chmod(0o600)
    names[0].symlink_to(precious)
    names[1].symlink_to(folder / "absent")
    names[2].hardlink_to(precious)
    os.mkfifo(names[3], 0o600)
    names[4].mkdir()
    names[5].touch()
    names[5].chmod(0o666)
    assert [book(run) for run in runs(2)] == pytest.approx([1000, 1000.2])
    assert (precious.read_text(), (folder / "absent").exists(), names[5].stat().st_size) == ("mine", False, 0)
    assert names[6].stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("how", [signal.SIGSTOP, signal.SIGKILL])
def test_a_process_that_dies_or_stops_with_every_lock_holds_nobody_up(clock, folder, how):
    first, second = runs(2)
    script = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'a'), fcntl.LOCK_EX, 1024); print(); input()"
    command = [sys.executable, "-uc", script, *folder.iterdir()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert book(first) is None
        holder.send_signal(how)
        os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        clock.now += 0.3
        moments = [book(first) or book(first), book(second)]
        holder.kill()
    assert moments == pytest.approx([1000.3, 1000.5])


def test_a_run_that_dies_with_a_thousand_waiting_leaves_one_booking(folder):
    async def next_free():
        for run in runs(3):
            book(run, rate=1)
        pacer, began = Pacer(0, 1), time.monotonic()
        waiting = [asyncio.create_task(pacer.wait(ADDRESS)) for _ in range(1000)]
        await asyncio.sleep(0)
        for task in waiting:
            task.cancel()
        return book(*runs(1), rate=1) - began

    assert asyncio.run(next_free()) == pytest.approx(4, abs=0.5)


def departures(pacer, addresses):
    async def leave(address):
        await pacer.wait(address)
        return time.monotonic()

    async def leave_all():
        return await asyncio.gather(*map(leave, addresses))

    return asyncio.run(leave_all())


@pytest.mark.parametrize(
    ("pacer", "addresses"),
    [
        (lambda: Pacer(0, 50), [ADDRESS] * 20),
        (lambda: Pacer(0, 5), [f"192.0.2.{n}" for n in range(20)]),
        (lambda: Pacer(0, 0).with_address_rate(50), [ADDRESS] * 20),
        (lambda: Pacer(0, 50, share=0.5), [ADDRESS] * 20),
    ],
    ids=["address", "network", "name server", "shards"],
)
def test_three_threads_share_fifty_a_second_and_none_starves(folder, pacer, addresses):
    began = time.monotonic()
    with ThreadPoolExecutor(3) as threads:
        moments = list(threads.map(lambda _: departures(pacer(), addresses), range(3)))
    assert max(map(max, moments)) - began >= 58 / 50
    assert max(map(min, moments)) < min(map(max, moments))


def test_a_shard_books_only_its_part_of_the_time(folder):
    departures(Pacer(0, 0.1, share=0.5), [ADDRESS])
    assert book(*runs(1), rate=0.05) - time.monotonic() == pytest.approx(10, abs=2)


def test_departures_that_another_run_delayed_keep_the_overall_rate(folder):
    addresses = [f"10.0.{n}.1" for n in range(10)]
    began = time.monotonic()
    for address in addresses:
        book(*runs(1), address, rate=1)
    assert max(departures(Pacer(20, 1), addresses)) - began >= 1 + 8 / 20


def test_another_network_namespace_counts_alone(folder):
    need_namespace()
    script = (
        "import sys, time; from zerortt.net import sharedlimits as s; s._FOLDERS = sys.argv[1:];"
        "print(round(s.SharedLimits('targets').book(bytes([192, 0, 2]), '192.0.2.1', 1000, 0, float)"
        " - time.monotonic(), -3))"
    )
    book(*runs(1), rate=0.001)
    waits = [
        float(subprocess.check_output([*prefix, sys.executable, "-c", script, folder]))
        for prefix in ([need_program("unshare"), "--net"], [])
    ]
    assert waits == [0, 1000]


STUDIES = {
    "scan": "--probes tls,quic",
    "churn": "--mechanisms tls13-psk,tls12-ticket,tls12-id --rounds 2 --every 1s",
    "rotation": "--rounds 2 --every 2s",
    "lifetime": "--mechanisms tls13-psk --delays 1s,2s",
    "sharing": "--mechanisms tls13-psk,tls12-ticket --exhaustive",
    "audit": "--fail-on never",
}


@pytest.mark.parametrize(
    "study", [name if name == "scan" else pytest.param(name, marks=pytest.mark.slow) for name in STUDIES]
)
def test_three_commands_with_their_own_databases_share_an_address(lab, tmp_path, study):
    """The second has cron's bare environment, and the third has workers."""
    hosts = [list_entry(lab, "zero-rtt.test"), list_entry(lab, "resumes.test")]
    kept = {**lab.environment, "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    bare = ["env", "-i", *(f"{name}={value}" for name, value in kept.items())]
    dbs = [tmp_path / str(number) / "own.db" for number in range(3)]
    with ExitStack() as stack:
        started = [
            stack.enter_context(spawn(study, *hosts, *STUDIES[study].split(), "--db", db, *more, lab=lab, prefix=how))
            for db, how, more in zip(dbs, [(), bare, ()], [(), (), ("--workers", 2)], strict=True)
        ]
        errors = [each.communicate()[1] for each in started]
    assert [each.returncode for each in started] == [0] * 3, errors
    arrivals = sorted(
        (datetime.fromisoformat(row["time"]).timestamp(), db)
        for db in dbs
        for row in export(db, "attempts")
        if row["address"] == lab.instances["zero-rtt.test"].address
    )
    assert sum(one[1] != other[1] for one, other in pairwise(arrivals)) > 2, "the runs did not overlap"
    # A connection may leave a quarter of a second after its turn.
    assert most_within([moment for moment, _ in arrivals], 1) <= 1.25 * 5 + 1
