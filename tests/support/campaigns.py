"""Campaign files, and ticks under another date."""

import json
from pathlib import Path

from tests.support.isolation import unavailable


def campaign(folder, **settings):
    path = folder / "campaign.toml"
    settings = {"db": "test.db", "per_address": 0} | settings
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    return path


def wrong_date(clock_file, *, rebooted=False):
    """A prefix for commands whose date is off by what `clock_file` says, such as +3h.

    If `rebooted`, the time since boot moves with it, so that it gives nothing away.
    """
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None) or unavailable(
        "libfaketime is missing"
    )
    settings = [f"FAKETIME_TIMESTAMP_FILE={clock_file}", "FAKETIME_NO_CACHE=1", "NO_FAKE_STAT=1"]
    return ["env", f"LD_PRELOAD={library}", *settings, f"FAKETIME_DONT_FAKE_MONOTONIC={int(not rebooted)}"]
