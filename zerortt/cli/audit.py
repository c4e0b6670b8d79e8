"""`zerortt audit`"""

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from zerortt.cli.junit import Case, junit_xml
from zerortt.cli.output import print_rows, say
from zerortt.cli.params import AuditFormat
from zerortt.cli.studies import exit_if_in_doubt, study_command
from zerortt.model import Status
from zerortt.options.studies import AuditOptions
from zerortt.scanners.audit.findings import KINDS, MISSING, SEVERITIES, UNKNOWN
from zerortt.scanners.audit.fixes import SERVERS
from zerortt.store.formats import printable
from zerortt.store.reader import StoreReader
from zerortt.store.tables import TABLES
from zerortt.units import counted

if TYPE_CHECKING:
    from zerortt.engine.runrecord import Result

Row = dict[str, Any]

_COLUMNS = (
    *("host", "finding", "severity", "evidence", "why", "fix", "waived", "port", "address"),
    *("feature", "answered_425", "server", "server_evidence"),
)
_INDENT = " " * 10
_TITLE = "zerortt audit"
_PROXY = "If a proxy such as HAProxy ends TLS and passes that header on, name it with --server."


def print_findings(db: Path, result: "Result", form: AuditFormat | None) -> None:
    from zerortt.scanners.audit.policy import Listener, read_policy

    run, options = result.run, AuditOptions.of(result.run.options)
    with StoreReader(db) as store:
        rows = list(store.dicts(TABLES["findings"], run.run, *_COLUMNS, "family", "status", "target", "passed"))
    # A name that has addresses in only one family has nothing to show in the other.
    rows = [row for row in rows if row["finding"] or row["status"] == Status.OK]
    targets = [list(own) for _, own in groupby(rows, itemgetter("target"))]
    policy = read_policy(options.policy)
    threshold = options.fail_on or policy.fail_on
    grave = SEVERITIES[SEVERITIES.index(threshold) :] if threshold in SEVERITIES else ()
    unread = [f"it skipped {counted(run.skipped_lines, 'line')} of the list"] * bool(run.skipped_lines)
    unread += ["it has not checked every host yet"] * (not run.complete)
    doubts = list(dict.fromkeys([*result.doubts, *run.doubts, *unread]))
    if form == AuditFormat.JUNIT:
        _print_junit(targets, grave, doubts, is_guessed=not options.server)
    elif form and form in (AuditFormat.CSV, AuditFormat.JSONL):
        cells = ([row[name] for name in _COLUMNS] for row in rows if row["finding"])
        print_rows(TABLES["findings"].select(*_COLUMNS), cells, form.of_rows())
    else:
        _print_screen(targets, grave, is_guessed=not options.server)
    sys.stdout.flush()
    if options.policy and policy == read_policy(None):
        say(f"warning: {options.policy} changes none of the defaults, and requires nothing")
    for pattern in dict.fromkeys(each.host for each in policy.require if run.complete):
        if not any(Listener(row["host"], row["port"], row["address"]).fits(pattern) for row in rows):
            say(f"warning: the policy requires features of {pattern!r}, which fits none of these hosts")
    failing = sum(_fails(row, grave) for row in rows)
    outcome = f"{counted(failing, 'finding')} of severity {threshold} or above" if failing else "nothing that fails it"
    say(f"run {run.run}: {counted(len(targets), 'target')}, {outcome}; stored in {db}")
    exit_if_in_doubt(doubts)
    raise typer.Exit(int(failing > 0))


def print_no_audit() -> None:
    """Print the JUnit report of a tick that did nothing, since CI takes an empty file for a broken one."""
    print(junit_xml(_TITLE, {_TITLE: [Case("run", "skipped", "the campaign is paused, or runs in another process")]}))


def _fails(row: Row, grave: Sequence[str]) -> bool:
    return row["severity"] in grave and not row["waived"]


def _advice(row: Row) -> str:
    return f"{row['why']} Fix: {row['fix']}" if row["fix"] else ""  # A retracted finding has none.


def _server(row: Row, is_guessed: bool) -> str:
    """Return the sentences that say whose settings the advice names, and why."""
    if not row["server_evidence"]:
        return ""
    if not row["server"]:
        return f"not recognised: {row['server_evidence']}. Name it with --server."
    return f"{SERVERS[row['server']]}: {row['server_evidence']}." + f" {_PROXY}" * is_guessed


def _name(row: Row) -> str:
    return str(row["host"] + f":{row['port']}" * (row["port"] != 443))


def _state(found: list[Row], grave: Sequence[str]) -> str:
    """Return what to print after a host's name. It is clean if every check was answered and nothing fails the audit."""
    if any((row["severity"] != "info" or row["severity"] in grave) and not row["waived"] for row in found):
        return ""
    return ": not fully checked" if any(KINDS[row["finding"]].is_unanswered for row in found) else ": clean"


def _print_screen(targets: list[list[Row]], grave: Sequence[str], *, is_guessed: bool) -> None:
    """Print the findings by host. Each piece of advice is printed once, and none for what the user has waived."""
    width, explained = shutil.get_terminal_size((120, 24)).columns, set()

    def show(head: str, text: str) -> None:
        wrapper = textwrap.TextWrapper(width, head, subsequent_indent=_INDENT, break_on_hyphens=False)
        print(wrapper.fill(printable(text)))

    for rows in targets:
        first, found = rows[0], [row for row in rows if row["finding"]]
        where = "" if first["address"] == first["host"] else f" ({first['address'] or 'IPv' + str(first['family'])})"
        print(_name(first) + where + _state(found, grave))
        for row in found:
            waiver = f" [waived: {row['waived']}]" if row["waived"] else ""
            show(f"  {row['severity']:8}", f"{row['finding']}: {row['evidence']}{waiver}")
            is_trade_off = row["feature"] and row["finding"] not in (MISSING, UNKNOWN)
            if (advice := _advice(row)) and (is_trade_off or not waiver) and advice not in explained:
                explained.add(advice)
                show(_INDENT, advice)
        if found and (server := _server(first, is_guessed)):
            show("  server  ", server)


def _print_junit(targets: list[list[Row]], grave: Sequence[str], doubts: Sequence[str], *, is_guessed: bool) -> None:
    """Print a suite for each target and one for the run. It has a failure or an error unless the exit status is 0."""
    suites = {
        label: [
            *(_case(row, grave, _server(row, is_guessed)) for row in rows if row["finding"]),
            *map(Case, rows[0]["passed"] or ()),
        ]
        for label, rows in zip(_labels([rows[0] for rows in targets]), targets, strict=True)
    }
    run = Case("run", "error", f"do not trust this run: {'; '.join(doubts)}") if doubts else Case("run")
    print(junit_xml(_TITLE, suites | {_TITLE: [run]}))


def _labels(targets: list[Row]) -> Iterator[str]:
    """Yield a distinct name for each target. CI follows a test by name, so it has the address only where it must."""
    listener = itemgetter("host", "port", "family")
    alike, used = Counter(map(listener, targets)), Counter[str]()
    for row in targets:
        where = row["address"] if alike[listener(row)] > 1 and row["address"] else f"IPv{row['family']}"
        used[label := f"{_name(row)} ({where})"] += 1
        yield label + f" #{used[label]}" * (used[label] > 1)


def _case(row: Row, grave: Sequence[str], server: str) -> Case:
    name = f"require {row['feature']}" if row["finding"] in (MISSING, UNKNOWN) else row["finding"]
    message, is_unanswered = f"{row['finding']}: {row['evidence']}", KINDS[row["finding"]].is_unanswered
    lines = list(filter(None, (f"{row['severity']} {message}", _advice(row), server and f"Server: {server}")))
    if row["waived"]:
        return Case(name, "skipped", f"waived: {row['waived']}", lines)
    if _fails(row, grave):
        return Case(name, "error" if is_unanswered else "failure", message, lines)
    if is_unanswered:
        return Case(name, "skipped", f"not checked: {message}", lines)
    return Case(f"{name} (found, below --fail-on)", lines=lines)


_Format = Annotated[AuditFormat | None, typer.Option("--format", help="How the findings are printed.")]


@study_command(AuditOptions, print_findings, _Format)
def audit() -> None:
    """Check your own hosts, and say what to change. NAME@IP checks one backend.

    \b
    Examples:
      zerortt audit www.example.com www.example.com@192.0.2.7
      zerortt audit www.example.com --server haproxy
      zerortt audit hosts.txt --policy configs/audit-policy.toml --fail-on medium --format junit
    """
