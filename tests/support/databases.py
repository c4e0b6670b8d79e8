"""Databases with made-up rows, for testing what reads them."""

from dataclasses import replace

from zerortt.model import Ranking, Target
from zerortt.store.schema import PER_ROUND, PackedRow, Place, Table, columns_of
from zerortt.store.tables import Observation, Run, table_of
from zerortt.store.writer import StoreWriter


def store_run(db, rows, *, complete=True, address="192.0.2.1", **changes):
    """Store a run and return it. `rows` maps each rank to that host's rows."""
    tables = dict.fromkeys(table_of(type(row)).name for found in rows.values() for row in found)
    run = Run(
        study="scan",
        started=1_700_000_000.0,
        listed=len(rows),
        tables=("hosts", *tables),
        version="0",
        options={"tries": 2, "ip": "4"},
        resolver="192.0.2.53:53",
        lists=("made-up.csv",),
        list_sha256=bytes(32),
        list_id=None,
        ranking=Ranking.RANKED,
        skipped_lines=0,
        seed=0,
        lab=False,
    )
    with StoreWriter(db) as store:
        run = store.create_run(replace(run, **changes), (Target(r, r, f"n{r}.test", 443, 4) for r in rows))
        places = {r: Place(run.run, f"n{r}.test", r, 443, address, run.started, 4, f"n{r}.test", r) for r in rows}
        store.insert([Observation(places[r], row) for r, found in rows.items() for row in found])
        store.update_run(replace(run, complete=complete))
    return run


def store_plugin_run(db, name, row, rows, **changes):
    """Store a run with a plug-in's table of the dataclass `row`. `rows` maps each rank to that host's one row."""
    table = Table(name, row, PER_ROUND, plugin_columns=columns_of(row))
    run = store_run(db, {rank: [] for rank in rows}, tables=("hosts", name), **changes)
    places = {r: Place(run.run, f"n{r}.test", r, 443, f"192.0.2.{r}", run.started, 4, f"n{r}.test", r) for r in rows}
    with StoreWriter(db) as store:
        store.add_table(table)
        store.insert_packed(PackedRow(table, table.values(found, places[rank])) for rank, found in rows.items())
    return run
