"""Faults of the network, made with nftables in the tests' own namespace."""

import subprocess
from contextlib import contextmanager

from tests.support.isolation import need_namespace, need_program


@contextmanager
def firewall(rule, hook="filter hook input", table="fault"):
    need_namespace()
    nft = [need_program("nft"), "-f", "-"]
    rules = f"table inet {table} {{ chain in {{ type {hook} priority 0; {rule}; }}; }}"
    subprocess.run(nft, input=rules, text=True, check=True)
    try:
        yield
    finally:
        subprocess.run(nft, input=f"delete table inet {table}", text=True, check=True)
