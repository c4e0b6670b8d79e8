"""What a probe consists of."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from zerortt.model import Failure, Status
from zerortt.scanners.visit import Visit


@dataclass(frozen=True, slots=True)
class Probe:
    """`run` and the connection counts take `--tries`. The first of `tables` holds the verdicts."""

    tables: tuple[str, ...]
    run: Callable[[Visit, int], Awaitable[Sequence[object]]]
    unreached: Callable[[Failure], Sequence[object]]
    usual_connections: Callable[[int], int]
    most_connections: Callable[[int], int]


class Ending(TypedDict):
    status: Status
    detail: str | None


def ending(*failures: Failure | None, note: str | None = None) -> Ending:
    """A row's status is that of the first failure that left a verdict open."""
    failure = next((failure for failure in failures if failure), None)
    return Ending(status=failure.status, detail=failure.detail) if failure else Ending(status=Status.OK, detail=note)
