"""Campaigns: a study that is described by a file, and advanced by each call of `zerortt run`, called a tick."""

import difflib
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from zerortt.engine import disk, runrecord
from zerortt.engine.health import datejumps
from zerortt.engine.results import Progress
from zerortt.engine.run import Request, disk_need, run_study
from zerortt.engine.status import pause_file
from zerortt.engine.study import AnyStudy
from zerortt.engine.targets import Lists, unprobed
from zerortt.errors import InputError, ZerorttError
from zerortt.ingest.tranco import fetch_tranco
from zerortt.options.base import PeriodicOptions, WorkOptions, flag
from zerortt.options.values import as_tuple
from zerortt.readers.settings import beside, read_settings
from zerortt.store.locks import Busy, claim
from zerortt.store.reader import DEFAULT_DB, StoreReader
from zerortt.store.tables import Run

_log = logging.getLogger(__name__)
_OWN_KEYS: dict[str, type | tuple[type, ...]] = {
    "study": str,
    "lists": (list, str),
    "fetch": str,
    "refresh": bool,
    "db": str,
}


def read_campaign(path: Path, studies: Mapping[str, type[AnyStudy]], db: Path | None = None) -> dict[str, Request]:
    """Read and check a campaign's file, and return its studies by name.

    A file has one `study`, or else a section for each of several, which add to the keys above them.
    """
    settings = read_settings(path)
    sections = {key: value for key, value in settings.items() if key in studies and isinstance(value, dict)}
    if not sections:
        return {str(settings.get("study")): _request(path, settings, studies, db)}
    if any("study" in each for each in (settings, *sections.values())):
        raise InputError(f"{path}: the section [{next(iter(sections))}] names its study, so leave the key study out")
    common = {key: value for key, value in settings.items() if key not in sections}
    name = common.get("name", path.stem)
    parts = {study: {**common, "study": study, "name": f"{name}-{study}", **own} for study, own in sections.items()}
    return {study: _request(path, part, studies, db) for study, part in parts.items()}


def _request(
    path: Path, settings: Mapping[str, Any], studies: Mapping[str, type[AnyStudy]], db: Path | None
) -> Request:
    """Check the settings of one study. Paths are relative to the file, since cron starts in the home folder."""
    name = str(settings.get("study", ""))
    possible = [studies[name]] if name in studies else studies.values()
    known = {*_OWN_KEYS, *(key for study in possible for key in study.model.model_fields)}
    for key, value in settings.items():
        if key not in known:
            nearest = difflib.get_close_matches(key, sorted(known), n=1, cutoff=0)[0]
            raise InputError(f"{path}: there is no key {key!r}; the nearest is {nearest!r}")
        if key in _OWN_KEYS and not isinstance(value, _OWN_KEYS[key]):
            raise InputError(f"{path}: {key} = {value!r} is of the wrong type")
    if name not in studies:
        raise InputError(f"{path}: study must be one of {', '.join(studies)}" + (f", not {name!r}" if name else ""))
    folder, model = path.absolute().parent, studies[name].model
    given = {"name": path.stem} | {key: value for key, value in settings.items() if key not in _OWN_KEYS}
    for key in (key for key in model.path_keys() if key in given):
        given[key] = beside(path, given[key])
    try:
        options = model.of(given, spell=str)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    fetch, refresh = settings.get("fetch"), settings.get("refresh", False)
    sources = sum(map(bool, (fetch, settings.get("lists"), given.get("from_run"))))
    if fetch not in (None, "tranco") or (sources != 1 and not options.takes_page_hosts):
        raise InputError(f'{path}: give exactly one of lists = ["FILE"], fetch = "tranco" and from_run = "RUN"')
    if refresh and not issubclass(model, PeriodicOptions):
        raise InputError(f"{path}: {name} follows its hosts from start to end, so its list cannot be refreshed")
    db = db or (Path(beside(path, settings["db"])) if "db" in settings else DEFAULT_DB)

    def lists() -> Lists:
        if fetch:
            return [fetch_tranco(None, db.parent / "lists")]
        return [_list_beside(folder, str(item)) for item in as_tuple(settings.get("lists", []))]

    return Request(studies[name], lists, given, db, campaign=True, follow=False, refresh=refresh)


def require_room_for_all(requests: Collection[Request]) -> None:
    """Check the disk for all the studies of a file, before the first begins. Each of them checks only its own need.

    After that, a refusal would cost the running ones their rounds. A study that has a fault is left to report it, and
    one with `from_run` is checked when it can begin.
    """
    if any(pause_file(request.db) or _has_begun(request) for request in requests):
        return
    needs = defaultdict(list)
    for request in (request for request in requests if not request.given.get("from_run")):
        with suppress(ZerorttError):
            needs[request.db].append(disk_need(request))
    for db, own in needs.items():
        if len(own) > 1:
            disk.require_room(db, disk.joint_need(db, own), "the whole campaign")


def _has_begun(request: Request) -> bool:
    try:
        return _stored(request) is not None
    except ZerorttError:  # Its own process says why it cannot go on.
        return True


def advance(request: Request, progress: Progress, *, follow: bool) -> runrecord.Result | None:
    """Do what is due. Return None if another tick is doing it, or if a pause keeps the campaign from beginning."""
    request, name = request.with_inherited_options(), request.given["name"]
    try:
        with claim(request.db, f"campaign {name}"):
            run = _stored(request)
            if run and run.complete:
                return runrecord.Result(run)
            if not (run or follow) and (file := pause_file(request.db)):
                _log.warning("paused for as long as %s exists", file)
                return None
            if not run and (earlier := request.given.get("from_run")):
                _require_first_round(request.db, earlier)
            return run_study(replace(request, follow=follow), run, progress)
    except Busy:
        _log.warning("campaign %s is still going in another process, so this tick does nothing", name)
        return None


def _require_first_round(db: Path, choice: str) -> None:
    """Refuse `from_run` until that run has probed all its targets.

    A warning would not do: the campaign keeps its targets for weeks, and under cron nobody reads one.
    """
    with StoreReader(db) as store:
        if gap := unprobed(store, store.run_named(choice)):
            raise InputError(f"{gap}: the campaign can begin once it has")


def _stored(request: Request) -> Run | None:
    """Return the campaign's run with the file's changes of options, or None if it has not begun."""
    if not request.db.exists():
        return None
    with StoreReader(request.db) as store:
        run = next((run for run in store.runs() if run.campaign and run.name == request.given["name"]), None)
        run = run and datejumps.reopened(store, run)
        if run and run.complete:
            datejumps.drop_credentials(store, run)
    if run is None:
        return None
    if run.parts:
        raise InputError(f"run {run.run} of {request.db} is a merged copy: run the campaign in its own database")
    change = f"as a {run.study} study"
    if run.study == request.study.name:
        model = request.study.model
        try:
            return run if run.complete else runrecord.with_changes(run, request.given, model, whole=True)
        except InputError:
            wanted = model.of(request.given).model_dump(mode="json")
            keys = sorted(wanted.keys() & run.options.keys() - WorkOptions.model_fields.keys())
            change = "with " + ", ".join(f"{flag(k)} {run.options[k]}" for k in keys if wanted[k] != run.options[k])
    raise InputError(
        f"campaign {run.name}: run {run.run} was begun {change}. Undo the change, or give the file a new name."
    )


def _list_beside(folder: Path, item: str) -> str | Path:
    """Return a host as it is, and a file relative to the folder. A missing file is still a file, if it has a slash."""
    path = folder / Path(item).expanduser()
    return path if "://" not in item and (path.exists() or "/" in item) else item
