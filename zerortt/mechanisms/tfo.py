"""TCP Fast Open cookies (RFC 7413)."""

from dataclasses import dataclass
from typing import Literal, Protocol

from zerortt.errors import InputError
from zerortt.mechanisms.base import Outcome, new_credential_id
from zerortt.mechanisms.catalogue import Available
from zerortt.mechanisms.services import alpn_for
from zerortt.model import Credential, Endpoint, Failure, Status
from zerortt.net import runclock
from zerortt.net.dialer import Dialer
from zerortt.net.kernelsyn import kernel_problem, kernel_syn
from zerortt.net.rawsyn import raw_problem, raw_syn
from zerortt.wire.tcp import PROMPT_S, FastOpen, SynAnswer
from zerortt.wire.tls.client13 import Client13, build_hello
from zerortt.wire.tls.groups import blind_share

Method = Literal["raw", "kernel"]

_MAX_LATE_ANSWERS = 3
_QUEUE_PLACES = 1
_KERNEL_CHOOSES = "presenting a chosen cookie needs raw SYNs: root or CAP_NET_RAW"
_CACHED_COOKIE = (
    "took no data with the cookie that the kernel holds for the address; whether it issues cookies takes raw SYNs"
)


@dataclass(frozen=True, slots=True)
class TfoFacts:
    option_dropped: bool = False
    experimental: bool | None = None


class TfoOptions(Protocol):
    @property
    def tfo_method(self) -> Method | Literal["auto"]: ...


def set_up(options: TfoOptions) -> Available:
    """Choose raw SYNs or the kernel, whichever this machine permits. A method named by the user must work."""
    wanted, problems = options.tfo_method, []
    if wanted != "kernel":
        if not (problem := raw_problem()):
            return Available(Tfo("raw"), Tfo("raw"))
        problems.append(problem)
    if wanted != "raw":
        if not (problem := kernel_problem()):
            return Available(Tfo("kernel"), Failure(Status.LOCAL_ERROR, _KERNEL_CHOOSES))
        problems.append(problem)
    if wanted != "auto":
        raise InputError(f"--tfo-method {wanted}: {problems[0]}")
    missing = Failure(Status.LOCAL_ERROR, "; ".join(problems))
    return Available(missing, missing)


@dataclass(frozen=True, slots=True)
class Tfo:
    method: Method
    name: str = "tfo"

    async def obtain(self, dialer: Dialer, endpoint: Endpoint) -> Outcome[TfoFacts]:
        """Ask for a cookie under option 34, then under the experimental 254, as Linux does.

        Only a prompt answer without a cookie counts as no: a late one may be a retransmission, which never has one.
        """
        without_cookie = late = 0
        plain_syn_works = sent_cached_cookie = False
        while late < _MAX_LATE_ANSWERS:
            try:
                answer = await self._send(dialer, endpoint, FastOpen(experimental=without_cookie > 0))
            except Failure as failure:
                if not self._may_be_the_option(failure):
                    raise
                if without_cookie and not sent_cached_cookie:
                    return Outcome(supported=False, facts=TfoFacts())
                if without_cookie:
                    raise
                if plain_syn_works:
                    return _option_dropped(failure.status)
                if not (plain_syn_works := await _connect_time_s(dialer, endpoint) is not None):
                    raise
                continue
            if answer.cookie:
                experimental = answer.cookie.experimental if self.method == "raw" else None
                credential = self._credential(dialer, endpoint, answer.cookie)
                return Outcome(supported=True, credentials=(credential,), facts=TfoFacts(experimental=experimental))
            without_cookie, late = without_cookie + answer.prompt, late + (not answer.prompt)
            sent_cached_cookie |= answer.data_sent
            if without_cookie == 2:
                if sent_cached_cookie:
                    raise Failure(Status.REJECTED, _CACHED_COOKIE)
                return Outcome(supported=False, facts=TfoFacts())
        # The kernel's retransmitted SYNs are plain ones, so for it a dropped option shows as lateness.
        if self.method == "kernel" and not without_cookie:
            plain_s = await _connect_time_s(dialer, endpoint)
            if plain_s is not None and plain_s < PROMPT_S:
                if answer.data_sent:
                    raise Failure(Status.TIMEOUT, "answers a plain SYN, but not one with the kernel's cookie and data")
                return _option_dropped(Status.TIMEOUT)
        raise Failure(Status.TIMEOUT, "answered only after retransmissions, which carry no cookie")

    async def present(self, dialer: Dialer, endpoint: Endpoint, credential: Credential) -> Outcome[TfoFacts]:
        option = FastOpen(credential.token, experimental=bool(credential.state))
        # Each SYN with data holds a place in the listener's queue for a round trip, whatever the rates allow.
        async with dialer.network.semaphores.enter(("tfo queue", endpoint.address, endpoint.port), _QUEUE_PLACES):
            answer = await self._send(dialer, endpoint, option)
        if not (answer.data_accepted or answer.prompt):
            raise Failure(Status.TIMEOUT, "the SYN with data, or its answer, was lost")
        changed = answer.cookie is not None and answer.cookie.cookie != credential.token
        # The same cookie beside a refusal shows that its issuer refused.
        issued = answer.cookie if changed or not answer.data_accepted else None
        return Outcome(
            accepted=answer.data_accepted,
            withdrawn=changed and self.method == "kernel",  # The kernel keeps only the newest.
            credentials=(self._credential(dialer, endpoint, issued),) if issued else (),
        )

    def _may_be_the_option(self, failure: Failure) -> bool:
        silence_counts = self.method == "raw"
        return failure.status == Status.REFUSED or (failure.status == Status.TIMEOUT and silence_counts)

    async def _send(self, dialer: Dialer, endpoint: Endpoint, option: FastOpen) -> SynAnswer:
        """Send a SYN with the option. Where it carries data, that is an ordinary ClientHello."""
        hello = b""
        if option.cookie or self.method == "kernel":
            share = blind_share()
            message = build_hello(endpoint.name, alpn_for(endpoint, None), share, older=True)
            hello = Client13(message, share).take_output()
        return await (raw_syn if self.method == "raw" else kernel_syn)(dialer, endpoint, option, hello)

    def _credential(self, dialer: Dialer, endpoint: Endpoint, option: FastOpen) -> Credential:
        state = b"experimental" if option.experimental else b""
        return Credential(new_credential_id(), self.name, endpoint, dialer.source, runclock.now(), option.cookie, state)


def _option_dropped(status: Status) -> Outcome[TfoFacts]:
    failure = Failure(status, "answers a plain SYN, but not one with the TFO option")
    return Outcome(failure=failure, facts=TfoFacts(option_dropped=True))


async def _connect_time_s(dialer: Dialer, endpoint: Endpoint) -> float | None:
    """Return how long a plain SYN takes to be answered, or None if it is not."""
    try:
        async with dialer.for_control().tcp(endpoint):
            pass
    except Failure:
        return None
    return dialer.connections[-1].duration_s
