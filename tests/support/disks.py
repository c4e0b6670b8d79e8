"""A small disk, for commands that must meet a full one."""

import subprocess
from contextlib import contextmanager

from tests.support.isolation import need_namespace, need_program


@contextmanager
def small_disk(folder, size):
    """Mount a disk at a new folder, and give the prefix for commands that see it."""
    need_namespace()
    folder.mkdir()
    mount = f"mount -t tmpfs -o size={size} none {folder} && echo && cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([need_program("unshare"), "-m", "sh", "-c", mount], **pipes) as holder:
        assert holder.stdout.readline()
        yield [need_program("nsenter"), "-t", str(holder.pid), "-m"]


def resize(prefix, folder, size):
    # Left to itself, mount would repeat the owner's ID, which a user namespace refuses.
    remount = ["mount", "--options-mode", "ignore", "-o", f"remount,size={size}", folder]
    subprocess.run([*prefix, *remount], check=True)
