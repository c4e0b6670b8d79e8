"""Downloading a Tranco list, with a note of its id beside it."""

import datetime
import hashlib
import io
import json
import os
import re
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from zerortt.errors import InputError, RunError
from zerortt.net.loop import run_blocking
from zerortt.net.web import Downloader, NotFound
from zerortt.readers.lists import metadata_path
from zerortt.readers.text import open_text

_URL = "https://tranco-list.eu"
_LENGTH = 1_000_000


def fetch_tranco(date: str | None, folder: Path) -> Path:
    """Download the day's standard list of one million hosts. A failed or short download leaves no file."""
    try:
        day = datetime.date.fromisoformat(date).strftime("%Y%m%d") if date and date != "latest" else "latest"
    except ValueError:
        raise InputError(f"--date {date!r}: write it as YYYY-MM-DD") from None
    server = Downloader(os.environ.get("ZERORTT_TRANCO_URL", _URL))
    try:
        return run_blocking(lambda: _fetch(server, day, folder))
    except NotFound:
        raise InputError(f"Tranco has no list for {date or 'today'}: try an earlier --date") from None


async def _fetch(server: Downloader, day: str, folder: Path) -> Path:
    answer = io.BytesIO()
    await server.download(f"/api/lists/date/{day}", answer)
    try:
        about = json.loads(answer.getvalue())
        if about.get("available") is False:
            raise NotFound
        list_id = about["list_id"]
        if not re.fullmatch(r"[A-Za-z0-9]{1,16}", list_id):
            raise ValueError(list_id)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise RunError("Tranco's answer names no list id: its API may have changed") from None
    # The link in the answer ends in the list's length, or in "full".
    linked = re.search(r"/download/\w+/([1-9][0-9]{0,5})$", str(about.get("download")))
    length = int(linked[1]) if linked else _LENGTH
    folder.mkdir(parents=True, exist_ok=True)
    path, unfinished = folder / f"tranco_{list_id}.csv", folder / f".tranco_{list_id}.{os.getpid()}.part"
    try:
        with unfinished.open("w+b") as file:
            await server.download(f"/download/{list_id}/{length}", file, partial(_list_problem, file, length))
            os.fsync(file.fileno())
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        note = {"list_id": list_id, "created_on": about.get("created_on"), "sha256": digest}
        metadata_path(path).write_text(json.dumps(note) + "\n")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    return path


def _list_problem(file: IO[bytes], length: int) -> str | None:
    """Return why the file is not the whole list, or None. Tranco has served short lists as complete responses."""
    file.flush()
    try:
        with open_text(file.name) as text, text.binary() as content:
            if not re.match(rb"1,\S", first := content.readline(1024)):
                return "Tranco sent something other than the list"
            count = first.endswith(b"\n") + sum(line.endswith(b"\n") for line in islice(content, length - 1))
    except InputError:
        return "the list is damaged or cut short"
    return None if count == length else f"the list was cut short, after {count:,} of {length:,} hosts"
