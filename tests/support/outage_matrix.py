"""Outages of the resolver and of the link in every study, at full length and with the default limits.

    python -m tests.support.outage_matrix [STUDY ...]

Each case has three servers and a resolver of its own, and twenty run side by side. Only the schedules are shortened.
A row is blamed if it has a silence for its status, or a no where the same study without an outage found a yes.
"""

import tests.support.isolation  # noqa: F401  (first, before anything starts a thread)

# isort: split
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from tests.support.firewall import firewall
from tests.support.running import count_rows, environment, export, lab_of
from tests.support.studies import own_resolver
from zerortt.lab.hosts import LabHost, Server

SECONDS = (2, 6, 12, 18, 30, 120)
NAMES = tuple(f"n{n}.test" for n in range(6))
ROUNDS = ["--rounds", 2, "--every"]
AT_ONCE, FIRST_ROUND_S = 20, 40
# Its options (a schedule lacks its interval), the tables to judge, and the rows after which a second outage begins.
STUDIES = {
    "scan": ([], ("tfo", "tls12", "tls13", "quic"), None),
    "churn": (ROUNDS, ("churn",), "churn"),
    "rotation": (ROUNDS, ("presentations",), "presentations"),
    "lifetime": (["--delays"], ("presentations", "lifetimes"), "presentations WHERE round = 2"),
    "sharing": ([], ("traits", "pairs", "groups"), "pairs"),
    "audit": (["--fail-on", "never"], ("findings",), None),
    "crawl": ([], ("pages",), None),
}
KEYS = ("host", "site", "issuer", "mechanism", "role", "finding")


def run_case(lab, folder, number, study, part, seconds):
    options, tables, second_at = STUDIES[study]
    servers = [lab.instances[f"{letter}{number}.test"].address for letter in "abc"]
    records, db = own_resolver(lab), folder / f"{number}.db"
    records.update({name: [servers[n % 3]] for n, name in enumerate(NAMES[: 3 if study == "crawl" else None])})
    rule = f"ip daddr {{{','.join([records.address, *servers * (part == 'link')])}}} drop"
    interval_s = seconds + FIRST_ROUND_S
    command = ["nice", sys.executable, "-m", "zerortt", study, *records, "--db", db, *records.option, *options]
    command += [interval_s] * (study in ("churn", "rotation", "lifetime"))

    def once(happened):
        while not happened() and process.poll() is None:
            time.sleep(0.3)

    def outage(begun=lambda: True):
        with firewall(rule, table=f"case{number}"):
            once(begun)
            time.sleep(seconds)

    with (folder / f"{number}.log").open("w") as log:
        process = subprocess.Popen(list(map(str, command)), env=environment(lab), stdout=log, stderr=log)
        if part == "resolver":  # A short list is resolved at once.
            outage(lambda: count_rows(db, "runs"))
        elif part == "link":
            once(lambda: count_rows(db, "attempts"))
            outage()
        if part and second_at:
            if options is ROUNDS:
                once(lambda: count_rows(db, f"runs WHERE started + {interval_s - 1} < {time.time()}"))
            else:
                once(lambda: count_rows(db, second_at))
            outage()
        return process.wait(), [(table, row) for table in tables for row in export(db, table)]


def key(table, row):
    return table, *(row.get(column) for column in KEYS)


def verdict(table, row, usual):
    if row["status"] in ("timeout", "unreachable", "dns_error"):
        return "blamed"
    if row["status"] == "local_error":
        return "ours"
    expected = usual.get(key(table, row))
    if not expected:
        return "blamed" if table == "findings" else "right"
    return "blamed" if any(row[name] is False and value is True for name, value in expected.items()) else "right"


def main(studies):
    cases = [(study, None, 0) for study in studies] + [
        (study, part, seconds) for seconds, part, study in product(SECONDS[::-1], ("resolver", "link"), studies)
    ]
    hosts = [
        LabHost(f"{letter}{number}.test", Server.OPENSSL, tfo=True, quic="retry", hint_s=3600, covers=NAMES)
        for number in range(len(cases))
        for letter in "abc"
    ]
    folder = Path(tempfile.mkdtemp())
    print(f"databases and logs are in {folder}", flush=True)
    with lab_of(folder, hosts) as lab, ThreadPoolExecutor(AT_ONCE) as threads:
        running = []
        for number, case in enumerate(cases):
            running.append(threads.submit(run_case, lab, folder, number, *case))
            time.sleep(3)
        usual = {}
        for number, (case, result) in enumerate(zip(cases, running, strict=True)):
            status, rows = result.result()
            found = usual.setdefault(case[0], {key(*each): each[1] for each in rows})
            print(number, *case, f"exit {status}", dict(Counter(verdict(*each, found) for each in rows)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(STUDIES))
