"""Queries on the results of `zerortt browsers`."""

from zerortt.store.reader import StoreReader


def inconclusive_browsers(store: StoreReader, run: int) -> list[str]:
    """Return the browsers of which every applicable test was inconclusive."""
    query = (
        "SELECT browser FROM browser_tests WHERE run = ? AND verdict != 'not applicable'"
        " GROUP BY browser HAVING min(verdict = 'inconclusive')"
    )
    return [name for (name,) in store.fetch(query, run)]
