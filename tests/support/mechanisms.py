"""Calling a mechanism's `obtain` and `present` directly, as a scan of a lab would."""

from zerortt.engine.context import build_context
from zerortt.lab.addresses import ALLOWED
from zerortt.model import Endpoint, Failure, Service
from zerortt.net.dialer import Dialer
from zerortt.net.loop import run_blocking
from zerortt.options.base import NetworkOptions


def endpoint_of(instance, port=None, service=Service.WEB):
    return Endpoint(instance.host.name, instance.address, port or instance.port, service)


def call(verb, *arguments, timeout=3):
    """Call `obtain` or `present`. Return its outcome or its failure, and the connections that it made."""
    dialer = Dialer(build_context(NetworkOptions(allow=",".join(ALLOWED), per_address=0, timeout=timeout)).network)
    try:
        return run_blocking(lambda: verb(dialer, *arguments)), dialer.connections
    except Failure as failure:
        return failure, dialer.connections
