"""What this machine can measure, and whether its network would falsify the results."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated as Doc

from zerortt.engine import disk
from zerortt.engine.context import Context, build_context, concurrency_for_rate
from zerortt.engine.estimate import estimate_for, shortfall
from zerortt.engine.executor import Executor
from zerortt.engine.step import Sink, Step, each_of
from zerortt.engine.targets import targets_of
from zerortt.engine.visit import Visit
from zerortt.engine.workers import Workers
from zerortt.errors import InputError
from zerortt.ingest.selection import Selection
from zerortt.mechanisms.base import Outcome
from zerortt.mechanisms.quic import offered_versions
from zerortt.mechanisms.tfo import Tfo
from zerortt.mechanisms.tls13 import PSK
from zerortt.model import Failure, Status
from zerortt.net import limits
from zerortt.net.dialer import Dialer
from zerortt.net.kernelsyn import kernel_problem
from zerortt.net.loop import run_blocking
from zerortt.net.rawsyn import raw_problem
from zerortt.options.base import DoctorOptions
from zerortt.options.studies import ScanOptions
from zerortt.plugins import BUILT_IN_PROBES
from zerortt.scanners.probes.handshake import handshake_columns
from zerortt.scanners.probes.tfo import tfo as tfo_probe
from zerortt.scanners.scan import Scan
from zerortt.units import counted, format_duration, format_size

OK, WARNING, PROBLEM, UNKNOWN = "ok", "warning", "problem", "unknown"

_RESULTS = {True: OK, False: PROBLEM, None: UNKNOWN}  # by verdict
_MAX_HOSTS = 50
_TIME_WAIT_S = 60  # how long Linux holds a closed connection's port
_CONNTRACK_S = 120  # and its conntrack entry


@dataclass(frozen=True, slots=True)
class Check:
    check: Doc[str, "What was looked at."]
    result: Doc[str, "`ok`, `warning`, `problem` or `unknown`."]
    detail: Doc[str, "The evidence, or the remedy."]


def examine(hosts: Sequence[str], options: DoctorOptions, db: Path) -> list[Check]:
    context = build_context(options)
    rates = {name: getattr(options, name) for name in ("rate", "per_address", "dns_rate")}
    scan = Scan(ScanOptions.of({**rates, "rounds": options.rounds}))
    return [
        *_probes(context),
        _descriptors(context),
        _ports(context, scan),
        _conntrack(options.rate),
        *_planned_scan(scan, options.targets, db),
        *_network(context, hosts, options.port),
    ]


def _probes(context: Context) -> Iterator[Check]:
    raw, kernel = raw_problem(), kernel_problem()
    if isinstance(tfo := context.mechanisms["tfo"].at_once, Failure):
        yield Check("probe tfo", PROBLEM, tfo.detail)
    else:
        assert isinstance(tfo, Tfo)
        caveat = raw if tfo.method == "kernel" else kernel
        yield Check("probe tfo", OK, f"method {tfo.method}" + (f"; {caveat}" if caveat else ""))
    for name in BUILT_IN_PROBES:
        if name != "tfo":
            yield Check(f"probe {name}", OK, "needs no privilege")


def _descriptors(context: Context) -> Check:
    wanted = concurrency_for_rate(context.options.rate)
    detail = f"{limits.free_descriptors():,} free, for {context.concurrency:,} targets at once"
    if context.concurrency < wanted:
        return Check("descriptors", WARNING, f"{detail}; the rate could use {wanted:,}: raise ulimit -n")
    return Check("descriptors", OK, detail)


def _ports(context: Context, scan: Scan) -> Check:
    """Judge the local ports. One in TIME_WAIT is barred only towards the same address, so that address's rate counts.

    Open connections count too, as a raw SYN or a UDP socket has its port to itself.
    """
    options, free = context.options, limits.local_ports()
    if free is None:
        return Check("ports", UNKNOWN, "this system does not say")
    remedy = "lower the rates or widen net.ipv4.ip_local_port_range"
    if not (to_one_address := min(filter(None, (options.per_address, options.rate)), default=0)):
        return Check("ports", WARNING, f"{free:,} in all, which unlimited rates may use up: {remedy}")
    cost, tfo = scan.cost(1), context.mechanisms["tfo"].at_once
    by_kernel = (
        tfo_probe.cost(scan.options).usual * scan.rounds if isinstance(tfo, Tfo) and tfo.method == "kernel" else 0
    )
    per_s = options.rate * (cost.ports + by_kernel) / cost.usual
    need = math.ceil(to_one_address * _TIME_WAIT_S) + context.concurrency
    detail = f"{free:,} in all, of which {need:,} are needed, since Linux reuses a port towards other addresses"
    if per_s:
        detail += (
            f"; a default scan leaves {per_s:,.0f} a second in TIME_WAIT, here or at the servers, and so"
            f" {per_s * _TIME_WAIT_S:,.0f} at once, for which a NAT must have room"
        )
    return Check("ports", OK, detail) if need <= free else Check("ports", WARNING, f"{detail}: {remedy}")


def _conntrack(rate: float) -> Check:
    if (free := limits.free_conntrack_entries()) is None:
        return Check("conntrack", UNKNOWN, "not tracked on this machine")
    detail = f"{free:,} free, enough for {free // _CONNTRACK_S:,} connections a second"
    if not rate or rate * _CONNTRACK_S > free:
        return Check("conntrack", WARNING, f"{detail}: lower the rate or raise nf_conntrack_max")
    return Check("conntrack", OK, detail)


def _planned_scan(scan: Scan, targets: int, db: Path) -> Iterator[Check]:
    """Judge the time and the disk for a default scan, by the figures of `--dry-run`."""
    found = estimate_for(scan, db, targets, {})
    plan = f"a default scan of {counted(targets, 'host')}" + f" on each of {scan.rounds:,} days" * (scan.rounds > 1)
    detail = f"{plan} takes about {found.connections:,} connections and {format_size(found.traffic_bytes)} of traffic"
    detail += f", in {format_duration(found.duration_s)} or more" * bool(found.duration_s)
    too_slow = shortfall(scan, found.duration_s)
    yield Check("time", WARNING, f"{detail}; {too_slow}") if too_slow else Check("time", OK, detail)
    if short := disk.shortage(db, found.disk_bytes, plan):
        yield Check("disk", PROBLEM if short.is_clear else WARNING, short.message)
    elif found.room_bytes is None:
        yield Check("disk", UNKNOWN, f"{plan} needs about {format_size(found.disk_bytes)}; the disk does not say")
    else:
        room = f"{db.absolute()} has room for {format_size(found.room_bytes)}"
        yield Check("disk", OK, f"{plan} needs about {format_size(found.disk_bytes)} of disk, and {room}")


@dataclass(frozen=True, slots=True)
class _Finding:
    """What one host shows about one check of the network."""

    check: str
    result: str
    evidence: str


_SYMPTOMS = {
    "network tfo": "this network strips or drops TFO",
    "network udp": "this network blocks UDP",
    "network tls": "this network intercepts TLS",
}


@dataclass(frozen=True, slots=True)
class _KnownGood:
    """The work at a host that is known to be good, so that a failure there is our network's."""

    findings: list[tuple[str, _Finding]]

    async def run(self, visit: Visit) -> None:
        def keep(finding: _Finding) -> None:
            self.findings.append((visit.place.host, finding))

        if visit.failure:
            for check in _SYMPTOMS:
                keep(_Finding(check, UNKNOWN, visit.failure.detail))
            return
        tfo = await tfo_probe(visit, ScanOptions(tries=2))
        failed_with_option = tfo.option_dropped or (tfo.supported and tfo.status == Status.TIMEOUT)
        evidence = "SYN data accepted" if tfo.data_accepted else "SYN data refused" if tfo.supported else "no cookie"
        keep(
            _Finding(
                "network tfo", PROBLEM if failed_with_option else _RESULTS[tfo.data_accepted], tfo.detail or evidence
            )
        )

        tls = await visit.obtain(PSK)
        columns = handshake_columns(visit, tls.facts)
        evidence = (
            tls.failure.detail if tls.failure else tls.note or columns.get("certificate_error") or "valid certificate"
        )
        keep(_Finding("network tls", _RESULTS[columns.get("certificate_valid")], evidence))

        udp = await visit.call("quic", "query", lambda dialer: _ask_quic(dialer, visit))
        silent = udp.failure is not None and udp.failure.status in (
            Status.TIMEOUT,
            Status.UNREACHABLE,
            Status.REFUSED,
        )
        # Silence on UDP tells of the network only if TCP gets through.
        result = OK if not udp.failure else PROBLEM if silent and tls.supported is not None else UNKNOWN
        keep(_Finding("network udp", result, udp.failure.detail if udp.failure else "QUIC answers"))


async def _ask_quic(dialer: Dialer, visit: Visit) -> Outcome[None]:
    await offered_versions(dialer, visit.endpoint)
    return Outcome(supported=True)


def _network(context: Context, hosts: Sequence[str], port: int) -> Iterator[Check]:
    if not hosts:
        yield from (Check(check, UNKNOWN, "name known-good hosts to test it") for check in _SYMPTOMS)
        return
    findings: list[tuple[str, _Finding]] = []
    with Selection(hosts, port) as selection:
        if len(selection) > _MAX_HOSTS:
            raise InputError(f"doctor takes at most {_MAX_HOSTS} known-good hosts; use zerortt scan for a list")
        steps = [Step(0, target, _KnownGood(findings), retries=False) for target in targets_of(selection, "4")]
    run_blocking(lambda: Executor(context, Workers(context, lambda _: None)).run(each_of(steps), Sink()))
    for check, symptom in _SYMPTOMS.items():
        seen = [(host, finding) for host, finding in findings if finding.check == check]
        host, best = max(seen, key=lambda pair: (UNKNOWN, PROBLEM, OK).index(pair[1].result))
        evidence = f"{host}: {best.evidence}"
        if best.result == PROBLEM:
            yield Check(check, PROBLEM, f"if the hosts are as good as you say, {symptom} ({evidence})")
        else:
            yield Check(check, best.result, evidence)
