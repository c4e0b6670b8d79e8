import pytest

from tests.support.data import shared
from zerortt.errors import InputError
from zerortt.readers.prefixes import Prefixes


@pytest.mark.parametrize(
    "content",
    [
        "192.0.2.0\t24\t64496\n192.0.2.128\t25\t64497_64498\n2001:db8::\t32\t64499,64500\n",
        "; IP-ASN32-DAT "
        "file\r\n0.0.0.0/0\t1\r\n192.0.2.0/24\t64496\r\n192.0.2.128/25\t64497_64498\r\n2001:db8::/32\t{64499,64500}\r\n",
    ],
)
def test_the_longest_prefix_wins_and_keeps_all_its_origins(tmp_path, content):
    (tmp_path / "map").write_text(content)
    found = map(Prefixes([tmp_path / "map"]).origins, ("192.0.2.1", "192.0.2.200", "2001:db8::1", "192.0.3.0"))
    assert list(found) == [(64496,), (64497, 64498), (64499, 64500), ()]


def test_iptoasns_ranges_have_names_and_holes(tmp_path):
    (tmp_path / "map").write_text(
        "192.0.2.0\t192.0.2.9\t64496\tZZ\tAcme, Inc.\n192.0.2.10\t192.0.2.99\t0\tNone\tNot routed\n"
    )
    prefixes = Prefixes([tmp_path / "map"])
    assert [prefixes.origins(address) for address in ("192.0.2.9", "192.0.2.10", "::1")] == [(64496,), (), ()]
    assert prefixes.names == {64496: "Acme, Inc."}


@pytest.mark.parametrize("name", ["pfx2as_v4_full.tsv.gz", "pyasn_v4_head.dat"])
def test_the_public_files(name, caplog):
    assert Prefixes([shared(f"atlas/{name}"), shared("atlas/pyasn_v6_head.dat")]).origins("1.0.0.1") in {
        (13335,),
        (15169,),
    }
    assert not caplog.records


def test_another_kind_of_file_is_refused(tmp_path):
    (tmp_path / "list").write_text("1,a.test\n")
    with pytest.raises(InputError, match="CAIDA"):
        Prefixes([tmp_path / "list"])
