"""The questions that `scan` can ask. Each turns a few calls of the mechanisms into its table's rows."""

from zerortt.scanners.probes import dns, quic, resolver, tfo, timing, tls12, tls13
from zerortt.scanners.probes.base import Probe

PROBES: dict[str, Probe] = {
    "tfo": tfo.PROBE,
    "tls12": tls12.PROBE,
    "tls13": tls13.PROBE,
    "quic": quic.PROBE,
    "dns": dns.PROBE,
    "resolver": resolver.PROBE,
    "timing": timing.PROBE,
}
