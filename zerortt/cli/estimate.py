"""The output of `--dry-run`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from zerortt.cli.output import print_records, say
from zerortt.cli.params import AuditFormat, Format
from zerortt.cli.progress import meter
from zerortt.units import format_duration, format_size

if TYPE_CHECKING:
    from zerortt.engine.estimate import Estimate
    from zerortt.engine.run import Request

_LABEL_WIDTH = 13
_ASSUMPTIONS = (
    "These figures assume hosts that each have an address of their own, answer, and honour what they issue;",
    "three in ten serve QUIC. In a real list, pools and servers that refuse take more connections, dead hosts fewer,",
    "and longer certificate chains more bytes. Names that resolve to one address wait for --per-address, which can",
    "take far longer: the progress line and zerortt status allow for that once the run has begun.",
)


def print_estimate(request: "Request", form: Format | AuditFormat | None) -> None:
    from zerortt.engine.estimate import Estimate

    if (rows := AuditFormat(form or Format.TABLE).of_rows()) == Format.TABLE:
        print_estimates({"": request})
    else:
        print_records(Estimate, [_estimate(request)], rows)


def print_estimates(requests: Mapping[str, "Request"]) -> None:
    """Print the cost of each study under its name, and the disk that several in one database need together."""
    from zerortt.engine import disk

    needs = defaultdict(list)
    for name, request in requests.items():
        found = _estimate(request)
        print(end=f"[{name}]\n" * bool(name))
        _print_lines(found)
        needs[request.db].append(found.disk_bytes)
    for db, need in ((db, disk.joint_need(db, own)) for db, own in needs.items() if own[1:]):
        print(f"[together]\n{'disk':<{_LABEL_WIDTH}}{format_size(need)} in {db}", flush=True)
        disk.warn_if_short(db, need, "the whole campaign")
    for line in _ASSUMPTIONS:
        say(line)


def _estimate(request: "Request") -> "Estimate":
    from zerortt.engine.run import dry_run

    with meter() as progress:
        return dry_run(replace(request, tell=progress.tell))


def _print_lines(found: "Estimate") -> None:
    worst = f"at most {found.connections_at_most:,}, and {found.connections_per_host_at_most:,} to one host"
    rounds = f" of work in {found.rounds:,} rounds, over {format_duration(found.span_s)}" * (found.rounds > 1)
    room = "" if found.room_bytes is None else f"; there is room for {format_size(found.room_bytes)}"
    lines = {
        "targets": f"{found.targets:,}",
        "connections": f"{found.connections:,} ({worst})",
        "queries": f"{found.queries:,}",
        "time": format_duration(found.duration_s) + rounds if found.duration_s else "not limited by a rate",
        "traffic": f"{format_size(found.traffic_bytes)} in {found.packets:,} packets",
        "disk": format_size(found.disk_bytes) + room,
    }
    print(*(f"{name:<{_LABEL_WIDTH}}{text}" for name, text in lines.items()), sep="\n", flush=True)
