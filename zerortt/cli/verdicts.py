"""A run's results at a glance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from zerortt.cli.output import print_rows, say
from zerortt.cli.params import Format
from zerortt.model import Status
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Column, Kind
from zerortt.store.tables import TABLES, Run

# The verdicts of each probe table, with their short headings.
_HEADINGS = {
    "tfo": {"supported": "tfo", "data_accepted": "data"},
    "tls12": {"supported": "tls1.2", "session_id_resumed": "id", "ticket_resumed": "ticket"},
    "tls13": {"supported": "tls1.3", "resumed": "psk", "early_data_accepted": "0-rtt"},
    "quic": {"supported": "quic", "retry": "retry", "token_skips_retry": "token", "early_data_accepted": "q-0rtt"},
}
# Tables with several rows per target are shown by themselves.
_OWN_COLUMNS = {
    "churn_hosts": ("mechanism", "addresses", "rounds", "offered", "support_varies"),
    "lifetimes": ("mechanism", "hint_s", "accepted_s", "refused_s", "hit_rate", "prolongs"),
    "keys": ("mechanism", "key_name", "in_use_s", "rounds_seen", "ticket_layout", "lifetime_accepted_s"),
    "groups": ("mechanism", "group", "size", "resolved"),
    "pages": ("hosts", "depth", "depth_onload", "unattributed", "plain_hosts", "failed_hosts"),
    "timing": ("protocol", "repeat", "version", "connect_ms", "first_byte_ms"),
    "navigations": ("quic", "repeat", "protocol", "lookup_end_ms", "response_start_ms", "response_end_ms"),
    "findings": ("finding", "severity", "evidence", "waived"),
    "dns": ("type", "ttl_s", "ecs_scope", "owner", "alpn"),
    "resolver": (
        *("transport", "answered", "cold_ms", "warm_ms", "tfo", "session_id_resumed", "ticket_resumed"),
        *("resumed", "early_data_accepted", "token_skips_retry"),
    ),
}
_SHORT = {"session_id_resumed": "id", "ticket_resumed": "ticket", "resumed": "psk"}
_SHORT |= {"early_data_accepted": "0-rtt", "token_skips_retry": "token"}
_WHO = ("host", "rank", "port", "address", "family", "round")


def print_verdicts(store: StoreReader, run: Run, form: Format) -> None:
    """CSV and JSON lines hold one kind of row: a line per target, or else the first table that the run filled."""
    tables = [name for name in _HEADINGS if name in run.tables]
    others = [name for name in _OWN_COLUMNS if name in run.tables]
    if tables:
        _print_targets(store, run, tables, form)
    if form != Format.TABLE and not tables:
        print_rows(TABLES[others[0]].columns, store.rows(TABLES[others[0]], run.run), form)
    for name in (others if tables else others[1:]) if form != Format.TABLE else ():
        say(f"the rows of {name} are of another kind: print them with zerortt export {name}")
    for name in others if form == Format.TABLE else ():
        print(end="\n" if tables or name != others[0] else "")
        _print_own(store, run, name)


def _print_own(store: StoreReader, run: Run, name: str) -> None:
    """Records that do not exist are left out."""
    shown = TABLES[name].select("site" if name == "pages" else "host", *_OWN_COLUMNS[name])
    rows = (
        [*cells, (detail or "") if status == Status.OK else f"{status}: {detail}"]
        for *cells, status, detail in store.rows(
            TABLES[name], run.run, [*shown, *TABLES[name].select("status", "detail")]
        )
        if name != "dns" or status != Status.OK or cells[2] is not None
    )
    columns = [replace(column, name=_SHORT.get(column.name, column.name)) for column in shown]
    print_rows([*columns, Column("note", Kind.TEXT, "")], rows, Format.TABLE)


def _print_targets(store: StoreReader, run: Run, tables: Sequence[str], form: Format) -> None:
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
    print_rows(columns, _lines(tables, targets), form)


def _lines(tables: Sequence[str], targets: Iterator[tuple[list[Any], ...]]) -> Iterator[list[Any]]:
    for parts in targets:
        host, _, port, _, family, _ = parts[0][: len(_WHO)]
        label = host if port == 443 else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        endings = [(name, *part[len(_WHO) : len(_WHO) + 2]) for name, part in zip(tables, parts, strict=True)]
        failed = [ending for ending in endings if ending[1] != Status.OK]
        problem = ""
        if failed:
            # The first problem, in full unless it is the everyday one of a host without QUIC.
            name, status, detail = failed[0]
            problem = f"quic {status}" if name == "quic" and len(tables) > 1 else f"{status}: {detail}"
        verdicts = (value for part in parts for value in part[len(_WHO) + 2 :])
        yield [f"{label} (IPv6)" if family == 6 and ":" not in host else label, *verdicts, problem]
