from contextlib import closing

import pytest

from tests.support.sniffer import sniffing
from zerortt.lab.embedded import EmbeddedServers
from zerortt.lab.processes import Processes


@pytest.fixture
def embedded():
    with closing(EmbeddedServers()) as running:
        yield running


@pytest.fixture
def processes():
    with closing(Processes()) as running:
        yield running


@pytest.fixture
def sniffer():
    with sniffing() as running:
        yield running
