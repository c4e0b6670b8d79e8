"""The `plan`, `run` and `fetch` commands for RIPE Atlas."""

import json
import logging
import os
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from zerortt.atlas import plan
from zerortt.atlas.journal import Journal
from zerortt.atlas.runner import MeasurementRunner
from zerortt.atlas.settings import AtlasSettings, read_atlas_settings
from zerortt.atlas.stages import Stages
from zerortt.engine.context import build_context
from zerortt.errors import InputError
from zerortt.ingest import atlas as ingest
from zerortt.ingest.runs import Importer
from zerortt.model import Failure, Ranking
from zerortt.net.atlasapi import LIVE_SERVER, AtlasApi, Refused, key_from_environment
from zerortt.net.loop import run_blocking
from zerortt.net.ping import ping_socket_kind
from zerortt.readers.atlas import Reply, error_text, replies_in
from zerortt.readers.prefixes import Prefixes
from zerortt.store.atlastables import AtlasProbe
from zerortt.store.locks import claim
from zerortt.store.reader import DEFAULT_DB, StoreReader
from zerortt.store.schema import Time
from zerortt.store.tables import Run
from zerortt.store.writer import StoreWriter
from zerortt.version import __version__

_log = logging.getLogger(__name__)
_TABLES = (*ingest.TABLES, "atlas_probes", "atlas_measurements", "attempts")
_FETCH_TIMEOUT_S, _FETCH_BACKOFF_S = 120, 1


def plan_campaign(path: Path) -> list[plan.Stage]:
    settings = read_atlas_settings(path)
    api = settings.api(None)
    return plan.forecast(settings, len(run_blocking(lambda: plan.select_probes(api, settings))))


def run_campaign(
    path: Path, db: Path | None, max_credits: int, prefixes: Sequence[Path], progress: Callable[[int, int], None]
) -> tuple[Path, Run]:
    """Start or resume a campaign. `max_credits` covers all its runs. Every check comes before the first spending."""
    settings = read_atlas_settings(path)
    db, context = db or settings.db or DEFAULT_DB, build_context(settings)
    with claim(db, f"campaign {settings.name}"):
        run = _stored(db, settings)
        is_complete = bool(run and run.complete)
        earlier = run.options.get("prefix_files", ()) if run and not run.complete else ()
        files = [Path(file).absolute() for file in prefixes or settings.prefixes or earlier]
        origins = Prefixes(files) if files else None
        api = settings.api(key_from_environment(required=not is_complete))
        if not is_complete:
            _check_ping(settings)
        if run and run.options["api"] != api.server:
            raise InputError(f"campaign {run.name} was begun at {run.options['api']}: check ZERORTT_ATLAS_URL")
        probes = [] if run else run_blocking(lambda: _prepare(api, settings, max_credits))
        with StoreWriter(db) as store:
            run = run or _create(store, settings, api, probes)
            journal = Journal(store, run.run)
            if origins:
                journal.reclassify(origins)
                used = {"prefixes": origins.label, "prefix_files": list(map(str, files))}
                store.update_run(run := replace(run, options={**run.options, **used}))
            if not run.complete:
                runner = MeasurementRunner(api, journal, settings, max_credits, context.network.policy, progress)
                with claim(db, f"run {run.run}"):
                    run_blocking(Stages(journal, runner, settings, context, run.options["nonce"], origins).run)
                store.update_run(run := replace(run, complete=True, finished=Time(time.time())))
    return db, run


def fetch(
    measurements: Sequence[int], db: Path, hints: ingest.AtlasImportOptions, name: str | None, ca_file: Path | None
) -> Run:
    """Download and store the results of existing measurements. Only private measurements need a key."""
    if not measurements or min(measurements) < 1:
        raise InputError("name the measurements by their numbers")
    ca_file = ca_file or (Path(found) if (found := os.environ.get("ZERORTT_CA_FILE")) else None)
    api = AtlasApi(key_from_environment(required=False), ca_file, _FETCH_TIMEOUT_S, _FETCH_BACKOFF_S, error_text)
    importer, replies = Importer(name), list[Reply]()

    async def download() -> None:
        for number in dict.fromkeys(measurements):
            results = await api.results(number)
            if not results:
                importer.note(f"measurement {number} has no results yet")
            replies.extend(reply for result in results for reply in replies_in(result, hints.whoami))
            importer.labels.append(f"Atlas measurement {number}")
            importer.digests[sha256(json.dumps(results).encode()).digest()] = importer.labels[-1]

    try:
        run_blocking(download)
    except Refused as refusal:
        raise InputError(f"{refusal}: check the number, and for a private measurement the key") from None
    if not replies:
        raise InputError("there are no results to store: try again when the probes have reported")
    return ingest.store_replies(replies, importer, db, hints, lab=api.server != LIVE_SERVER)


def _stored(db: Path, settings: AtlasSettings) -> Run | None:
    """Return the campaign's run if the database has one, and check that its fixed settings have not changed."""
    if not db.exists():
        return None
    with StoreReader(db) as store:
        run = next((run for run in store.runs() if run.campaign and run.name == settings.name), None)
    if not run:
        return None
    for key, value in settings.fixed.items():
        if run.options.get(key) != value:
            was = f"with {key} = {run.options.get(key)!r}" if run.study == "atlas" else f"as a {run.study} study"
            raise InputError(f"campaign {run.name} was begun {was}: undo the change, or give it a new name")
    return run


def _check_ping(settings: AtlasSettings) -> None:
    try:
        if settings.server:
            ping_socket_kind("0.0.0.0")
    except Failure as failure:
        raise InputError(f"this machine is to ping the resolvers, but {failure.detail}") from None


async def _prepare(api: AtlasApi, settings: AtlasSettings, max_credits: int) -> list[AtlasProbe]:
    """Select a new campaign's probes, and check that it is not already paid for and fits the budget."""
    try:
        earlier = await api.own_measurements(settings.label)
    except Refused as refusal:
        raise InputError(
            f"{refusal}: the key must be allowed to list your measurements, or none could be found again"
        ) from None
    if earlier:
        raise InputError(
            f"campaign {settings.name} has already created measurement {earlier[0]['id']}, but is not in this "
            "database: name its database with --db, or to pay for it again give it a new name"
        )
    probes = await plan.select_probes(api, settings)
    total = plan.forecast(settings, len(probes))[-1]
    if max_credits < total.credits:
        raise InputError(
            f"{len(probes):,} probes cost {total.credits:,} to {total.credits_at_most:,} credits: raise --max-credits, "
            "or lower count"
        )
    if max_credits < total.credits_at_most:
        _log.warning("it may take up to %s credits, and stops short at --max-credits", f"{total.credits_at_most:,}")
    return probes


def _create(store: StoreWriter, settings: AtlasSettings, api: AtlasApi, probes: Sequence[AtlasProbe]) -> Run:
    options = settings.model_dump(mode="json", exclude={"db", "prefixes"})
    run = Run(
        name=settings.name,
        study="atlas",
        campaign=True,
        started=Time(time.time()),
        listed=len(probes),
        tables=_TABLES,
        version=__version__,
        options={**options, "api": api.server, "nonce": secrets.token_hex(6)},
        resolver="the probes' own",
        source=settings.server,
        lists=("RIPE Atlas probes",),
        list_sha256=sha256(json.dumps([probe.probe_id for probe in probes]).encode()).digest(),
        list_id=None,
        ranking=Ranking.UNRANKED,
        skipped_lines=0,
        seed=settings.seed,
        lab=api.server != LIVE_SERVER,
    )
    with store.writing():
        run = replace(store.create_run(run, ()), targets=len(probes))
        store.add(replace(probe, run=run.run) for probe in probes)
        store.update_run(run)
    return run
