"""Creating measurements within the quotas and the budget, each at most once, and collecting their results.

A measurement is marked `sent` before it is asked for. Only a refusal, or its lasting absence from Atlas's own list,
makes it `planned` again.
"""

import asyncio
import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from zerortt.atlas import plan
from zerortt.atlas.journal import CREATED, DONE, PLANNED, REJECTED, SENT, Journal
from zerortt.atlas.settings import AtlasSettings
from zerortt.errors import RunError
from zerortt.net.atlasapi import MEASUREMENTS, Answer, AtlasApi, Refused
from zerortt.readers.jsontext import as_list, as_number, dig
from zerortt.store.atlastables import AtlasFailure, AtlasMeasurement
from zerortt.store.schema import Time

RowsOf = Callable[[AtlasMeasurement, Sequence[Any]], Iterable[object]]

_log = logging.getLogger(__name__)
_BUSY = re.compile(
    r"concurrent|simultaneous|at the same time|too many (requests|measurements)|daily|per day|quota", re.IGNORECASE
)
_GOING, _HOPELESS = (0, 1, 2), (6, 7)  # specified, scheduled and ongoing; no suitable probes and failed
_PATIENCE_IF_GOING, _MOST_LOST, _MOST_BUSY_S = 8, 3, 25 * 3600


class Purchases:
    def __init__(
        self,
        api: AtlasApi,
        journal: Journal,
        settings: AtlasSettings,
        max_credits: int,
        has_opted_out: Callable[[str], bool],
        progress: Callable[[int, int], None],
    ) -> None:
        self._api = api
        self._journal = journal
        self._settings = settings
        self._max_credits = max_credits
        self._has_opted_out = has_opted_out
        self._progress = progress
        self._existing: dict[str, int] = {}
        self._lost: Counter[str] = Counter()
        self._said: set[str] = set()
        self._busy_since: float | None = None

    async def take_stock(self, nonce: str) -> None:
        """The limits and prices may have been corrected, and the database may be an older copy."""
        journal, settings = self._journal, self._settings
        found = await self._api.own_measurements(f"{settings.label}{nonce} ")
        self._existing = {each["description"]: each["id"] for each in sorted(found, key=lambda each: -each["id"])}
        journal.replan(
            new
            for old in journal.measurements(PLANNED)
            for new in ([old] if old.description in self._existing else plan.refitted(old, settings, nonce))
        )
        journal.write(
            replace(each, credits=max(each.credits, plan.price_of(each, settings))) for each in journal.measurements()
        )

    async def complete(self, rows_of: RowsOf) -> None:
        """Until no measurement is open. What was paid for is collected even if no more can be created."""
        journal, obstacle = self._journal, None
        while journal.measurements(SENT, CREATED, *([] if obstacle else [PLANNED])):
            for measurement in journal.measurements(SENT):
                await self._find(measurement)
            try:
                if not obstacle:
                    await self._create_all()
            except RunError as error:
                obstacle = error
                if journal.measurements(CREATED):
                    _log.warning("no more measurements are created; collecting those under way")
            for measurement in journal.measurements(CREATED):
                try:
                    await self._collect(measurement, rows_of)
                except Refused as refusal:
                    if refusal.status not in (404, 410):
                        raise
                    if time.time() - (measurement.sent or 0) > self._settings.patience:
                        self._give_up(measurement, DONE, "error", str(refusal))
            self._progress(len(journal.measurements(DONE, REJECTED)), len(journal.measurements()))
            if journal.measurements(SENT, CREATED, *([] if obstacle else [PLANNED])):
                await asyncio.sleep(self._settings.poll)
        if obstacle:
            raise obstacle

    async def _find(self, measurement: AtlasMeasurement) -> None:
        asked = time.time()
        if found := await self._api.own_measurements(measurement.description):
            self._journal.write([replace(measurement, state=CREATED, measurement_id=min(each["id"] for each in found))])
        elif asked - (measurement.sent or 0) > self._settings.api_timeout + self._settings.settle:
            self._journal.write([replace(measurement, state=PLANNED)])
        else:
            self._say(
                "Atlas may or may not have created a measurement, so it is looked for before it is asked for again"
            )

    async def _create_all(self) -> None:
        journal, settings = self._journal, self._settings
        for measurement in journal.measurements(PLANNED):
            if number := self._existing.get(measurement.description):
                journal.write([replace(measurement, state=CREATED, measurement_id=number, sent=Time(time.time()))])
            elif measurement.stage == plan.RESOLVER and self._has_opted_out(measurement.target):
                self._give_up(measurement, REJECTED, "blocked", "it has opted out")
        for measurement in journal.measurements(PLANNED):
            journal.stop_if_paused()
            running, (results, credits) = journal.measurements(SENT, CREATED), journal.last_day()
            if journal.credits_committed + measurement.credits > self._max_credits:
                if journal.measurements(SENT):  # That one may yet turn out to have cost nothing.
                    return
                needed = journal.credits_committed + sum(each.credits for each in journal.measurements(PLANNED))
                raise RunError(
                    f"{journal.credits_committed:,} credits are spent, and the next measurements bring that to "
                    f"{needed:,}: run it again with a higher --max-credits"
                )
            if (
                results + len(measurement.probes) > settings.results_per_day
                or credits + measurement.credits > settings.credits_per_day
            ):
                self._say("the day's quota is used up: waiting. The campaign can be stopped and run again later")
                return
            if len(running) >= settings.concurrent:
                return
            if sum(
                each.target == measurement.target for each in running
            ) < settings.per_target and not await self._create(measurement):
                return

    async def _create(self, measurement: AtlasMeasurement) -> bool:
        """Whether to go on with the next one now."""
        sent = replace(measurement, state=SENT, sent=Time(time.time()))
        self._journal.write([sent])
        answer = await self._api.create(plan.definition(measurement, self._settings), measurement.probes)
        if answer.ok and (number := as_number(next(iter(as_list(dig(answer.body, "measurements"))), None))):
            self._journal.write([replace(sent, state=CREATED, measurement_id=int(number))])
            self._busy_since = None
            return True
        if 300 <= answer.status < 500 and answer.status != 408:
            return await self._refused(measurement, answer)
        self._lost[measurement.description] += 1
        if self._lost[measurement.description] >= _MOST_LOST:
            raise RunError(
                f"Atlas keeps failing to create a measurement ({self._api.words(answer)}): run it again later"
            )
        return False

    async def _refused(self, measurement: AtlasMeasurement, answer: Answer) -> bool:
        words = self._api.words(answer)
        is_busy = answer.status == 429 or bool(_BUSY.search(words))
        if (
            not is_busy
            and measurement.stage in (plan.RESOLVER, plan.SERVER)
            and answer.status == 400
            and "target" in words.lower()
        ):
            self._give_up(measurement, REJECTED, "rejected", words)
            return True
        self._journal.write([measurement])
        self._busy_since = self._busy_since or time.time()
        if not is_busy or time.time() - self._busy_since > _MOST_BUSY_S:
            raise RunError(f"Atlas refuses a measurement ({words}). Nothing is lost: mend that, and run it again")
        self._say(f"waiting, as Atlas says: {words}")
        await asyncio.sleep(min(answer.retry_after_s, 3600))
        return "same target" in words

    async def _collect(self, measurement: AtlasMeasurement, rows_of: RowsOf) -> None:
        assert measurement.measurement_id
        age_s, patience_s = time.time() - (measurement.sent or 0), self._settings.patience
        results = await self._results(measurement.measurement_id)
        if set(measurement.probes) - results.keys():
            status = dig(await self._api.get(f"{MEASUREMENTS}{measurement.measurement_id}/"), "status", "id")
            if status not in _HOPELESS and age_s < patience_s * (_PATIENCE_IF_GOING if status in _GOING else 1):
                return
            results = await self._results(measurement.measurement_id)  # It may have ended only just now.
        missing = [probe for probe in measurement.probes if probe not in results]
        reported = [results[probe] for probe in measurement.probes if probe in results]
        rows = [*rows_of(measurement, reported), *self._failures(measurement, missing, "missing", "it never reported")]
        self._journal.write([replace(measurement, state=DONE, missing=len(missing))], rows)

    def _give_up(self, measurement: AtlasMeasurement, state: str, reason: str, detail: str) -> None:
        _log.warning("no results for %s from %d probes: %s", measurement.target, len(measurement.probes), detail)
        self._journal.write(
            [replace(measurement, state=state)], self._failures(measurement, measurement.probes, reason, detail)
        )

    async def _results(self, number: int) -> dict[str, Any]:
        """Each probe's first."""
        return {str(dig(result, "prb_id")): result for result in reversed(await self._api.results(number))}

    def _failures(
        self, measurement: AtlasMeasurement, probes: Sequence[str], reason: str, detail: str
    ) -> list[AtlasFailure]:
        target = measurement.target if measurement.stage in (plan.RESOLVER, plan.SERVER) else None
        blank = AtlasFailure(
            run=measurement.run,
            probe_id=None,
            target=target,
            reason=reason,
            detail=detail,
            measurement_id=measurement.measurement_id,
        )
        return [replace(blank, probe_id=int(probe)) for probe in probes]

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _log.warning("%s", message)
