"""What tshark reads of a capture's credentials."""

import subprocess
from collections import defaultdict

from tests.support.isolation import need_program

_FIELDS = {
    "tcp.options.tfo.cookie": "tfo",
    "tls.handshake.session_id": "tls12-id",
    "tls.handshake.session_ticket": "tls12-ticket",
    "tls.handshake.extensions.psk.identity.identity": "psk",
    "quic.token": "quic-token",
    "gquic.tag.stk": "gquic-token",
}
_FLOW = ["frame.time_epoch", "tcp.stream", "udp.stream", "quic.connection.number", "quic.retry_token"]
_HELLO = ["tls.handshake.extension.type", "tls.handshake.extension.len", "tls.handshake.extension.data"]


def rows_of(path, fields, *options):
    command = [need_program("tshark"), "-n", "-r", path, "-T", "fields", *options]
    command += [word for field in fields for word in ("-e", field)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [
        {f: [v for v in cell.split(",") if v] for f, cell in zip(fields, line.split("\t"), strict=True)}
        for line in lines
    ]


def credentials(path):
    """Return, by mechanism, the connections in which each credential shows."""
    found, retry_tokens = defaultdict(lambda: defaultdict(set)), set()
    fields = [*_FLOW, *_FIELDS, *_HELLO, "tls.handshake.type", "icmp.type", "icmpv6.type"]
    for row in rows_of(path, fields, "-o", "tcp.reassemble_out_of_order:TRUE"):
        if row["icmp.type"] or row["icmpv6.type"]:
            continue
        is_tcp, connection = (
            bool(row["tcp.stream"]),
            (*row["tcp.stream"], *row["udp.stream"], *row["quic.connection.number"][:1]),
        )
        retry_tokens.update(row["quic.retry_token"])
        values = {mechanism: list(row[field]) for field, mechanism in _FIELDS.items()}
        values["tls13-psk" if is_tcp else "quic-psk"] = values.pop("psk")
        lengths = dict(zip(row[_HELLO[0]], row[_HELLO[1]], strict=False))
        if is_tcp and "1" in row["tls.handshake.type"] and (size := int(lengths.get("35", 0))):
            values["tls12-ticket"] = [data for data in row[_HELLO[2]] if len(data) == 2 * size]
            values["tls12-id"] = []
        for mechanism, shown in values.items():
            if is_tcp or not mechanism.startswith("tls12"):
                for value in set(shown) - retry_tokens - {"<MISSING>"}:
                    found[mechanism][value].add((is_tcp, *connection))
    return found


def chains(found):
    """Return the mechanism and the size of each group of connections that credentials link, sorted."""
    result = []
    for mechanism, values in found.items():
        groups = []
        for connections in values.values():
            joined = connections.union(*(group for group in groups if group & connections))
            groups = [group for group in groups if not group & connections] + [joined]
        result += [(mechanism, len(group)) for group in groups if len(group) > 1]
    return sorted(result)
