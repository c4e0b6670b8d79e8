"""Downloading a Tranco list, with a note of its id beside it."""

import datetime
import hashlib
import io
import json
import os
import re
from pathlib import Path

from zerortt.errors import InputError, RunError
from zerortt.net.loop import run_blocking
from zerortt.net.web import NotFound, WebApi
from zerortt.readers.lists import note_path

_URL = "https://tranco-list.eu"


def fetch_tranco(date: str | None, folder: Path) -> Path:
    """The day's standard list of one million. A failed download leaves no file."""
    try:
        day = datetime.date.fromisoformat(date).strftime("%Y%m%d") if date and date != "latest" else "latest"
    except ValueError:
        raise InputError(f"--date {date!r}: write it as YYYY-MM-DD") from None
    api = WebApi(os.environ.get("ZERORTT_TRANCO_URL", _URL), calls=1, per_s=1)
    try:
        return run_blocking(lambda: _fetch(api, day, folder))
    except NotFound:
        raise InputError(f"Tranco has no list for {date or 'today'}: try an earlier --date") from None


async def _fetch(api: WebApi, day: str, folder: Path) -> Path:
    answer = io.BytesIO()
    await api.download(f"/api/lists/date/{day}", answer)
    try:
        about = json.loads(answer.getvalue())
        if about.get("available") is False:
            raise NotFound
        list_id = about["list_id"]
        if not re.fullmatch(r"[A-Za-z0-9]{1,16}", list_id):
            raise ValueError(list_id)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise RunError("Tranco's answer names no list id: its API may have changed") from None
    folder.mkdir(parents=True, exist_ok=True)
    path, partial = folder / f"tranco_{list_id}.csv", folder / f"tranco_{list_id}.{os.getpid()}.part"
    try:
        with partial.open("w+b") as file:
            await api.download(f"/download/{list_id}/1000000", file)
            file.seek(0)
            if not re.match(rb"1,\S|PK\x03\x04", file.read(4)):
                raise RunError(f"Tranco sent something other than list {list_id}. Try again later.")
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    note = {"list_id": list_id, "created_on": about.get("created_on"), "sha256": digest}
    note_path(path).write_text(json.dumps(note) + "\n")
    return path
