"""Choosing between a browser's hybrid hello, with its large ML-KEM key share, and the classic hello without it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from zerortt.mechanisms.tls import alert_in
from zerortt.model import Credential, Endpoint, Failure, Status
from zerortt.net.dialer import Dialer, Syn
from zerortt.wire.tls.codes import AlertCode
from zerortt.wire.tls.groups import Hello

T = TypeVar("T")
# One try at a handshake. The float is the server's time to answer the hello, in seconds; None is the whole timeout.
Attempt = Callable[[Dialer, Hello, float | None], Awaitable[T]]

CHECK_SHARE = 1 / 3  # of the timeout, for each hello after the first

_PAUSE_S = 1.1  # outlasts a limit on connections per second
# Repeat the hybrid hello, so that it is not blamed for a dead server in a pool. Resets are quick, so they get more.
_REPEATS, _REPEATS_AFTER_RESET = 2, 6
_HELLO_FAILURES = (Status.RESET, Status.TIMEOUT, Status.REJECTED, Status.PROTOCOL_ERROR)
_UNRELATED_ALERTS = (AlertCode.NO_APPLICATION_PROTOCOL, AlertCode.UNRECOGNIZED_NAME)


async def obtain_with_either(dialer: Dialer, attempt: Attempt[T], patience_s: float | None = None) -> T:
    """Connect with the hybrid hello. Fall back to the classic one only if that works and the hybrid keeps failing."""
    check_s = dialer.network.timeout_s * CHECK_SHARE
    try:
        return await attempt(dialer, Hello.HYBRID, patience_s)
    except Failure as failure:
        if not _may_be_caused_by_hello(dialer, failure):
            raise
        repeats = _REPEATS_AFTER_RESET if failure.status == Status.RESET else _REPEATS
        await _classic_or(failure, attempt(dialer.for_control(), Hello.CLASSIC, check_s))
    await asyncio.sleep(_PAUSE_S)
    for _ in range(repeats):
        try:
            return await attempt(dialer, Hello.HYBRID, check_s)
        except Failure as failure:
            if not _may_be_caused_by_hello(dialer, failure):
                raise
    return await attempt(dialer, Hello.CLASSIC, None)


async def present_with_either(
    dialer: Dialer, endpoint: Endpoint, credential: Credential, hello: Hello, attempt: Attempt[T]
) -> T:
    """Connect with the `hello` that obtained the credential. If another host fails on it, retry without ML-KEM."""
    try:
        return await attempt(dialer, hello, None)
    except Failure as failure:
        if hello is Hello.CLASSIC or endpoint == credential.issuer or not _may_be_caused_by_hello(dialer, failure):
            raise
        return await _classic_or(failure, attempt(dialer, Hello.CLASSIC, dialer.network.timeout_s * CHECK_SHARE))


async def _classic_or(first: Failure, classic: Awaitable[T]) -> T:
    """Await the classic attempt. If it fails too, raise the `first` failure, unless the server now sent an alert."""
    try:
        return await classic
    except Failure as failure:
        if alert_in(failure) is not None:
            raise
    raise first


def _may_be_caused_by_hello(dialer: Dialer, failure: Failure) -> bool:
    if failure.status not in _HELLO_FAILURES or alert_in(failure) in _UNRELATED_ALERTS:
        return False
    return bool(dialer.connections) and dialer.connections[-1].syn is not Syn.TIMED_OUT
