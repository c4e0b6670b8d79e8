"""`python -m tests.support.release` writes this version's folder in tests/released, with rows in every table.

Everything in it comes from the lab or is made up, and the servers that issued its credentials end with this program.
"""

import tests.support.isolation  # noqa: F401  (first, before anything starts a thread)

# isort: split
import gzip
import json
import shutil
import struct
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from scapy.layers.inet import IP, UDP
from scapy.utils import wrpcap

from tests.support.atlas import ZONE, Probe, Resolver, StandIn, serving
from tests.support.data import ROOT
from tests.support.isolation import need_namespace, need_program
from tests.support.running import zerortt
from tests.support.surface import surface
from zerortt import __version__
from zerortt.bundles.snapshot import without_paths
from zerortt.lab.lab import Lab
from zerortt.store.writer import StoreWriter

CAMPAIGN = """\
study = "lifetime"
lists = ["zero-rtt.test"]
mechanisms = ["tls13-psk", "quic-token"]
delays = "1m,2m"
per_address = 0
timeout = 2
vantage = "lab"
db = "zerortt.db"
"""
REFRESHED = """\
study = "scan"
lists = ["nginx.test"]
refresh = true
rounds = 2
every = "3s"
probes = "tls13"
vantage = "lab"
db = "zerortt.db"
"""
STUDIES = [
    "scan nginx.test zero-rtt.test silent.test absent.test --probes tfo,tls,quic,dns,timing --repeats 1",
    "scan lab/resolvers.csv --top 1 --probes resolver",
    "churn --from-run 1 --where tfo.supported --rounds 2 --every 2s",
    "lifetime zero-rtt.test --mechanisms tls13-psk --delays 1s",
    "rotation nginx.test --rounds 2 --every 2s",
    "sharing nginx.test haproxy.test --exhaustive --mechanisms tls13-psk",
    "audit nginx.test --fail-on never",
    "crawl nginx.test --timing --repeats 1",
]
OTHERS = [
    "import pages blog.har",
    "import visits panel.csv",
    "import httparchive https.csv",
    "import capture google.pcap",
    "browsers --browsers linkable --scenarios revisit",
    "testbed handshakes --stacks tls13 --rtt 60 --runs 1",
    "testbed transfer --stacks tls13 --rtt 60 --mbit 5 --sizes 20kB --runs 1",
    "testbed dns --stacks doq --rtt 60 --runs 1",
    "testbed pageload --stacks doq+h3 --rtt 60 --pages small --runs 1",
    "testbed proposals --stacks turbotls --rtt 60 --runs 1",
]


def google_message(kind, **tags):
    ends = (sum(map(len, list(tags.values())[:count])) for count in range(1, len(tags) + 1))
    index = b"".join(struct.pack("<4sI", tag.encode(), end) for tag, end in zip(tags, ends, strict=True))
    return struct.pack("<4sI", kind, len(tags)) + index + b"".join(tags.values())


def write_inputs(folder):
    shutil.copy(ROOT / "datasets" / "lab-pages" / "blog.har", folder)
    (folder / "lifetime.toml").write_text(CAMPAIGN)
    (folder / "daily.toml").write_text(REFRESHED)
    (folder / "panel.csv").write_text("user,time,host\na,2026-01-01T10:00Z,a.test\na,2026-01-01T11:00Z,a.test\n")
    (folder / "https.csv").write_text("date,client,percent\n2026_01_01,desktop,50\n")
    config = google_message(b"SCFG", SCID=bytes(16))
    reject = google_message(b"REJ", STK=b"token" * 10, SCFG=config, STTL=struct.pack("<Q", 3600))
    hello = google_message(b"CHLO", SNI=b"a.test", STK=b"token" * 10)
    packets = [
        IP(src="192.0.2.2", dst="192.0.2.1") / UDP(sport=443, dport=50000) / (b"\x80\x01" + reject),
        IP(src="192.0.2.1", dst="192.0.2.2") / UDP(sport=50001, dport=443) / (b"\x80\x01" + hello),
    ]
    wrpcap(str(folder / "google.pcap"), packets)


def run_atlas(folder):
    server, resolver = "203.0.113.53", "198.51.100.53"
    subprocess.run([need_program("ip"), "address", "add", resolver, "dev", "lo"], check=True)
    probes = [Probe(n, f"192.0.2.{n}", 64496, [Resolver("192.168.1.1", resolver, 5)], reports=n == 1) for n in (1, 2)]
    settings = {"db": "zerortt.db", "zone": ZONE, "server": server, "count": 2, "allow": resolver}
    settings |= {"poll": 0.02, "patience": 0.5, "settle": 0.3}
    (folder / "atlas.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    with serving(StandIn(probes, server), folder) as environment:
        zerortt("atlas", "run", "atlas.toml", "--max-credits", 1000, cwd=folder, env=environment)


def fill(folder):
    write_inputs(folder)
    with Lab(folder / "lab", isolated=True) as lab:
        run = partial(zerortt, lab=lab, cwd=folder)
        for line in STUDIES:
            run(*line.split(), "--db", "zerortt.db", "--vantage", "lab", "--per-address", 0, "--timeout", 3)
        for line in OTHERS:
            run(*line.split(), "--db", "zerortt.db")
        run_atlas(folder)
        run("run", "daily.toml", "--follow")
        run("run", "lifetime.toml")
    with StoreWriter(folder / "zerortt.db") as store:
        with store.writing():
            for each in store.runs():
                store.update_run(without_paths(each))
        store.fetch("VACUUM")


def main():
    need_namespace()
    release = ROOT / "tests" / "released" / __version__
    if release.exists():
        raise SystemExit(f"{__version__} has its folder, which never changes")
    with tempfile.TemporaryDirectory() as name:
        fill(folder := Path(name))
        release.mkdir()
        for file in ("zerortt.db", "zerortt.db-credentials"):
            (release / f"{file}.gz").write_bytes(gzip.compress((folder / file).read_bytes(), mtime=0))
        for file in ("lifetime.toml", "daily.toml", "atlas.toml"):
            shutil.copy(folder / file, release)
    (release / "surface.txt").write_text("".join(f"{line}\n" for line in surface()))


if __name__ == "__main__":
    main()
