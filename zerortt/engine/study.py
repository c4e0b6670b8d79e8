"""What a study must say so that the driver can run it, in the foreground or from cron."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, TypeVar

from zerortt.engine.step import Step, Work
from zerortt.model import Failure, Status
from zerortt.options.base import PeriodicOptions, StudyOptions
from zerortt.scanners.probes.base import Cost
from zerortt.store.lending import LendingVault
from zerortt.store.schedule import DueTarget, Schedule
from zerortt.store.schema import PackedRow, Place, Time
from zerortt.store.tables import Run
from zerortt.store.writer import StoreWriter

Options = TypeVar("Options", bound=StudyOptions, covariant=True)
Periodic = TypeVar("Periodic", bound=PeriodicOptions, covariant=True)

MISSED = Failure(Status.LOCAL_ERROR, "every round was missed")

# Runs steps outside the rounds, and shows each finished one's rows to the callback.
RunSteps = Callable[[Iterable[Step], Callable[[Sequence[PackedRow]], None]], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class RunState:
    """What the coordinator plans from."""

    store: StoreWriter
    vault: LendingVault
    run: Run


def never_met(state: RunState, due: DueTarget) -> Place:
    """For the row of a target that has missed every round."""
    to = due.target
    return Place(state.run.run, to.host, to.rank, to.port, to.address, Time(due.at), to.family, None, to.id)


class Study(ABC, Generic[Options]):
    """Each target goes through the rounds one after the other. The methods that take a `RunState` run in a thread.

    `result` is the table to show when it is done, and to judge the run by. Unless a study `has_second_pass` of its
    own, each lost connection is repeated at once.
    """

    name: ClassVar[str]
    model: ClassVar[type[StudyOptions]]
    result: ClassVar[str]
    has_second_pass: ClassVar[bool] = False
    tables: tuple[str, ...]

    def __init__(self, options: Options) -> None:
        self.options = options

    @property
    def rounds(self) -> int:
        return 1

    @property
    def steps_at_once(self) -> int | None:
        """None leaves that to the rates. Steps that are limited here are done by one process."""
        return None

    @property
    def is_one_look(self) -> bool:
        """Whether each target is met once, and nothing follows from that."""
        return self.rounds == 1

    @property
    def harmless_jump_s(self) -> float:
        """How far the date may jump between two ticks and still be followed."""
        return 0

    @property
    def asks_for_cookies(self) -> bool:
        return not {"tfo", "resolver"}.isdisjoint(self.shortcuts)

    @property
    def judged(self) -> tuple[str, ...]:
        return (self.result,)

    @property
    @abstractmethod
    def shortcuts(self) -> tuple[str, ...]:
        """The probes or mechanisms in use."""

    @abstractmethod
    def cost(self, targets: int) -> Cost:
        """For one target, over all rounds. `targets` are those that it may be paired with, and itself."""

    def check_credentials(self, state: RunState) -> None:
        """Called before each tick. Raise `InputError` if it cannot go on with those that it has."""

    def check_size(self, targets: int) -> None:
        """Raise `InputError` if it must not be run on that many."""

    @abstractmethod
    def work(self, state: RunState, due: DueTarget) -> Work | None:
        """Called just before the step runs. None means that it has been missed after all."""

    def usual_work(self, due: DueTarget) -> Work | None:
        """The same as `work` where that needs nothing from the store, which spares the thread."""
        return None

    def is_repeatable(self, round: int) -> bool:
        """False if a step of that round spends a credential that it cannot get again."""
        return True

    def window_s(self, round: int) -> float | None:
        """How long after it is due a round can still be made up for. None is for ever."""
        return None

    def after(self, state: RunState, due: DueTarget) -> DueTarget | None:
        """The target's next appointment, whether this one was kept or missed."""
        return None

    def conclude(self, state: RunState, due: DueTarget, *, last: bool) -> None:
        """Derive what can be said of the target so far, whether the appointment was kept or missed."""

    async def finale(self, state: RunState, run_steps: RunSteps) -> None:
        """What follows the last round. It may be interrupted and called again."""


class PeriodicStudy(Study[Periodic]):
    """Round k is due k - 1 intervals after the start, and is missed once the next one is due."""

    @property
    def rounds(self) -> int:
        return self.options.rounds

    @property
    def harmless_jump_s(self) -> float:
        """Two intervals are sure to cost a round."""
        return 2 * self.options.every

    def window_s(self, round: int) -> float | None:
        return self.options.every if self.rounds > 1 else None

    def after(self, state: RunState, due: DueTarget) -> DueTarget | None:
        """A further address is due again only if its name has it again."""
        if due.round >= self.rounds or due.target.listed_target:
            return None
        return replace(due, round=due.round + 1, at=state.run.started + due.round * self.options.every)


def conclude_again(state: RunState, study: Study[StudyOptions], targets: Collection[int]) -> None:
    """Draw the conclusions about targets whose observations have been corrected."""
    schedule = Schedule(state.store, state.run.run, state.run.started)
    for done in (False, True):
        for due in schedule.latest_of(targets, done=done):
            study.conclude(state, due, last=done)
