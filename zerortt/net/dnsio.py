"""One DNS query and its answer on an open channel."""

from collections.abc import Awaitable, Callable

import dns.message

from zerortt.model import Failure, Status
from zerortt.net.channel import Channel
from zerortt.wire.buffer import vector
from zerortt.wire.dns import pull_answer


async def ask_udp(
    channel: Channel, query: dns.message.Message, before_resend: Callable[[], Awaitable[object]]
) -> dns.message.Message:
    return await channel.ask(query.to_wire(), lambda datagram: pull_answer(datagram, query), before_resend)


async def ask_tcp(channel: Channel, query: dns.message.Message) -> dns.message.Message:
    await channel.send(vector(query.to_wire(), 2))
    data = b""
    while len(data) < 2 + (length := int.from_bytes(data[:2])):
        if not (more := await channel.receive()):
            raise Failure(Status.RESET, "closed before the answer")
        data += more
    return pull_answer(data[2 : 2 + length], query)
