"""Recognising the server that ends a host's TLS, from the headers of its answer to `HEAD /`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from zerortt.mechanisms.base import Outcome
from zerortt.mechanisms.tls import TlsFacts
from zerortt.scanners.audit.findings import quoted
from zerortt.scanners.audit.fixes import SERVERS

# The forks of nginx share its settings.
_PRODUCTS = {name: name for name in SERVERS} | dict.fromkeys(("openresty", "tengine", "angie", "freenginx"), "nginx")


class Software(NamedTuple):
    """The server whose settings the advice names, if it is one of `SERVERS`, and what that rests on."""

    server: str | None = None
    evidence: str | None = None


def recognise(history: Iterable[Outcome[object]]) -> Software:
    """Recognise the server by the first HTTP answer.

    A proxy passes on its backend's `Server` header. One that admits to it does so last in `Via` (RFC 9110, 7.6.3).
    """
    answers = (answer for each in history if isinstance(each.facts, TlsFacts) for answer in each.facts.answers)
    if not (answer := next(answers, None)):
        return Software(None, "it gave no HTTP answer")
    if via := ", ".join(answer.headers("Via")):
        words = re.findall(r"[\w-]+", via.rpartition(",")[2].lower())
        return Software(next(filter(None, map(_PRODUCTS.get, words)), None), f"its Via header is {quoted(via)}")
    if not (header := answer.header("Server")):
        return Software(None, "it sends no Server header")
    return Software(_PRODUCTS.get(re.split(r"[/\s]", header.lower())[0]), f"its Server header is {quoted(header)}")
