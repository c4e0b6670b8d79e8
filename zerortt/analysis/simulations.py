"""The simulations as users call them: each takes explicit parameters, the published inputs, or a stored run.

Every result has an `origin` column that says which.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from os import PathLike
from typing import Literal

import pandas as pd

from zerortt.analysis import inputs
from zerortt.analysis.artifacts.churn import failure_rates
from zerortt.analysis.inputs import Means
from zerortt.analysis.models import pageloads, roundtrips, tracking
from zerortt.analysis.origin import describe_origin
from zerortt.analysis.pageset import PageSet, host_rows, page_set
from zerortt.analysis.results import FrameReader, NoData, resolve_db
from zerortt.errors import InputError
from zerortt.store.reader import DEFAULT_DB, StoreReader
from zerortt.store.tables import Run
from zerortt.units import parse_duration

File = str | PathLike[str]
Choice = int | str | None

_log = logging.getLogger(__name__)
_GIVEN, _PUBLISHED = "Given parameters.", "Published inputs (Sy 2019)."
_NO_PAGES = "run zerortt crawl LIST or zerortt import pages FILE, or give --hosts and the other means, or --published"


def simulate_tfo(
    db: File = DEFAULT_DB,
    *,
    run: Choice = None,
    failure_rate: float | str | Iterable[float | str] | None = None,
    secondary_hosts: int = 19,
    rtt: float = 60,
    published: bool = False,
) -> pd.DataFrame:
    """Round trips that TFO and TCP FOP save on each revisit. `rtt` is in ms, and rates are like 0.393 or "39.3%".

    Without `failure_rate`, one for each revisit, the rates are those of a `churn` run.
    """
    _check(secondary_hosts=secondary_hosts, rtt=rtt)
    _one_source(run, published, failure_rate is not None)
    if failure_rate is not None:
        given = [failure_rate] if isinstance(failure_rate, str | float | int) else failure_rate
        rates, source = [_rate(word) for item in given for word in str(item).split(",")], _GIVEN
    elif published:
        rates, source = inputs.published_failure_rates(), _PUBLISHED
    else:
        with _stored(db, run, "churn", "run zerortt churn, or give --failure-rate or --published") as (reader, found):
            rates, source = list(failure_rates(reader, found)[0]["share_pct"] / 100), describe_origin(reader, found)
    return roundtrips.tfo_savings(rates, secondary_hosts, rtt).assign(origin=source)


def simulate_tracking(
    db: File = DEFAULT_DB,
    *,
    run: Choice = None,
    lifetime: float | str | Iterable[float | str] | None = None,
    prolongation: bool | None = None,
) -> pd.DataFrame:
    """Return each user's longest tracking period for a `lifetime` such as "24h", by default with prolongation.

    Several lifetimes may be given. Without any, it summarises all users at fifty lifetimes, by default both with and
    without prolongation.
    """
    given = [lifetime] if isinstance(lifetime, str | float | int) else lifetime or ()
    lifetimes_s = [parse_duration(word) for item in given for word in str(item).split(",")]
    if max(lifetimes_s, default=0) > tracking.MAX_LIFETIME_S:
        raise InputError("--lifetime is longer than a century: give a shorter one")
    modes = (prolongation,) if prolongation is not None else (True,) if lifetimes_s else (True, False)
    with _stored(db, run, "traces", "run zerortt import visits FILE, or with --synthetic") as (reader, found):
        users = inputs.tracked(reader, found, lifetimes_s or inputs.sweep_lifetimes_s(found), modes)
        return (users if lifetimes_s else tracking.summary(users)).assign(origin=describe_origin(reader, found))


def simulate_pages(
    db: File = DEFAULT_DB,
    *,
    run: Choice = None,
    by: Literal["policy", "site", "host"] = "policy",
    hosts: float | None = None,
    groups: float | None = None,
    depth: float | None = None,
    group_depth: float | None = None,
    rtt: float = 0,
    zero_rtt: bool = False,
    full_ms: float | None = None,
    resumed_ms: float | None = None,
    cpu_full_ms: float | None = None,
    cpu_resumed_ms: float | None = None,
    published: bool = False,
) -> pd.DataFrame:
    """Full handshakes, CPU time and delay with no, same-host and cross-host resumption, for one site and for two.

    Costs default to the study's at that `rtt`, in ms. A given time gets three round trips added, or two for `zero_rtt`.
    `by` gives each site's figures, or each host's trust groups, instead.
    """
    given = {"full_ms": full_ms, "resumed_ms": resumed_ms, "cpu_full_ms": cpu_full_ms, "cpu_resumed_ms": cpu_resumed_ms}
    _check(rtt=rtt, **given)
    waits_ms = {"full_ms": 3 * rtt, "resumed_ms": (3 - zero_rtt) * rtt}
    own = {name: value + waits_ms.get(name, 0) for name, value in given.items() if value is not None}
    costs = replace(inputs.published_costs(zero_rtt=zero_rtt, rtt_ms=rtt), **own)
    means, pages, source = _means(db, run, published, hosts, groups, depth, group_depth)
    if by != "policy":
        if by not in ("site", "host") or not pages:
            raise InputError("--by takes policy, or for stored page loads site or host")
        frame = pages.figures if by == "site" else pd.concat(map(host_rows, pages.sites), ignore_index=True)
        return frame.assign(origin=source)
    chains = [means.depth, means.depth, means.group_depth]
    frames = [pageloads.savings([means.hosts, means.hosts, means.groups], chains, costs).assign(sites=1)]
    if pages and len(pairs := inputs.pairs_of(pages)):
        full = list(pairs[list(pageloads.POLICIES)].mean())
        frames.append(pageloads.savings(full, [math.nan] * 3, costs).assign(sites=2))
    frame = pd.concat(frames, ignore_index=True)
    borrowed = " Costs that were not given are Sy's." * (None in given.values() and not published)
    return frame[["sites", *frame.columns[:-1]]].assign(origin=source + borrowed)


def simulate_tokens(
    db: File = DEFAULT_DB,
    *,
    run: Choice = None,
    hosts: float | None = None,
    groups: float | None = None,
    depth: float | None = None,
    group_depth: float | None = None,
    rtt: float = 90,
    processing_ms: float = 40,
    published: bool = False,
) -> pd.DataFrame:
    """Retries and delay of a page load with default, shared and out-of-band address validation. `rtt` is in ms."""
    _check(rtt=rtt, processing_ms=processing_ms)
    means, pages, source = _means(db, run, published, hosts, groups, depth, group_depth)
    frame = roundtrips.token_savings(**asdict(means), rtt_ms=rtt, processing_ms=processing_ms)
    if pages:  # Only shared validation needs trust groups, so the other rows are over all sites.
        every = pages.figures[["hosts", "depth"]].astype(float).mean()
        depth = every["depth"] if inputs.is_representative(pages, "depth") else math.nan
        plain = roundtrips.token_savings(every["hosts"], math.nan, depth, math.nan, rtt, processing_ms)
        frame = plain.where(plain["validation"] != "shared", frame, axis="index")
    return frame.assign(origin=source)


def simulate_quicsocks(
    db: File = DEFAULT_DB,
    *,
    run: Choice = None,
    rtt_dns: float | None = None,
    rtt_server: float | None = None,
    rtt_direct: float | None = None,
    published: bool = False,
) -> pd.DataFrame:
    """Return the time to set up a connection with and without QuicSocks.

    The times, in ms, are from the client to its resolver, from there to the server, and from the client to the server.
    Without them, the result is the median over an Atlas campaign's probes.
    """
    rtts = [rtt for rtt in (rtt_dns, rtt_server, rtt_direct) if rtt is not None]
    _check(rtt_dns=rtt_dns, rtt_server=rtt_server, rtt_direct=rtt_direct)
    _one_source(run, published, bool(rtts))
    if published:
        return roundtrips.quicsocks_savings(*map(float, inputs.PUBLISHED_RTTS_MS)).assign(origin=_PUBLISHED)
    if len(rtts) == 3:
        return roundtrips.quicsocks_savings(*rtts).assign(origin=_GIVEN)
    remedy = "give all of --rtt-dns, --rtt-server and --rtt-direct, or --published"
    if rtts:
        raise InputError(remedy)
    with _stored(db, run, "server_rtts", f"run zerortt atlas run, or {remedy}") as (reader, found):
        probes, words = inputs.three_rtts(reader, found)
        each = pd.concat(roundtrips.quicsocks_savings(*times) for _, *times in probes.itertuples(index=False))
        source = f"{describe_origin(reader, found)} Medians: {words}"
        return each.groupby("retry").median().reset_index().assign(origin=source)


def _means(db: File, run: Choice, published: bool, *given: float | None) -> tuple[Means, PageSet | None, str]:
    explicit = any(value is not None for value in given)
    _one_source(run, published, explicit)
    if published:
        return inputs.published_means(), None, _PUBLISHED
    if explicit:
        means = Means(*(math.nan if value is None else value for value in given))
        nested = (
            (means.groups, means.hosts),
            (means.group_depth, means.depth),
            (means.depth, means.hosts),
            (means.group_depth, means.groups),
        )
        if any(v is not None and not 1 <= v < math.inf for v in given) or any(part > whole for part, whole in nested):
            raise InputError(
                "each mean is at least 1, and --hosts bounds --groups and --depth, which bound --group-depth"
            )
        return means, None, _GIVEN
    with _stored(db, run, "pages", _NO_PAGES) as (reader, found):
        pages = page_set(reader, found)
        if not inputs.is_representative(pages, "groups"):
            _log.warning("the pages name no certificates, so groups are null: run zerortt sharing --within-pages")
        if not inputs.is_representative(pages, "depth"):
            _log.warning("too many depths are open, so delays are null: give --hosts and --depth for an estimate")
        known = pages.figures.count()
        basis = f"Of {len(pages.sites):,} sites, {known['depth']:,} have a depth and {known['groups']:,} trust groups."
        source = f"{describe_origin(reader, found, *pages.evidence)} {basis} {inputs.depth_bound_note(pages)}"
        return inputs.means_of(pages), pages, source.rstrip()


@contextmanager
def _stored(db: File, run: Choice, table: str, remedy: str) -> Iterator[tuple[FrameReader, Run]]:
    db, run = resolve_db(db, run)
    if not db.exists():
        raise InputError(f"there is no database at {db}: {remedy}")
    with StoreReader(db) as store:
        if not (found := store.choose_run(table, run)):
            raise InputError(f"{db if run is None else f'run {run}'} has no {table}: {remedy}")
        try:
            yield FrameReader(store, found.run), found
        except NoData as reason:
            raise InputError(f"run {found.run} gives nothing to simulate: {reason}") from None


def _one_source(run: Choice, published: bool, explicit: bool) -> None:
    if (run is not None) + published + explicit > 1:
        raise InputError("take the input from one place: --run, --published or explicit values")


def _check(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 <= value <= 10**9:
            raise InputError(f"--{name.replace('_', '-')} {value}: give a number from 0 to 1,000,000,000")


def _rate(text: str) -> float:
    try:
        rate = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        rate = math.nan
    if not 0 <= rate <= 1:
        raise InputError(f"--failure-rate {text!r}: give a share like 0.393 or 39.3%")
    return rate
