"""Where there is no namespace, fail every socket aimed beyond loopback, in the tests and in what they start."""

import ipaddress
import sys


def _guard(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not isinstance(host, str) or host in ("", "localhost"):
        return
    try:
        allowed = ipaddress.ip_address(host).is_loopback
    except ValueError:
        allowed = False
    if not allowed:
        raise AssertionError(f"a test aimed a socket at {host}")


sys.addaudithook(_guard)
