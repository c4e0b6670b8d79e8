"""The catalogue of the report's figures and tables, under the questions that they answer."""

from functools import partial

from zerortt.analysis.artifacts import (
    adoption,
    churn,
    distances,
    dns,
    encrypteddns,
    formulas,
    groups,
    handshakes,
    hosttimes,
    lifetimes,
    linkability,
    loadtimes,
    observed,
    pagedelays,
    pages,
    pagetree,
    proposals,
    providers,
    tracking,
    transfers,
    trend,
    turbotls,
    visits,
)
from zerortt.analysis.artifacts.base import Artifact


def _source(command: str, *tables: str) -> partial[Artifact]:
    """Return the constructor for the artifacts that read these tables, which this command fills."""
    return partial(Artifact, tables=tables, command=f"zerortt {command}")


_SCANNED = ("tls13", "tfo", "tls12", "quic")
_tfo = _source("scan LIST --probes tfo", "tfo")
_tls12 = _source("scan LIST --probes tls12", "tls12")
_tls13 = _source("scan LIST --probes tls13", "tls13")
_quic = _source("scan LIST --probes quic", "quic")
_round_trips = _source("scan LIST", "round_trips")
_tls13_or_quic = _source("scan LIST", "tls13", "quic")
_secrecy = _source("scan LIST --probes secrecy", "secrecy")
_exposure = _source("run configs/exposure.toml", "keys", "lifetimes")
_hints = _source("scan LIST --probes tls", "tls12", "tls13")
_hints_or_lifetimes = _source("scan LIST --probes tls", "tls12", "tls13", "lifetimes")
_ttls = _source("scan LIST --probes dns", "dns")
_scopes = _source("scan LIST --probes dns --subnet CIDR", "dns")
_resolvers = _source("scan RESOLVERS --probes resolver", "resolver")
_timing = _source("scan HOST... --probes timing", "timing")
_providers = _source("scan LIST, then zerortt report --prefixes FILE", *_SCANNED)
_daily_scans = _source("run configs/daily-scan.toml", *_SCANNED)
_two_scans = _source("report --compare RUN RUN", *_SCANNED)
_lifetimes = _source("lifetime LIST", "lifetimes")
_rotation = _source("rotation LIST", "keys")
_sharing = _source("sharing LIST", "groups")
_churn = _source("churn --from-run RUN --where tfo.supported", "churn")
_browsers = _source("browsers", "browser_tests")
_pages = partial(Artifact, tables=("pages",), command=pages.COMMAND)
_page_groups = _source("crawl LIST, then zerortt sharing --within-pages", "pages")
_navigations = _source("crawl HOST... --timing", "navigations")
_httparchive = _source("import httparchive FILE", "https_share")
_visits = _source("import visits FILE", "traces")
_links = _source("import capture FILE", "links")
_configs = _source("import capture FILE", "server_configs")
_atlas = _source("atlas run CAMPAIGN.toml, or zerortt import atlas FILE", "resolver_rtts")
_atlas_server = _source("atlas run CAMPAIGN.toml, with a server in it", "resolver_rtts")
_handshakes = _source("testbed handshakes", "handshakes")
_fast_open = _source("testbed handshakes", "proposals", "handshakes")
_transfers = _source("testbed transfer", "transfers")
_lookups = _source("testbed dns", "lookups")
_page_times = _source("testbed browser, or zerortt testbed pageload", "page_times")
_proposals = _source("testbed proposals", "proposals")
_throughput = _source("testbed throughput", "throughputs")
_quicsocks = _source("simulate quicsocks", "proposals")

QUESTIONS: dict[str, tuple[Artifact, ...]] = {
    "Who offers a shortcut?": (
        _tfo("sy-tab-3.1", "TCP Fast Open by tier", adoption.tfo),
        _tls12("sy-fig-4.5", "TLS 1.2 session IDs and tickets", adoption.tls12),
        _tls13("sy-tab-5.7", "TLS 1.3, resumption and 0-RTT by tier", adoption.tls13),
        _quic("sy-tab-6.2", "Google QUIC and HTTP/3 by tier", adoption.quic),
        _quic("quic-shortcuts", "Retry, tokens and 0-RTT in QUIC by tier", adoption.quic_shortcuts),
        _providers("by-provider", "Shares by provider and by address", providers.shares),
    ),
    "What does a visit cost?": (
        _round_trips("visit-round-trips", "Round trips of a first visit and of a return", visits.round_trips),
        _round_trips("best-changes", "The change that would save most", visits.best_changes),
    ),
    "Who has hybrid key exchange and Encrypted Client Hello?": (
        _tls13_or_quic("hybrid-key-exchange", "Hybrid key exchange by tier", adoption.hybrid_key_exchange),
        _tls13_or_quic("ech", "Encrypted Client Hello by tier", adoption.ech),
        _daily_scans("protections-over-time", "Hybrid key exchange and ECH over time", trend.protections_over_time),
    ),
    "How has adoption changed?": (
        _daily_scans("adoption-over-time", "Adoption over time", trend.over_time),
        _two_scans("comparison", "Two runs on their common hosts", trend.two_runs),
        _httparchive("sy-fig-5.7", "HTTPS share of requests", trend.https_share),
    ),
    "How long does a shortcut last?": (
        _hints_or_lifetimes("sy-fig-4.6", "Ticket lifetimes up to an hour", lifetimes.short_hints),
        _hints("sy-fig-4.7", "Ticket lifetime hints, long range", lifetimes.long_hints),
        _lifetimes("sy-fig-4.8", "Measured lifetime of session IDs", lifetimes.session_ids),
        _lifetimes("lifetimes", "Measured lifetime by mechanism", lifetimes.by_mechanism),
        _lifetimes("hint-vs-lifetime", "Hint against measured lifetime", lifetimes.against_hints),
        _rotation("sy-fig-4.10", "Time that one ticket key stays in use", lifetimes.key_use),
    ),
    "Who else honours it?": (_sharing("sy-fig-4.9", "Size of the groups that share state", groups.group_sizes),),
    "What does it expose, and for how long?": (
        _secrecy("secrecy", "Replays, forward secrecy and post-quantum resumption by tier", adoption.secrecy),
        _exposure("exposure", "Time for which a stolen secret opens traffic", visits.exposure),
    ),
    "How long does it let a site follow a user?": (
        _visits("sy-fig-4.11", "Longest tracking period", tracking.longest_periods),
        _visits("sy-fig-4.12", "Permanently trackable users", tracking.permanent),
        _visits("sy-fig-4.13", "Revisits that resume", tracking.revisits_resumed),
        _visits("tracking-trade-off", "Speed against tracking", tracking.trade_off),
    ),
    "Which visits does a browser let a server link?": (
        _browsers("sy-tab-3.2", "What TFO cookies link", linkability.tfo_cookies),
        _browsers("sy-tab-4.2", "What TLS sessions link", linkability.tls_sessions),
        _browsers("sy-tab-6.1", "What QUIC tokens link", linkability.quic_tokens),
    ),
    "What can an observer on the path link?": (
        _links("capture-links", "Chains of linked connections", observed.linked_chains),
        _configs("sy-text-sttl", "Google QUIC's server configs", observed.server_configs),
    ),
    "Does a returning client meet the same address?": (
        _churn("sy-fig-3.2", "Distinct addresses per host", churn.addresses),
        _churn("sy-fig-3.3", "Connections that meet a new address", churn.misses),
        _churn("sy-tab-3.6", "Round trips saved by TFO and TCP FOP", churn.savings),
    ),
    "How many handshakes does a page take?": (
        _pages("sy-fig-5.1", "A domain tree", pagetree.domain_tree),
        _pages("sy-fig-5.2", "Full handshakes per site", pages.handshakes),
        _pages("sy-fig-5.3", "Depth of sites", pages.depths),
        _pages("turbotls-fig-12", "Depth up to the load event", pages.depths_at_onload),
        _pages("sy-eq-5.1", "Bounds on what 0-RTT saves a page", pagedelays.zero_rtt_bounds),
        _pages("sy-text-dns-per-page", "DNS lookups for a page", pagedelays.lookups_per_page),
    ),
    "What would resumption across hosts save?": (
        _page_groups("sy-tab-5.3", "Mean size of trust groups", pages.mean_group_sizes),
        _page_groups("sy-fig-5.4", "Size of the root's trust group", pages.root_groups),
        _page_groups("sy-tab-5.4", "Mean full handshakes by kind of resumption", pages.mean_handshakes),
        _page_groups("sy-fig-5.5", "Full handshakes with cross-host resumption", pages.cross_host_handshakes),
        _page_groups("sy-tab-5.5", "Mean depth by kind of resumption", pages.mean_depths),
        _page_groups("sy-fig-5.6", "Depth with cross-host resumption", pages.cross_host_depths),
        _pages("sy-tab-5.6", "Full handshakes for two sites in turn", pages.two_sites),
        _page_groups("sy-text-savings", "What cross-host resumption saves", pages.savings),
    ),
    "What would QUIC save with fewer Retries?": (
        _page_groups("sy-fig-7.3", "Retries per site with shared address validation", pages.retries),
        _page_groups("sy-fig-7.4", "Retries in a row with shared address validation", pages.retries_in_a_row),
        _pages("sy-fig-8.3", "Delay with out-of-band tokens", formulas.measured_tokens, formulas.published_tokens),
    ),
    "What does the DNS in front of it cost and reveal?": (
        _atlas("sy-fig-2.4", "From clients to their resolvers", distances.to_resolvers),
        _ttls("sy-fig-2.5", "TTLs of address records", dns.record_ttls),
        _scopes("sy-text-ecs", "ECS scopes", dns.ecs_scopes),
        _resolvers("resolver-shortcuts", "Shortcuts by resolver and transport", dns.resolver_shortcuts),
    ),
    "What does each shortcut save on a link?": (
        _handshakes("round-trips", "Round trips to the first byte", handshakes.round_trips),
        _fast_open("sy-tab-3.5", "Connecting with and without Fast Open", handshakes.fast_open_times),
        _handshakes("sy-tab-5.1", "Connecting with and without resumption", handshakes.resumption_times),
        _handshakes("sy-text-1rtt-gain", "What resumption saves without early data", handshakes.resumption_gain),
        _handshakes("sy-tab-5.2", "CPU time with and without resumption", handshakes.cpu_times),
        _handshakes("gaminara-fig-4.13", "Handshake time by protocol and key exchange", handshakes.key_exchanges),
    ),
    "How long does a download take?": (
        _transfers("transfers", "Every transfer", transfers.every_transfer),
        *transfers.GAMINARA_FIGURES,
    ),
    "What does encrypted DNS cost?": (
        _lookups("sengupta-handshake", "QUIC's time to the request", encrypteddns.requests),
        _lookups("sengupta-handshake-rtt", "QUIC's time to the request on fibre and 4G", encrypteddns.requests_by_link),
        _lookups("sengupta-dns", "Name lookups by transport", encrypteddns.lookups),
        _lookups("sengupta-dns-rtt", "Name lookups on fibre and 4G", encrypteddns.lookups_by_link),
        _lookups("sengupta-dns-overheads", "Single round trips of a lookup", encrypteddns.single_round_trips),
        _page_times("sengupta-plt-grid", "Added load time by page and link", loadtimes.load_medians),
        _page_times("sengupta-plt-dist", "Distribution of added load time", loadtimes.load_distributions),
        _page_times("sengupta-plt", "Added load time overall", loadtimes.load_overall),
    ),
    "How fast do real hosts answer over each protocol?": (
        _timing("gaminara-fig-4.7", "Time to connect", hosttimes.scanner_connect),
        _timing("gaminara-fig-4.8", "Time to the first byte", hosttimes.scanner_first_byte),
        _navigations("gaminara-tab-4.1", "Sizes of the documents", hosttimes.document_sizes),
        _navigations("gaminara-fig-4.2", "One Navigation Timing record", hosttimes.navigation_record),
        _navigations("gaminara-fig-4.3", "A browser's time to the last byte", hosttimes.browser_last_byte),
        _navigations("gaminara-fig-4.4", "A browser's time to the first byte", hosttimes.browser_first_byte),
    ),
    "What would a proxy at the resolver save?": (
        _quicsocks("sy-tab-9.1", "Connection setup with QuicSocks", model=formulas.quicsocks, tables=()),
        _quicsocks("sy-tab-9.2", "QuicSocks on a mobile network", formulas.measured_example, formulas.example),
        _atlas_server("sy-fig-9.6", "Between client, resolver and server", distances.legs),
        _atlas_server("sy-fig-9.7", "Connection setup with and without QuicSocks", distances.setups),
        _proposals("sy-text-quicsocks", "What the proxy itself costs", proposals.proxy_overhead),
    ),
    "What do the proposed protocols save, and give away?": (
        _proposals("proposals", "Savings predicted and measured", proposals.time_saved),
        _proposals("sy-tab-3.4", "What TFO and TCP FOP let others link", proposals.privacy),
        _fast_open("turbotls-tab-1", "Round trips until the client can send", turbotls.counted_round_trips),
        _proposals("turbotls-tab-2", "Time to connect with TurboTLS", turbotls.connect_times),
        _throughput("turbotls-tab-2-throughput", "Handshakes a second with TurboTLS", turbotls.throughput),
        _proposals("turbotls-fig-9", "TurboTLS and QUIC against TLS 1.3", turbotls.connect_shares),
    ),
}
ARTIFACTS = {artifact.id: artifact for found in QUESTIONS.values() for artifact in found}
