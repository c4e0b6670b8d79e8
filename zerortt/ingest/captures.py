"""Importing packet captures, as the connections that a passive observer can link."""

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
_UNIQUE_BYTES = 8  # shorter credentials could be equal by chance, so they are compared only at one server


class _Appearance(NamedTuple):
    """A credential that a server issued or a client presented in one frame."""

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
        self._appearances: list[_Appearance] = []
        self._configs: dict[bytes, dict[bytes, list[tuple[float, ServerConfig]]]] = {}

    def feed(self, time: float, packet: Packet | None) -> None:
        self._frames += 1
        self.times = [min(time, *self.times), max(time, *self.times)] if self.times else [time]
        for connection, seen in self.flows.feed(packet, time) if packet else ():
            if isinstance(seen, ServerConfig):
                self._configs.setdefault(connection.server[0], defaultdict(list))[seen.id].append((time, seen))
            elif isinstance(seen, SeenCredential):
                self._note(connection, seen)

    def _note(self, connection: Connection, clue: SeenCredential) -> None:
        if len(set(clue.value)) > 1:  # One repeated byte is filler, and identifies nobody.
            scope = connection.server[0] if len(clue.value) < _UNIQUE_BYTES else b""
            credential = self._hash(clue.mechanism.encode() + scope + clue.value)
            self._appearances.append(_Appearance(self._frames, connection, clue.mechanism, clue.issued, credential))

    def rows(self, run: int) -> Iterator[object]:
        groups = list(_linking_credentials(self._appearances))
        by_mechanism: dict[str, list[list[_Appearance]]] = defaultdict(list)
        for group in groups:
            by_mechanism[group[0].mechanism].append(group)
        chains = [(name, chain) for name, own in sorted(by_mechanism.items()) for chain in _chains(own)]
        known = {_connection_numbers(chain) for _, chain in chains}
        chains += [(_COMBINED, chain) for chain in _chains(groups) if _connection_numbers(chain) not in known]
        chain_of = {
            seen: number for number, (name, chain) in enumerate(chains, 1) if name != _COMBINED for seen in chain
        }
        for number, (name, chain) in enumerate(chains, 1):
            yield self._link(run, number, name, chain)
        for seen in self._appearances:
            # Nearly every TLS 1.3 hello has a random session ID, so one that links nothing is not stored.
            if seen.issued or seen.mechanism != "tls12-id" or seen in chain_of:
                yield self._sighting(run, seen, chain_of.get(seen))
        yield from self._config_spans(run)

    def _link(self, run: int, number: int, mechanism: str, chain: list[_Appearance]) -> Link:
        connections = list({seen.connection.number: seen.connection for seen in reversed(chain)}.values())
        first, last = min(each.time for each in connections), max(each.time for each in connections)
        names = sorted({each.name for each in connections if each.name})
        return Link(
            run=run,
            chain=number,
            mechanism=mechanism,
            connections=len(connections),
            duration_s=round(last - first, 6),
            first_seen=Time(first),
            credentials=len({seen.credential for seen in chain}),
            client_addresses=len({each.client[0] for each in connections}),
            server_addresses=len({each.server[0] for each in connections}),
            names=tuple(map(self._pseudonym, names[:10])),
        )

    def _sighting(self, run: int, seen: _Appearance, chain: int | None) -> Sighting:
        connection = seen.connection
        return Sighting(
            run=run,
            frame=seen.frame,
            time=Time(connection.time),
            connection=connection.number,
            mechanism=seen.mechanism,
            issued=seen.issued,
            credential=seen.credential,
            chain=chain,
            client=self._address(connection.client[0]),
            server=self._address(connection.server[0]),
            port=connection.server[1],
            name=connection.name and self._pseudonym(connection.name),
        )

    def _config_spans(self, run: int) -> Iterator[ServerConfigSpan]:
        for server, configs in self._configs.items():
            firsts = sorted(min(time for time, _ in appearances) for appearances in configs.values())
            for identifier, appearances in configs.items():
                first, config = min(appearances, key=lambda seen: (seen[1].ttl_s is None, seen[0]))
                began, expiry = min(time for time, _ in appearances), config.expiry
                yield ServerConfigSpan(
                    run=run,
                    server=self._address(server),
                    config=self._hash(identifier),
                    first_seen=Time(began),
                    last_seen=Time(max(time for time, _ in appearances)),
                    ttl_s=config.ttl_s and min(config.ttl_s, 2**62),
                    expires_in_s=None if expiry is None else round(min(expiry, 2**62) - first, 3),
                    turnover_s=next((round(later - began, 3) for later in firsts if later > began), None),
                )

    def _hash(self, data: bytes) -> bytes:
        return hmac.digest(self._key, data, "sha256")[:12]

    def _pseudonym(self, name: str) -> str:
        return name if self._keep_names else self._hash(name.encode()).hex()[:10]

    def _address(self, packed: bytes) -> str:
        return self._pseudonym(str(ipaddress.ip_address(packed)))


def _linking_credentials(appearances: Iterable[_Appearance]) -> Iterator[list[_Appearance]]:
    """Yield the appearances of each credential that links connections.

    A credential that a server issues more than once links nothing, except a TFO cookie that goes to one client.
    """
    by_credential: dict[bytes, list[_Appearance]] = defaultdict(list)
    for seen in appearances:
        by_credential[seen.credential].append(seen)
    for same in by_credential.values():
        presenters = {seen.connection.number for seen in same if not seen.issued}
        receivers = {s.connection.number: s.connection.client[0] for s in same if s.connection.number not in presenters}
        distinct = set(receivers.values()) if same[0].mechanism == "tfo" else receivers
        if len(presenters) + len(receivers) > 1 and len(distinct) <= 1:
            yield same


def _chains(groups: list[list[_Appearance]]) -> list[list[_Appearance]]:
    sets: UnionFind[int] = UnionFind()
    chains: dict[int, list[_Appearance]] = defaultdict(list)
    for group in groups:
        sets.union(*_connection_numbers(group))
    for group in groups:
        chains[sets[group[0].connection.number]] += group
    return list(chains.values())


def _connection_numbers(appearances: Iterable[_Appearance]) -> frozenset[int]:
    return frozenset(seen.connection.number for seen in appearances)


def _packets(text: Text, importer: Importer) -> Iterator[tuple[float, Packet | None]]:
    """Yield each frame's time and its packet, if it has one that can be read."""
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
    """Import the files as one capture. They may overlap, and idle connections expire, so they are merged by time."""
    importer, observer = Importer(name), _Observer(keep_names)
    free_descriptors()
    with ExitStack() as merged:
        streams = importer.read(files, lambda text: _packets(text, importer), until=merged)
        for time, packet in heapq.merge(*streams, key=itemgetter(0)):
            observer.feed(time, packet)
    options = {"keep_names": keep_names}
    return importer.store(
        db, "capture", TABLES, observer.rows, count=observer.flows.count, times=observer.times, options=options
    )
