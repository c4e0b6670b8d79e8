"""What reads a user's file, each with a sound one. Only `InputError` may come out."""

import json
import struct
import tempfile
from pathlib import Path

from tests.support.har import entry
from zerortt.ingest.pages import summarise_load
from zerortt.ingest.selection import Selection
from zerortt.readers.atlas import read_replies
from zerortt.readers.captures import read_frames
from zerortt.readers.optouts import read_opt_outs
from zerortt.readers.pages import read_loads
from zerortt.readers.prefixes import Prefixes
from zerortt.readers.text import open_text
from zerortt.readers.visitcolumns import TraceOptions
from zerortt.readers.visits import VisitReader
from zerortt.wire.passive.flows import Flows
from zerortt.wire.passive.frames import LINK_TYPES, pull_packet
from zerortt.wire.tcp import SYN, FastOpen, Segment, push_segment
from zerortt.wire.tls.client13 import Client13, build_hello
from zerortt.wire.tls.groups import blind_share


def from_file(read):
    def parse(data):
        with tempfile.NamedTemporaryFile() as file:
            file.write(data)
            file.flush()
            return read(Path(file.name))

    return parse


def from_text(read):
    def parse(path):
        with open_text(path) as text:
            return list(read(text))

    return from_file(parse)


def hosts(path):
    with Selection([path], 443) as selection:
        return list(selection)


def observed(text):
    flows = Flows()
    for frame in read_frames(text, lambda note: None):
        if frame.link_type in LINK_TYPES and (packet := pull_packet(frame.link_type, frame.data)):
            yield from flows.feed(packet, frame.time)


_PCAP = bytes.fromhex("d4c3b2a1") + bytes(16) + struct.pack("<I", 101)
_HELLO = Client13(build_hello("a.test", (), blind_share()), blind_share()).take_output()
_PACKET = b"\x45" + bytes(8) + b"\x06" + bytes(10)
_PACKET += push_segment(Segment(1, 2, 3, 0, SYN, FastOpen(b"a cookie"), _HELLO), bytes(4), bytes(4))
_PAGE = {"id": "p", "startedDateTime": "2026-01-01T00:00:00Z", "pageTimings": {"onLoad": 9}}
_ENTRIES = [entry("https://a.test/"), entry("https://b.test/", {"url": "https://a.test/"}, names=["*.b.test"])]
_PING = {"type": "ping", "prb_id": 1, "msm_id": 2, "timestamp": 1700000000, "dst_addr": "192.0.2.1", "af": 4}
_GRAB = b'{"ip":"192.0.2.1","domain":"a.test","data":{"tls":{"status":"success","port":443}}}\n'
_MASSCAN = b'{"ip":"192.0.2.1","ports":[{"port":443,"proto":"tcp","status":"open"}]}\n'
_NMAP = b'<nmaprun><host><address addr="192.0.2.1"/><ports><port protocol="tcp" portid="443"><state state="open"/>'
_NMAP += b"</port></ports></host></nmaprun>"
_visits = from_text(lambda text: VisitReader(text, TraceOptions(), lambda note: None))
READERS = {
    "list": (from_file(hosts), "rank,domain\n1,a.test:8443\n2,https://bücher.test/\n3,[2001:db8::1]:443\n".encode()),
    "json list": (from_file(hosts), b'{"host":"a.test","port":"443","probe_status":true}\n' + _GRAB + _MASSCAN),
    "port scan": (from_file(hosts), b"Host: 192.0.2.1 ()\tPorts: 443/open/tcp//https///\nopen tcp 443 192.0.2.2 1\n"),
    "nmap xml": (from_file(hosts), _NMAP),
    "history": (_visits, b'{"Browser History": [{"url": "https://a.test/", "time_usec": 1774087200000000}]}'),
    "opt-outs": (
        from_file(lambda path: read_opt_outs([path])),
        b"192.0.2.0/24 # mail\n*.a.test\n::1-::9\n192.0.2.0 0.0.0.3\n",
    ),
    "prefixes": (from_file(lambda path: [Prefixes([path])]), b"192.0.2.0\t24\t64496_64497\n2001:db8::/32\t64498\n"),
    "visits": (_visits, b"user,time,url\nu,2026-01-01T00:00:00+01:00,https://a.test/\nv,2026-01-13 01:00,b.test\n"),
    "query log": (_visits, b"13-Jan-2026 10:00:00.000 client @0x1 192.0.2.1#53 (a.test): query: a.test IN A + (::1)\n"),
    "har": (
        from_text(lambda text: (summarise_load(load, "file") for load in read_loads(text))),
        json.dumps({"log": {"pages": [_PAGE], "entries": _ENTRIES}}).encode(),
    ),
    "capture": (from_text(observed), _PCAP + struct.pack("<4I", 1, 0, len(_PACKET), len(_PACKET)) + _PACKET),
    "atlas": (from_text(read_replies), json.dumps([_PING | {"result": [{"rtt": 1.5}, {"x": "*"}]}]).encode()),
}
