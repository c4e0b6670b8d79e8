"""Running `zerortt audit`, and reading its rows."""

from tests.support.running import jsonl, zerortt

FAST = ["--per-address", 0, "--timeout", 4]


def audit(lab, db, *arguments, status=1):
    return jsonl(zerortt("audit", *arguments, "--db", db, "--format", "jsonl", *FAST, lab=lab, status=status))


def above_info(rows):
    return {row["finding"] for row in rows if row["severity"] != "info"}
