"""`zerortt run`"""

import subprocess
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from zerortt.cli.audit import print_findings, print_no_audit
from zerortt.cli.estimate import print_estimate, print_estimates
from zerortt.cli.output import say
from zerortt.cli.params import AuditFormat
from zerortt.cli.progress import meter
from zerortt.cli.studies import DryRun, print_result
from zerortt.errors import InputError

_KILLED = 128  # plus the signal's number, as in a shell


def run(
    campaign: Annotated[Path, typer.Argument(metavar="CAMPAIGN.toml")],
    db: Annotated[Path | None, typer.Option("--db", metavar="FILE", help="Instead of the file's db.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Stay up until the campaign is over.")] = False,
    study: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of a file with several studies, only this one.")
    ] = None,
    form: Annotated[
        AuditFormat | None, typer.Option("--format", help="Print the results so far; junit is for an audit.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Do what a campaign has due, and exit. This is the line for cron.

    \b
    Example, in a crontab:
      * * * * *  zerortt run /srv/zerortt/configs/lifetime.toml
    """
    from zerortt.engine.campaign import advance, read_campaign, require_room_for_all
    from zerortt.scanners.studies import STUDIES

    requests = read_campaign(campaign, STUDIES, db)
    if study and study not in requests:
        raise InputError(f"{campaign} has no study {study!r}: choose from {', '.join(requests)}")
    if not study and len(requests) > 1:
        if form:
            raise InputError(f"--format takes one study: add --study with one of {', '.join(requests)}")
        if dry_run:
            print_estimates(requests)
            return
        with meter() as progress:
            require_room_for_all([replace(each, tell=progress.tell) for each in requests.values()])
        raise typer.Exit(
            _side_by_side(requests, [str(campaign), *["--db", str(db)] * bool(db), *["--follow"] * follow])
        )
    request = requests[study or next(iter(requests))]
    if dry_run:
        print_estimate(request, form)
        return
    is_audit = request.study.name == "audit"
    rows = form.of_rows() if form and not is_audit else None
    with meter() as progress, redirect_stdout(sys.stderr):  # A plug-in may print.
        result = advance(replace(request, tell=progress.tell), progress, follow=follow)
    if result and is_audit:
        print_findings(request.db, result, form)
    elif result:
        print_result(request.db, result, rows, rows_by_default=False)
    elif form == AuditFormat.JUNIT:
        print_no_audit()


def _side_by_side(studies: Iterable[str], arguments: Sequence[str]) -> int:
    """Run each study in a process of its own, so that none waits for another's round. Return the worst status."""

    def follow(study: str, child: subprocess.Popen[str]) -> int:
        for line in child.stderr or ():
            say(f"{study}: {line.rstrip()}")
        return status if (status := child.wait()) >= 0 else _KILLED - status

    with ThreadPoolExecutor() as threads, ExitStack() as stack:
        running = []
        for study in studies:
            command = [sys.executable, "-m", "zerortt", "run", "--study", study, *arguments]
            # In a group of its own, it gets Ctrl-C once, from here.
            child = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0)
            stack.callback(child.terminate)
            running.append(threads.submit(follow, study, child))
        return max(each.result() for each in running)
