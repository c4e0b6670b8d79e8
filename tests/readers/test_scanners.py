"""Other scanners' output as lists. Each has a stranger in it: in a certificate, an answer or a reverse name."""

import json

import pytest

from tests.support.data import shared
from tests.support.running import jsonl, zerortt
from zerortt.errors import InputError
from zerortt.ingest.selection import Selection
from zerortt.model import Ranking

ONE, TWO = "192.0.2.2", "192.0.2.3"
NAMES = [("shop.test", 8443, None), ("news.test", 443, None)]
ADDRESSES = [(ONE, 8443, ONE), (TWO, 443, TWO)]
ONE_NAMED = [("shop.test", 8443, ONE), (TWO, 443, TWO)]


def lines(*records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def masscan_json(address, port, state="open"):
    found = f'{{"port": {port}, "proto": "tcp", "status": "{state}", "ttl": 64}}'
    return f'{{   "ip": "{address}",   "timestamp": "1", "ports": [ {found} ] }}'


def xml_host(address, names, *ports):
    found = "".join(f'<port protocol="tcp" portid="{port}"><state state="{state}"/></port>' for port, state in ports)
    addresses = f'<address addr="{address}" addrtype="ipv4"/><address addr="02:00:00:00:00:01" addrtype="mac"/>'
    hostnames = "".join(f'<hostname name="{name}" type="{kind}"/>' for name, kind in names)
    return f"<host>{addresses}\n<hostnames>{hostnames}</hostnames><ports>{found}</ports></host>\n"


NMAP = "# Nmap 7.93 scan initiated Sun Mar  1 10:00:00 2026 as: nmap -oA out shop.test 192.0.2.3\n"
NMAP_XML = (
    '<?xml version="1.0"?>\n<!DOCTYPE nmaprun>\n<nmaprun scanner="nmap">\n'
    + xml_host(ONE, [("other.test", "PTR"), ("shop.test", "user")], (22, "closed"), (8443, "open"))
    + xml_host(TWO, [("other.test", "PTR")], (443, "open"), (444, "filtered"))
    + "</nmaprun>\n"
)
OUTPUTS = {
    "tlsx": (
        lines(
            {"host": "shop.test", "ip": ONE, "port": "8443", "probe_status": True, "subject_an": ["a", "other.test"]},
            {"host": "news.test", "port": "443", "probe_status": False, "error": "see other.test, or not"},
        ),
        NAMES,
    ),
    "tlsx with a name for an address": (
        lines(
            {"host": ONE, "port": "8443", "probe_status": True, "sni": "shop.test"},
            {"host": TWO, "port": "443", "probe_status": True, "subject_cn": "other.test"},
        ),
        ONE_NAMED,
    ),
    "httpx": (
        lines(
            {"url": "https://shop.test", "input": "shop.test", "host": ONE, "port": "8443", "cname": ["other.test"]},
            {"url": "http://news.test", "input": "news.test", "port": "80", "final_url": "https://other.test/"},
        ),
        NAMES,
    ),
    "zdns": (
        lines(
            {"name": "shop.test", "results": {"A": {"data": {"answers": [{"answer": "other.test."}]}}}},
            {"name": "news.test", "status": "NOERROR", "data": {"resolver": "192.0.2.53:53"}},
        ),
        [("shop.test", 443, None), NAMES[1]],
    ),
    "zgrab2 with a long body": (
        lines(
            {"ip": ONE, "domain": "shop.test", "data": {"http": {"status": "success", "port": 8443, "x": "y" * 10**5}}},
            {"ip": TWO, "data": {"tls": {"status": "success", "result": {"dns_names": ["other.test"]}}}},
        ),
        ONE_NAMED,
    ),
    "zmap": (
        f"saddr,daddr,sport,dport,success\n{ONE},192.0.2.1,8443,40000,1\n192.0.2.9,192.0.2.1,443,40001,0\n"
        f"{TWO},192.0.2.1,443,40002,1\n192.0.2.1",
        ADDRESSES,
    ),
    "zmap json": (
        lines(
            {"saddr": ONE, "daddr": "192.0.2.1", "sport": 8443, "classification": "synack"},
            {"saddr": "192.0.2.9", "daddr": "192.0.2.1", "sport": 443, "classification": "icmp-unreach"},
            {"saddr": TWO, "daddr": "192.0.2.1", "sport": 443, "success": True},
        ),
        ADDRESSES,
    ),
    "masscan list": (
        f"#masscan\nopen tcp 8443 {ONE} 1\nbanner tcp 8443 {ONE} 1 ssl other.test\nclosed tcp 22 {TWO} 1\n"
        f"open tcp 443 {TWO} 1\nopen tcp 443 192.0.2.1",
        ADDRESSES,
    ),
    "masscan screen": (
        f"Discovered open port 8443/tcp on {ONE}   \nDiscovered open port 443/tcp on {TWO}\n",
        ADDRESSES,
    ),
    "masscan grepable": (
        f"Timestamp: 1\tHost: {ONE} ()\tPorts: 8443/open/tcp//unknown//\nHost: {TWO} ()\tPorts: 443/open/tcp////\n",
        ADDRESSES,
    ),
    "masscan json": (
        f"[\n{masscan_json(ONE, 8443)}\n,\n{masscan_json(ONE, 22, 'closed')}\n,\n{masscan_json(TWO, 443)}\n]\n",
        ADDRESSES,
    ),
    "older masscan json": (f"{masscan_json(ONE, 8443)},\n{masscan_json(TWO, 443)},\n{{finished: 1}}\n", ADDRESSES),
    "masscan json lines": (
        lines(
            *(
                {"ip": address, "port": port, "proto": "tcp", "rec_type": "status", "data": {"status": "open"}}
                for address, port, _ in ADDRESSES
            )
        ),
        ADDRESSES,
    ),
    "nmap xml": (NMAP_XML, ONE_NAMED),
    "nmap grepable": (
        f"{NMAP}Host: {ONE} (shop.test)\tStatus: Up\n"
        f"Host: {ONE} (shop.test)\tPorts: 22/closed/tcp//ssh///, 8443/open/tcp//https-alt///\n"
        f"Host: {TWO} (other.test)\tPorts: 443/open/tcp//https///, 443/open|filtered/udp/////\tIgnored State: closed\n",
        ONE_NAMED,
    ),
    "nmap normal": (
        f"{NMAP}Nmap scan report for 192.0.2.9 [host down]\nNmap scan report for shop.test ({ONE})\n"
        "Other addresses for shop.test (not scanned): 192.0.2.8\n\nPORT     STATE  SERVICE\n22/tcp   closed ssh\n"
        f"8443/tcp open   https-alt\n| ssl-cert: DNS:other.test, else.test\n\nNmap scan report for other.test ({TWO})\n"
        "443/tcp open  https\n",
        ONE_NAMED,
    ),
}


def read(tmp_path, content, **options):
    (tmp_path / "out").write_text(content)
    with Selection([tmp_path / "out"], 443, **options) as selection:
        return [(entry.host, entry.port, entry.address) for entry in selection], selection.ranking


@pytest.mark.parametrize(("content", "expected"), OUTPUTS.values(), ids=OUTPUTS)
def test_a_scanners_output_gives_what_it_scanned_with_its_ports_and_has_no_top(tmp_path, content, expected):
    assert read(tmp_path, content) == (expected, Ranking.UNRANKED)
    with pytest.raises(InputError, match="has no top"):
        read(tmp_path, content, top=1)


@pytest.mark.parametrize(
    "content",
    [
        "[INF] Current version\n" + lines({"host": "shop.test", "port": "8,443"}, {"host": "news.test"}),
        '["shop.test:8443", "https://news.test/"]',
        json.dumps([{"Domain": "news.test", "rank": 2}, {"host": "shop.test", "port": 8443, "rank": 1}], indent=2),
        lines({"host": "shop.test", "ports": [8443], "peer": {"host": "other.test"}}, {"url": "news.test"})
        + '{"host":"x',
        "shop.test:8443 [other.test,else.test,more.test]\nhttps://news.test [200] [News, other.test, more]\n",
    ],
)
def test_json_of_ones_own_and_findings_in_brackets(tmp_path, content):
    assert read(tmp_path, content)[0] == NAMES


def test_zdns_keeps_the_ranks_of_its_input(tmp_path):
    content = lines(*({"name": f"n{rank}.test", "alexa_rank": rank, "results": {}} for rank in (3, 1, 2)))
    assert read(tmp_path, content, top=1) == ([("n1.test", 443, None)], Ranking.RANKED)


def test_what_hosts_prints_can_be_read_again(tmp_path):
    printed = zerortt("hosts", "a.test:8443@192.0.2.1", "192.0.2.2", "--format", "jsonl")
    assert jsonl(zerortt("hosts", "-", "--format", "jsonl", stdin=printed.stdout)) == jsonl(printed)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lines({"subject_an": ["a.test", "other.test", "b.test"]}) * 2, "no key such as host"),
        ('{"log": {"entries": [{"request":\n{"url": "https://other.test/"}\n}]}}', "no key such as host"),
        ('// names\n{"subject_an": [\n"other.test",\n"else.test",\n"more.test"\n]}', "is not JSON"),
        (masscan_json(ONE, 443, "ajar"), "unknown protocol or state"),
        ('["a.test", "other.te', "cut short"),
        (NMAP_XML[:-20], "cut short"),
        ('<!DOCTYPE nmaprun [<!ENTITY a "b">]><nmaprun/>', "entities"),
        (f"{NMAP}Host: {ONE} ()\tStatus: Up\n", "a scan with open ports"),
        (f"closed tcp 443 {ONE} 1\n", "no port in it is open"),
    ],
)
def test_what_is_not_understood_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


def test_radars_list_has_no_top():
    assert "alphabetical" in zerortt("hosts", shared("toplists/radar_top10k.csv"), "--top", 9, status=2).stderr
