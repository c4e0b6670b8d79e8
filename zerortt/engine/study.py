"""The interface through which the engine runs a study, in the foreground or from cron."""

import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

from zerortt.engine.context import Context
from zerortt.engine.step import Step, Work
from zerortt.model import Target
from zerortt.options.base import StudyOptions
from zerortt.store.schedule import DueTarget, Schedule
from zerortt.store.schema import PackedRow
from zerortt.store.tables import Run
from zerortt.store.vault import Vault
from zerortt.store.writer import StoreWriter

Options = TypeVar("Options", bound=StudyOptions, covariant=True)

# Runs steps that belong to no round and may contact several networks, and passes the rows of each to the callback.
RunSteps = Callable[[Iterable[Step], Callable[[Sequence[PackedRow]], None]], Awaitable[None]]

_WORTH_WORKERS = 5000  # targets; fewer are done before processes have paid for their start
_MOST_TIMING_WORKERS = 4  # they share our link, too


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True, slots=True)
class RunState:
    """A run and what it has stored so far: its rows, its credentials and its schedule."""

    store: StoreWriter
    vault: Vault
    run: Run

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.store, self.run.run, self.run.started)


@dataclass(frozen=True, slots=True)
class Cost:
    """What one target costs. Costs can be added up, and multiplied by a number.

    `usual` is the connections to an average host of the benchmark, which honours everything, and `most` those to a host
    that needs every retry. All other figures are of the usual kind.
    """

    usual: float = 0
    most: float = 0
    queries: float = 0  # to the resolver, besides those for the target's address
    packets: float = 0
    traffic_bytes: float = 0
    stored_bytes: float = 0
    credential_bytes: float = 0  # the most that the credential file holds at once
    ports: float = 0  # the connections that leave their local port in TIME_WAIT
    once_per_address: float = 0  # the connections that further targets at the same address are spared
    first_round: float = 0  # the connections of round 1, where that has more than its share
    busy_s: float = 0  # how long the target takes, where that does not follow from the rates

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __rmul__(self, times: float) -> "Cost":
        return Cost(*(times * part for part in astuple(self)))


class Judged(NamedTuple):
    """The tables in which failures on our side make a run doubtful, except in the rows of `ignored_mechanism`."""

    tables: tuple[str, ...]
    ignored_mechanism: str | None = None


class Study(ABC, Generic[Options]):
    """What to do at each target in each round, and what to conclude. Methods that take a `RunState` may block."""

    name: ClassVar[str]
    model: ClassVar[type[StudyOptions]]
    has_second_pass: ClassVar[bool] = False  # if not, each lost connection is repeated at once
    why_one_address: ClassVar[str | None] = None  # the reason, if the study cannot take --all-addresses
    tables: tuple[str, ...]

    def __init__(self, options: Options) -> None:
        self.options = options

    # The plan

    @property
    def rounds(self) -> int:
        return 1

    @property
    def last_round_after_s(self) -> float:
        """How long after the start the last round is due."""
        return 0

    @property
    def steps_at_once(self) -> int | None:
        """A limit on each worker's concurrent steps. With None, the rates decide.

        With a limit, a step goes to whichever worker has room, and may contact any network.
        """
        return None

    @property
    def is_timed(self) -> bool:
        """Whether the study measures times, which other work on the same core would lengthen."""
        return False

    def local_workers(self, targets: int) -> int:
        return self.options.workers or self.default_workers(usable_cores(), targets)

    def default_workers(self, cores: int, targets: int) -> int:
        """Return the number of workers without `--workers`. A timed study leaves a core for all other work."""
        if self.is_timed:
            return max(min(cores - 1, targets, _MOST_TIMING_WORKERS), 1)
        return cores if targets > _WORTH_WORKERS else 1

    @property
    def visits_once(self) -> bool:
        """Whether each target is visited just once in the whole study."""
        return self.rounds == 1

    @property
    def harmless_jump_s(self) -> float:
        """How far the system's date may jump between two ticks without harm to the schedule."""
        return 0

    @abstractmethod
    def cost(self, targets: int) -> Cost:
        """Return the cost of one target over all rounds. `targets` counts it and those that it may be paired with."""

    def check_size(self, targets: int, connections: Cost) -> None:
        """Warn of a plan of that size, or refuse it with `InputError`."""

    def amend(self, store: StoreWriter, run: Run) -> Run:
        """Create the tables that the store lacks, and return the run with the tables and notes of this tick."""
        return run

    def check_credentials(self, state: RunState) -> None:
        """Raise `InputError` if this tick cannot go on with the credentials that the vault has."""

    # The rounds

    def fixed_work(self, due: DueTarget) -> Work | None:
        """Return the target's work if that needs nothing from the store, which saves calling `work` in a thread."""
        return None

    def work(self, state: RunState, due: DueTarget) -> Work | None:
        """Return the target's work just before its step runs, or None to count the round as missed."""
        return self.fixed_work(due)

    def is_repeatable(self, round: int) -> bool:
        """Whether a step of that round can be done again, since it spends no credential of an earlier round."""
        return True

    def window_s(self, round: int) -> float | None:
        """Return how long after it is due the round may still begin, or None if there is no limit."""
        return None

    def next_due(self, state: RunState, due: DueTarget) -> DueTarget | None:
        """Return the target's next round, or None if this was its last. Also called for a missed round."""
        return None

    def conclude(self, state: RunState, due: DueTarget, *, last: bool) -> None:
        """Store what follows from the target's rows so far. Also called for a missed round."""

    async def after_rounds(self, state: RunState, run_steps: RunSteps) -> None:
        """Do whatever follows the last round. It may be interrupted, and is then called again."""

    # Whether the results can be trusted

    @abstractmethod
    def controls(self) -> Sequence[tuple[Target, Work]]:
        """Return the control hosts, each with the work that shows whether it answers."""

    @abstractmethod
    def check_machine(self, context: Context) -> Judged:
        """Warn of what this machine cannot measure, and return the rows by which to judge the run."""

    @abstractmethod
    def check_path(self, state: RunState, *, over: bool) -> list[str]:
        """Make null the verdicts that finished rounds show to be our path's doing, and return the doubts."""

    def doubts(self, state: RunState, *, over: bool) -> Iterable[str]:
        """Return further reasons to distrust the run, which only this study can see."""
        return ()

    def conclude_again(self, state: RunState, targets: Collection[int]) -> None:
        """Draw the conclusions about targets whose rows have been corrected."""
        for done in (False, True):
            for due in state.schedule.latest_of(targets, done=done):
                self.conclude(state, due, last=done)


AnyStudy = Study[StudyOptions]
