"""zerortt beside tlsx and sslyze, against the same servers. See docs/performance.md."""

import tests.support.isolation  # noqa: F401  (first: from here on there is no route out)

# isort: split
import argparse
import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import servers

ZERORTT = [sys.executable, "-m", "zerortt"]
SSLYZE_HOSTS = 300
# A small process of its own, since a child's peak memory starts at its parent's.
METER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[2], sys.argv[2:]), 0)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=open(sys.argv[1], "w"))
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


class Bench:
    def __init__(self, folder, peers):
        self.folder, self.peers, self.db = folder, peers, folder / "bench.db"

    def run(self, *command):
        meter = [sys.executable, "-S", "-c", METER, self.folder / "cost"]
        with (self.folder / "output").open("w") as output:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.PIPE}
            done = subprocess.run([*meter, *map(str, command)], **pipes, text=True)
        assert not done.returncode, done.stderr[-2000:]
        return Cost(*map(float, (self.folder / "cost").read_text().split()))

    def listed(self, hosts, line=servers.name):
        path = self.folder / "hosts.txt"
        path.write_text("".join(f"{line(n)}\n" for n in range(hosts)))
        return path

    def ask(self, query):
        with closing(sqlite3.connect(self.db)) as db:
            return db.execute(query).fetchone()[0]

    def zerortt(self, hosts, options, verdicts, *, prefix=()):
        """`verdicts` are conditions on tables, with how many hosts must meet each."""
        for path in self.folder.glob("bench.db*"):
            path.unlink()
        lab = ["--resolver", servers.RESOLVER, "--allow", servers.RANGE, "--ca-file", self.folder / "ca.pem"]
        unpaced = ["--rate", 0, "--per-address", 0, "--dns-rate", 0, "--contact", "https://bench.test/"]
        scan = [*ZERORTT, "scan", self.listed(hosts), "--db", self.db, *lab, *unpaced, *options.split()]
        cost = self.run(*prefix, "env", "ZERORTT_LAB=bench", *scan)
        for condition, count in verdicts.items():
            found = self.ask(f"SELECT count(*) FROM {condition}")
            assert found == count, f"{condition}: {found}, not {count}"
        return cost

    def tlsx(self, hosts):
        flags = ["-duc", "-r", servers.RESOLVER, "-sm", "ctls", "-min-version", "tls13", "-json", "-silent"]
        cost = self.run(self.peers / "bin" / "tlsx", "-l", self.listed(hosts), *flags)
        versions = [json.loads(line)["tls_version"] for line in (self.folder / "output").read_text().splitlines()]
        assert versions == ["tls13"] * hosts, len(versions)
        return cost

    def sslyze(self, hosts):
        """It has no option for a resolver, so it is spared the look-up."""
        out, listed = (
            self.folder / "sslyze.json",
            self.listed(hosts, lambda n: f"{servers.name(n)}:443{{{servers.address(n)}}}"),
        )
        flags = ["--resum", "--early_data", "--quiet", "--json_out", out, "--targets_in", listed]
        cost = self.run(self.peers / "sslyze" / "bin" / "sslyze", *flags)
        assert [each["scan_status"] for each in json.loads(out.read_text())["server_scan_results"]] == [
            "COMPLETED"
        ] * hosts
        return cost


def cpu(bench, hosts, repeats):
    tls = {"tls12 WHERE session_id_resumed AND ticket_resumed": hosts, "tls13 WHERE early_data_accepted": hosts}
    tfo = {"tfo WHERE data_accepted": hosts}
    works = {
        "tlsx": lambda: bench.tlsx(hosts).cpu_s / hosts,
        "sslyze": lambda: bench.sslyze(SSLYZE_HOSTS).cpu_s / SSLYZE_HOSTS,
    }
    rows = {
        "--probes tls13 --tries 0": ("tlsx", {"tls13 WHERE certificate_valid AND ticket_issued": hosts}),
        "--probes tls": ("sslyze", tls),
        "--probes tfo": ("tlsx", tfo),
        "--probes tfo,tls,quic": ("tlsx", tfo | tls | {"quic WHERE early_data_accepted": hosts * 3 // 10}),
    }
    works |= {o: lambda o=o, v=v: bench.zerortt(hosts, o, v).cpu_s / hosts for o, (_, v) in rows.items()}
    turns = []
    for _ in range(repeats):
        turns.append({name: 1000 * work() for name, work in works.items()})
        print("a turn:", *(f"{ms:.2f}" for ms in turns[-1].values()), file=sys.stderr, flush=True)
    medians = {name: median(turn[name] for turn in turns) for name in works}
    for name, ms in medians.items():
        ratio = f", {ms / medians[rows[name][0]]:.2f} times {rows[name][0]}" if name in rows else ""
        print(f"{name}: {ms:.2f} ms of CPU per host{ratio}")


def silence(bench, hosts):
    from tests.support.link import link

    with link(delay_ms=50) as far:
        far.run("ip", "route", "add", servers.RANGE, "via", far.near)
        walls = []
        for silent in (False, True):
            servers.firewall(silence=silent)
            answering = {"tls13 WHERE supported": hosts * (10 - silent) // 10}
            walls.append(bench.zerortt(hosts, "--probes tls13 --tries 0", answering, prefix=far.enter).wall_s)
    servers.firewall()
    print(
        f"100 ms round trips: {hosts / walls[0]:.0f} hosts a second, and with 10% silent "
        f"{100 * walls[0] / walls[1]:.0f}% of that"
    )


def scale(bench, hosts):
    for count in (hosts // 10, hosts):
        scan = bench.zerortt(count, "--probes tls13 --tries 0", {"tls13 WHERE certificate_valid": count})
        report = bench.run(*ZERORTT, "report", "--db", bench.db)
        print(
            f"{count:,} hosts: scan {scan.wall_s:.0f} s, {scan.peak_mb:.0f} MB in the largest process, "
            f"{bench.db.stat().st_size / 1e6:,.0f} MB stored; report {report.wall_s:.1f} s, {report.peak_mb:.0f} MB",
            flush=True,
        )


def size(bench, hosts):
    def counted():
        return [int(word) for word in Path("/proc/net/dev").read_text().partition("lo:")[2].split()[:2]]

    before = counted()
    cost = bench.zerortt(hosts, "--probes tfo,tls,quic --workers 2", {"tls13 WHERE early_data_accepted": hosts})
    octets, packets = ((now - then) / hosts for now, then in zip(counted(), before, strict=True))
    print(
        f"tfo,tls,quic per host: {bench.ask('SELECT count(*) FROM attempts') / hosts:.1f} connections, {packets:.0f} "
        f"packets, {octets / 1000:.1f} kB both ways, {bench.db.stat().st_size / hosts / 1000:.1f} kB stored; "
        f"{hosts / cost.wall_s:.0f} hosts a second with two workers beside the servers, {cost.peak_mb:.0f} MB in the "
        "largest process"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cpu", "size", "silence", "scale"])
    parser.add_argument("--peers", type=Path, default=Path("results/peers").absolute())
    parser.add_argument("--hosts", type=int, default=4000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--distant-hosts", type=int, default=60_000)
    parser.add_argument("--many-hosts", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="a new folder for the servers' files and the last database")
    given = parser.parse_args()
    counts = {"cpu": given.hosts, "size": given.hosts, "silence": given.distant_hosts, "scale": given.many_hosts}
    parts = {
        "cpu": lambda bench, hosts: cpu(bench, hosts, given.repeats),
        "size": size,
        "silence": silence,
        "scale": scale,
    }
    with tempfile.TemporaryDirectory() as temporary:
        (folder := (given.keep or Path(temporary, "bench")).absolute()).mkdir()
        with servers.serving(folder, max(map(counts.get, given.parts)), given.hosts):
            for part in given.parts:
                parts[part](Bench(folder, given.peers), counts[part])


if __name__ == "__main__":
    main()
