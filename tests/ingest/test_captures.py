"""tshark's fields give the expected credentials and chains."""

import gzip
import signal
import socket
import subprocess

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import CookedLinux, CookedLinuxV2, Dot1Q, Ether, Loopback
from scapy.utils import rdpcap, wrpcap

import zerortt as api
from tests.support import tshark
from tests.support.data import shared
from tests.support.isolation import need_namespace, need_program
from tests.support.running import export, list_entry, wait_until, zerortt
from zerortt.wire.passive import flows
from zerortt.wire.tls.client13 import Client13, Resumption, Session13, build_hello
from zerortt.wire.tls.groups import Group, new_share

TICKET = bytes(range(200))


def chains(results):
    return sorted(zip(results.links.mechanism, results.links.connections, strict=True))


def credentials(results):
    return results.sightings.query("mechanism != 'tls12-id'").groupby("mechanism").credential.nunique().to_dict()


@pytest.mark.parametrize("folder", ["tls", "quic", "gquic", "doq", "dtls"])
def test_public_captures_read_as_in_tshark(tmp_path, folder):
    for path in sorted(shared(f"captures/{folder}").iterdir()):
        results, theirs = api.import_capture(path, db=tmp_path / f"{path.name}.db"), tshark.credentials(path)
        assert chains(results) == tshark.chains(theirs), path.name
        assert credentials(results) == {name: len(values) for name, values in theirs.items() if name != "tls12-id"}


def test_a_connection_that_is_seen_on_both_sides_of_a_nat_counts_once(db):
    [path] = shared("captures/tfo").iterdir()
    syns = tshark.rows_of(path, ["tcp.seq_raw"], "-Y", "tcp.flags == 2")
    assert tshark.chains(tshark.credentials(path)) == [("tfo", len(syns))]
    [link] = api.import_capture(path, db=db).links.itertuples()
    assert (link.mechanism, link.connections) == ("tfo", len({row["tcp.seq_raw"][0] for row in syns}))
    assert link.client_addresses == 1


@pytest.mark.parametrize("name", ["ndpi_youtube_quic.pcap", "ndpi_quic_q50.pcap"])
def test_a_server_configs_time_to_live_is_tsharks(db, name):
    path = shared(f"captures/gquic/{name}")
    [theirs] = {value for row in tshark.rows_of(path, ["gquic.tag.sttl"]) for value in row["gquic.tag.sttl"]}
    assert list(api.import_capture(path, db=db).server_configs.ttl_s) == [int(theirs)]
    assert api.exhibit("sy-text-sttl", db).table["maximum_h"][0] == int(theirs) / 3600


def test_lab_traffic_links_as_in_tshark(lab, db, tmp_path):
    need_namespace()
    hosts, path = [list_entry(lab, name) for name in ("nginx.test", "ngtcp2-retry.test")], tmp_path / "lab.pcapng"
    only = " or ".join(f"host {lab.instances[name].address}" for name in ("nginx.test", "ngtcp2-retry.test"))
    command = [need_program("dumpcap"), "-i", "lo", "-B", "32", "-f", only, "-w", "-"]
    with path.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL) as dump:
        try:
            wait_until(lambda: path.stat().st_size)
            zerortt(
                "lifetime",
                *hosts,
                "--db",
                tmp_path / "scan.db",
                "--delays",
                "1,2",
                "--method",
                "replay",
                "--per-address",
                0,
                lab=lab,
            )
            # dumpcap drops what it has not yet read when it is stopped, so wait until a last packet is in the file.
            with socket.socket(type=socket.SOCK_DGRAM) as last:
                last.sendto(b"end of the capture", (lab.instances["nginx.test"].address, 9))
            wait_until(lambda: b"end of the capture" in path.read_bytes())
        finally:
            dump.send_signal(signal.SIGINT)
    results = api.import_capture(path, db=db)
    found = [chain for chain in chains(results) if chain[0] != "combined"]
    assert found == tshark.chains(tshark.credentials(path))
    assert {name for name, _ in found} == {"tfo", "tls12-id", "tls12-ticket", "tls13-psk", "quic-token"}
    assert api.exhibit("capture-links", db).figure


def ethernet():
    return Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


def connection(source, time, ticket=TICKET, link=ethernet):
    """A hello in three segments: out of order, and one of them twice."""
    share = new_share(Group.X25519MLKEM768)
    offer = Resumption(ticket, Session13(0x1301, share.group, 0, bytes(32)), 0)
    hello = Client13(build_hello("secret.test", (), share), share, offer).take_output()
    start = 2**32 - 600 - time
    segments = [TCP(flags="S", seq=start)]
    segments += [TCP(flags="A", seq=(start + 1 + at) % 2**32) / hello[at : at + 600] for at in (1200, 0, 0, 600)]
    packets = [link() / IP(src=source, dst="192.0.2.99") / segment for segment in segments]
    for packet in packets:
        packet.time, packet[TCP].sport = 1_700_000_000 + time, 1000 + time
    return packets


def capture(path, **how):
    moves = connection("192.0.2.1", 0, **how) + connection("192.0.2.2", 900, **how)
    wrpcap(str(path), moves + connection("192.0.2.3", 901, TICKET[::-1], **how))
    return path


@pytest.mark.parametrize(
    "link",
    [lambda: ethernet() / Dot1Q() / Dot1Q(), CookedLinux, CookedLinuxV2, Loopback],
    ids=["VLANs", "SLL", "SLL2", "loopback"],
)
def test_a_split_hello_links_across_a_change_of_address(db, tmp_path, link):
    [found] = api.import_capture(capture(tmp_path / "a.pcap", link=link), db=db).links.itertuples()
    assert (found.mechanism, found.connections, found.duration_s, found.client_addresses) == ("tls13-psk", 2, 900, 2)


def test_no_identifier_is_stored_unless_asked_and_never_a_credential(db, tmp_path):
    path = capture(tmp_path / "a.pcap")
    zerortt("import", "capture", path, "--db", db)
    assert not any(secret in db.read_bytes() for secret in (b"secret.test", b"192.0.2.", TICKET[:16]))
    assert "secret.test" in zerortt("import", "capture", path, "--db", db, "--keep-names").stdout
    assert not {row["credential"] for row in export(db, "sightings", 1)} & {
        row["credential"] for row in export(db, "sightings", 2)
    }


@pytest.mark.parametrize("form", ["pcap", "nsecpcap", "pcapng"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_that_is_cut_short_is_read_up_to_the_cut(db, tmp_path, caplog, form, pack):
    path = tmp_path / "cut"
    subprocess.run([need_program("editcap"), "-F", form, capture(tmp_path / "a.pcap"), path], check=True)
    path.write_bytes(pack(path.read_bytes())[:-100])
    assert list(api.import_capture(path, db=db).links.duration_s) == [900]
    assert "cut short" in caplog.text


def test_a_short_snapshot_length_is_said(db, tmp_path, caplog):
    subprocess.run([need_program("editcap"), "-s", "96", capture(tmp_path / "a.pcap"), tmp_path / "b"], check=True)
    assert api.import_capture(tmp_path / "b", db=db).links.empty
    assert "not whole" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"1,a.test\n", "neither pcap nor pcapng"),
        (bytes.fromhex("d4c3b2a1") + bytes(16) + b"\x7f\0\0\0" + bytes(16), "link type 127"),
    ],
)
def test_a_file_that_is_no_use_names_the_cause(db, tmp_path, content, cause):
    (path := tmp_path / "file").write_bytes(content)
    assert cause in zerortt("import", "capture", path, "--db", db, status=2).stderr
    assert not db.exists()


def test_files_that_overlap_are_merged_by_time(db, tmp_path, monkeypatch):
    monkeypatch.setattr(flows, "_SWEEP_EVERY", 1)
    inside, outside = capture(tmp_path / "inside.pcap"), rdpcap(str(tmp_path / "inside.pcap"))
    for packet in outside:
        packet[IP].src = "203.0.113.1"
    wrpcap(str(tmp_path / "outside.pcap"), outside)
    results = api.import_capture([inside, tmp_path / "outside.pcap"], db=db)
    assert (chains(results), results.runs.listed[0]) == ([("tls13-psk", 2)], 3)
