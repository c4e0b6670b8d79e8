"""Does the host speak TLS 1.3, resume it, and accept early data?"""

from zerortt.mechanisms.tls13 import PSK, ZERO_RTT
from zerortt.scanners.probes.base import Cost, single_row
from zerortt.scanners.probes.resumption import examine
from zerortt.scanners.visit import Visit
from zerortt.store.probetables import Tls13


async def ask(visit: Visit, tries: int) -> Tls13:
    obtained = await visit.obtain(PSK)
    columns = await examine(visit, obtained, PSK, ZERO_RTT, tries)
    return Tls13(**columns, hello_retry=obtained.facts.hello_retry if obtained.facts else None)


def cost(tries: int) -> Cost:
    return Cost(3 if tries else 1, 3 + 5 * tries)


PROBE = single_row(("tls13", "tickets", "certificates"), Tls13, ask, cost)
