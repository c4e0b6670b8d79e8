"""The rows of RIPE Atlas campaigns and results."""

from enum import StrEnum
from typing import Annotated as Doc

from zerortt.store.schema import Time, row_of


class Method(StrEnum):
    PING = "ping"
    CACHED_QUERY = "cached_query"
    QUERY = "query"


@row_of("resolver_rtts", sort_by="probe_id, rowid")
class ResolverRtt:
    """From Atlas probes to resolvers, one row per answered query or ping."""

    run: Doc[int, "The run's number."]
    probe_id: Doc[int, "Atlas's number of the probe."]
    resolver: Doc[str | None, "The address that it asked or pinged."]
    rtt_ms: Doc[float, "The response time, or the mean of the echoes."]
    method: Doc[Method, "`ping`; `cached_query`; or `query`, which may include the resolver's own look-ups."]
    same_as: Doc[bool | None, "Whether the resolver is in the probe's AS."] = None
    outward: Doc[str | None, "The address from which the resolver asks authoritative servers."] = None
    probe_address: Doc[str | None, "The probe's public address."] = None
    probe_asn: Doc[int | None, "Its AS; the first, if several announce it."] = None
    resolver_asn: Doc[int | None, "The resolver's, likewise."] = None
    rcode: Doc[str | None, "A query's response code."] = None
    ttl_s: Doc[int | None, "The TTL of its answer."] = None
    echoes: Doc[int | None, "How many a ping got, without duplicates."] = None
    measurement_id: Doc[int | None, "Atlas's number of the measurement."] = None
    time: Doc[Time | None, "When."] = None

    @property
    def resolved(self) -> bool:
        """Whether the resolver served this probe, and did not refuse or fail."""
        return self.rcode in (None, "NOERROR", "NXDOMAIN")


@row_of("server_rtts", sort_by="probe_id, resolver")
class ServerRtt:
    """The pings between your server and a probe, or else a resolver. One row for each that was answered."""

    run: Doc[int, "The run's number."]
    probe_id: Doc[int | None, "The probe that pinged the server."] = None
    resolver: Doc[str | None, "The outward address that the server pinged."] = None
    rtt_ms: Doc[float, "The mean of the echoes."]
    echoes: Doc[int | None, "How many."] = None
    measurement_id: Doc[int | None, "Atlas's number of the measurement."] = None
    time: Doc[Time | None, "When."] = None


@row_of("atlas_failures", sort_by="probe_id, rowid")
class AtlasFailure:
    """One row per query or ping that gave no time, and per probe that never reported."""

    run: Doc[int, "The run's number."]
    probe_id: Doc[int | None, "Null for a ping from your server."]
    target: Doc[str | None, "The address that was asked or pinged."]
    reason: Doc[str, "`timeout`, `error`, `missing`, `rejected`, `blocked`, `unsupported` or `malformed`."]
    detail: Doc[str | None, "The cause in the probe's or Atlas's words."] = None
    measurement_id: Doc[int | None, "Atlas's number of the measurement."] = None


@row_of("atlas_probes", ["run", "probe_id"], sort_by="probe_id")
class AtlasProbe:
    """The probes that a campaign selected."""

    run: Doc[int, "The run's number."]
    probe_id: Doc[int, "Atlas's number of the probe."]
    country: Doc[str | None, "Its country's code."]
    asn: Doc[int | None, "Its IPv4 AS according to Atlas."]
    ipv6: Doc[bool, "Whether it has IPv6."]


@row_of("atlas_measurements", ["run", "description"])
class AtlasMeasurement:
    """A campaign's journal, one row per measurement. It is written before and after each is created."""

    run: Doc[int, "The run's number."]
    description: Doc[str, "Unique, so that the measurement can be found at Atlas."]
    stage: Doc[str, "`whoami`, `resolver`, `server`, `prime` or `cached`."]
    target: Doc[str, "The name to ask for, or the address to ping."]
    probes: Doc[tuple[str, ...], "The probes' numbers."]
    credits: Doc[int, "What it costs if all of them report."]
    state: Doc[str, "`planned`, `sent` while it may or may not exist, `created`, `done` or `rejected`."] = "planned"
    measurement_id: Doc[int | None, "Atlas's number."] = None
    sent: Doc[Time | None, "When it was last asked for."] = None
    missing: Doc[int | None, "Probes that never reported."] = None
