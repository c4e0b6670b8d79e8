"""Does the host speak TLS 1.3, resume it, and accept early data?"""

from zerortt.engine.visit import Visit
from zerortt.mechanisms.tls13 import PSK, ZERO_RTT
from zerortt.scanners.probes.base import Cost, single_row
from zerortt.scanners.probes.handshake import examine
from zerortt.scanners.trial import again_at_pool, most_presentations
from zerortt.store.probetables import Tls13


async def ask(visit: Visit, tries: int | None) -> Tls13:
    return Tls13(**await examine(visit, await again_at_pool(visit, PSK, await visit.obtain(PSK)), PSK, ZERO_RTT, tries))


def cost(tries: int | None) -> Cost:
    """Each of four full handshakes takes up to eleven connections where the large hello breaks."""
    return Cost(1 if tries == 0 else 3, 51 + 2 * most_presentations(tries))


PROBE = single_row(("tls13", "tickets", "certificates"), Tls13, ask, cost)
