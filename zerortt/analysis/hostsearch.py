"""The files behind the report's host search. `hostsearch.html` reads them."""

from collections.abc import Sequence
from pathlib import Path

from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run

FOLDER = "hosts"


def write_host_search(store: StoreReader, runs: Sequence[Run], folder: Path) -> None:
    """Write the explanation of each host of these runs into the report's folder, in place of an earlier report's."""
    for stale in (folder / FOLDER).glob("shard-*.js"):
        stale.unlink()
