"""A copy of a database at one moment, fit to be published."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from zerortt.bundles.blinding import Blinding
from zerortt.bundles.identity import Identity
from zerortt.bundles.optouts import Withholding
from zerortt.bundles.pseudonyms import Pseudonyms
from zerortt.errors import InputError
from zerortt.readers.optouts import read_opt_outs
from zerortt.readers.settings import without_folders
from zerortt.store.reader import StoreReader
from zerortt.store.tables import STORED, TABLES, Run
from zerortt.store.writer import StoreWriter

_log = logging.getLogger(__name__)
_PERSONAL = {"traces", "sightings"}


def take_snapshot(
    db: Path, copy: Path, choice: int | str | None, blocklists: Sequence[Path], pseudonyms: Pseudonyms | None
) -> list[Run]:
    """Of the chosen run, or all. Gives those that were left out for holding a browsing trace or a capture."""
    with StoreReader(db) as source:
        chosen = None if choice is None else source.run_named(choice).run
        source.copy_to(copy)
    with StoreWriter(copy) as store:
        every = store.runs()
        wanted = [run for run in every if chosen in (None, run.run)]
        kept = [run for run in wanted if _PERSONAL.isdisjoint(run.tables)]
        if not kept:
            raise InputError(f"{db} has no run for a bundle, which takes neither browsing traces nor captures")
        opt_outs = read_opt_outs([*blocklists, *_blocklists_of(every, are_replaced=bool(blocklists))])
        identity = Identity(store, every, db) if pseudonyms else None
        with store.writing():
            withholding, numbers = Withholding(store, opt_outs), ", ".join(str(run.run) for run in kept)
            for table in (table for table in STORED if table.name != "certificates"):
                store.fetch(f"DELETE FROM {table.name} WHERE run NOT IN ({numbers})")
            for run in kept:
                store.update_run(without_paths(run))
            store.fetch("UPDATE browser_connections SET client = ''")
            store.fetch("DELETE FROM clocks")  # They tell when the author's machine was booted.
            gone = withholding.apply()
            for run in (run for run in store.runs() if gone[run.run]):
                note = f"left out of the bundle for having opted out: {gone[run.run]:,} of its targets"
                store.update_run(replace(run, targets=run.targets - gone[run.run], notes=(*run.notes, note)))
            in_use = TABLES["certificates"].of_run.replace("run = :run", "certificate NOTNULL")
            store.fetch(f"DELETE FROM certificates WHERE NOT ({in_use})")
            if identity and pseudonyms:
                Blinding(store, identity, pseudonyms).apply()
        # One file, in which no deleted row lingers.
        store.fetch("PRAGMA journal_mode = DELETE")
        store.fetch("VACUUM")
    return [run for run in wanted if run not in kept]


def _blocklists_of(runs: Sequence[Run], *, are_replaced: bool) -> list[Path]:
    """As they are today, so that those who opted out since are left out too."""
    paths = {Path(name) for run in runs for name in run.options.get("blocklist") or () if Path(name).is_absolute()}
    for missing in sorted(path for path in paths if not path.exists()):
        if not are_replaced:
            raise InputError(f"a run's opt-outs were in {missing}, which is gone: name today's with --blocklist")
        _log.warning("a run's opt-outs were in %s, which is gone", missing)
    return sorted(path for path in paths if path.exists())


def without_paths(run: Run) -> Run:
    options = {key: value if key == "doh_path" else without_folders(value) for key, value in run.options.items()}
    return replace(run, options=options, lists=tuple(map(without_folders, run.lists)))
