import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, TCP, in4_chksum
from scapy.layers.inet6 import IPv6, in6_chksum
from scapy.layers.l2 import Ether  # noqa: F401  (lets scapy read the capture)
from scapy.utils import rdpcap

from tests.support.data import shared
from zerortt.wire.tcp import SYN, FastOpen, Segment, pull_segment, push_segment


@pytest.mark.parametrize(
    ("layer", "family", "ends"),
    [(IP, socket.AF_INET, ("192.0.2.1", "198.51.100.2")), (IPv6, socket.AF_INET6, ("2001:db8::1", "2001:db8::2"))],
)
@given(
    cookie=st.binary(max_size=16),
    experimental=st.booleans(),
    data=st.binary(max_size=50),
    seq=st.integers(0, 2**32 - 1),
)
def test_scapy_computes_the_same_checksum(layer, family, ends, cookie, experimental, data, seq):
    segment = Segment(40000, 443, seq, 0, SYN, FastOpen(cookie, experimental), data)
    ours = push_segment(segment, *(socket.inet_pton(family, end) for end in ends))
    packet = layer(src=ends[0], dst=ends[1]) / TCP()
    checksum = in4_chksum(6, packet, ours) if layer is IP else in6_chksum(6, packet[TCP], ours)
    assert checksum == 0
    assert pull_segment(ours) == segment


def test_the_cookie_in_a_real_capture_is_found_under_the_experimental_option():
    packets = rdpcap(str(shared("captures/tfo/tcpdump_tfo-5c1fa7f9ae91.pcap")))
    ours = {option for packet in packets if (option := pull_segment(bytes(packet[TCP])).fast_open)}
    theirs = {value[2:] for packet in packets for kind, value in packet[TCP].options if kind == 254}
    assert ours == {FastOpen(cookie, experimental=True) for cookie in theirs}
    assert any(option.has_cookie for option in ours)


@pytest.mark.parametrize(("length", "valid"), [(0, False), (2, False), (4, True), (7, False), (16, True), (18, False)])
def test_cookies_have_an_even_length_from_4_to_16(length, valid):
    assert FastOpen(bytes(length)).has_cookie == valid
