import pytest

from tests.support.isolation import need_namespace, unavailable
from tests.support.running import lab_of
from zerortt.lab.hosts import LabHost, Server


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    """240 names on eight nginx servers, each in a network of its own. All resume and take early data."""
    need_namespace()
    hosts = [
        LabHost(f"s{s}.test", Server.NGINX, early_data="on", tfo=True, also=tuple(f"n{n}.s{s}.test" for n in range(29)))
        for s in range(8)
    ]
    with lab_of(tmp_path_factory.mktemp("farm"), hosts) as lab:
        if lab.left_out:
            unavailable(lab.left_out["s0.test"])
        lab.names = [name for seat in lab.seats.values() for name in seat.names]
        lab.servers = "{" + ",".join(seat.address for seat in lab.seats.values()) + "}"
        yield lab
