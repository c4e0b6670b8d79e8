"""What someone on the client's link learns of one stack's connections."""

from collections import deque
from collections.abc import Sequence

from zerortt.testbed.tap import Captured
from zerortt.wire.passive.flows import Flows
from zerortt.wire.passive.frames import UDP
from zerortt.wire.passive.observed import SeenCredential

_PACKETS_KEPT, _DNS_PORT = 300, (53).to_bytes(2)


class Observer:
    def __init__(self) -> None:
        self._flows = Flows()
        self._known: set[bytes] = set()
        self._earlier: deque[bytes] = deque(maxlen=_PACKETS_KEPT)

    def links(self, captured: Sequence[Captured]) -> tuple[str, ...]:
        """The mechanisms of the credentials that the client shows here and that were to be seen before.

        Earlier packets are also searched for their bytes, which finds a token that came in plain DNS.
        """
        seen = (seen for time, _, packet in captured for _, seen in self._flows.feed(packet, time))
        clues = [clue for clue in seen if isinstance(clue, SeenCredential)]
        linked = {
            clue.mechanism
            for clue in clues
            if not clue.issued and (clue.value in self._known or any(clue.value in data for data in self._earlier))
        }
        self._known.update(clue.value for clue in clues)
        self._earlier.extend(packet.payload for _, _, packet in captured)
        return tuple(sorted(linked))


def queries(captured: Sequence[Captured]) -> int:
    return sum(packet.protocol == UDP and packet.payload[2:4] == _DNS_PORT for _, _, packet in captured)
