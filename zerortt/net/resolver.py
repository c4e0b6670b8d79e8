"""Looking up names at the user's recursive resolver, and checking their aliases against the opt-outs."""

import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from socket import SOCK_DGRAM, SOCK_STREAM, socket

import dns.message
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from zerortt.model import Cause, Endpoint, Failure, Status
from zerortt.net import clock
from zerortt.net.channel import Channel, failure_of, failures, open_socket, socket_address
from zerortt.net.dnsio import QueryPool, ask_tcp, ask_udp
from zerortt.net.pacer import Pacer, Semaphores
from zerortt.net.policy import Policy
from zerortt.wire.addresses import Addresses, pull_addresses, push_question
from zerortt.wire.buffer import WireError
from zerortt.wire.dns import Chain, follow, is_malformed, is_truncated, make_query

_FRESH_S = 60  # as often as the opt-outs are reread
_CACHE_SIZE = 50_000
_failed_lookups: ContextVar[tuple[list[Failure], ...]] = ContextVar("failed_lookups", default=())


class AliasCache:
    """Each name's latest chain of CNAMEs. A stale chain is kept for use while the resolver is down."""

    def __init__(self) -> None:
        self._chains: OrderedDict[str, tuple[tuple[str, ...], float]] = OrderedDict()

    def put(self, name: str, chain: tuple[str, ...]) -> None:
        self._chains[name] = chain, time.monotonic()
        self._chains.move_to_end(name)
        if len(self._chains) > _CACHE_SIZE:
            self._chains.popitem(last=False)

    def last_known(self, name: str) -> tuple[str, ...] | None:
        return self._chains[name][0] if name in self._chains else None

    def is_fresh(self, name: str) -> bool:
        return name in self._chains and time.monotonic() - self._chains[name][1] < _FRESH_S


@contextmanager
def noting_failed_lookups(*, nested: bool = True) -> Iterator[list[Failure]]:
    """Collect the look-ups in this block that got no answer or an error, even if a probe catches the failure.

    With `nested=False`, enclosing blocks do not collect them too.
    """
    noted: list[Failure] = []
    token = _failed_lookups.set((*_failed_lookups.get(), noted) if nested else (noted,))
    try:
        yield noted
    finally:
        _failed_lookups.reset(token)


def _note_failed_lookup(failure: Failure) -> Failure:
    for noted in _failed_lookups.get():
        noted.append(failure)
    return failure


class Resolver:
    """A client of recursive resolvers. The user chose them, so the policy applies only to the names looked up."""

    def __init__(self, servers: Sequence[Endpoint], policy: Policy, rate: float, timeout_s: float) -> None:
        self.set_rate(rate)
        self.aliases = AliasCache()
        self._refreshing = Semaphores()
        self._servers = list(servers)
        self._policy = policy
        self._timeout_s = timeout_s
        self._ever_answered = False
        self._pool = QueryPool(timeout_s)

    def set_rate(self, rate: float) -> None:
        self.pacer = Pacer(0, rate, per_network=0)

    async def check_opt_outs(self, name: str, family: int) -> None:
        """Raise `Failure` if the name or one of its aliases has opted out, or if a local fault hides the aliases."""
        self._policy.check_name(name)
        if not self._policy.opt_outs.domains:
            return
        async with self._refreshing.enter(name, 1):
            if not self.aliases.is_fresh(name):
                await self._refresh_aliases(name, family)
        self._check_all(self.aliases.last_known(name) or ())

    async def _refresh_aliases(self, name: str, family: int) -> None:
        """Look up the name's aliases. On failure the last known ones stay; a zone that gives an error has none."""
        try:
            with noting_failed_lookups(nested=False):
                await self.addresses(name, family)
        except Failure as failure:
            known = self.aliases.last_known(name)
            if known is None and failure.cause not in (Cause.HOST, Cause.POLICY, Cause.LOOKUP_FAILED):
                raise _note_failed_lookup(failure) from None
            self.aliases.put(name, known or (name,))

    def _check_all(self, names: Sequence[str]) -> None:
        for name in names:
            self._policy.check_name(name)

    async def addresses(self, name: str, family: int) -> list[str]:
        """Return the name's addresses in the order of the answer."""
        if plain := await self._plain_addresses(name, family):
            self.aliases.put(name, plain.names)
            self._check_all(plain.names)
            if not plain.exists:
                raise Failure(Status.NXDOMAIN, f"{name} does not exist")
            found = plain.addresses
        else:
            chain = await self.lookup(name, RdataType.AAAA if family == 6 else RdataType.A)
            found = [record.address for record in chain.records or ()]
        if not found:
            raise Failure(Status.NO_ADDRESS, f"no IPv{family} address")
        return found

    async def _plain_addresses(self, name: str, family: int) -> Addresses | None:
        """Look up addresses by the fast path. Return None if the case needs `lookup`, which costs ten times as much."""
        self._policy.check_name(name)
        server, question = self._servers[0], push_question(name, family)
        try:
            data = await self._pool.ask(server, question, lambda: self.pacer.wait(server.address))
        except OSError as error:
            if len(self._servers) == 1:
                raise _note_failed_lookup(self._lookup_failure(server, failure_of(error))) from error
            self._servers.sort(key=server.__eq__)
            return None
        self._ever_answered = True
        return pull_addresses(data, question)

    async def lookup(self, name: str, kind: RdataType) -> Chain:
        """Look up records, following any CNAMEs that the resolver did not. `records` is None if the name has none."""
        chain = Chain((name,), None)
        try:
            while True:
                asked = chain.names[-1]
                self._policy.check_name(asked)
                answer = await self.query(asked, kind)
                chain = follow(answer, chain.names, kind)
                self.aliases.put(name, chain.names)
                self._check_all(chain.names)
                if chain.records:
                    return chain
                if answer.rcode() == Rcode.NXDOMAIN:
                    raise Failure(Status.NXDOMAIN, f"{chain.names[-1]} does not exist")
                if is_malformed(answer):
                    raise WireError("a malformed record in the answer")
                if chain.names[-1] == asked:
                    return chain
        except WireError as error:
            raise Failure(Status.DNS_ERROR, str(error), Cause.HOST) from error

    async def query(self, name: str, kind: RdataType) -> dns.message.Message:
        """Return the first NOERROR or NXDOMAIN answer that one of the servers gives."""
        problems = []
        for server in tuple(self._servers):
            try:
                return await self._query_server(server, name, kind)
            except Failure as failure:
                problems.append(self._lookup_failure(server, failure))
                if failure.status != Status.DNS_ERROR:
                    self._servers.sort(key=server.__eq__)
        raise _note_failed_lookup(min(problems, key=lambda problem: problem.status != Status.DNS_ERROR))

    def _lookup_failure(self, server: Endpoint, failure: Failure) -> Failure:
        """Turn a failed exchange into a failed look-up. It counts against the name only if the resolver has worked."""
        if failure.status == Status.DNS_ERROR:
            return failure
        is_zones_fault = failure.status in (Status.TIMEOUT, Status.PROTOCOL_ERROR, Status.RESET) and self._ever_answered
        status = Status.DNS_ERROR if is_zones_fault else Status.LOCAL_ERROR
        cause = Cause.RESOLVER_ABSENT if failure.status == Status.REFUSED else Cause.RESOLVER_SILENT
        if failure.cause is Cause.OUT_OF_SOCKETS:
            cause = failure.cause
        return Failure(status, f"resolver {server.address}: {failure.detail}", cause)

    async def _query_server(self, server: Endpoint, name: str, kind: RdataType) -> dns.message.Message:
        answer = await self._exchange(server, make_query(name, kind))
        if answer.rcode() in (Rcode.FORMERR, Rcode.NOTIMP, Rcode.SERVFAIL):
            # SERVFAIL often passes; the other two come from servers without EDNS (RFC 6891, 7).
            answer = await self._exchange(server, make_query(name, kind, edns=answer.rcode() == Rcode.SERVFAIL))
        if answer.rcode() not in (Rcode.NOERROR, Rcode.NXDOMAIN):
            raise Failure(Status.DNS_ERROR, f"the resolver answered {Rcode.to_text(answer.rcode())}")
        return answer

    async def _exchange(self, server: Endpoint, query: dns.message.Message) -> dns.message.Message:
        await self.pacer.wait(server.address)
        with failures(), await open_socket(server.address, SOCK_DGRAM) as sock, self._timed(sock) as channel:
            await channel.with_local_port(sock.connect, socket_address(server.address, server.port))
            answer = await ask_udp(channel, query, lambda: self.pacer.wait(server.address))
        self._ever_answered = True
        if not is_truncated(answer):
            return answer
        await self.pacer.wait(server.address)
        try:
            with failures(), await open_socket(server.address, SOCK_STREAM) as sock, self._timed(sock) as channel:
                await channel.connect(server.address, server.port)
                return await ask_tcp(channel, query)
        except Failure as failure:
            raise Failure(failure.status, f"over TCP: {failure.detail}", failure.cause) from failure

    def _timed(self, sock: socket) -> Channel:
        return Channel(sock, clock.now() + self._timeout_s)
