"""What earlier studies in the database say about a host."""

from collections.abc import Iterator
from typing import Any

from zerortt.model import Target
from zerortt.scanners.audit.findings import Found
from zerortt.scanners.audit.policy import AuditPolicy
from zerortt.store.reader import StoreReader
from zerortt.units import format_duration, format_time

_NAMED = 3


def from_studies(store: StoreReader, target: Target, policy: AuditPolicy) -> Iterator[Found]:
    """From the latest run of each kind that has the host."""

    def latest(table: str, columns: str, condition: str) -> list[Any]:
        mine = f"FROM {table} AS own WHERE host = ?1 AND port = ?2 AND status = 'ok'"
        query = f"SELECT run, time, {columns} {mine} AND run = (SELECT max(run) {mine}) AND {condition}"
        return store.fetch(query, target.host, target.port)

    if keys := latest("keys", "in_use_s, key_name", "in_use_s NOTNULL ORDER BY in_use_s DESC"):
        run, time, in_use_s, name = keys[0]
        if in_use_s > policy.max_key_age:
            span = f"{format_duration(in_use_s)}, and the limit is {format_duration(policy.max_key_age)}"
            yield "stale-ticket-key", f"key {name.hex()[:8]} was in use for {span} {_source(run, time)}"
    groups = latest("groups", 'mechanism, "group"', "size > 1")
    query = 'SELECT DISTINCT host FROM groups WHERE run = ? AND mechanism = ? AND "group" = ?'
    members = {host for run, _, *group in groups for (host,) in store.fetch(query, run, *group)}
    if strangers := sorted(host for host in members - {target.host} if not policy.owns(host)):
        more = f" and {len(strangers) - _NAMED:,} more" * (len(strangers) > _NAMED)
        yield (
            "shared-state",
            f"its credentials are honoured by {', '.join(strangers[:_NAMED])}{more} {_source(*groups[0][:2])}",
        )


def _source(run: int, time: float) -> str:
    return f"(run {run}, {format_time(time)[:10]})"
