"""`zerortt audit`"""

import shutil
import sys
import textwrap
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from zerortt.cli.output import print_rows, say
from zerortt.cli.params import Format
from zerortt.cli.studies import exit_if_in_doubt, study_command
from zerortt.model import Status
from zerortt.options.studies import AuditOptions
from zerortt.scanners.audit.findings import KINDS, SEVERITIES
from zerortt.store.formats import printable
from zerortt.store.reader import StoreReader
from zerortt.store.tables import TABLES
from zerortt.units import counted

if TYPE_CHECKING:
    from zerortt.engine.runrecord import Result

_COLUMNS = ("host", "finding", "severity", "evidence", "why", "fix", "waived", "port", "address")
_INDENT = " " * 10
_target_of = itemgetter("host", "port", "address", "family")


def print_findings(db: Path, result: "Result", form: Format | None) -> None:
    from zerortt.scanners.audit.policy import read_policy

    run, options = result.run, AuditOptions.of(result.run.options)
    with StoreReader(db) as store:
        rows = list(store.dicts(TABLES["findings"], run.run, *_COLUMNS, "family", "status"))
    # A name that has addresses in only one family has nothing to show in the other.
    rows = [row for row in rows if row["finding"] or row["status"] == Status.OK]
    threshold = options.fail_on or read_policy(options.policy).fail_on
    grave = SEVERITIES[SEVERITIES.index(threshold) :] if threshold in SEVERITIES else ()
    failing = sum(row["severity"] in grave and not row["waived"] for row in rows)
    if form in (Format.CSV, Format.JSONL):
        cells = ([row[name] for name in _COLUMNS] for row in rows if row["finding"])
        print_rows(TABLES["findings"].select(*_COLUMNS), cells, form)
    else:
        _print_screen(rows, grave)
    sys.stdout.flush()
    outcome = f"{counted(failing, 'finding')} of severity {threshold} or above" if failing else "nothing that fails it"
    say(f"run {run.run}: {counted(len(set(map(_target_of, rows))), 'target')}, {outcome}; stored in {db}")
    unread = [f"it skipped {counted(run.skipped_lines, 'line')} of the list"] * bool(run.skipped_lines)
    unread += ["it has not checked every host yet"] * (not run.complete)
    exit_if_in_doubt(list(dict.fromkeys([*result.doubts, *run.doubts, *unread])))
    raise typer.Exit(int(failing > 0))


def _state(found: list[dict[str, Any]], grave: tuple[str, ...]) -> str:
    """Return what to print after a host's name. It is clean if every check was answered and nothing fails the audit."""
    if any((row["severity"] != "info" or row["severity"] in grave) and not row["waived"] for row in found):
        return ""
    return ": not fully checked" if any(KINDS[row["finding"]].is_unanswered for row in found) else ": clean"


def _print_screen(rows: list[dict[str, Any]], grave: tuple[str, ...]) -> None:
    """Print the findings by host. Each kind is explained the first time, except that of severity info."""
    width, explained = shutil.get_terminal_size((120, 24)).columns, set()

    def show(head: str, text: str) -> None:
        wrapper = textwrap.TextWrapper(width, head, subsequent_indent=_INDENT, break_on_hyphens=False)
        print(wrapper.fill(printable(text)))

    for (host, port, address, family), own in groupby(rows, _target_of):
        found = [row for row in own if row["finding"]]
        where = "" if address == host else f" ({address or f'IPv{family}'})"
        print(host + f":{port}" * (port != 443) + where + _state(found, grave))
        for row in found:
            waiver = f" [waived: {row['waived']}]" if row["waived"] else ""
            show(f"  {row['severity']:8}", f"{row['finding']}: {row['evidence']}{waiver}")
            if row["severity"] != "info" and not waiver and row["finding"] not in explained:
                explained.add(row["finding"])
                show(_INDENT, f"{row['why']} Fix: {row['fix']}")


@study_command(AuditOptions, print_findings)
def audit() -> None:
    """Check your own hosts, and say what to change. NAME@IP checks one backend.

    \b
    Examples:
      zerortt audit www.example.com www.example.com@192.0.2.7
      zerortt audit hosts.txt --policy configs/audit-policy.toml --fail-on medium --format jsonl
    """
