"""The queries behind the journal of a RIPE Atlas campaign."""

from collections.abc import Iterable, Sequence

from zerortt.store.atlastables import AtlasMeasurement, ResolverRtt
from zerortt.store.tables import table_of
from zerortt.store.writer import StoreWriter


def sync_every_commit(store: StoreWriter) -> None:
    store.fetch("PRAGMA synchronous = FULL")


def save_measurements(store: StoreWriter, measurements: Iterable[AtlasMeasurement]) -> None:
    table = table_of(AtlasMeasurement)
    store.execute_many(table.insert.replace("OR IGNORE", "OR REPLACE"), map(table.values, measurements))


def delete_measurements(store: StoreWriter, run: int, state: str) -> None:
    store.fetch("DELETE FROM atlas_measurements WHERE run = ? AND state = ?", run, state)


def usage_since(store: StoreWriter, since: float, states: Sequence[str]) -> tuple[int, int]:
    """Return the results and credits of the measurements in these states, over all campaigns in the database."""
    query = "SELECT total(json_array_length(probes)), total(credits) FROM atlas_measurements"
    query += f" WHERE sent > ? AND state IN ({', '.join('?' * len(states))})"
    [(results, credits)] = store.fetch(query, since, *states)
    return int(results), int(credits)


def replace_rtts(store: StoreWriter, run: int, rows: Sequence[ResolverRtt]) -> None:
    with store.writing():
        store.fetch("DELETE FROM resolver_rtts WHERE run = ?", run)
        store.add(rows)
