"""The Python API, as a notebook uses it."""

import asyncio

import pytest

import zerortt as api
from tests.support.running import list_entry


def test_the_api_scans_from_inside_a_running_loop(in_lab, db):
    async def cell():
        return api.scan([list_entry(in_lab, "zero-rtt.test"), "nxdomain.test"], db=db, probes="tls13", name="first")

    frame = asyncio.run(cell()).tls13
    assert str(frame["resumed"].dtype) == "boolean"
    assert frame["resumed"].isna().tolist() == [False, True]
    assert str(frame["time"].dt.tz) == "UTC"
    assert api.load(db, run="first").tls13.equals(frame)
    with pytest.raises(api.InputError, match="per_address"):
        api.scan("a.test", db=db, per_adress=1)
