"""The files whose presence stops all probing."""

import os
from pathlib import Path


def pause_file(db: Path) -> Path | None:
    """Return the pause file that exists, if any: `PAUSE` beside the database, or the user's `zerortt/PAUSE`."""
    configuration = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111
    return next(
        (path for path in (db.parent / "PAUSE", configuration / "zerortt" / "PAUSE") if os.path.lexists(path)), None
    )
