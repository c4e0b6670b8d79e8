"""HAR files written by hand."""

import json


def entry(url, cause=None, *, at=0, status=200, redirect="", referer=None, names=None):
    return {
        "startedDateTime": f"2026-01-01T00:00:{at:06.3f}Z",
        "request": {"url": url, "headers": [{"name": "referer", "value": referer}] if referer else []},
        "response": {"status": status, "redirectURL": redirect},
        "_initiator": cause,
        "_securityDetails": {"sanList": names},
    }


def write_har(path, *entries, onload_ms=-1):
    page = {"id": "p", "startedDateTime": "2026-01-01T00:00:00Z", "pageTimings": {"onLoad": onload_ms}}
    path.write_text(json.dumps({"log": {"pages": [page], "entries": entries}}))
    return path
