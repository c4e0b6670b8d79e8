from ipaddress import ip_network

import pytest

from tests.support.data import shared
from zerortt.errors import InputError
from zerortt.readers.optouts import read_opt_outs, reread_opt_outs


def test_ranges_addresses_and_domains_in_any_spelling(tmp_path):
    path = tmp_path / "opt-outs"
    text = "192.0.2.7/24 # mail\r\n198.51.100.0 - 198.51.100.3\r\n2001:db8::1; *.A.test, https://faß.test/\r\n.gov\r\n"
    path.write_text(text, encoding="utf-16")
    found = read_opt_outs([path])
    assert found.networks == set(map(ip_network, ["192.0.2.0/24", "198.51.100.0/30", "2001:db8::1/128"]))
    assert found.domains == {"a.test", "xn--fa-hia.test", "gov"}


@pytest.mark.parametrize("line", ["192.0.2.0/33", "192.0.2", "192.0.2.*", "a.test asked by mail"])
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


def test_zmaps_blocklist_is_read_whole():
    path = shared("toplists/zmap_blocklist.conf")
    ranges = [line.split()[0] for line in path.read_text().splitlines() if line[:1].isdigit()]
    assert read_opt_outs([path]).networks == set(map(ip_network, ranges))
