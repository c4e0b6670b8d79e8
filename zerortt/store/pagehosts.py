"""The hosts of stored page loads, as targets of other studies."""

from collections import defaultdict

from zerortt.errors import InputError
from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run

Listener = tuple[str, int]


def pages_run(store: StoreReader, choice: str | None) -> Run:
    if not (run := store.choose_run("pages", choice)):
        whose = f"run {choice}" if choice else str(store.path)
        raise InputError(f"{whose} holds no page loads: run zerortt crawl LIST or zerortt import pages FILE first")
    return run


def hosts_by_page(store: StoreReader, run: int) -> dict[tuple[int, str], list[Listener]]:
    """Return the TLS hosts of each successful load, keyed by its number and site, the best-ranked load first."""
    query = (
        "SELECT page, pages.site, host, port FROM pages JOIN page_hosts USING (run, page)"
        " WHERE run = ? AND status = 'ok' AND tls AND answered ORDER BY rank, page, node"
    )
    found = defaultdict(list)
    for page, site, host, port in store.fetch(query, run):
        found[page, site].append((host, port))
    return found
