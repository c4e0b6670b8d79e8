import os
import time
from ipaddress import collapse_addresses, ip_network

import pytest

from tests.support.data import shared
from zerortt.errors import InputError
from zerortt.model import OptOuts
from zerortt.readers.optouts import read_opt_outs, reread_opt_outs


def test_ranges_addresses_and_domains_in_any_spelling(tmp_path):
    path = tmp_path / "opt-outs"
    text = "192.0.2.7/24 # mail\r\n198.51.100.0 - 198.51.100.3\r\n2001:db8::1; *.A.test, https://faß.test/\r\n.gov\r\n"
    path.write_text(text, encoding="utf-16")
    found = read_opt_outs([path])
    assert found.networks == set(map(ip_network, ["192.0.2.0/24", "198.51.100.0/30", "2001:db8::1/128"]))
    assert found.domains == {"a.test", "xn--fa-hia.test", "gov"}


def networks(tmp_path, line):
    (tmp_path / "opt-outs").write_text(line + "\n")
    found = read_opt_outs([tmp_path / "opt-outs"])
    assert not found.domains
    return list(map(str, collapse_addresses(found.networks)))


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"198.51.100.0{between}255.255.255.0"
            for between in (" ", "\t", ",", ";", "/", " / ", " netmask ", " mask ")
        ),
        *(f"198.51.100.0{between}0.0.0.255" for between in (" ", ", ", "/", " wildcard ")),
        *(
            f"198.51.100.0{between}198.51.100.255"
            for between in (",", " ", "\t", "|", "-", " \u2013 ", " TO ", " bis ", "..")
        ),
        *("198.51.100.255 198.51.100.0", '"198.51.100.0","198.51.100.255"', "from 198.51.100.0 through 198.51.100.255"),
        *("198.51.100.0-255", "198.51.100.*", "198.51.100.x", "198.51.100.0 /24", "198.51.100.9 255.255.255.0"),
        *("198.51.100.0/26 - 198.51.100.192/26", "::ffff:198.51.100.0/120", "198.51.100.0/25, 198.51.100.128/25"),
    ],
)
def test_a_line_covers_the_whole_range_that_it_may_mean(tmp_path, line):
    assert networks(tmp_path, line) == ["198.51.100.0/24"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("2001:db8:: to 2001:db8::ff", "2001:db8::/120"),
        ("2001:db8::,2001:db8::ff", "2001:db8::/120"),
        ("2001:db8::-2001:db8::ff", "2001:db8::/120"),
        ("192.0.2.7 255.255.255.255", "192.0.2.7/32"),
        ("192.0.2.7 0.0.0.0", "192.0.2.7/32"),
        ("255.255.255.255/32", "255.255.255.255/32"),
    ],
)
def test_ipv6_ranges_and_the_masks_of_one_host(tmp_path, line, expected):
    assert networks(tmp_path, line) == [expected]


@pytest.mark.parametrize(
    "line",
    [
        *(
            "192.0.2.0/33",
            "192.0.2",
            "a.test asked by mail",
            "192.0.2.0 255.0.255.0",
            "192.0.2.0 0.0.255.0",
            "255.255.0.0",
        ),
        *("192.0.2.1,198.51.100.1", "192.0.2.0,24", "192.0.2.9-192.0.2.1", "192.0.2.1 -", "192.0.2.1 up 192.0.2.9"),
        *("a.test - b.test", "192.0.2.xxx", "2.0.192.in-addr.arpa", "192.0.2.1-2001:db8::1", "192.*.2.1", "faÃŸ.test"),
    ],
)
def test_an_unreadable_opt_out_stops_the_scan_from_starting(tmp_path, line):
    path = tmp_path / "opt-outs"
    path.write_text(f"a.test\n{line}\n")
    with pytest.raises(InputError, match="line 2"):
        read_opt_outs([path])


def test_rereading_adds_and_never_lifts(tmp_path):
    path = tmp_path / "opt-outs"
    path.write_text("a.test\n")
    known = read_opt_outs([path])
    path.write_text("oops!\nb.test\n")
    known = reread_opt_outs([path], known)
    path.unlink()
    assert reread_opt_outs([path], known).domains == {"a.test", "b.test"}


def test_a_line_added_in_mid_run_is_obeyed_or_stops_the_run(tmp_path):
    path = tmp_path / "opt-outs"
    path.write_text("192.0.2.0 255.255.255.0\n")
    saved = time.time() - 30
    os.utime(path, (saved, saved))
    known = reread_opt_outs([path], OptOuts())
    assert known.networks == {ip_network("192.0.2.0/24")}
    path.write_text("a.test asked by mail\n")
    os.utime(path, (saved, saved))
    with pytest.raises(InputError, match=r"line 1: .* The run has stopped"):
        reread_opt_outs([path], known)


def test_zmaps_blocklist_is_read_whole():
    path = shared("toplists/zmap_blocklist.conf")
    ranges = [line.split()[0] for line in path.read_text().splitlines() if line[:1].isdigit()]
    assert read_opt_outs([path]).networks == set(map(ip_network, ranges))
