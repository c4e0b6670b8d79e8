"""The report's figures and tables, under the questions that they answer."""

from zerortt.analysis.artifacts import (
    adoption,
    churn,
    dns,
    groups,
    hints,
    keys,
    lifetimes,
    quic,
    resolvers,
    resumption,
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
        trend.ADOPTION,
    ),
    "How long does it last?": (hints.SHORT, hints.LONG, lifetimes.IDS, lifetimes.ALL, lifetimes.HINTS, keys.USE),
    "Who else honours it?": (groups.SIZES,),
    "Does a returning client meet the same address?": (churn.ADDRESSES, churn.MISSES),
    "What does the DNS in front of it cost and reveal?": (dns.TTLS, dns.SCOPES, resolvers.SHORTCUTS),
}
