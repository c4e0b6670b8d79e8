"""Lab hosts that several test files declare."""

from zerortt.lab.hosts import LabHost, Server


def tls13_host(name, **settings):
    """Return a host on the lab's embedded TLS 1.3 server, whose tickets follow `settings` exactly."""
    return LabHost(name, Server.TLS13, ("1.3",), False, **settings)
