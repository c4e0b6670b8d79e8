"""A run at a glance: one line per target, and the count of each status."""

import sys
from collections.abc import Iterator
from typing import Any

from zerortt.cli.output import print_rows, say
from zerortt.cli.params import Format
from zerortt.model import Status
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Column, Kind
from zerortt.store.tables import TABLES, Run
from zerortt.units import format_duration

# The verdicts of each probe table, with their short headings.
_HEADINGS = {
    "tfo": {"supported": "tfo", "data_accepted": "data"},
    "tls12": {"supported": "tls1.2", "session_id_resumed": "id", "ticket_resumed": "ticket"},
    "tls13": {"supported": "tls1.3", "resumed": "psk", "early_data_accepted": "0-rtt"},
}
_WHO = ("host", "rank", "port", "address", "family")


def print_verdicts(store: StoreReader, run: Run, form: Format) -> None:
    tables = [name for name in _HEADINGS if name in run.tables]
    if not tables:
        return
    wanted = {name: TABLES[name].select(*_WHO, "status", "detail", *_HEADINGS[name]) for name in tables}
    # Every probe table has one row per target, in the same order.
    targets = zip(*(store.rows(TABLES[name], run.run, wanted[name]) for name in tables), strict=True)
    who = len(_WHO)
    if form != Format.TABLE:
        own = [Column(f"{name}_{c.name}", c.kind, c.doc) for name in tables for c in wanted[name][who:]]
        rows = ([*parts[0][:who], *(value for part in parts for value in part[who:])] for parts in targets)
        print_rows([*wanted[tables[0]][:who], *own], rows, form)
        return
    verdicts = [Column(heading, Kind.BOOL, "") for name in tables for heading in _HEADINGS[name].values()]
    columns = [Column("host", Kind.TEXT, ""), *verdicts, Column("problem", Kind.TEXT, "")]
    print_rows(columns, _lines(targets), form)


def _lines(targets: Iterator[tuple[list[Any], ...]]) -> Iterator[list[Any]]:
    for parts in targets:
        host, _, port, _, family = parts[0][: len(_WHO)]
        label = host if port == 443 else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        problems: dict[str, list[str]] = {}
        for part in parts:
            status, detail = part[len(_WHO) : len(_WHO) + 2]
            if status != Status.OK:
                problems.setdefault(status, []).append(detail)
        problem = "; ".join(f"{status}: {details[-1]}" for status, details in problems.items())
        verdicts = (value for part in parts for value in part[len(_WHO) + 2 :])
        yield [f"{label} (IPv6)" if family == 6 and ":" not in host else label, *verdicts, problem]


def print_summary(store: StoreReader, run: Run) -> None:
    sys.stdout.flush()
    took = format_duration((run.finished or run.started) - run.started)
    skipped = f", {run.skipped_lines:,} lines of the list skipped" if run.skipped_lines else ""
    say(f"run {run.run}: {run.targets:,} targets in {took}{skipped}; stored in {store.path}")
    for name in run.tables:
        if name in _HEADINGS:
            counts = store.status_counts(name, run.run)
            say(f"  {name}: " + ", ".join(f"{count:,} {status}" for status, count in counts.items()))
