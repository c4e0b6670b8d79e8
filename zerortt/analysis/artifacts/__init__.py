"""The report's figures and tables, under the questions that they answer."""

from zerortt.analysis.artifacts import adoption, dns, hints, quic, resolvers, resumption
from zerortt.analysis.artifacts.base import Artifact

QUESTIONS: dict[str, tuple[Artifact, ...]] = {
    "Who offers a shortcut?": (adoption.TFO, resumption.KINDS, adoption.TLS13, quic.VERSIONS, quic.SHORTCUTS),
    "How long does it last?": (hints.SHORT, hints.LONG),
    "What does the DNS in front of it cost and reveal?": (dns.TTLS, dns.SCOPES, resolvers.SHORTCUTS),
}
