"""Whether the certificates that a host showed are valid for its name."""

from zerortt.mechanisms.tls import TlsFacts
from zerortt.scanners.audit.catalogue import Found
from zerortt.scanners.probes.handshake import certificate_problem
from zerortt.scanners.visit import Visit


def invalid_certificates(visit: Visit) -> list[Found]:
    """Those of every full handshake so far, since each protocol and each server of a pool may have its own."""
    shown = (outcome.facts for outcome in visit.history if isinstance(outcome.facts, TlsFacts) and outcome.facts.chain)
    problems = dict.fromkeys(filter(None, (certificate_problem(visit, facts) for facts in shown)))
    return [("invalid-certificate", problem) for problem in problems]
