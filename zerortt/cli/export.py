"""`zerortt export`"""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from zerortt.cli.output import print_rows
from zerortt.cli.params import Db, Format, Prefixes, RunChoice
from zerortt.errors import InputError
from zerortt.store.formats import write_parquet
from zerortt.store.reader import DEFAULT_DB, StoreReader
from zerortt.store.search import search
from zerortt.store.tables import TABLES


class ExportFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"


def export(
    table: Annotated[
        str | None, typer.Argument(metavar="TABLE", help="Such as tls13, attempts, runs or a plug-in's.")
    ] = None,
    db: Db = DEFAULT_DB,
    run: RunChoice = None,
    form: Annotated[
        ExportFormat | None, typer.Option("--format", help="Default: by the ending of --out, else a table.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")] = None,
    address: Annotated[list[str] | None, typer.Option(metavar="CIDR", help="Only rows about this range.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only rows from then on; UTC unless it says.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only rows up to then; a date includes its day.")
    ] = None,
    bundle: Annotated[
        bool,
        typer.Option(
            "--bundle",
            help="Instead, write what a paper's reviewers need into a folder or a .zip file: all runs, or --run.",
        ),
    ] = False,
    blocklist: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="With --bundle: opt-outs besides the runs' own. Repeatable."),
    ] = None,
    prefixes: Prefixes = None,
    keep_identity: Annotated[
        bool,
        typer.Option(
            "--keep-identity", help="With --bundle: keep your addresses, resolvers, contact and machine names."
        ),
    ] = False,
) -> None:
    """Print a stored table, also while a scan is running.

    With --address, --since or --until it searches all runs, unless --run names one.

    \b
    Examples:
      zerortt export tls13 --format csv
      zerortt export attempts --run 3 --out attempts.parquet
      zerortt export attempts --address 192.0.2.0/24 --since 2026-01-31T03:00 --until 2026-01-31T03:30
      zerortt export --bundle artifact.zip
    """
    if bundle:
        if form or address or since or until or (table and (out or table in TABLES)):
            raise InputError("--bundle takes one place to write to, and no table, format or filter but --run")
        from zerortt.bundles.writing import write_bundle

        place = Path(table) if table else out
        print(write_bundle(db, place, run, blocklist or (), prefixes or (), keep_identity=keep_identity))
        return
    if not table or blocklist or prefixes or keep_identity:
        raise InputError("name a TABLE, or give --bundle; --blocklist, --prefixes and --keep-identity are for a bundle")
    if table not in TABLES and not db.exists():
        raise InputError(f"there is no table {table!r}, and no database at {db}: choose from {', '.join(TABLES)}")
    if form is None:
        by_ending = {f".{known}": known for known in ExportFormat}
        form = by_ending.get(out.suffix.lower(), ExportFormat.CSV) if out else ExportFormat.TABLE
    if form == ExportFormat.PARQUET and not out:
        raise InputError("--format parquet needs --out FILE")
    with StoreReader(db) as store:
        declared = store.table(table)
        if out and out.exists() and out.samefile(db):
            raise InputError(f"--out {out} is the database itself: choose another file")
        if address or since or until:
            rows = search(store, declared, run, address or (), since, until)
        else:
            rows = store.default_rows(declared, run)
        if not out:
            print_rows(declared.columns, rows, Format(form))
            return
        # An existing file is replaced only by a whole one. Devices and pipes are written directly.
        direct = out.exists() and not out.is_file()
        partial = out if direct else out.with_name(f".{out.name}.{os.getpid()}")
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            if form == ExportFormat.PARQUET:
                write_parquet(declared.columns, rows, partial)
            else:
                with partial.open("w", encoding="utf-8", newline="") as file:
                    print_rows(declared.columns, rows, Format(form), file)
            if not direct:
                partial.replace(out)
        except OSError as error:
            raise InputError(f"cannot write {out}: {error.strerror or error}") from error
        finally:
            if not direct and partial.exists():
                partial.unlink()
