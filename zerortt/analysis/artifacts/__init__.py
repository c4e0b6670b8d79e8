"""The report's figures and tables, under the questions that they answer."""

from zerortt.analysis.artifacts import (
    adoption,
    churn,
    comparison,
    distances,
    dns,
    groups,
    hints,
    https,
    keys,
    lifetimes,
    pagecounts,
    pagemeans,
    pagetree,
    proposals,
    providers,
    quic,
    resolvers,
    resumption,
    tfosavings,
    tracking,
    trend,
)
from zerortt.analysis.artifacts.base import Artifact

QUESTIONS: dict[str, tuple[Artifact, ...]] = {
    "Who offers a shortcut?": (
        adoption.TFO,
        resumption.KINDS,
        adoption.TLS13,
        quic.VERSIONS,
        quic.SHORTCUTS,
        providers.SHARES,
    ),
    "How has that changed?": (trend.ADOPTION, comparison.CHANGES, https.SHARE),
    "How long does it last?": (hints.SHORT, hints.LONG, lifetimes.IDS, lifetimes.ALL, lifetimes.HINTS, keys.USE),
    "Who else honours it?": (groups.SIZES,),
    "How long does it let a site follow a user?": (
        tracking.PERIODS,
        tracking.PERMANENT,
        tracking.REVISITS,
        tracking.TRADE_OFF,
    ),
    "Does a returning client meet the same address?": (churn.ADDRESSES, churn.MISSES, tfosavings.SAVINGS),
    "How many handshakes does a page take?": (
        pagetree.TREE,
        pagecounts.HANDSHAKES,
        pagecounts.DEPTH,
        pagecounts.DEPTH_AT_ONLOAD,
    ),
    "What would resumption across hosts save?": (
        pagemeans.GROUP_SIZES,
        pagecounts.ROOT_GROUP,
        pagemeans.HANDSHAKES,
        pagecounts.FEWER_HANDSHAKES,
        pagemeans.DEPTHS,
        pagecounts.LESS_DEPTH,
        pagemeans.TWO_SITES,
        pagemeans.SAVINGS,
    ),
    "What would QUIC save with fewer Retries?": (pagecounts.RETRIES, pagecounts.RETRIES_IN_A_ROW, proposals.TOKENS),
    "What does the DNS in front of it cost and reveal?": (
        distances.RESOLVERS,
        dns.TTLS,
        dns.SCOPES,
        resolvers.SHORTCUTS,
    ),
    "What would a proxy at the resolver save?": (
        proposals.FORMULAS,
        proposals.EXAMPLE,
        distances.LEGS,
        distances.SETUPS,
    ),
}
ARTIFACTS = {artifact.id: artifact for found in QUESTIONS.values() for artifact in found}
