"""Hosts for the tests of `zerortt sharing`, and what its rows say."""

from collections import Counter, defaultdict

from tests.support.running import export
from zerortt.lab.hosts import LabHost, Server

FAST = ["--per-address", 0, "--rate", 0]
MECHANISMS = ("tls12-id", "tls12-ticket", "tls13-psk")
# A host's own test, eight tests in pairs, and once a credential with five presentations to show that it is one server.
AT_ONE_SERVER = 2 + 8 + 6


def nginx(name, key, certificate, **settings):
    return LabHost(name, Server.NGINX, ticket_key=key, certificate_of=certificate, **settings)


def groups_in(db, mechanism):
    found = defaultdict(set)
    for row in export(db, "groups"):
        if row["mechanism"] == mechanism and row["group"] is not None:
            found[row["group"]].add(row["host"])
    return {frozenset(hosts) for hosts in found.values()}


def as_groups(*groups):
    return {frozenset(f"{name}.test" for name in group.split()) for group in groups}


def connections_by_host(db):
    """Count by host and mechanism. `tcp` is no mechanism: it checks our own link after this machine has stalled."""
    return Counter((row["host"], row["mechanism"]) for row in export(db, "attempts") if row["mechanism"] != "tcp")


def names(prefix, count):
    return tuple(f"{prefix}-{number}.test" for number in range(1, count))
