"""Running a campaign's stages. Each is planned from the stored results of earlier ones, so a restart plans the same."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from zerortt.atlas import plan
from zerortt.atlas.journal import Journal
from zerortt.atlas.runner import MeasurementRunner
from zerortt.atlas.settings import PACKETS, AtlasSettings
from zerortt.engine.context import Context
from zerortt.engine.visit import Visit
from zerortt.errors import RunError
from zerortt.ingest.atlas import row_of
from zerortt.mechanisms.base import Outcome
from zerortt.model import Status, family_of
from zerortt.net.dialer import Dialer
from zerortt.net.ping import ping
from zerortt.readers.atlas import replies_in
from zerortt.readers.prefixes import Prefixes
from zerortt.store.atlastables import AtlasFailure, AtlasMeasurement, ResolverRtt, ServerRtt
from zerortt.store.schema import PackedRow, Place, Time

_MIN_ANSWERING_SHARE = 0.2
_PINGS_AT_ONCE = 16  # few enough that the event loop adds next to nothing to their times


@dataclass
class Stages:
    journal: Journal
    runner: MeasurementRunner
    settings: AtlasSettings
    context: Context
    nonce: str
    prefixes: Prefixes | None

    async def run(self) -> None:
        journal, settings = self.journal, self.settings
        await self.runner.reconcile(self.nonce)
        await self._stage([(plan.WHOAMI, None, list(journal.probes))])
        heard = journal.rtts(plan.WHOAMI)
        answers = [row for row in heard if row.resolved and row.outward]
        answering, outward = sorted({row.probe_id for row in answers}), plan.outward_addresses(answers, settings)
        # A few resolvers make an address up for any name.
        if len(answering) <= _MIN_ANSWERING_SHARE * len({row.probe_id for row in heard}):
            raise RunError(
                f"hardly a probe learned its resolver's address from {settings.zone or settings.whoami}, so no more is "
                "spent: check that it answers, and begin again under a new name"
            )
        pings = [(plan.RESOLVER, address, self._able_to_ping(address, probes)) for address, probes in outward.items()]
        direct = [(plan.SERVER, server, self._able_to_ping(server, answering))] if (server := settings.server) else []
        await self._stage([*direct, *pings])
        echoed = self._by_probe_and_resolver(plan.RESOLVER)
        without = sorted({row.probe_id for row in answers if (row.probe_id, row.outward) not in echoed})
        await self._stage([(plan.PRIME, None, without)])
        still_cached = (row for row in journal.rtts(plan.PRIME) if (row.time or 0) + (row.ttl_s or 0) > time.time())
        await self._stage([(plan.CACHED, None, sorted({row.probe_id for row in still_cached if row.ttl_s}))])
        if settings.server:
            await self._ping_from_here(outward)

    def _by_probe_and_resolver(self, stage: str) -> dict[tuple[int, str | None], ResolverRtt]:
        return {(row.probe_id, row.resolver): row for row in self.journal.rtts(stage)}

    def _able_to_ping(self, address: str, probes: Sequence[int]) -> list[int]:
        return [probe for probe in probes if family_of(address) == 4 or self.journal.probes[probe].ipv6]

    async def _stage(self, wanted: Sequence[tuple[str, str | None, Sequence[int]]]) -> None:
        """Plan a stage's measurements unless the journal has them, and run them to completion."""
        journal = self.journal
        if not {stage for stage, _, _ in wanted} & {each.stage for each in journal.measurements()}:
            journal.write(
                m for each in wanted for m in plan.measurements(self.settings, journal.run, self.nonce, *each)
            )
        await self.runner.complete(self._rows)

    def _rows(self, measurement: AtlasMeasurement, results: Sequence[Any]) -> Iterator[object]:
        stage, journal = measurement.stage, self.journal
        names = [self.settings.zone or self.settings.whoami or ""] if stage == plan.WHOAMI else []
        whoami = self._by_probe_and_resolver(plan.WHOAMI) if stage in (plan.PRIME, plan.CACHED) else {}
        primed = self._by_probe_and_resolver(plan.PRIME) if stage == plan.CACHED else {}
        for reply in (reply for result in results for reply in replies_in(result, names)):
            reply = replace(reply, measurement_id=measurement.measurement_id)
            if reply.is_ping:
                reply = replace(reply, target=measurement.target)
            first = primed.get((reply.probe_id or 0, reply.target))
            row = row_of(reply, journal.run, to_server=stage == plan.SERVER, full_ttl_s=first.ttl_s if first else None)
            if not isinstance(row, ResolverRtt):
                yield row
                continue
            if stage == plan.RESOLVER:
                row = replace(row, outward=row.resolver)
            elif stage != plan.WHOAMI:
                # A cached answer holds the address that filled the cache, so use the whoami stage's.
                found = whoami.get((row.probe_id, row.resolver))
                row = replace(row, outward=found.outward if found else None)
            yield from journal.classify([row], self.prefixes)

    async def _ping_from_here(self, addresses: Iterable[str]) -> None:
        store, run = self.journal.store, self.journal.run
        done = {row.resolver for row in store.records(ServerRtt, run)}
        done |= {row.target for row in store.records(AtlasFailure, run) if row.probe_id is None}
        slots = asyncio.Semaphore(_PINGS_AT_ONCE)
        rows: list[object] = []
        attempts: list[PackedRow] = []

        async def one(address: str) -> None:
            async def echoes(dialer: Dialer) -> Outcome[list[float]]:
                return Outcome(facts=await ping(dialer, address, PACKETS))

            async with slots:
                self.journal.stop_if_paused()
                now = Time(time.time())
                place = Place(run, address, 0, 0, address, now, family_of(address), None, 0)
                outcome = await Visit(self.context, place, attempts.append).call("icmp", "ping", echoes)
            if times := outcome.facts:
                rows.append(
                    ServerRtt(run=run, resolver=address, rtt_ms=round(fmean(times), 3), echoes=len(times), time=now)
                )
            elif failure := outcome.failure:
                reason = failure.status.value if failure.status in (Status.TIMEOUT, Status.BLOCKED) else "error"
                rows.append(AtlasFailure(run=run, probe_id=None, target=address, reason=reason, detail=failure.detail))

        try:
            await asyncio.gather(*(one(address) for address in addresses if address not in done))
        finally:  # Write only at the end, since writing would stall the loop that times the echoes.
            with store.writing():
                store.insert_packed(attempts)
                store.add(rows)
