"""`zerortt audit`"""

import shutil
import sys
import textwrap
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from zerortt.cli.output import print_rows, say
from zerortt.cli.params import Format
from zerortt.cli.studies import exit_if_in_doubt, study_command
from zerortt.scanners.options import AuditOptions
from zerortt.store.formats import printable
from zerortt.store.reader import StoreReader
from zerortt.store.tables import TABLES
from zerortt.units import counted

if TYPE_CHECKING:
    from zerortt.scanners.runs import Result

_COLUMNS = ("host", "finding", "severity", "evidence", "why", "fix", "waived", "port", "address")
_UNCHECKED = ("inconclusive", "unreachable")


def print_findings(db: Path, result: "Result", form: Format | None) -> None:
    from zerortt.scanners.audit.catalogue import SEVERITIES
    from zerortt.scanners.audit.policy import read_policy

    run, columns = result.run, TABLES["findings"].select(*_COLUMNS)
    with StoreReader(db) as store:
        rows = [dict(zip(_COLUMNS, row, strict=True)) for row in store.rows(TABLES["findings"], run.run, columns)]
    if form in (Format.CSV, Format.JSONL):
        print_rows(columns, (list(row.values()) for row in rows if row["finding"]), form)
    else:
        _print_screen(rows)
    options = AuditOptions.of(run.options)
    threshold = options.fail_on or read_policy(options.policy).fail_on
    grave = SEVERITIES[SEVERITIES.index(threshold) :] if threshold in SEVERITIES else ()
    failing = sum(row["severity"] in grave and not row["waived"] for row in rows)
    sys.stdout.flush()
    outcome = f"{counted(failing, 'finding')} of severity {threshold} or above" if failing else "nothing that fails it"
    say(f"run {run.run}: {counted(run.targets, 'target')}, {outcome}; stored in {db}")
    unread = [f"it skipped {counted(run.skipped_lines, 'line')} of the list"] * bool(run.skipped_lines)
    unread += ["it has not checked every host yet"] * (not run.complete)
    exit_if_in_doubt(list(dict.fromkeys([*result.doubts, *run.doubts, *unread])))
    raise typer.Exit(int(failing > 0))


def _print_screen(rows: list[dict[str, Any]]) -> None:
    """A finding is explained where it first shows, and a trade-off only by its evidence."""
    width, explained = shutil.get_terminal_size((120, 24)).columns, set()

    def show(head: str, text: str) -> None:
        print(
            textwrap.fill(
                printable(text), width, initial_indent=head, subsequent_indent=" " * 10, break_on_hyphens=False
            )
        )

    for (host, port, address), own in groupby(rows, lambda row: (row["host"], row["port"], row["address"])):
        found = [row for row in own if row["finding"]]
        is_clean = all(row["severity"] == "info" or row["waived"] for row in found)
        state = ": clean" if is_clean and all(row["finding"] not in _UNCHECKED for row in found) else ""
        print(host + f":{port}" * (port != 443) + f" ({address})" * (address not in (None, host)) + state)
        for row in found:
            waiver = f" [waived: {row['waived']}]" if row["waived"] else ""
            show(f"  {row['severity']:8}", f"{row['finding']}: {row['evidence']}{waiver}")
            if row["severity"] != "info" and not waiver and row["finding"] not in explained:
                explained.add(row["finding"])
                show(" " * 10, f"{row['why']} Fix: {row['fix']}")


@study_command(AuditOptions, print_findings)
def audit() -> None:
    """Check your own hosts, and say what to change. NAME@IP checks one backend.

    \b
    Examples:
      zerortt audit www.example.com www.example.com@192.0.2.7
      zerortt audit hosts.txt --policy configs/audit-policy.toml --fail-on medium --format jsonl
    """
