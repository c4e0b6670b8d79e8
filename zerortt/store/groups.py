"""Queries about the sharing study's groups, and about what earlier studies found at a host."""

from typing import NamedTuple

from zerortt.model import Target
from zerortt.store.reader import StoreReader

_LATEST_OF_HOST = (
    "FROM {0} WHERE host = ?1 AND port = ?2 AND status = 'ok'"
    " AND run = (SELECT max(run) FROM {0} WHERE host = ?1 AND port = ?2 AND status = 'ok')"
)


class OldestKey(NamedTuple):
    run: int
    time: float
    in_use_s: float
    name: bytes


class SharedWith(NamedTuple):
    run: int
    time: float
    hosts: set[str]


def oldest_key(store: StoreReader, target: Target) -> OldestKey | None:
    """Return the host's longest-used ticket key in the latest rotation study that has the host."""
    query = f"SELECT run, time, in_use_s, key_name {_LATEST_OF_HOST.format('keys')} AND in_use_s NOTNULL"
    rows = store.fetch(f"{query} ORDER BY in_use_s DESC", target.host, target.port)
    return OldestKey(*rows[0]) if rows else None


def shared_with(store: StoreReader, target: Target) -> SharedWith | None:
    """Return the other members of the host's groups in the latest sharing study that has the host."""
    own = f'SELECT run, time, mechanism, "group" {_LATEST_OF_HOST.format("groups")} AND size > 1'
    if not (groups := store.fetch(own, target.host, target.port)):
        return None
    query = 'SELECT DISTINCT host FROM groups WHERE run = ? AND mechanism = ? AND "group" = ?'
    hosts = {host for run, _, *group in groups for (host,) in store.fetch(query, run, *group)}
    return SharedWith(groups[0][0], groups[0][1], hosts - {target.host})


def connections_by_target(store: StoreReader, run: int, mechanism: str) -> dict[int, int]:
    """Count the connections that reached each target. Lost ones are left out, so that an outage uses up no cap."""
    arrived = "status NOT IN ('timeout', 'unreachable', 'refused')"
    query = f"SELECT target, count(*) FROM attempts WHERE run = ? AND mechanism = ? AND {arrived} GROUP BY target"
    return dict(store.fetch(query, run, mechanism))


def group_counts(store: StoreReader, run: int) -> list[tuple[str, int, int, int]]:
    """Return each mechanism with its groups of several hosts, the hosts in them, and the unresolved hosts."""
    return store.fetch(
        'SELECT mechanism, count(DISTINCT iif(size > 1, "group", NULL)),'
        " count(DISTINCT iif(size > 1, host, NULL)), count(DISTINCT iif(resolved = 0, host, NULL))"
        " FROM groups WHERE run = ? GROUP BY mechanism",
        run,
    )
