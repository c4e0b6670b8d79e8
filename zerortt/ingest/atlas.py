"""Importing RIPE Atlas results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from zerortt.errors import InputError
from zerortt.ingest.runs import Files, Importer
from zerortt.readers.atlas import Reply, is_private, read_replies
from zerortt.readers.names import BadValue, parse_address, parse_name
from zerortt.readers.prefixes import Prefixes
from zerortt.store.atlastables import AtlasFailure, Method, ResolverRtt, ServerRtt
from zerortt.store.schema import Time
from zerortt.store.tables import Run

TABLES = ("resolver_rtts", "server_rtts", "atlas_failures")

_series = attrgetter("measurement_id", "probe_id", "target", "question")

Row = ResolverRtt | ServerRtt | AtlasFailure


@dataclass(frozen=True, slots=True)
class AtlasImportOptions:
    """What results do not say: the ASes of addresses, the names that reveal a resolver, and the user's server."""

    prefixes: Prefixes | None
    whoami: tuple[str, ...]
    server: str | None

    @classmethod
    def of(cls, prefixes: Sequence[Path], whoami: Iterable[str], server: str | None) -> "AtlasImportOptions":
        try:
            names, address = tuple(map(parse_name, whoami)), parse_address(server) if server else None
        except BadValue as reason:
            raise InputError(f"--whoami takes a name and --server an address, but one is {reason}") from None
        return cls(Prefixes(list(prefixes)) if prefixes else None, names, address)


def row_of(reply: Reply, run: int, *, to_server: bool, full_ttl_s: int | None) -> Row:
    """`full_ttl_s` is the longest TTL with which this resolver has answered the probe's question."""
    probe, measurement, time = reply.probe_id, reply.measurement_id, None if reply.time is None else Time(reply.time)
    if reply.rtt_ms is None or probe is None:
        why = reply.reason or "malformed"
        return AtlasFailure(
            run=run, probe_id=probe, target=reply.target, reason=why, detail=reply.detail, measurement_id=measurement
        )
    if to_server:
        return ServerRtt(
            run=run, probe_id=probe, rtt_ms=reply.rtt_ms, echoes=reply.echoes, measurement_id=measurement, time=time
        )
    return ResolverRtt(
        run=run,
        probe_id=probe,
        resolver=reply.target,
        rtt_ms=reply.rtt_ms,
        method=Method.PING if reply.is_ping else Method.CACHED_QUERY if reply.met_cache(full_ttl_s) else Method.QUERY,
        outward=reply.outward,
        probe_address=reply.probe_address,
        rcode=reply.rcode,
        ttl_s=reply.ttl_s,
        echoes=reply.echoes,
        measurement_id=measurement,
        time=time,
    )


def classified(row: ResolverRtt, prefixes: Prefixes, probe_asn: int | None = None) -> ResolverRtt:
    """Add the ASes of the probe and the resolver to a row.

    The resolver's is that of the address timed, or if that is private of its outward address. `probe_asn` is used if
    the probe's address gives none.
    """
    address = row.resolver if row.resolver and not is_private(row.resolver) else row.outward
    theirs = prefixes.origins(address) if address else ()
    ours = (prefixes.origins(row.probe_address) if row.probe_address else ()) or ((probe_asn,) if probe_asn else ())
    same_as = not set(ours).isdisjoint(theirs) if ours and theirs else None
    return replace(row, same_as=same_as, probe_asn=next(iter(ours), None), resolver_asn=next(iter(theirs), None))


def import_atlas(files: Files, db: Path, options: AtlasImportOptions, name: str | None = None) -> Run:
    importer = Importer(name)
    found = importer.read(files, lambda text: read_replies(text, options.whoami), leave_out_bad=True)
    return store_replies([reply for replies in found for reply in replies], importer, db, options)


def store_replies(
    replies: Sequence[Reply], importer: Importer, db: Path, options: AtlasImportOptions, *, lab: bool = False
) -> Run:
    """Store the replies as a run. A resolver's outward address, once seen, applies to its probe's other replies."""
    outward = {(reply.probe_id, reply.target): reply.outward for reply in replies if reply.outward}
    longest_ttl_s = {_series(reply): reply.ttl_s for reply in sorted(replies, key=lambda reply: reply.ttl_s or 0)}

    def row(reply: Reply, run: int) -> Row:
        reply = replace(reply, outward=reply.outward or outward.get((reply.probe_id, reply.target)))
        to_server = reply.is_ping and reply.target is not None and reply.target == options.server
        made = row_of(reply, run, to_server=to_server, full_ttl_s=longest_ttl_s[_series(reply)])
        return classified(made, options.prefixes) if options.prefixes and isinstance(made, ResolverRtt) else made

    return importer.store(
        db,
        "atlas",
        TABLES,
        lambda run: (row(reply, run) for reply in replies),
        count=len({reply.probe_id for reply in replies} - {None}),
        times=[reply.time for reply in replies if reply.time],
        options={
            "prefixes": options.prefixes and options.prefixes.label,
            "whoami": options.whoami,
            "server": options.server,
        },
        lab=lab,
    )
