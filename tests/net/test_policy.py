"""These tests only ask the policy. They open no socket."""

from ipaddress import ip_network

import pytest

from zerortt.model import Failure, OptOuts
from zerortt.net.policy import Policy


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "10.1.2.3", "100.64.0.1", "127.0.0.1", "169.254.0.1", "172.31.255.255", "192.168.0.1"),
        *("198.19.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "::ffff:10.0.0.1", "64:ff9b::a00:1"),
        *("fc00::1", "fe80::1", "ff02::1", "2001:db8::1", "2002:a00:1::", "2001::1"),
    ],
)
def test_special_purpose_addresses_are_refused_until_allowed(address):
    with pytest.raises(Failure, match="special-purpose"):
        Policy([], OptOuts()).check_address(address)
    assert Policy([address], OptOuts()).check_address(address) is None


@pytest.mark.parametrize("address", ["172.32.0.0", "100.128.0.0", "223.255.255.255", "2001:200::"])
def test_the_addresses_next_to_those_ranges_pass(address):
    assert Policy([], OptOuts()).check_address(address) is None


@pytest.mark.parametrize("address", ["192.0.2.1", "64:ff9b::c000:201", "2002:c000:201::1"])
def test_an_opt_out_wins_also_through_a_translator(address):
    policy = Policy(["0.0.0.0/0", "::/0"], OptOuts(frozenset([ip_network("192.0.2.0/24")])))
    with pytest.raises(Failure, match="opted out"):
        policy.check_address(address)


def test_a_new_opt_out_takes_hold_within_a_minute_and_covers_whole_labels():
    now = [0]
    policy = Policy([], OptOuts(), lambda known: known | OptOuts(domains=frozenset(["a.test"])), lambda: now[0])
    policy.check_name("www.a.test")
    now[0] = 60
    policy.check_name("aa.test")
    with pytest.raises(Failure, match="opted out"):
        policy.check_name("www.a.test")
