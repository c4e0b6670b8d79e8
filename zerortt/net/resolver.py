"""Asking the user's recursive resolver."""

import socket
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import dns.message
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from zerortt.model import Cause, Endpoint, Failure, Status
from zerortt.net import clock
from zerortt.net.channel import Channel, failure_of, failures, open_socket, socket_address
from zerortt.net.dnsio import Questioner, ask_tcp, ask_udp
from zerortt.net.pacer import Pacer, Semaphores
from zerortt.net.policy import Policy
from zerortt.wire.addresses import Addresses, pull_addresses, push_question
from zerortt.wire.buffer import WireError
from zerortt.wire.dns import Chain, follow, is_malformed, is_truncated, make_query

_FRESH_S = 60  # as often as the opt-outs are reread
_REMEMBERED = 50_000


class AliasCache:
    """Holds each name's chain of aliases. A stale chain is kept, for the time when the resolver is down."""

    def __init__(self) -> None:
        self._chains: OrderedDict[str, tuple[tuple[str, ...], float]] = OrderedDict()

    def put(self, name: str, chain: tuple[str, ...]) -> None:
        self._chains[name] = chain, time.monotonic()
        self._chains.move_to_end(name)
        if len(self._chains) > _REMEMBERED:
            self._chains.popitem(last=False)

    def last_known(self, name: str) -> tuple[str, ...] | None:
        return self._chains[name][0] if name in self._chains else None

    def is_fresh(self, name: str) -> bool:
        return name in self._chains and time.monotonic() - self._chains[name][1] < _FRESH_S


_failed_lookups: ContextVar[tuple[list[Failure], ...]] = ContextVar("failed_lookups", default=())


@contextmanager
def noting_failed_lookups(*, nested: bool = True) -> Iterator[list[Failure]]:
    """Collect the look-ups within that got no answer or an error, even those whose failure a probe passes over.

    Unless it is `nested`, they are kept from the collectors around it.
    """
    noted: list[Failure] = []
    token = _failed_lookups.set((*_failed_lookups.get(), noted) if nested else (noted,))
    try:
        yield noted
    finally:
        _failed_lookups.reset(token)


def _noted(failure: Failure) -> Failure:
    for noted in _failed_lookups.get():
        noted.append(failure)
    return failure


class Resolver:
    """Its servers are the user's choice, so the blocklist applies to the names asked, not to them."""

    def __init__(self, servers: Sequence[Endpoint], policy: Policy, rate: float, timeout_s: float) -> None:
        self.pacer = Pacer(0, rate, per_network=0)
        self.aliases = AliasCache()
        self._refreshing = Semaphores()
        self._servers = list(servers)
        self._policy = policy
        self._timeout_s = timeout_s
        self._ever_answered = False
        self._questioner = Questioner(timeout_s)

    def set_rate(self, rate: float) -> None:
        self.pacer = Pacer(0, rate, per_network=0)

    async def check_opt_outs(self, name: str, family: int) -> None:
        """Raise `Failure` if the name or an alias of it has opted out, or if a fault of ours hides the aliases."""
        self._policy.check_name(name)
        if not self._policy.opt_outs.domains:
            return
        async with self._refreshing.enter(name, 1):
            if not self.aliases.is_fresh(name):
                await self._refresh_aliases(name, family)
        self._check_all(self.aliases.last_known(name) or ())

    async def _refresh_aliases(self, name: str, family: int) -> None:
        """If the look-up fails, the last known aliases stay in force. A zone that gives an error has shown none."""
        try:
            with noting_failed_lookups(nested=False):
                await self.addresses(name, family)
        except Failure as failure:
            known = self.aliases.last_known(name)
            if known is None and failure.cause not in (Cause.HOST, Cause.POLICY, Cause.LOOKUP_FAILED):
                raise _noted(failure) from None
            self.aliases.put(name, known or (name,))

    def _check_all(self, names: Sequence[str]) -> None:
        for name in names:
            self._policy.check_name(name)

    async def addresses(self, name: str, family: int) -> list[str]:
        """In the order of the answer."""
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
        """None if it takes `lookup`, which costs ten times as much."""
        self._policy.check_name(name)
        if not self._servers:
            return None
        server, question = self._servers[0], push_question(name, family)
        try:
            data = await self._questioner.ask(server, question, lambda: self.pacer.wait(server.address))
        except OSError as error:
            if len(self._servers) == 1:
                raise _noted(self._blame(server, failure_of(error))) from error
            self._servers.sort(key=server.__eq__)
            return None
        self._ever_answered = True
        return pull_addresses(data, question)

    async def lookup(self, name: str, kind: RdataType) -> Chain:
        """Follow CNAMEs, also where the resolver leaves that to us. No records means that there are none."""
        chain = Chain((name,), None)
        try:
            while True:
                asked = chain.names[-1]
                self._policy.check_name(asked)
                answer = await self.query(asked, kind)
                chain = follow(answer, chain.names, kind)
                self.aliases.put(name, tuple(chain.names))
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
        """An answer that is NOERROR or NXDOMAIN, from the first server that gives one."""
        if not self._servers:
            raise _noted(Failure(Status.LOCAL_ERROR, "this machine has no resolver", Cause.RESOLVER_ABSENT))
        problems = []
        for server in tuple(self._servers):
            try:
                return await self._query_server(server, name, kind)
            except Failure as failure:
                problems.append(self._blame(server, failure))
                if failure.status != Status.DNS_ERROR:
                    self._servers.sort(key=server.__eq__)
        raise _noted(min(problems, key=lambda problem: problem.status != Status.DNS_ERROR))

    def _blame(self, server: Endpoint, failure: Failure) -> Failure:
        """Silence counts against the name only if the resolver is known to work."""
        if failure.status == Status.DNS_ERROR:
            return failure
        the_names = failure.status in (Status.TIMEOUT, Status.PROTOCOL_ERROR, Status.RESET) and self._ever_answered
        status = Status.DNS_ERROR if the_names else Status.LOCAL_ERROR
        cause = Cause.RESOLVER_ABSENT if failure.status == Status.REFUSED else Cause.RESOLVER_SILENT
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
        with failures(), await open_socket(server.address, socket.SOCK_DGRAM) as sock, self._timed(sock) as channel:
            await channel.with_a_port(sock.connect, socket_address(server.address, server.port))
            answer = await ask_udp(channel, query, lambda: self.pacer.wait(server.address))
        self._ever_answered = True
        if not is_truncated(answer):
            return answer
        await self.pacer.wait(server.address)
        try:
            with (
                failures(),
                await open_socket(server.address, socket.SOCK_STREAM) as sock,
                self._timed(sock) as channel,
            ):
                await channel.connect(server.address, server.port)
                return await ask_tcp(channel, query)
        except Failure as failure:
            raise Failure(failure.status, f"over TCP: {failure.detail}") from failure

    def _timed(self, sock: socket.socket) -> Channel:
        return Channel(sock, clock.now() + self._timeout_s)
