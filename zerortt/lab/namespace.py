"""Moving this process into a network namespace that has loopback and nothing else."""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_NEW_USER, _NEW_NET = 0x10000000, 0x40000000
_SET_FLAGS, _UP = 0x8914, 0x1


def enter_namespace() -> str | None:
    """Enter a new network namespace, or return why the system forbids it. Call this before any thread starts."""
    if sys.platform != "linux":
        return "network namespaces need Linux"
    # There is no way back, and some systems hand out a namespace without any rights in it. So try in a child.
    trial = subprocess.run([sys.executable, "-I", __file__], capture_output=True, text=True, check=False)
    if trial.returncode:
        return f"this system gives no network namespace ({trial.stdout.strip()})"
    _enter()
    return None


def _enter() -> None:
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()
    if libc.unshare(_NEW_NET):
        if libc.unshare(_NEW_USER | _NEW_NET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    with socket.socket() as sock:
        fcntl.ioctl(sock, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    with suppress(OSError):
        Path("/proc/sys/net/ipv4/tcp_fastopen").write_text("3")


if __name__ == "__main__":
    try:
        _enter()
    except OSError as error:
        print(error.strerror)
        sys.exit(1)
