"""The manual's commands, run in the lab in the order of the README's table. Real names become lab names."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from scapy.layers.inet import IP, TCP
from scapy.utils import wrpcap

from tests.support.atlas import ZONE, Probe, Resolver, StandIn, serving
from tests.support.data import ROOT
from tests.support.isolation import need_namespace, need_program
from tests.support.running import wait_until
from tests.support.tranco import serving_tranco
from zerortt.analysis.artifacts import ARTIFACTS

README = ROOT / "README.md"
PAGES = [README, *(ROOT / name for name in re.findall(r"^\| \[.*?\]\((docs/.*?)\)", README.read_text(), re.M))]
SETUP = re.compile(
    r"make |\. \.venv|pip install|apt-get|export RIPE|git clone|cd |python3 -m venv"
)  # CI begins with those
READY = {
    "zerortt proxy": "listening",
    "zerortt atlas zone": "serving",
    "dask scheduler": "Scheduler at",
    "dask worker": "Registered to",
    "zerortt lab +#": "zero-rtt.test",
}
IN_THE_LAB = {
    r"scheduler\.example\.com": "127.0.0.1",
    r"whoami\.example\.com": ZONE,
    r"--site example\.com": "--site zero-rtt.test",
    r"example\.com": "zero-rtt.test",
    r"192\.0\.2\.53": "127.0.0.1",
    r"tranco_ID": "tranco_X5K9N",
    r"^dask worker": "dask worker --no-nanny",
    r"^zerortt audit.*?(?= *#|$)": r"\g<0> --fail-on never",
}
SHORTER = {
    r"--delays \S+": "--delays 1s",
    r"^zerortt churn": "zerortt churn --rounds 2 --every 2s",
    r"^zerortt lifetime (?!.*--delays)": "zerortt lifetime --delays 1s ",
    r"^zerortt browsers(?= *#|$)": "zerortt browsers --browsers curl --scenarios application",
    r"^(zerortt testbed.*?)( --rtt \S+)?( --runs \d+)?( *#.*)?$": r"\1 --rtt 60 --runs 1",
    r"50MB": "100kB",
    r"--mbit 100 --rtt 20": "--mbit 5",
    r"--rtt 150 --loss 5": "--loss 0.01",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def adapted(line):
    for pattern, replacement in (IN_THE_LAB | SHORTER).items():
        line = re.sub(pattern, replacement, line)
    return line


@pytest.fixture(scope="module")
def workspace(lab, tmp_path_factory):
    """A folder with the files that the manual speaks of, and the environment of the lab and the stand-ins."""
    need_namespace()
    folder = tmp_path_factory.mktemp("workspace")
    shutil.copytree(ROOT / "datasets", folder / "datasets", ignore=shutil.ignore_patterns("tranco_*"))
    shutil.copytree(ROOT / "datasets" / "lab-pages", folder / "recordings")
    for path in shutil.copytree(ROOT / "configs", folder / "configs").iterdir():
        path.write_text(adapted(path.read_text()))
    with (folder / "configs" / "atlas.toml").open("a") as campaign:
        campaign.write("poll = 0.02\nsettle = 0.1\n")
    (folder / "top-1m.csv").write_text("1,zero-rtt.test\n2,resumes.test\n3,haproxy.test\n")
    (folder / "panel.csv").write_text("user,time,host\na,2026-01-01T10:00,a.test\na,2026-01-01T11:00,a.test\n")
    (folder / "dns.log.gz").write_bytes(gzip.compress(b"user,time,host\nb,2026-01-01T10:00,a.test\n"))
    (folder / "routeviews.pfx2as.gz").write_bytes(gzip.compress(b"192.0.2.0\t24\t64496\n"))
    ping = {"type": "ping", "prb_id": 1, "msm_id": 1, "timestamp": 1, "dst_addr": "192.0.2.53", "result": [{"rtt": 5}]}
    (folder / "results.json.gz").write_bytes(gzip.compress(json.dumps([ping]).encode()))
    wrpcap(str(folder / "office.pcap"), IP(src="192.0.2.1", dst="192.0.2.2") / TCP())
    issue = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=dask.test",
        "-keyout",
        "node.pem",
        "-out",
        "ca.pem",
    ]
    subprocess.run([need_program("openssl"), *issue], cwd=folder, check=True, capture_output=True)
    (folder / "node.pem").write_text((folder / "node.pem").read_text() + (folder / "ca.pem").read_text())
    with serving_tranco() as (_, tranco):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        yield folder, os.environ | lab.environment | tranco | {"PATH": path}


def run_block(block, folder, env, adapt=adapted):
    with ExitStack() as running:
        for line in block.replace("\\\n", "").splitlines():
            if not line or SETUP.match(line):
                continue
            ready = next((words for start, words in READY.items() if re.match(start, line)), None)
            log = folder / f"{abs(hash(line))}.log"
            options = {"cwd": folder, "env": env, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
            with log.open("w") as output:
                child = running.enter_context(
                    subprocess.Popen(["sh", "-c", f"exec {adapt(line)}"], stdout=output, **options)
                )
            running.callback(child.kill)
            if ready:
                wait_until(lambda: ready in log.read_text() or child.poll() is not None)  # noqa: B023
            assert (child.poll() if ready else child.wait()) == (None if ready else 0), f"{line}\n{log.read_text()}"


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", [page for page in PAGES if page.stem != "atlas"], ids=lambda page: page.stem)
def test_a_pages_commands_and_programs_run(workspace, page):
    folder, env = workspace
    for block in blocks(page, "sh"):
        run_block(block, folder, env)
    for program in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", adapted(program)], cwd=folder, env=env, check=True)


@pytest.mark.slow
def test_the_atlas_commands_run_against_the_stand_in(workspace):
    folder, env = workspace
    probe = Probe(1, "192.0.2.1", 64496, [Resolver("192.168.1.1", "198.51.100.53", 5)], tags=("system-ipv4-works",))
    with serving(stand_in := StandIn([probe], "203.0.113.53"), folder) as atlas:
        for block in blocks(ROOT / "docs" / "atlas.md", "sh"):
            run_block(
                block,
                folder,
                env | atlas,
                lambda line: adapted(line).replace("9182135", str(min(stand_in.measurements, default=0))),
            )


def test_the_readme_lists_every_page_and_every_link_leads_somewhere():
    assert set(PAGES[1:]) >= set((ROOT / "docs").glob("*.md")) - {ROOT / "docs" / "errata.md"}
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_report_page_accounts_for_every_artifact_of_the_studies():
    catalogue = ROOT.parent / "shared" / "studies.md"
    if not catalogue.exists():
        pytest.skip("the catalogue of the studies is not beside this checkout")
    ids = r"(?:sy|sengupta|gaminara|turbotls)-[a-z0-9.-]*[a-z0-9]"
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "report.md").read_text(), re.M))
    assert set(re.findall(r"`([^`]+)`", first_cells)) == {*ARTIFACTS, *re.findall(ids, catalogue.read_text())}
