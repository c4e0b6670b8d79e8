"""Running a study from its options to its verdict on itself. Commands and campaigns both come through here."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zerortt.errors import InputError, RunError, ZerorttError
from zerortt.model import Failure
from zerortt.net import runclock
from zerortt.net.loop import run_blocking
from zerortt.readers.selection import Selection
from zerortt.scanners import datejumps, runs
from zerortt.scanners.context import Context, build_context
from zerortt.scanners.controls import control_targets
from zerortt.scanners.doubts import Judged
from zerortt.scanners.driver import Driver
from zerortt.scanners.estimate import Estimate, estimate_of, shortfall
from zerortt.scanners.ledger import Progress
from zerortt.scanners.lending import LendingVault
from zerortt.scanners.options import PeriodicOptions, StudyOptions
from zerortt.scanners.pathfaults import check_path
from zerortt.scanners.staffing import staffing
from zerortt.scanners.studies import STUDIES
from zerortt.scanners.study import Desk, Study
from zerortt.scanners.targets import Lists, select, targets_of, with_inherited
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


def start_or_resume(request: Request, progress: Progress, *, resume: bool) -> runs.Result:
    request, model = request.inheriting(), STUDIES[request.study].model
    run = runs.to_continue(request.db, request.study, request.lists(), request.given, model) if resume else None
    return runs.Result(run, run.doubts) if run and run.complete else conduct(request, run, progress)


def dry_run(request: Request) -> Estimate:
    kind = STUDIES[request.study]
    study = kind(kind.model.of(request.inheriting().given))
    build_context(study.options)
    with select(request.db, request.lists(), study.options) as selection:
        estimate = estimate_of(study, selection)
    if problem := shortfall(study, estimate):
        _log.warning("%s", problem)
    return estimate


def conduct(request: Request, run: Run | None, progress: Progress) -> runs.Result:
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
                planned = runs.describe(study, selection, context, campaign=request.campaign)
                run = store.create_run(planned, targets_of(selection.shuffled(), study.options.ip, study.options.shard))
        stack.enter_context(claim(request.db, f"run {run.run}"))
        stack.enter_context(_advising_how_to_go_on(request))
        if study.asks_for_cookies and has_controls and "tfo_controls" not in run.tables:
            run = replace(run, tables=(*run.tables, "tfo_controls"))
        store.update_run(run)
        desk = Desk(store, stack.enter_context(closing(LendingVault(request.db, run.run))), run)
        doubts = datejumps.set_clock(desk, study)
        awake_since = run.started if is_new else runclock.now()
        study.check_credentials(desk)
        refresh = (lambda: _refresh(request, study, desk)) if request.refresh else None
        driver = Driver(
            desk, study, context, staff, progress, follow=request.follow, awake_since=awake_since, before_round=refresh
        )
        try:
            over = run_blocking(driver.run)
        finally:
            driver.return_unsent_credentials()
        doubts += check_path(desk, study, over=over)
        if over:
            datejumps.drop_credentials(store, run)
        return runs.wrap_up(store, store.run_named(run.run), judged, doubts, since=awake_since, over=over)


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
    if estimate.targets * (study.options.shard or (1, 1))[1] > runs.CONTACT_ABOVE and not study.options.contact:
        raise InputError(
            f"more than {runs.CONTACT_ABOVE:,} targets need --contact URL, which says who scans and how to opt out"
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


def _refresh(request: Request, study: Study[StudyOptions], desk: Desk) -> None:
    """Read the list anew once per round. If that fails, the last one stays."""
    options, run = study.options, desk.store.run_named(desk.run.run)
    assert isinstance(options, PeriodicOptions)
    number = int((runclock.now() - run.started) // options.every) + 1
    if not (run.list_round or 1) < number <= options.rounds:
        return
    store, run = desk.store, replace(run, list_round=number)
    try:
        with select(request.db, request.lists(), options) as selection:
            _check_plan(request, study, selection)
            runs.renew_list(store, run, selection, options, due=run.started + (number - 1) * options.every)
    except ZerorttError as error:
        note = f"round {number}: the list could not be refreshed, so the last one stays"
        _log.warning("%s: %s", note, error)
        store.update_run(replace(run, notes=(*run.notes, f"{format_time(runclock.now())}: {note}")))
