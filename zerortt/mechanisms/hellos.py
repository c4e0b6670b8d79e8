"""Choosing between a browser's hello, with its large ML-KEM key share, and the classic one without."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from zerortt.mechanisms.tls import alert_in
from zerortt.model import Credential, Endpoint, Failure, Status
from zerortt.net.dialer import Dialer
from zerortt.wire.tls.codes import AlertCode
from zerortt.wire.tls.groups import Hello

T = TypeVar("T")
# One try at a handshake. The number is how many seconds the server has to answer the hello, if not the whole timeout.
Attempt = Callable[[Dialer, Hello, float | None], Awaitable[T]]

CHECK_SHARE = 1 / 3  # of the timeout, for each hello after the first

_PAUSE_S = 1.1  # outlasts a limit on connections per second
# Failures in a row, so that a pool's dead server is not taken for the hello. Resets are quick, so they get more.
_REPEATS, _REPEATS_AFTER_RESET = 2, 6
_BREAKS = (Status.RESET, Status.TIMEOUT, Status.REJECTED, Status.PROTOCOL_ERROR)
_ABOUT_OTHER_THINGS = (AlertCode.NO_APPLICATION_PROTOCOL, AlertCode.UNRECOGNIZED_NAME)


async def obtain_with_either(dialer: Dialer, attempt: Attempt[T], patience_s: float | None = None) -> T:
    """Use the classic hello only if the hybrid one fails, the classic one works, and the hybrid one keeps failing."""
    check_s = dialer.network.timeout_s * CHECK_SHARE
    try:
        return await attempt(dialer, Hello.HYBRID, patience_s)
    except Failure as failure:
        if not _may_be_the_hello(dialer, failure):
            raise
        repeats = _REPEATS_AFTER_RESET if failure.status == Status.RESET else _REPEATS
        await _classic_or(failure, attempt(dialer.for_control(), Hello.CLASSIC, check_s))
    await asyncio.sleep(_PAUSE_S)
    for _ in range(repeats):
        try:
            return await attempt(dialer, Hello.HYBRID, check_s)
        except Failure as failure:
            if not _may_be_the_hello(dialer, failure):
                raise
    return await attempt(dialer, Hello.CLASSIC, None)


async def present_with_either(
    dialer: Dialer, endpoint: Endpoint, credential: Credential, hello: Hello, attempt: Attempt[T]
) -> T:
    """Use the `hello` that obtained the credential. Another host than its issuer may need the classic one."""
    try:
        return await attempt(dialer, hello, None)
    except Failure as failure:
        if hello is Hello.CLASSIC or endpoint == credential.issuer or not _may_be_the_hello(dialer, failure):
            raise
        return await _classic_or(failure, attempt(dialer, Hello.CLASSIC, dialer.network.timeout_s * CHECK_SHARE))


async def _classic_or(first: Failure, classic: Awaitable[T]) -> T:
    """If the classic hello fails too, the `first` failure stands, unless the server now gives its reason."""
    try:
        return await classic
    except Failure as failure:
        if alert_in(failure) is not None:
            raise
    raise first


def _may_be_the_hello(dialer: Dialer, failure: Failure) -> bool:
    if failure.status not in _BREAKS or alert_in(failure) in _ABOUT_OTHER_THINGS:
        return False
    return bool(dialer.connections) and dialer.connections[-1].tcp_answered is not False
