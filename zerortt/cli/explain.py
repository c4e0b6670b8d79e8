"""`zerortt explain`"""

import shutil
import sys
from typing import Annotated

import typer

from zerortt.cli.output import print_records
from zerortt.cli.params import Db, Format, RowFormat
from zerortt.errors import InputError
from zerortt.store.reader import DEFAULT_DB, StoreReader


def explain(
    host: Annotated[str, typer.Argument(metavar="HOST", help="A listed name or address, with or without a port.")],
    db: Db = DEFAULT_DB,
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="RUN", help="By number or name. Default: the host's latest for each table."),
    ] = None,
    round: Annotated[int | None, typer.Option("--round", metavar="N", help="Default: the host's latest.")] = None,
    only_command: Annotated[bool, typer.Option("--command", help="Print only the command, for sh.")] = False,
    form: RowFormat = Format.TABLE,
) -> None:
    """Say why a host got its verdicts, and how to repeat the tests with other clients. It sends nothing.

    \b
    Examples:
      zerortt explain example.com
      zerortt explain example.com --run daily --round 3
      zerortt explain example.com --command | sh
    """
    from zerortt.analysis.explain.document import Statement
    from zerortt.analysis.explain.hosts import explain_host

    with StoreReader(db) as store:
        explanation = explain_host(store, host, run, round)
    if only_command:
        if not explanation.command:
            raise InputError(
                f"there is no test to repeat: no scan of TFO, TLS or QUIC contacted {explanation.host},"
                " or zerortt was forbidden to contact it"
            )
        print(explanation.command)
    elif form == Format.TABLE:
        print(explanation.text(shutil.get_terminal_size().columns if sys.stdout.isatty() else None))
    else:
        print_records(Statement, explanation.statements(), form)
