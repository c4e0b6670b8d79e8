"""This machine's limits on open files, local ports and tracked connections."""

import resource
from contextlib import suppress
from pathlib import Path

_WANTED_DESCRIPTORS = 10240  # also the most that macOS grants


def free_descriptors() -> int:
    """Raise the soft limit on open files as far as is useful, and return how many more can be opened."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
    if soft == resource.RLIM_INFINITY:
        soft = wanted
    elif soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    try:
        return soft - len(list(Path("/dev/fd").iterdir()))
    except OSError:
        return soft - 32


def local_ports() -> int | None:
    bounds = _numbers("ipv4/ip_local_port_range")
    return bounds[1] - bounds[0] + 1 if bounds else None


def free_conntrack_entries() -> int | None:
    """Return the free space in the kernel's connection tracking table, or None if there is no such table."""
    size, used = _numbers("netfilter/nf_conntrack_max"), _numbers("netfilter/nf_conntrack_count")
    return size[0] - used[0] if size and used else None


def _numbers(setting: str) -> list[int]:
    try:
        return [int(word) for word in Path("/proc/sys/net", setting).read_text().split()]
    except OSError:
        return []
