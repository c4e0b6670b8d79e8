"""Running a study from its options to its verdict on itself. Commands and campaigns both come through here."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zerortt.engine import runrecord
from zerortt.engine.context import Context, build_context
from zerortt.engine.estimate import Estimate, estimate_of, shortfall
from zerortt.engine.health import datejumps
from zerortt.engine.health.controls import control_targets
from zerortt.engine.health.doubts import Judged
from zerortt.engine.results import Progress
from zerortt.engine.scheduler import Scheduler
from zerortt.engine.staffing import staffing
from zerortt.engine.study import RunState, Study
from zerortt.engine.targets import Lists, select, targets_of, with_inherited
from zerortt.errors import InputError, RunError, ZerorttError
from zerortt.ingest.selection import Selection
from zerortt.model import Failure
from zerortt.net import runclock
from zerortt.net.loop import run_blocking
from zerortt.options.base import PeriodicOptions, StudyOptions
from zerortt.scanners.pathfaults import check_path
from zerortt.scanners.studies import STUDIES
from zerortt.store.lending import LendingVault
from zerortt.store.locks import claim
from zerortt.store.tables import Run
from zerortt.store.writer import StoreWriter
from zerortt.units import format_time

_log = logging.getLogger(__name__)
_ONE_ADDRESS_AT_A_TIME = {
    "churn": "churn measures which one address a returning client meets",
    "crawl": "crawl loads each page once, as a browser does, from the first address that answers",
}


@dataclass(frozen=True, slots=True)
class Request:
    """`given` holds only the options that were named. `lists` is called when they are needed."""

    study: str
    lists: Callable[[], Lists]
    given: Mapping[str, Any]
    db: Path
    campaign: bool = False
    follow: bool = True
    refresh: bool = False

    def inheriting(self) -> "Request":
        """The request with the options of `--from-run`. Raises `InputError` if the study cannot take them."""
        reason = _ONE_ADDRESS_AT_A_TIME.get(self.study)
        if reason and self.given.get("all_addresses"):
            raise InputError(f"--all-addresses does not apply, since {reason}: leave it out")
        return replace(self, given=with_inherited(self.db, self.given, all_addresses=not reason))


def start_or_resume(request: Request, progress: Progress, *, resume: bool) -> runrecord.Result:
    request, model = request.inheriting(), STUDIES[request.study].model
    run = runrecord.to_continue(request.db, request.study, request.lists(), request.given, model) if resume else None
    return runrecord.Result(run, run.doubts) if run and run.complete else run_study(request, run, progress)


def dry_run(request: Request) -> Estimate:
    kind = STUDIES[request.study]
    study = kind(kind.model.of(request.inheriting().given))
    build_context(study.options)
    with select(request.db, request.lists(), study.options) as selection:
        estimate = estimate_of(study, selection)
    if problem := shortfall(study, estimate):
        _log.warning("%s", problem)
    return estimate


def run_study(request: Request, run: Run | None, progress: Progress) -> runrecord.Result:
    """Go on with `run`, or begin a new one."""
    kind = STUDIES[request.study]
    study = kind(kind.model.of(run.options if run else request.given))
    runclock.use(runclock.by_wall_clock())
    context, is_new = build_context(study.options, study.steps_at_once), run is None
    has_controls = bool(control_targets(study.options))
    judged = _warn_of_missing_tfo(study, context)
    with ExitStack() as stack:
        staff = staffing(study, context, stack)
        if run:
            store = stack.enter_context(StoreWriter(request.db))
        else:
            with select(request.db, request.lists(), study.options) as selection:
                _check_plan(request, study, selection)
                store = stack.enter_context(StoreWriter(request.db))
                planned = runrecord.describe(study, selection, context, campaign=request.campaign)
                run = store.create_run(planned, targets_of(selection.shuffled(), study.options.ip, study.options.shard))
        stack.enter_context(claim(request.db, f"run {run.run}"))
        stack.enter_context(_advising_how_to_go_on(request))
        if study.asks_for_cookies and has_controls and "tfo_controls" not in run.tables:
            run = replace(run, tables=(*run.tables, "tfo_controls"))
        store.update_run(run)
        state = RunState(store, stack.enter_context(closing(LendingVault(request.db, run.run))), run)
        doubts = datejumps.set_clock(state, study)
        awake_since = run.started if is_new else runclock.now()
        study.check_credentials(state)
        refresh = (lambda: _refresh(request, study, state)) if request.refresh else None
        scheduler = Scheduler(
            state, study, context, staff, progress, follow=request.follow, awake_since=awake_since, before_round=refresh
        )
        try:
            over = run_blocking(scheduler.run)
        finally:
            scheduler.return_unsent_credentials()
        doubts += check_path(state, study, over=over)
        if over:
            datejumps.drop_credentials(store, run)
        return runrecord.wrap_up(store, store.run_named(run.run), judged, doubts, since=awake_since, over=over)


@contextmanager
def _advising_how_to_go_on(request: Request) -> Iterator[None]:
    """Errors do not know which command met them, so the advice on a run that has begun is added here."""
    try:
        yield
    except RunError as error:
        advice = "The next zerortt run of this campaign goes on" if request.campaign else "Go on with --continue"
        raise RunError(f"{str(error).rstrip('.')}. {advice}.") from error


def _warn_of_missing_tfo(study: Study[StudyOptions], context: Context) -> Judged:
    """A machine without TFO spoils it only if TFO is all of it."""
    missing = context.mechanism("tfo", chosen_cookie=study.name in ("lifetime", "rotation", "sharing"))
    if "tfo" not in study.shortcuts or not isinstance(missing, Failure) or study.options.cluster:
        return Judged(study.judged)
    _log.warning("TFO cannot be probed on this machine, so its verdicts are null: %s", missing.detail)
    if study.name == "churn" or len(study.shortcuts) > 1:
        return Judged(tuple(table for table in study.judged if table != "tfo"), without_tfo=study.name != "scan")
    return Judged(study.judged)


def _check_plan(request: Request, study: Study[StudyOptions], selection: Selection) -> None:
    estimate = estimate_of(study, selection)
    study.check_size(estimate.targets * (study.options.shard or (1, 1))[1])
    if estimate.targets * (study.options.shard or (1, 1))[1] > runrecord.CONTACT_ABOVE and not study.options.contact:
        raise InputError(
            f"more than {runrecord.CONTACT_ABOVE:,} targets need --contact URL, which says who scans and how to opt out"
        )
    if getattr(study.options, "exhaustive", False):
        _log.warning(
            "trying all pairs takes about %s connections, and up to %s at server pools",
            f"{estimate.connections:,}",
            f"{estimate.connections_at_most:,}",
        )
    if problem := shortfall(study, estimate):
        if request.campaign:  # Nobody reads a warning under cron.
            raise InputError(problem)
        _log.warning("%s", problem)


def _refresh(request: Request, study: Study[StudyOptions], state: RunState) -> None:
    """Read the list anew once per round. If that fails, the last one stays."""
    options, run = study.options, state.store.run_named(state.run.run)
    assert isinstance(options, PeriodicOptions)
    number = int((runclock.now() - run.started) // options.every) + 1
    if not (run.list_round or 1) < number <= options.rounds:
        return
    store, run = state.store, replace(run, list_round=number)
    try:
        with select(request.db, request.lists(), options) as selection:
            _check_plan(request, study, selection)
            runrecord.renew_list(store, run, selection, options, due=run.started + (number - 1) * options.every)
    except ZerorttError as error:
        note = f"round {number}: the list could not be refreshed, so the last one stays"
        _log.warning("%s: %s", note, error)
        store.update_run(replace(run, notes=(*run.notes, f"{format_time(runclock.now())}: {note}")))
