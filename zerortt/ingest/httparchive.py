"""Importing the HTTP Archive's share of HTTPS requests."""

from pathlib import Path

from zerortt.ingest.runs import Files, Importer
from zerortt.readers.httparchive import read_https_share
from zerortt.store.imported import HttpsShare
from zerortt.store.schema import Time
from zerortt.store.tables import Run


def import_httparchive(files: Files, db: Path, name: str | None = None) -> Run:
    importer = Importer(name)
    shares = {(time, client): pct for found in importer.read(files, read_https_share) for time, client, pct in found}
    return importer.store(
        db,
        "httparchive",
        ("https_share",),
        lambda run: (HttpsShare(run=run, time=Time(t), client=c, https_pct=pct) for (t, c), pct in shares.items()),
        count=len(shares),
        times=[time for time, _ in shares],
    )
