"""One DNS query and its answer on an open channel."""

import time
from collections.abc import Awaitable, Callable

import dns.message

from zerortt.model import Failure, Status
from zerortt.net.channel import Channel
from zerortt.wire.buffer import WireError, vector
from zerortt.wire.dns import pull_answer

_SENDS = 3


async def ask_udp(
    channel: Channel, query: dns.message.Message, before_resend: Callable[[], Awaitable[None]]
) -> dns.message.Message:
    """Send up to three times within the deadline. Datagrams that do not answer the query are passed over."""
    wire, patience_s = query.to_wire(), min(channel.left_s / _SENDS, 2)
    problem: Exception = TimeoutError()
    for send in range(1, _SENDS + 1):
        if send > 1:
            paused = time.monotonic()
            await before_resend()
            channel.deadline += time.monotonic() - paused
        await channel.send(wire)
        until = None if send == _SENDS else time.monotonic() + patience_s
        while True:
            try:
                datagram = await channel.receive(until)
            except TimeoutError:
                break
            try:
                return pull_answer(datagram, query)
            except WireError as error:
                problem = error
    raise problem


async def ask_tcp(channel: Channel, query: dns.message.Message) -> dns.message.Message:
    await channel.send(vector(query.to_wire(), 2))
    data = b""
    while len(data) < 2 + (length := int.from_bytes(data[:2])):
        if not (more := await channel.receive()):
            raise Failure(Status.RESET, "closed before the answer")
        data += more
    return pull_answer(data[2 : 2 + length], query)
