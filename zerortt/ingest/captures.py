"""What a passive observer can link in a capture, as rows."""

import heapq
import hmac
import ipaddress
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from networkx.utils import UnionFind

from zerortt.errors import InputError
from zerortt.ingest.runs import Files, Importer
from zerortt.net.limits import free_descriptors
from zerortt.readers.captures import read_frames
from zerortt.readers.text import Text
from zerortt.store.schema import Time
from zerortt.store.tables import Run
from zerortt.store.trackingtables import Link, ServerConfigSpan, Sighting
from zerortt.units import counted
from zerortt.wire.passive.flows import Connection, Flows
from zerortt.wire.passive.frames import LINK_TYPES, Packet, pull_packet
from zerortt.wire.passive.observed import SeenCredential, ServerConfig

TABLES = ("links", "sightings", "server_configs")

_COMBINED = "combined"
_UNIQUE_BYTES = 8  # shorter ones could agree by chance, so they count only at one server


class _Sight(NamedTuple):
    frame: int
    connection: Connection
    mechanism: str
    issued: bool
    credential: bytes


class _Observer:
    def __init__(self, keep_names: bool) -> None:
        self.flows = Flows()
        self.times: list[float] = []
        self._keep_names = keep_names
        self._key = secrets.token_bytes(32)
        self._frames = 0
        self._sights: list[_Sight] = []
        self._configs: dict[bytes, dict[bytes, list[tuple[float, ServerConfig]]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def see(self, time: float, packet: Packet | None) -> None:
        self._frames += 1
        self.times = [min(time, *self.times), max(time, *self.times)] if self.times else [time]
        for connection, seen in self.flows.feed(packet, time) if packet else ():
            if isinstance(seen, ServerConfig):
                self._configs[connection.server[0]][seen.id].append((time, seen))
            elif isinstance(seen, SeenCredential):
                self._note(connection, seen)

    def _note(self, connection: Connection, clue: SeenCredential) -> None:
        if len(set(clue.value)) > 1:  # A filler tells nobody apart.
            scope = connection.server[0] if len(clue.value) < _UNIQUE_BYTES else b""
            credential = self._hash(clue.mechanism.encode() + scope + clue.value)
            self._sights.append(_Sight(self._frames, connection, clue.mechanism, clue.issued, credential))

    def rows(self, run: int) -> Iterator[object]:
        bonds = list(_bonds(self._sights))
        by_mechanism: dict[str, list[list[_Sight]]] = defaultdict(list)
        for bond in bonds:
            by_mechanism[bond[0].mechanism].append(bond)
        chains = [(name, chain) for name, own in sorted(by_mechanism.items()) for chain in _chains(own)]
        known = {_members(chain) for _, chain in chains}
        chains += [(_COMBINED, chain) for chain in _chains(bonds) if _members(chain) not in known]
        chain_of = {
            sight: number for number, (name, chain) in enumerate(chains, 1) if name != _COMBINED for sight in chain
        }
        for number, (name, chain) in enumerate(chains, 1):
            yield self._link(run, number, name, chain)
        for sight in self._sights:
            # Nearly every TLS 1.3 hello has a random ID.
            if sight.issued or sight.mechanism != "tls12-id" or sight in chain_of:
                yield self._sighting(run, sight, chain_of.get(sight))
        yield from self._config_spans(run)

    def _link(self, run: int, number: int, mechanism: str, chain: list[_Sight]) -> Link:
        connections = list({sight.connection.number: sight.connection for sight in reversed(chain)}.values())
        first, last = min(each.time for each in connections), max(each.time for each in connections)
        names = sorted({each.name for each in connections if each.name})
        return Link(
            run=run,
            chain=number,
            mechanism=mechanism,
            connections=len(connections),
            duration_s=round(last - first, 6),
            first_seen=Time(first),
            credentials=len({sight.credential for sight in chain}),
            client_addresses=len({each.client[0] for each in connections}),
            server_addresses=len({each.server[0] for each in connections}),
            names=tuple(map(self._shown, names[:10])),
        )

    def _sighting(self, run: int, sight: _Sight, chain: int | None) -> Sighting:
        connection = sight.connection
        return Sighting(
            run=run,
            frame=sight.frame,
            time=Time(connection.time),
            connection=connection.number,
            mechanism=sight.mechanism,
            issued=sight.issued,
            credential=sight.credential,
            chain=chain,
            client=self._address(connection.client[0]),
            server=self._address(connection.server[0]),
            port=connection.server[1],
            name=connection.name and self._shown(connection.name),
        )

    def _config_spans(self, run: int) -> Iterator[ServerConfigSpan]:
        for server, configs in self._configs.items():
            firsts = sorted(min(time for time, _ in sights) for sights in configs.values())
            for identifier, sights in configs.items():
                first, config = min(sights, key=lambda sight: (sight[1].ttl_s is None, sight[0]))
                began, expiry = min(time for time, _ in sights), config.expiry
                yield ServerConfigSpan(
                    run=run,
                    server=self._address(server),
                    config=self._hash(identifier),
                    first_seen=Time(began),
                    last_seen=Time(max(time for time, _ in sights)),
                    ttl_s=config.ttl_s and min(config.ttl_s, 2**62),
                    expires_in_s=None if expiry is None else round(min(expiry, 2**62) - first, 3),
                    turnover_s=next((round(later - began, 3) for later in firsts if later > began), None),
                )

    def _hash(self, data: bytes) -> bytes:
        return hmac.digest(self._key, data, "sha256")[:12]

    def _shown(self, name: str) -> str:
        return name if self._keep_names else self._hash(name.encode()).hex()[:10]

    def _address(self, packed: bytes) -> str:
        return self._shown(str(ipaddress.ip_address(packed)))


def _bonds(sights: Iterable[_Sight]) -> Iterator[list[_Sight]]:
    """The sights of each credential that ties connections together.

    One that a server hands to several clients ties nothing. Only a TFO cookie is the same each time for one client.
    """
    by_credential: dict[bytes, list[_Sight]] = defaultdict(list)
    for sight in sights:
        by_credential[sight.credential].append(sight)
    for same in by_credential.values():
        presenters = {sight.connection.number for sight in same if not sight.issued}
        receivers = {s.connection.number: s.connection.client[0] for s in same if s.connection.number not in presenters}
        distinct = set(receivers.values()) if same[0].mechanism == "tfo" else receivers
        if len(presenters) + len(receivers) > 1 and len(distinct) <= 1:
            yield same


def _chains(bonds: list[list[_Sight]]) -> list[list[_Sight]]:
    sets: UnionFind[int] = UnionFind()
    chains: dict[int, list[_Sight]] = defaultdict(list)
    for bond in bonds:
        sets.union(*_members(bond))
    for bond in bonds:
        chains[sets[bond[0].connection.number]] += bond
    return list(chains.values())


def _members(sights: Iterable[_Sight]) -> frozenset[int]:
    return frozenset(sight.connection.number for sight in sights)


def _packets(text: Text, importer: Importer) -> Iterator[tuple[float, Packet | None]]:
    """For each frame."""
    unknown, cut, frames = Counter[int](), 0, 0
    for frame in read_frames(text, importer.note):
        frames, packet = frames + 1, None
        if frame.link_type not in LINK_TYPES:
            unknown[frame.link_type] += 1
        elif packet := pull_packet(frame.link_type, frame.data):
            cut += not packet.is_whole
        yield frame.time, packet
    types = ", ".join(map(str, unknown))
    if unknown and unknown.total() == frames:
        raise InputError(f"{text.label} has the link type {types}: capture on Ethernet, loopback, PPP, raw IP or any")
    if unknown:
        importer.note(f"{text.label}: passed over {counted(unknown.total(), 'packet')} of the link type {types}")
    if cut:
        importer.note(f"{text.label}: {counted(cut, 'packet')} not whole, so links may be missing: capture with -s 0")


def import_capture(files: Files, db: Path, *, keep_names: bool, name: str | None = None) -> Run:
    """The files are one capture. They may overlap, and a connection is soon forgotten, so they are merged by time."""
    importer, observer = Importer(name), _Observer(keep_names)
    free_descriptors()
    with ExitStack() as merged:
        streams = importer.read(files, lambda text: _packets(text, importer), until=merged)
        for time, packet in heapq.merge(*streams, key=itemgetter(0)):
            observer.see(time, packet)
    options = {"keep_names": keep_names}
    return importer.store(
        db, "capture", TABLES, observer.rows, count=observer.flows.count, times=observer.times, options=options
    )
