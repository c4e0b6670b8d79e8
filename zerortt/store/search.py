"""Finding rows by address and time, as when answering an abuse report."""

import ipaddress
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from zerortt.errors import InputError
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Table


def search(
    store: StoreReader, table: Table, run: str | None, ranges: Sequence[str], since: str | None, until: str | None
) -> Iterator[list[Any]]:
    if not table.placed:
        raise InputError(f"{table.name} has no address and time to search by: try attempts")
    try:
        networks = [ipaddress.ip_network(word.strip(), strict=False) for text in ranges for word in text.split(",")]
    except ValueError as error:
        raise InputError(f"--address: {error}") from None
    where = ["1" if run is None else f"run = {store.run_named(run).run}"]
    where += [f"time >= {_timestamp(since, '--since')}"] if since else []
    where += [f"time < {_timestamp(until, '--until') + _precision_s(until)}"] if until else []
    at = table.positions["address"]
    return (
        row
        for row in store.rows(replace(table, of_run=" AND ".join(where), order="time"), 0)
        if not networks or (row[at] and any(ipaddress.ip_address(row[at]) in network for network in networks))
    )


def _timestamp(text: str, option: str) -> float:
    try:
        moment = datetime.fromisoformat(text.strip().removesuffix("UTC").strip())
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        raise InputError(f"{option} {text!r}: write it like 2026-01-31 or 2026-01-31T03:12+01:00") from None


def _precision_s(text: str) -> float:
    """Return the length of the last unit in a time, so that `--until 03:12` includes all of that minute."""
    clock = text.strip()[11:].replace("-", "+").partition("+")[0]
    return 0.001 if "." in clock else {0: 3600, 1: 60, 2: 1}[clock.count(":")] if clock[:1].isdigit() else 86400
