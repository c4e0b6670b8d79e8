"""Checking and running what a page of the manual shows. Real names become lab names before anything runs."""

import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import typer.main

import zerortt as api
from tests.support.atlas import ZONE, Probe, Resolver, StandIn, serving
from tests.support.data import ROOT
from tests.support.isolation import need_namespace, need_program
from tests.support.running import wait_until
from tests.support.tranco import serving_tranco
from zerortt.cli import app

# Lines that install something. CI begins with them, so they are not run again.
SETUP = re.compile(r"make |\. \.venv|pip install|apt-get|export RIPE|git clone|cd |python3 -m venv")
# Commands that stay up, and what each prints once it is ready.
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
    r"\b[abc]\.example\.com": "zero-rtt.test",
    r"example\.com": "zero-rtt.test",
    r"192\.0\.2\.53": "127.0.0.1",
    r"tranco_ID": "tranco_X5K9N",
    r"atlas fetch \d+": "atlas fetch 1000",  # the stand-in's first measurement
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
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n?", re.M | re.S)


def pages_of(root):
    """Return the README and the pages that its table lists, in that order."""
    names = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", (root / "README.md").read_text(), re.M)
    return [root / name for name in ("README.md", *names)]


def command_tree(command=None, words=("zerortt",)):
    """Yield the words and the parser of each command and of each group of commands."""
    yield words, (command := command or typer.main.get_command(app))
    for name, below in getattr(command, "commands", {}).items():
        yield from command_tree(below, (*words, name))


COMMANDS = dict(command_tree())


def options_of(command):
    return {"--help", *(option for each in command.params for option in (*each.opts, *each.secondary_opts))}


def shell_lines(block):
    return [line for line in block.replace("\\\n", "").splitlines() if line and not line.startswith("#")]


def command_lines(text):
    """Return the lines of a page's shell blocks."""
    return [line for language, block in BLOCK.findall(text) if language == "sh" for line in shell_lines(block)]


def mentions(text):
    """Return the commands, options, make targets, modules and API names that a page's prose puts in backticks."""
    spans = re.findall(r"`([^`]+)`", BLOCK.sub("", text))
    wanted = r"zerortt [a-zA-Z-]|--[a-z]|make [a-z]|python -m |zerortt\.(?!db$|\w+_MODEL)\w+(\(|$)"
    return sorted({" ".join(span.split()) for span in spans if re.match(wanted, span)})


def find_command(words):
    """Return the parser of the command that `words` begin with, and the words that follow its name."""
    name = max((name for name in COMMANDS if tuple(words[: len(name)]) == name), key=len)
    return COMMANDS[name], words[len(name) :]


def check_command_line(line):
    """Fail unless a shell line's zerortt command parses, its make target exists, or its extras are declared."""
    words = shlex.split(line, comments=True)
    if words[0] == "zerortt":
        command, arguments = find_command(words)
        assert not hasattr(command, "commands"), f"no such command: {line}"
        command.make_context(command.name, list(arguments))
        if "--" in arguments:
            check_command_line(shlex.join(arguments[arguments.index("--") + 1 :]))
    elif words[0] == "make":
        check_mention(line)
    elif words[:2] == ["pip", "install"]:
        declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert {name for names in re.findall(r"\.\[(.*?)\]", line) for name in names.split(",")} <= set(declared), line


def check_mention(mention):
    """Fail unless what a page names exists. A word in capitals stands for any value."""
    mention, _, inner = mention.partition(" -- ")
    if inner:
        check_mention(inner)
    words = mention.replace("[", "").replace("]", "").split()
    options = {word.partition("=")[0] for word in words if word.startswith("--")}
    if words[0] == "zerortt":
        command, arguments = find_command(words)
        if hasattr(command, "commands") and arguments:
            assert arguments[0].isupper() or arguments[0].startswith("-"), f"no such command: {mention}"
        assert options <= options_of(command), mention
    elif words[0] == "make":
        assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.M), mention
    elif words[0] == "python":
        assert find_spec(words[2]), mention
    elif options:
        assert any(options <= options_of(command) for command in COMMANDS.values()), mention
    else:
        assert hasattr(api, re.match(r"zerortt\.(\w+)", mention)[1]), mention


def adapted(text):
    for pattern, replacement in (IN_THE_LAB | SHORTER).items():
        text = re.sub(pattern, replacement, text)
    return text


def runnable(text):
    """Return the language and the steps of each block that can run: shell lines, a program, or a campaign file."""
    found, imports = [], ""
    for language, block in BLOCK.findall(text):
        if language == "sh":
            found.append((language, [line for line in shell_lines(block) if not SETUP.match(line)]))
        elif language == "python":
            found.append((language, [imports + block]))  # A later block may rely on an earlier one's imports.
            imports += "".join(re.findall(r"^(?:from|import) .*\n", block, re.M))
        elif language == "toml" and block.startswith("study ="):
            found.append((language, [block]))
    return [(language, steps) for language, steps in found if steps]


class Workspace:
    """A folder with the files that the manual speaks of, and the environment of the lab."""

    def __init__(self, folder, environment):
        self.folder, self._environment = folder, environment

    def run(self, blocks):
        """Run what `runnable` found, in order. Commands for RIPE Atlas go to a stand-in."""
        assert blocks
        with ExitStack() as stack:
            environment = self._environment
            if any(step.startswith("zerortt atlas") for _, steps in blocks for step in steps):
                resolvers = [Resolver("192.168.1.1", "198.51.100.53", 5)]
                probe = Probe(1, "192.0.2.1", 64496, resolvers, tags=("system-ipv4-works",))
                environment = environment | stack.enter_context(serving(StandIn([probe], "203.0.113.53"), self.folder))
            for language, steps in blocks:
                if language == "python":
                    (self.folder / "program.py").write_text(adapted(steps[0]))
                    steps = ["python program.py"]
                elif language == "toml":
                    (self.folder / "configs" / "example.toml").write_text(adapted(steps[0]))
                    steps = ["zerortt run configs/example.toml"]
                self._run_lines(steps, environment)

    def _run_lines(self, lines, environment):
        """Run each line in a shell. A command that stays up is killed after the last line."""
        options = {"cwd": self.folder, "env": environment, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        with ExitStack() as running:
            for number, line in enumerate(lines):
                ready = next((words for start, words in READY.items() if re.match(start, line)), None)
                log = self.folder / f"{number}.log"
                with log.open("w") as output:
                    child = subprocess.Popen(["sh", "-c", f"exec {adapted(line)}"], stdout=output, **options)
                running.enter_context(child)
                running.callback(child.kill)
                if ready:
                    wait_until(lambda: ready in log.read_text() or child.poll() is not None)  # noqa: B023
                status = child.poll() if ready else child.wait()
                assert status == (None if ready else 0), f"{line}\n{log.read_text()}"


@contextmanager
def open_workspace(folder, lab, configs=ROOT / "configs"):
    need_namespace()
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copytree(ROOT / "datasets", folder / "datasets", ignore=shutil.ignore_patterns("tranco_*"))
    shutil.copytree(ROOT / "datasets" / "lab-pages", folder / "recordings")
    for path in shutil.copytree(configs, folder / "configs").iterdir():
        path.write_text(adapted(path.read_text()))
    with (folder / "configs" / "atlas.toml").open("a") as campaign:
        campaign.write("poll = 0.02\nsettle = 0.1\n")
    _write_inputs(folder)
    with serving_tranco() as (_, tranco):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        yield Workspace(folder, os.environ | lab.environment | tranco | {"PATH": path})


def _write_inputs(folder):
    from scapy.layers.inet import IP, TCP
    from scapy.utils import wrpcap

    for name in ("top-1m.csv", "configs/hosts.csv"):
        (folder / name).write_text("1,zero-rtt.test\n2,resumes.test\n3,haproxy.test\n")
    (folder / "panel.csv").write_text("user,time,host\na,2026-01-01T10:00,a.test\na,2026-01-01T11:00,a.test\n")
    (folder / "dns.log.gz").write_bytes(gzip.compress(b"user,time,host\nb,2026-01-01T10:00,a.test\n"))
    (folder / "routeviews.pfx2as.gz").write_bytes(gzip.compress(b"192.0.2.0\t24\t64496\n"))
    ping = {"type": "ping", "prb_id": 1, "msm_id": 1, "timestamp": 1, "dst_addr": "192.0.2.53", "result": [{"rtt": 5}]}
    (folder / "results.json.gz").write_bytes(gzip.compress(json.dumps([ping]).encode()))
    wrpcap(str(folder / "office.pcap"), IP(src="192.0.2.1", dst="192.0.2.2") / TCP())
    issue = "req -x509 -newkey rsa:2048 -nodes -subj /CN=dask.test -keyout node.pem -out ca.pem"
    subprocess.run([need_program("openssl"), *issue.split()], cwd=folder, check=True, capture_output=True)
    (folder / "node.pem").write_text((folder / "node.pem").read_text() + (folder / "ca.pem").read_text())
