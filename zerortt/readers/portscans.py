"""The open ports in the output of nmap and masscan, as text or XML.

A name counts only if the user gave it to nmap. One from a reverse lookup is chosen by whoever holds the address.
"""

import logging
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from zerortt.errors import InputError
from zerortt.readers.listing import Item, Listing, NotOpen, Unreadable, listed
from zerortt.readers.names import BadValue, parse_address
from zerortt.readers.text import Text

_log = logging.getLogger(__name__)
_MAX_LINE_CHARS = 2**24  # A host with every port open is one line.
_STATES = ("open", "closed", "filtered", "unfiltered", "open|filtered", "closed|filtered", "up")
_PROTOCOLS = ("tcp", "udp", "sctp", "icmp", "arp", "ip")
_MASSCAN = (
    re.compile(r"(?P<state>open|closed) +(?P<protocol>\w+) +(?P<port>\d+) +(?P<address>\S+) +\d+"),
    re.compile(r"Discovered (?P<state>open|closed) port (?P<port>\d+)/(?P<protocol>\w+) on (?P<address>\S+)"),
)
_GREPABLE = re.compile(r"(?:Timestamp: \d+\s+)?Host: (?P<address>\S+) \((?P<name>[^)]*)\)\s+(?P<fields>.*)")
_GREPABLE_PORT = re.compile(r"(?:Ports: |, )(\d+)/([a-z|]+)/(\w+)/")
_REPORT = re.compile(r"Nmap scan report for (?:(?P<name>\S+) \()?(?P<address>[^\s()]+)\)?(?: \[host down.*)?")
_REPORT_PORT = re.compile(r"(\d+)/(\w+) +([a-z|]+)\b.*")
_COMMAND = re.compile(r"# Nmap \S+ scan initiated .*? as: (.*)")
_BANNER = re.compile(r"#masscan$|# (?:Nmap|Masscan) \S+ scan initiated|Starting (?:Nmap|masscan) \d")


def is_port_scan(line: str) -> bool:
    """Return whether only nmap or masscan would write this line."""
    return bool(_BANNER.match(line)) or any(form.fullmatch(line) for form in (*_MASSCAN, _GREPABLE, _REPORT))


def port_found(address: str, port: str, protocol: str, state: str, name: str = "") -> Item:
    state, protocol = state.lower(), protocol.lower()
    if state not in _STATES or protocol not in _PROTOCOLS:
        return Unreadable("an unknown protocol or state", f"{address} {port}/{protocol} {state}")
    if state != "open" or protocol not in ("tcp", "udp"):
        return NotOpen()
    try:
        return listed(name, port, parse_address(address), in_order=False)
    except BadValue as error:
        return Unreadable(str(error), f"{address} {port}")


def read_port_scan(text: Text) -> Listing:
    """Read nmap's grepable and normal output, masscan's list, and what either prints on the screen."""
    given: set[str] = set()
    address = name = ""
    in_report = unsure = False
    for number, line in ((number, line.strip()) for number, line in text.lines(_MAX_LINE_CHARS)):
        ports = []
        if match := _COMMAND.match(line):
            given = set(match[1].split())
        elif match := _GREPABLE.fullmatch(line):
            address, name, ports = match["address"], match["name"], _GREPABLE_PORT.findall(match["fields"])
        elif line.startswith("Nmap scan report"):
            match, in_report = _REPORT.fullmatch(line), True
            address, name = (match["address"], match["name"] or "") if match else ("", "")
        elif in_report and line.startswith(f"rDNS record for {address}:"):
            given.add(name)  # nmap adds this line where the reverse name is not the one that it was given.
        elif in_report and (match := _REPORT_PORT.fullmatch(line)):
            ports = [(match[1], match[3], match[2])]
        elif match := _MASSCAN[0].fullmatch(line) or _MASSCAN[1].fullmatch(line):
            yield number, port_found(match["address"], match["port"], match["protocol"], match["state"])
        elif line.startswith(("open ", "Host: ", "Timestamp: ", "Discovered open ")):
            yield number, Unreadable("cut short or damaged", line)
        for port, state, protocol in ports:
            unsure |= bool(name) and name not in given and state == "open"
            yield number, port_found(address, port, protocol, state, name if name in given else "")
    if unsure:
        _log.warning("%s: names that may come from reverse lookups are left out; nmap -oX tells them apart", text.label)


def read_xml(text: Text) -> Listing:
    for number, host in _xml_hosts(text):
        address = next((a.get("addr", "") for a in host.findall("address") if a.get("addrtype") != "mac"), "")
        name = next((each.get("name", "") for each in host.findall("hostnames/hostname[@type='user']")), "")
        for port in host.findall("ports/port"):
            state = next((each.get("state", "") for each in port.findall("state")), "")
            yield number, port_found(address, port.get("portid", ""), port.get("protocol", ""), state, name)


def _xml_hosts(text: Text) -> Iterator[tuple[int, Element]]:
    parser: XMLPullParser[Element] = XMLPullParser(("start", "end"))
    root = None
    try:
        for number, line in text.lines(_MAX_LINE_CHARS):
            if "<!ENTITY" in line:
                raise InputError(f"{text.label} declares XML entities, which neither nmap nor masscan does")
            parser.feed(line + "\n" if root is not None else line.strip() + " " * bool(line.strip()))
            for event in parser.read_events():
                element = event[-1]
                assert isinstance(element, Element)
                root = element if root is None else root
                if root.tag != "nmaprun":
                    raise InputError(f"{text.label} is <{root.tag}>, not a list of hosts or the XML of nmap or masscan")
                if event[0] == "end" and element.tag == "host":
                    yield number, element
                    root.clear()
        parser.close()
    except ParseError as error:
        raise InputError(
            f"{text.label} is not a list of hosts, or is the XML of a scan that was cut short ({error})"
        ) from None
