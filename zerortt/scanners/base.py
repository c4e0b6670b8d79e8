"""What all studies share: control hosts, the checks for TFO on our machine and path, and regular rounds."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

from zerortt.engine.context import Context
from zerortt.engine.step import Work
from zerortt.engine.study import Judged, Options, RunState, Study
from zerortt.engine.targets import targets_of
from zerortt.engine.visit import Visit
from zerortt.ingest.selection import Selection
from zerortt.mechanisms.catalogue import CATALOGUE
from zerortt.mechanisms.tls13 import PSK
from zerortt.model import Failure, Status, Target
from zerortt.options.base import PeriodicOptions
from zerortt.scanners.pathfaults import Tested, retract_common_ends, retract_stripped_tfo
from zerortt.scanners.trial import status_of
from zerortt.store import histories
from zerortt.store.histories import History
from zerortt.store.schedule import DueTarget
from zerortt.store.schema import Place, Time
from zerortt.store.studytables import TfoControl
from zerortt.store.tables import Run
from zerortt.store.writer import StoreWriter

Periodic = TypeVar("Periodic", bound=PeriodicOptions, covariant=True)

MISSED = Failure(Status.LOCAL_ERROR, "every round was missed")

_WHOLE_RUN = 0  # the target under which a history of all targets is stored

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _ControlCheck:
    """The work at a control host: a TLS handshake, and in a study of TFO a request for a cookie."""

    asks_for_cookie: bool
    has_tfo: bool

    async def run(self, visit: Visit) -> None:
        if visit.failure:
            return
        answered = (await visit.obtain(PSK, "control")).supported is not None
        if answered and self.asks_for_cookie and not isinstance(tfo := visit.mechanism("tfo"), Failure):
            outcome = await visit.obtain(tfo, "control")
            # With a cookie in the kernel's cache, a stripped option shows as a refusal without a new cookie.
            issued = False if outcome.failure and outcome.failure.status == Status.REJECTED else outcome.issued
            visit.keep_now(TfoControl(**status_of(outcome.failure), issued=issued, expected=self.has_tfo))


class HostStudy(Study[Options]):
    """The base of every study in this package."""

    presents_later_or_elsewhere: ClassVar[bool] = False
    keeps_histories: ClassVar[bool] = False  # whether it concludes from a target's history and its latest round
    judged: tuple[str, ...]  # the tables in which failures on our side make the run doubtful

    @property
    def shortcuts(self) -> tuple[str, ...]:
        """The mechanisms or probes that the user has chosen."""
        return ()

    @property
    def asks_for_cookies(self) -> bool:
        return "tfo" in self.shortcuts

    @property
    def is_useful_without_tfo(self) -> bool:
        return len(self.shortcuts) > 1

    def controls(self) -> list[tuple[Target, Work]]:
        found: dict[Target, Work] = {}
        for hosts, has_tfo in ((self.options.controls, False), (self.options.tfo_controls, True)):
            if hosts:
                with Selection(hosts, self.options.port) as selection:
                    targets = (replace(each, id=0, rank=0) for each in targets_of(selection, self.options.ip))
                    found |= dict.fromkeys(targets, _ControlCheck(self.asks_for_cookies, has_tfo))
        return list(found.items())

    def amend(self, store: StoreWriter, run: Run) -> Run:
        if self.keeps_histories:
            histories.create_table(store)
        # A run that an earlier release began does not list the tables that the study has gained since.
        tables = (*run.tables, *self.tables, *["tfo_controls"] * bool(self.asks_for_cookies and self.controls()))
        return replace(run, tables=tuple(dict.fromkeys(tables)))

    def keep_history(self, state: RunState, due: DueTarget, history: History[Any] | None) -> None:
        """Store the target's history for its next round. With None, that round reads all of its rows."""
        if history and due.round < self.rounds:
            histories.save(state.store, state.run.run, due.target.id, history)
        else:
            histories.forget(state.store, state.run.run, [due.target.id])

    def conclude_again(self, state: RunState, targets: Collection[int]) -> None:
        if self.keeps_histories:
            histories.forget(state.store, state.run.run, [*targets, _WHOLE_RUN])
        super().conclude_again(state, targets)

    def check_machine(self, context: Context) -> Judged:
        self.controls()  # A bad name among them is refused before a run is created.
        tfo = context.mechanisms["tfo"]
        missing = tfo.later_or_elsewhere if self.presents_later_or_elsewhere else tfo.at_once
        if "tfo" not in self.shortcuts or not isinstance(missing, Failure) or self.options.cluster:
            return Judged(self.judged)
        _log.warning("TFO cannot be probed on this machine, so its verdicts are null: %s", missing.detail)
        if self.is_useful_without_tfo:
            return Judged(tuple(table for table in self.judged if table != "tfo"), ignored_mechanism="tfo")
        return Judged(self.judged)

    def check_path(self, state: RunState, *, over: bool) -> list[str]:
        store, run = state.store, state.run.run
        if not (over or self.rounds > 1):  # What follows a single round derives more rows from it.
            return []
        with store.writing():
            rounds, tested = state.schedule.take_finished_rounds(), None
            found = [retract_stripped_tfo(store, run, number) for number in rounds if self.asks_for_cookies]
            bound = [
                name for name in self.shortcuts if "presentations" in self.tables and CATALOGUE[name].address_bound
            ]
            if rounds and bound:
                tested = histories.load(store, Tested, run, _WHOLE_RUN, before_round=self.rounds) or History(
                    0, Tested()
                )
                found.append(retract_common_ends(store, run, bound, tested))
            if changed := {target for each in found for target in each.targets}:
                self.conclude_again(state, changed)
            if over and self.keeps_histories:
                histories.forget(store, run)
            elif tested:
                histories.save(store, run, _WHOLE_RUN, tested)
        return list(dict.fromkeys(doubt for each in found for doubt in each.doubts))


class PeriodicStudy(HostStudy[Periodic]):
    """A study with regular rounds. Round k is due k - 1 intervals after the start, and missed once the next is due."""

    @property
    def rounds(self) -> int:
        return self.options.rounds

    @property
    def last_round_after_s(self) -> float:
        return (self.rounds - 1) * self.options.every

    @property
    def harmless_jump_s(self) -> float:
        return 2 * self.options.every  # Only a longer jump is sure to cost a round.

    def window_s(self, round: int) -> float | None:
        return self.options.every if self.rounds > 1 else None

    def next_due(self, state: RunState, due: DueTarget) -> DueTarget | None:
        # A name's further address is due again only when the name resolves to it again.
        if due.round >= self.rounds or due.target.listed_target:
            return None
        return replace(due, round=due.round + 1, at=state.run.started + due.round * self.options.every)


def never_met(state: RunState, due: DueTarget) -> Place:
    """Return the place for the row of a target that has missed every round."""
    to = due.target
    return Place(state.run.run, to.host, to.rank, to.port, to.address, Time(due.at), to.family, None, to.id)
