"""How often default scans and sslyze are right about the lab's top-list hosts. See docs/lab.md."""

from tests.support.isolation import NO_NAMESPACE  # first: from here on there is no route out

# isort: split
import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.support.expected import VERDICTS, expected
from tests.support.running import ZERORTT, environment, export, lab_of
from zerortt.lab.hosts import Server
from zerortt.lab.toplist import TOPLIST_HOSTS

SESSION_ID, TICKET, EARLY_DATA = "tls12.session_id_resumed", "tls12.ticket_resumed", "tls13.early_data_accepted"
IN_COMMON = (SESSION_ID, TICKET, EARLY_DATA)
SSLYZE_RESUMES = {
    "FULLY_SUPPORTED": True,
    "PARTIALLY_SUPPORTED": True,
    "NOT_SUPPORTED": False,
    "SERVER_IS_TLS_1_3_ONLY": False,
}


class Verdict(NamedTuple):
    name: str
    column: str
    truth: bool
    answer: bool | None

    @property
    def grade(self):
        return "null" if self.answer is None else "right" if self.answer == self.truth else "wrong"


def truths(lab):
    """Every verdict that the settings decide, by name and column."""
    return {
        (name, f"{table}.{column}"): columns[column]
        for instance in lab.instances.values()
        for name in instance.names
        for table, columns in expected(instance.host, tries=None, tfo_served=lab.tfo_served).items()
        for column in (*VERDICTS[table], "certificate_valid", "retry", "token_skips_retry")
        if columns.get(column) is not None
    }


def run(command, **options):
    done = subprocess.run([*map(str, command)], stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command[0]} ended with status {done.returncode}: {done.stderr[-2000:]}")


def ask_zerortt(lab, number):
    """A scan asks about one address family, so hosts without IPv4 get a scan of their own with `--ip 6`."""
    answers = {}
    for ipv4, options in ((True, []), (False, ["--ip", 6])):
        db, instances = lab.folder / f"{number}-{ipv4}.db", (s for s in lab.instances.values() if s.host.ipv4 == ipv4)
        if targets := [f"{name}:{instance.port}" for instance in instances for name in instance.names]:
            run([*ZERORTT, "scan", *targets, "--db", db, *options], env=environment(lab))
            for table in VERDICTS:
                answers |= {(row["host"], f"{table}.{key}"): row[key] for row in export(db, table) for key in row}
    return answers


def ask_sslyze(lab, program):
    """It has no option for a resolver, so it is given the address that it would take: the answer's last."""
    targets, out = [], lab.folder / "sslyze.json"
    for instance in lab.instances.values():
        address = instance.address if instance.host.ipv4 else f"[{instance.address}]"
        targets += [f"{name}:{instance.port}{{{address}}}" for name in instance.names]
    stock = os.environ | {"OPENSSL_CONF": os.devnull}  # this machine's settings would change its hello
    run([program, "--resum", "--early_data", "--quiet", "--json_out", out, *targets], env=stock)
    report, answers = json.loads(out.read_text()), {}
    assert len(report["server_scan_results"]) == len(targets), report["invalid_server_strings"]
    for server in report["server_scan_results"]:
        name, results = server["server_location"]["hostname"], server["scan_result"]
        if results and (resumption := results["session_resumption"]["result"]):
            answers[name, SESSION_ID] = SSLYZE_RESUMES[resumption["session_id_resumption_result"]]
            answers[name, TICKET] = SSLYZE_RESUMES[resumption["tls_ticket_resumption_result"]]
        if results and (early := results["tls_1_3_early_data"]["result"]):
            answers[name, EARLY_DATA] = early["supports_early_data"]
    return answers


def collect(tool, ask, wanted, scans):
    verdicts = []
    for number in range(1, scans + 1):
        answers = ask(number)
        verdicts += [Verdict(*key, truth, answers.get(key)) for key, truth in wanted.items()]
        print(f"{tool}: scan {number} of {scans}", file=sys.stderr, flush=True)
    return verdicts


def hidden_pools(lab):
    """The names behind which nothing shows a pool, and which has more random servers than the rule then covers."""
    hosts = (instance.host for instance in lab.instances.values())
    return {n for h in hosts if h.pool > 4 and h.balance == "random" and h.ticket_key for n in (h.name, *h.also)}


def print_counts(title, verdicts):
    grades = Counter(verdict.grade for verdict in verdicts)
    counts = ", ".join(f"{grades[g]} {g} ({grades[g] / len(verdicts):.2%})" for g in ("right", "wrong", "null"))
    print(f"{title}: {len(verdicts)} verdicts, {counts}")


def print_misses(title, verdicts):
    misses = Counter((v.grade, v.name, v.column) for v in verdicts if v.grade != "right")
    print(f"\n{title}: {misses.total()}")
    for (grade, name, column), times in sorted(misses.items()):
        print(f"  {times:3} {grade:5}  {name}  {column}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=20, help="how many each tool makes")
    parser.add_argument("--sslyze", type=Path, default=Path("results/peers/sslyze/bin/sslyze"))
    options = parser.parse_args()
    if options.scans < 1 or not options.sslyze.exists():
        parser.error(f"it takes at least one scan, and {options.sslyze}: `make accuracy` installs it")
    if NO_NAMESPACE:
        sys.exit(NO_NAMESPACE)
    with tempfile.TemporaryDirectory() as folder, lab_of(Path(folder), TOPLIST_HOSTS) as lab:
        for name, reason in lab.left_out.items():
            print(f"left out {name}: {reason}")
        wanted, hidden = truths(lab), hidden_pools(lab)
        ours = collect("zerortt", lambda number: ask_zerortt(lab, number), wanted, options.scans)
        print(f"{options.scans} scans of {len({name for name, _ in wanted})} names on {len(lab.instances)} hosts")
        print_counts("zerortt", ours)
        by_chance = {v for v in ours if v.name in hidden and v.column == SESSION_ID and v.answer is False}
        print_misses("Wrong or null", (verdict for verdict in ours if verdict not in by_chance))
        print_misses("Within the stated chance, at hidden pools", (verdict for verdict in ours if verdict in by_chance))
        sys.stdout.flush()
        common = {key: truth for key, truth in wanted.items() if key[1] in IN_COMMON}
        theirs = collect("sslyze", lambda _: ask_sslyze(lab, options.sslyze), common, options.scans)
    print_misses("sslyze, wrong or null", theirs)
    own = {instance.host.name for instance in lab.instances.values() if instance.host.server == Server.TLS13}
    for hosts, left_out in (("all hosts", set()), ("without those on zerortt's own TLS server", own)):
        print(f"\nSession IDs, TLS 1.2 tickets and early data, {hosts}; null is no answer")
        for tool, verdicts in (("zerortt", ours), ("sslyze", theirs)):
            print_counts(tool, [v for v in verdicts if v.column in IN_COMMON and v.name not in left_out])


if __name__ == "__main__":
    main()
