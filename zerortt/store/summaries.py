"""The queries behind the report, and behind the counts that an import prints."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from zerortt.store.reader import StoreReader
from zerortt.store.schema import Column, Table
from zerortt.store.tables import TABLES, Run

_GOOD_ROUND = "status = 'complete' AND trustworthy IS NOT 0"
_TLS_MECHANISMS = "'tls12-id', 'tls12-ticket', 'tls13-psk', 'quic-psk'"


def _one_family(run: Run) -> str:
    """Return the end of a condition that keeps a host with two address families from counting twice."""
    return " AND family = 4" * (run.options.get("ip") == "both")


def reported_round(store: StoreReader, run: Run) -> int | None:
    """Return a scan's latest good round, or failing that its latest. None if the run has only one or is no scan."""
    return None if run.study != "scan" or run.rounds == 1 else latest_round(store, run)


def latest_round(store: StoreReader, run: Run) -> int:
    """Return the run's latest complete and trustworthy round, else its latest finished one, else the one under way."""
    query = f"SELECT round FROM rounds WHERE run = ? AND done ORDER BY {_GOOD_ROUND} DESC, status = 'open', round DESC"
    return int(found[0][0]) if (found := store.fetch(query, run.run)) else 1


def reported_rows(store: StoreReader, run: Run, table: Table, columns: Sequence[Column]) -> Iterator[list[Any]]:
    """Return the rows of the reported round. Unless `family` is among the columns, a host counts in one family."""
    if table.placed:
        one_round = f" AND round = {number}" if (number := reported_round(store, run)) else ""
        family = "" if any(column.name == "family" for column in columns) else _one_family(run)
        table = replace(table, of_run=f"run = :run{one_round}{family}")
    return store.rows(table, run.run, columns)


def round_start(store: StoreReader, run: int, number: int | None) -> float | None:
    [(started,)] = store.fetch("SELECT min(started) FROM rounds WHERE run = ? AND round = ?", run, number)
    return cast(float | None, started)


def comparable_rounds(store: StoreReader, run: Run, table: str) -> dict[int, float]:
    """Return when each complete, trustworthy round began, of those since the run's rule for verdicts last changed."""
    query = (
        f"SELECT round, min(time) FROM {table} WHERE run = ?1"
        f" AND round IN (SELECT round FROM rounds WHERE run = ?1 AND {_GOOD_ROUND})"
        " GROUP BY round HAVING min(time) >= ?2"
    )
    return dict(store.fetch(query, run.run, run.rule_changed or 0))


def first_vantage(store: StoreReader, run: int, table: str) -> list[str | None]:
    """Return the vantage point of the run's first row in a table, in a list that is empty if it has no row."""
    return [vantage for (vantage,) in store.fetch(f"SELECT vantage FROM {table} WHERE run = ? LIMIT 1", run)]


def certificate_names(store: StoreReader, run: Run) -> dict[str, frozenset[str]]:
    """Return, by host, the names in the certificate that the run was shown."""
    [column], names = TABLES["certificates"].select("names"), dict[str, frozenset[str]]()
    for table in (table for table in ("quic", "tls12", "tls13", "traits") if table in run.tables):
        query = f"SELECT host, names FROM {table} JOIN certificates ON certificate = fingerprint WHERE run = ?"
        names |= {host: frozenset(column.decode(found)) for host, found in store.fetch(query, run.run)}
    return names


def tls_groups(store: StoreReader, run: int) -> dict[str, set[tuple[str, int]]]:
    """Return the sharing groups, as mechanism and number, of every host whose TLS sessions the run set out to test."""
    groups: dict[str, set[tuple[str, int]]] = {}
    query = f'SELECT host, mechanism, "group" FROM groups WHERE run = ? AND mechanism IN ({_TLS_MECHANISMS})'
    for host, mechanism, group in store.fetch(query, run):
        groups.setdefault(host, set()).update([(mechanism, group)] if group else [])
    return groups


def count_rows(store: StoreReader, run: int, table: str) -> int:
    return int(store.fetch(f"SELECT count(*) FROM {table} WHERE run = ?", run)[0][0])


def count_unknown_depths(store: StoreReader, run: int) -> int:
    return int(store.fetch("SELECT count(*) FROM pages WHERE run = ? AND depth IS NULL", run)[0][0])


def count_visits(store: StoreReader, run: int) -> int:
    return int(store.fetch("SELECT total(visits) FROM traces WHERE run = ?", run)[0][0])
