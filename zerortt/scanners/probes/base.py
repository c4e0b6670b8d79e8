"""What a probe consists of."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from zerortt.engine.visit import Visit
from zerortt.mechanisms.base import Outcome
from zerortt.model import Failure, Status
from zerortt.options.studies import ScanOptions
from zerortt.store.probetables import Tls12, Tls13


class Cost(NamedTuple):
    """Connections where the host offers and honours everything, and where it needs every retry."""

    usual: int
    most: int
    queries: int = 0


@dataclass(frozen=True, slots=True)
class Probe:
    """The first of `tables` holds the verdicts. `cost` is per target."""

    tables: tuple[str, ...]
    run: Callable[[Visit, ScanOptions], Awaitable[Sequence[object]]]
    unreached: Callable[[Failure, ScanOptions], Sequence[object]]
    cost: Callable[[ScanOptions], Cost]
    needs_address: bool = True


class Ending(TypedDict):
    status: Status
    detail: str | None


def ending(*failures: Failure | None, note: str | None = None) -> Ending:
    """A row's status is that of the first failure that left a verdict open."""
    failure = next((failure for failure in failures if failure), None)
    return Ending(status=failure.status, detail=failure.detail) if failure else Ending(status=Status.OK, detail=note)


def pool_seen(visit: Visit, *obtained: Outcome[object]) -> bool | None:
    """The column of that name."""
    return visit.pool.seen if any(outcome.credentials for outcome in obtained) else None


def was_judged_too_soon(visit: Visit, row: object, tries: int | None) -> bool:
    """Whether a TLS row has a no from before a later probe showed a pool, at which a no takes more evidence."""
    if tries is not None or not isinstance(row, Tls12 | Tls13) or row.pool_seen or not visit.pool.seen:
        return False
    return False in ((row.resumed,) if isinstance(row, Tls13) else (row.ticket_resumed, row.session_id_resumed))


def single_row(
    tables: tuple[str, ...],
    row: Callable[..., object],
    ask: Callable[[Visit, int | None], Awaitable[object]],
    cost: Callable[[int | None], Cost],
) -> Probe:
    """A probe with one row per target, which needs no option but `--tries`."""

    async def run(visit: Visit, options: ScanOptions) -> Sequence[object]:
        return [await ask(visit, options.tries)]

    return Probe(tables, run, lambda failure, _: [row(**ending(failure))], lambda options: cost(options.tries))
