"""Running a study, from its options to the doubts about its results. Commands and campaigns both come through here."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zerortt.engine import disk, runrecord
from zerortt.engine.context import build_context
from zerortt.engine.dask import Cluster
from zerortt.engine.estimate import Estimate, estimate_of, shortfall
from zerortt.engine.health import datejumps
from zerortt.engine.results import Progress
from zerortt.engine.scheduler import Scheduler
from zerortt.engine.study import AnyStudy, Cost, RunState
from zerortt.engine.targets import Lists, inherited_options, select, shuffled_targets
from zerortt.errors import InputError, RunError, ZerorttError
from zerortt.ingest.selection import Selection, Tell, tell_nobody
from zerortt.net import runclock
from zerortt.net.loop import run_blocking
from zerortt.options.base import PeriodicOptions
from zerortt.store.locks import claim
from zerortt.store.studytables import Round
from zerortt.store.tables import Run
from zerortt.store.vault import Vault
from zerortt.store.writer import StoreWriter
from zerortt.units import format_time

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Request:
    """A study that a user has asked for, on the command line, in Python or in a campaign file."""

    study: type[AnyStudy]
    lists: Callable[[], Lists]  # called only when they are needed, since it may download them
    given: Mapping[str, Any]  # only the options that the user named
    db: Path
    campaign: bool = False
    follow: bool = True  # whether to stay up until the last round
    refresh: bool = False  # whether to read the lists again before each round
    tell: Tell = tell_nobody

    def with_inherited_options(self) -> "Request":
        """Add the options of `--from-run`. Raise `InputError` if the study cannot take those given."""
        reason = self.study.why_one_address
        if reason and self.given.get("all_addresses"):
            raise InputError(f"--all-addresses does not apply, since {reason}: leave it out")
        inherited = inherited_options(self.db, self.study.model, self.given, all_addresses=not reason)
        return replace(self, given=inherited)


def start_or_resume(request: Request, progress: Progress, *, resume: bool) -> runrecord.Result:
    request = request.with_inherited_options()
    run = (
        runrecord.to_continue(request.db, request.study, request.lists(), request.given, request.tell)
        if resume
        else None
    )
    return runrecord.Result(run, run.doubts) if run and run.complete else run_study(request, run, progress)


def dry_run(request: Request) -> Estimate:
    study, estimate = _estimated(request)
    if problem := shortfall(study, estimate.duration_s):
        _log.warning("%s", problem)
    disk.warn_if_short(request.db, estimate.disk_bytes)
    return estimate


def disk_need(request: Request) -> int:
    return _estimated(request)[1].disk_bytes


def _estimated(request: Request) -> tuple[AnyStudy, Estimate]:
    study = request.study(request.study.model.of(request.with_inherited_options().given))
    build_context(study.options)  # to check the options
    with select(request.db, request.lists(), study.options, request.tell) as selection:
        return study, estimate_of(study, selection, request.db)


def run_study(request: Request, run: Run | None, progress: Progress) -> runrecord.Result:
    """Go on with `run`, or begin a new one, and do what is due."""
    options = request.study.model.of_run(run.options if run else {}, request.given)
    # A stored run's options have already been merged with those given, for instance by adding up opt-out files.
    study = request.study(options.of_run(run.options, options.never_stored()) if run else options)
    runclock.use(runclock.by_wall_clock())
    context, is_new = build_context(study.options, study.steps_at_once), run is None
    judged = study.check_machine(context)
    with ExitStack() as stack:
        # The cluster is reached first, so that no run is created in vain.
        cluster = stack.enter_context(closing(Cluster(study.options))) if study.options.cluster else None
        if run:
            store = stack.enter_context(StoreWriter(request.db))
            run = study.amend(store, run)
        else:
            with select(request.db, request.lists(), study.options, request.tell) as selection:
                disk.require_room(request.db, _check_plan(request, study, selection).disk_bytes)
                store = stack.enter_context(StoreWriter(request.db))
                planned = study.amend(store, runrecord.describe(study, selection, context, campaign=request.campaign))
                run = store.create_run(planned, shuffled_targets(selection, study.options))
        stack.enter_context(claim(request.db, f"run {run.run}"))
        stack.enter_context(_advising_how_to_go_on(request))
        store.update_run(run)
        state = RunState(store, stack.enter_context(closing(Vault(request.db, run.run))), run)
        doubts = datejumps.set_clock(state, study)
        awake_since = run.started if is_new else runclock.now()
        study.check_credentials(state)
        if not is_new:
            disk.warn_if_rest_does_not_fit(state, study)
        earlier = _steps_by_round(state)
        refresh = (lambda: _refresh(request, study, state)) if request.refresh else None
        scheduler = Scheduler(
            state,
            study,
            context,
            cluster,
            progress,
            follow=request.follow,
            awake_since=awake_since,
            before_round=refresh,
        )
        try:
            over = run_blocking(scheduler.run)
        finally:
            scheduler.return_unsent_credentials()
        doubts += study.check_path(state, over=over)
        if over:
            datejumps.drop_credentials(store, run)
        state = replace(state, run=store.run_named(run.run))
        result = runrecord.finish_tick(state, study, judged, doubts, since=awake_since, over=over)
        own = tuple(number for number, steps in _steps_by_round(state).items() if steps != earlier.get(number))
        # What follows the last round belongs to it.
        return replace(result, rounds=own or (run.rounds,) * over)


def _steps_by_round(state: RunState) -> dict[int, int]:
    return {each.round: each.done + each.missed for each in state.store.records(Round, state.run.run)}


@contextmanager
def _advising_how_to_go_on(request: Request) -> Iterator[None]:
    """Add to a `RunError` how to go on with the run, which depends on the command and so is known only here."""
    try:
        yield
    except RunError as error:
        advice = "The next zerortt run of this campaign goes on" if request.campaign else "Go on with --continue"
        raise RunError(f"{str(error).rstrip('.')}. {advice}.") from error


def _check_plan(request: Request, study: AnyStudy, selection: Selection) -> Estimate:
    estimate = estimate_of(study, selection, request.db)
    targets = estimate.targets * study.options.shards
    study.check_size(targets, Cost(estimate.connections, estimate.connections_at_most))
    if targets > runrecord.CONTACT_ABOVE and not study.options.contact:
        raise InputError(
            f"more than {runrecord.CONTACT_ABOVE:,} targets need --contact URL, which says who scans and how to opt out"
        )
    if problem := shortfall(study, estimate.duration_s):
        if request.campaign:  # Nobody reads a warning under cron.
            raise InputError(problem)
        _log.warning("%s", problem)
    return estimate


def _refresh(request: Request, study: AnyStudy, state: RunState) -> None:
    """Read the list again, once in each round. If that fails, the last list stays."""
    options, run = study.options, state.store.run_named(state.run.run)
    assert isinstance(options, PeriodicOptions)
    number = int((runclock.now() - run.started) // options.every) + 1
    if not (run.list_round or 1) < number <= options.rounds:
        return
    store, run = state.store, replace(run, list_round=number)
    try:
        with select(request.db, request.lists(), options, request.tell) as selection:
            _check_plan(request, study, selection)
            runrecord.renew_list(store, run, selection, options, due=run.started + (number - 1) * options.every)
    except ZerorttError as error:
        note = f"round {number}: the list could not be refreshed, so the last one stays"
        _log.warning("%s: %s", note, error)
        store.update_run(replace(run, notes=(*run.notes, f"{format_time(runclock.now())}: {note}")))
