"""Does the host speak TLS 1.3, resume it, and accept early data?"""

from collections.abc import Sequence

from zerortt.mechanisms.tls13 import PSK, ZERO_RTT
from zerortt.scanners.probes.base import Probe, ending
from zerortt.scanners.probes.resumption import examine
from zerortt.scanners.visit import Visit
from zerortt.store.tables import Tls13


async def _run(visit: Visit, tries: int) -> Sequence[Tls13]:
    obtained = await visit.obtain(PSK)
    columns = await examine(visit, obtained, PSK, ZERO_RTT, tries)
    return [Tls13(**columns, hello_retry=obtained.facts.hello_retry if obtained.facts else None)]


PROBE = Probe(
    tables=("tls13", "tickets", "certificates"),
    run=_run,
    unreached=lambda failure: [Tls13(**ending(failure))],
    usual_connections=lambda tries: 3 if tries else 1,
    most_connections=lambda tries: 3 + 5 * tries,
)
