import tests.support.isolation  # noqa: F401  (first, before anything starts a thread)

# isort: split
import gc

import pytest
from hypothesis import HealthCheck, settings

from tests.support.data import ROOT
from tests.support.isolation import need_namespace, unavailable
from tests.support.order import LONGEST_FIRST
from tests.support.running import lab_of, zerortt
from zerortt.lab.hosts import HOSTS, RESOLVERS, LabHost, Server

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from walking all that is imported, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="module", autouse=True)
def _modules_stay_frozen():
    """A report unfreezes everything when it is written, which would make each later collection slow."""
    yield
    if not gc.get_freeze_count():
        gc.collect()
        gc.freeze()


def pytest_collection_modifyitems(items):
    """Put the longest files first. The tests of a file stay together and in order."""
    places = {ROOT / "tests" / name: place for place, name in enumerate(LONGEST_FIRST)}
    assert all(path.exists() for path in places), "tests/support/order.py names a file that is gone"
    items.sort(key=lambda item: places.get(item.path, len(places)))


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    with lab_of(tmp_path_factory.mktemp("lab"), HOSTS, RESOLVERS) as running:
        yield running


@pytest.fixture(scope="session")
def scanned(lab, tmp_path_factory):
    """A database with one scan of the whole lab."""
    db = tmp_path_factory.mktemp("scan") / "lab.db"
    zerortt("scan", lab.list_file, "--db", db, "--tries", 4, "--timeout", 3, "--per-address", 0, lab=lab)
    return db


@pytest.fixture
def db(tmp_path):
    return tmp_path / "test.db"


@pytest.fixture
def in_lab(lab, monkeypatch):
    """The lab, with this process pointed at it."""
    for name, value in lab.environment.items():
        monkeypatch.setenv(name, value)
    return lab


@pytest.fixture(scope="module")
def nginx_lab(tmp_path_factory):
    """240 names on eight nginx servers, each in a network of its own. All resume and take early data."""
    need_namespace()
    hosts = [
        LabHost(f"s{s}.test", Server.NGINX, early_data="on", tfo=True, also=tuple(f"n{n}.s{s}.test" for n in range(29)))
        for s in range(8)
    ]
    with lab_of(tmp_path_factory.mktemp("nginx"), hosts) as lab:
        if lab.left_out:
            unavailable(lab.left_out["s0.test"])
        lab.names = [name for instance in lab.instances.values() for name in instance.names]
        lab.servers = "{" + ",".join(instance.address for instance in lab.instances.values()) + "}"
        yield lab
