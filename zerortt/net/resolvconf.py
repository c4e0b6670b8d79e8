"""The system's resolvers, read from resolv.conf as the GNU C library reads it."""

import re
import socket
from contextlib import suppress
from ipaddress import IPv6Address
from pathlib import Path

from zerortt.model import Endpoint

RESOLV_CONF = Path("/etc/resolv.conf")
_MAX_SERVERS = 3  # MAXNS in resolv.conf(5)
_NAMESERVER = re.compile(r"^nameserver[ \t]+([^ \t\n]+)", re.MULTILINE)
_THIS_MACHINE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def system_resolvers() -> tuple[Endpoint, ...]:
    """Return the first three valid `nameserver` entries, or 127.0.0.1 if there are none."""
    try:
        content = RESOLV_CONF.read_bytes().decode("ascii", "replace")
    except OSError:
        content = ""
    addresses = [address for word in _NAMESERVER.findall(content) if (address := _address(word))]
    usable = dict.fromkeys(_THIS_MACHINE.get(address, address) for address in addresses[:_MAX_SERVERS])
    return tuple(Endpoint(None, address, 53) for address in usable or ["127.0.0.1"])


def _address(word: str) -> str | None:
    """Return the address in canonical form, or None for a word that libc ignores, such as a name or `IP:PORT`."""
    if re.fullmatch(r"[0-9a-fA-FxX.]+", word):
        with suppress(OSError):
            return socket.inet_ntoa(socket.inet_aton(word))
    literal, _, zone = word.partition("%")
    try:
        address = IPv6Address(literal)
    except ValueError:
        return None
    if address.is_link_local and re.fullmatch(r"[\w.-]+", zone, re.ASCII):
        return f"{address}%{zone}"
    return str(address.ipv4_mapped or address)
