"""Embedded servers on our own TLS 1.3, for early data and for behaviour that OpenSSL does not have."""

import asyncio
import os
import struct
import time
from hashlib import sha256

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from zerortt.lab.certificates import Identity
from zerortt.lab.embedded import reset
from zerortt.lab.hosts import LabHost
from zerortt.lab.responders import Responder, Site
from zerortt.wire.buffer import Reader, WireError, vector
from zerortt.wire.tls.client13 import Session13
from zerortt.wire.tls.codes import AlertCode, Content
from zerortt.wire.tls.groups import Group, group_name
from zerortt.wire.tls.keys13 import SUITES
from zerortt.wire.tls.messages import Extensions
from zerortt.wire.tls.records import push_alert, push_record
from zerortt.wire.tls.server13 import Server13, ServerConfig, TicketState

_SEGMENT_BYTES = 1400


class SealedTickets:
    """Issues and redeems tickets as in RFC 5077: key name, IV, sealed state. Other layouts omit or fake the name."""

    def __init__(self, host: LabHost, secret: bytes = b"") -> None:
        self._host = host
        self._secret = secret or os.urandom(16)
        self._spent: set[bytes] = set()

    def issue(self, remembered: TicketState) -> bytes:
        names = vector(remembered.name.encode(), 2) + vector(remembered.alpn.encode(), 1)
        state, nonce = struct.pack("!d", remembered.issued_at) + names + remembered.session.pack(), os.urandom(12)
        label, key = self._key(remembered.issued_at)
        return label + nonce + key.encrypt(nonce, state, None)

    def redeem(self, ticket: bytes, name: str, now: float) -> TicketState | None:
        host = self._host
        if not (reader := self._open(ticket, now) or self._open(ticket, now - (host.rotation_s or 0))):
            return None
        (issued_at,), issued_to, alpn = struct.unpack("!d", reader.take(8)), reader.vector(2), reader.vector(1)
        if now - issued_at > (host.honoured_s or host.hint_s) or ticket in self._spent:
            return None
        if host.binds_name and issued_to.decode() != name:
            return None
        if host.single_use:
            self._spent.add(ticket)
        return TicketState(Session13.unpack(reader.rest()), issued_to.decode(), alpn.decode(), issued_at)

    def _open(self, ticket: bytes, moment: float) -> Reader | None:
        label, key = self._key(moment)
        sealed = ticket[len(label) :]
        try:
            return Reader(key.decrypt(sealed[:12], sealed[12:], None))
        except (InvalidTag, ValueError):
            return None

    def _key(self, moment: float) -> tuple[bytes, AESGCM]:
        epoch = int(moment // self._host.rotation_s) if self._host.rotation_s else 0
        material = sha256(self._secret + epoch.to_bytes(8)).digest()
        labels = {"name": material[:16], "none": b"", "header": b"a constant label"}
        return labels[self._host.ticket_layout], AESGCM(material[16:])


def _is_large_hello(data: bytes) -> bool:
    """Whether the bytes begin a cleartext handshake record that does not fit one TCP segment."""
    return data[0] == Content.HANDSHAKE and int.from_bytes(data[3:5]) > _SEGMENT_BYTES


class Tls13Server:
    def __init__(self, host: LabHost, identity: Identity, site: Site, tickets: SealedTickets | None = None) -> None:
        self._site = site
        self._host = host
        self._config = ServerConfig(
            (identity.der,),
            identity.key,
            tickets or SealedTickets(host, identity.ticket_secret),
            alpn=host.alpn,
            suites=tuple(code for code, suite in SUITES.items() if host.cipher in (None, suite.name)),
            groups=tuple(group for group in Group if host.group in (None, group_name(group))),
            hint_s=host.hint_s,
            max_early_data=0 if host.early_data == "off" else 16384,
            accept_early_data=host.early_data != "declined",
            record_bytes=host.record_bytes,
        )

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host, tls = self._host, Server13(self._config, time.time())
        web: Responder | None = None
        owes_ticket, closed = host.tickets, False
        while not tls.peer_closed and (data := await reader.read(65536)):
            if host.large_hello != "works" and _is_large_hello(data):
                await self._fail(reader, writer)
                return
            try:
                tls.receive(data)
            except WireError:
                writer.write(tls.take_output())
                return
            # As with OpenSSL, the ticket precedes the answer, unless it waits for a request.
            if owes_ticket and tls.established and not host.tickets_after_request:
                self._send_ticket(tls, writer)
                owes_ticket = False
            if request := tls.take_data():
                too_early = tls.early_data_accepted and host.early_data == "425"
                web = web or Responder(self._site, tls.alpn or host.alpn[0], too_early=too_early)
                tls.send(web.receive(request))
            if owes_ticket and tls.established and web and web.answered:
                self._send_ticket(tls, writer)
                owes_ticket = False
            if not closed and tls.established and ((web and web.done) or tls.peer_closed):
                tls.close()
                closed = True
            writer.write(tls.take_output())

    def _send_ticket(self, tls: Server13, writer: asyncio.StreamWriter) -> None:
        tls.send_ticket(time.time(), self._ticket_extensions(tls, writer.get_extra_info("peername")[0]))

    async def _fail(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._host.large_hello == "alerts":
            writer.write(push_record(Content.ALERT, push_alert(AlertCode.DECODE_ERROR)))
        elif self._host.large_hello == "resets":
            reset(writer)
        else:
            while await reader.read(65536):
                pass

    def _ticket_extensions(self, tls: Server13, client: str) -> Extensions:
        return {}
