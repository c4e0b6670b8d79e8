"""`zerortt import`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from zerortt.cli.output import print_rows, say
from zerortt.cli.params import Db, Format, Prefixes, RunName, Server, Whoami
from zerortt.cli.studies import FEW_TARGETS, ResultFormat
from zerortt.cli.summary import print_atlas_summary
from zerortt.cli.verdicts import print_verdicts
from zerortt.errors import InputError
from zerortt.store import summaries
from zerortt.store.reader import DEFAULT_DB, StoreReader
from zerortt.store.tables import TABLES, Run
from zerortt.units import counted, format_time

Files = Annotated[list[str] | None, typer.Argument(metavar="FILE", help="A file, a folder, or - for standard input.")]

app = typer.Typer(
    no_args_is_help=True, help="Store data that was recorded elsewhere.\n\n\b\nExample:\n  zerortt import pages *.har"
)


def _option(metavar: str, words: str) -> Any:
    return typer.Option(metavar=metavar, help=words)


@app.command()
def pages(files: Files = None, db: Db = DEFAULT_DB, name: RunName = None, form: ResultFormat = None) -> None:
    """Page loads from HAR files and urlscan.io results, as domain trees.

    \b
    Example:
      zerortt import pages recordings/ urlscan-result.json
    """
    from zerortt.ingest.pages import import_pages

    run = import_pages(files or (), db, name)
    with StoreReader(db) as store:
        if form or run.targets <= FEW_TARGETS:
            print_verdicts(store, run, form or Format.TABLE)
        unknown = summaries.count_unknown_depths(store, run.run)
    _say_stored(db, run, f"{counted(run.targets, 'page load')}, {unknown:,} of unknown depth")


@app.command()
def capture(
    files: Files = None,
    db: Db = DEFAULT_DB,
    name: RunName = None,
    keep_names: Annotated[bool, typer.Option("--keep-names", help="Store addresses and names as they are.")] = False,
    form: ResultFormat = None,
) -> None:
    """A pcap or pcapng file, as the chains of connections that a passive observer can link.

    \b
    Example:
      zerortt import capture home.pcapng --keep-names
    """
    from zerortt.ingest.captures import import_capture

    run, links = import_capture(files or (), db, keep_names=keep_names, name=name), TABLES["links"]
    with StoreReader(db) as store:
        chains, configs = (summaries.count_rows(store, run.run, table) for table in ("links", "server_configs"))
        if form or 0 < chains <= FEW_TARGETS:
            columns = links.columns if form in (Format.CSV, Format.JSONL) else links.columns[1:]
            print_rows(columns, store.rows(links, run.run, columns), form or Format.TABLE)
    found = f"{counted(run.targets, 'connection')}, {counted(chains, 'chain')} of linked ones"
    _say_stored(db, run, found + f", {configs:,} Google QUIC server configs" * bool(configs))


@app.command()
def visits(
    files: Files = None,
    db: Db = DEFAULT_DB,
    name: RunName = None,
    keep_names: Annotated[bool, typer.Option("--keep-names", help="Store users and hosts as they are.")] = False,
    user_column: Annotated[
        str | None, _option("COLUMN", "By heading, or by number from 1; none for one person's visits.")
    ] = None,
    time_column: Annotated[str | None, _option("COLUMN", "By heading or number.")] = None,
    host_column: Annotated[str | None, _option("COLUMN", "By heading or number; it may hold URLs.")] = None,
    time_format: Annotated[
        str | None, _option("FORM", "dmy, mdy, ymd, s, ms, us, ns, chrome, excel, or like %d.%m.%Y %H:%M.")
    ] = None,
    timezone: Annotated[str | None, _option("ZONE", "The zone of times that name none. Default: UTC.")] = None,
    year: Annotated[int | None, _option("N", "The year of a syslog file's first line.")] = None,
    synthetic: Annotated[bool, typer.Option("--synthetic", help="Make a trace up instead of reading one.")] = False,
    users: Annotated[int, _option("N", "With --synthetic: how many users.")] = 200,
    days: Annotated[int, _option("N", "With --synthetic: how many days.")] = 61,
    per_day: Annotated[int, _option("N", "With --synthetic: a user's mean visits a day.")] = 100,
    seed: Annotated[int, _option("N", "With --synthetic: the seed.")] = 0,
) -> None:
    """A browsing trace from CSV, JSON, or Zeek, BIND or dnsmasq logs. Users and hosts become pseudonyms.

    \b
    Examples:
      zerortt import visits panel.csv --time-format dmy
      zerortt import visits --synthetic --users 500
    """
    from zerortt.ingest.synthetic import generate
    from zerortt.ingest.visits import import_visits
    from zerortt.readers.visitcolumns import TraceOptions

    if synthetic and files:
        raise InputError("give either files or --synthetic, not both")
    if synthetic:
        run = generate(db, users=users, days=days, per_day=per_day, seed=seed, name=name)
    else:
        spelling = TraceOptions(user_column, time_column, host_column, time_format, timezone, year)
        run = import_visits(files or (), db, spelling, keep_names=keep_names, name=name)
    with StoreReader(db) as store:
        count = summaries.count_visits(store, run.run)
    others = f" ({rest:,} other records are no visits)" if (rest := run.options.get("other_records")) else ""
    _say_stored(db, run, f"{count:,} {'SYNTHETIC ' * synthetic}visits of {counted(run.targets, 'user')}{others}")


@app.command()
def atlas(
    files: Files = None,
    db: Db = DEFAULT_DB,
    name: RunName = None,
    prefixes: Prefixes = None,
    whoami: Whoami = None,
    server: Server = None,
) -> None:
    """RIPE Atlas ping and DNS results, as an array or one to a line.

    \b
    Example:
      zerortt import atlas results.json --prefixes routeviews.pfx2as.gz
    """
    from zerortt.ingest.atlas import AtlasImportOptions, import_atlas

    options = AtlasImportOptions.of(prefixes or (), whoami or (), server)
    print_atlas_summary(db, import_atlas(files or (), db, options, name))


@app.command()
def httparchive(files: Files = None, db: Db = DEFAULT_DB, name: RunName = None) -> None:
    """The HTTP Archive's share of HTTPS requests, as JSON or CSV with date, client and percent.

    \b
    Example:
      zerortt import httparchive pctHttps.json
    """
    from zerortt.ingest.httparchive import import_httparchive

    run = import_httparchive(files or (), db, name)
    _say_stored(db, run, counted(run.targets, "share"))


def _say_stored(db: Path, run: Run, what: str) -> None:
    ends = [format_time(time)[:16] for time in (run.recorded_from, run.recorded_until) if time is not None]
    say(f"run {run.run}: {what}{', ' * bool(ends)}{' to '.join(ends)}; stored in {db}")
