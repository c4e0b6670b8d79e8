"""Credentials and their keys, in a file of their own that only its owner can read."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zerortt.errors import InputError
from zerortt.model import Credential, Endpoint
from zerortt.store.connection import database_errors, transaction

_APPLICATION_ID = int.from_bytes(b"0RTk")
_VERSION = 1
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS held (
        run, target, first_round, last_round, role,
        id, mechanism, name, address, port, source, issued_at, token, state, alpn, hint_s, max_early_data
    )
"""


@dataclass(frozen=True, slots=True)
class Held:
    """A credential kept to be presented once in each round from `first_round` to `last_round`."""

    credential: Credential
    first_round: int
    last_round: int
    role: str = ""


def vault_path(db: Path) -> Path:
    return Path(f"{db.resolve()}-credentials")


class Vault:
    """The file is created with the first credential. Safe to call from a thread."""

    def __init__(self, db: Path, run: int) -> None:
        self._path = vault_path(db)
        self._run = run
        self._mutex = threading.Lock()
        self._db: sqlite3.Connection | None = None

    def close(self) -> None:
        with self._mutex:
            if self._db:
                self._db.close()
            self._db = None

    def put(self, changes: Sequence[tuple[int, Sequence[Held], Sequence[str]]]) -> None:
        """For each target: credentials to hold, and the mechanisms whose earlier ones are no longer wanted."""
        if not any(held or (dropped and self._path.exists()) for _, held, dropped in changes):
            return
        with self._writing() as db:
            for target, held, dropped in changes:
                keys = ((self._run, target, name) for name in dropped)
                db.executemany("DELETE FROM held WHERE run = ? AND target = ? AND mechanism = ?", keys)
                rows = ((self._run, target, *_values(each)) for each in held)
                db.executemany(f"INSERT INTO held VALUES ({', '.join('?' * 17)})", rows)

    def take(self, target: int, round: int) -> list[Held]:
        """The credentials for a round. They are spent on disk before they are returned, let alone sent."""
        if not self._path.exists():
            return []
        mine, keys = "run = :run AND target = :target", {"run": self._run, "target": target, "round": round}
        with self._writing() as db:
            rows = db.execute(f"SELECT * FROM held WHERE {mine} AND :round BETWEEN first_round AND last_round", keys)
            taken = [_held(row) for row in rows]
            db.execute(f"DELETE FROM held WHERE {mine} AND last_round <= :round", keys)
            db.execute(f"UPDATE held SET first_round = :round + 1 WHERE {mine} AND first_round <= :round", keys)
        return taken

    def next(self, target: int, role: str, after_round: int) -> Held | None:
        """Of those for the earliest round, the one issued last."""
        if not self._path.exists():
            return None
        query = (
            "SELECT * FROM held WHERE run = ? AND target = ? AND role = ? AND last_round > ?"
            " ORDER BY first_round, issued_at DESC"
        )
        with self._mutex, database_errors(self._path):
            row = self._open().execute(query, (self._run, target, role, after_round)).fetchone()
        return _held(row) if row else None

    def empty(self) -> None:
        """Drop the run's credentials, and overwrite the space that they took."""
        if self._path.exists():
            with self._writing() as db:
                db.execute("DELETE FROM held WHERE run = ?", (self._run,))

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._mutex, database_errors(self._path), transaction(db := self._open()):
            yield db

    def _open(self) -> sqlite3.Connection:
        if self._db:
            return self._db
        os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        # No WAL: it would keep deleted keys around. The journal inherits the file's mode.
        db = sqlite3.connect(self._path, timeout=300, isolation_level=None, check_same_thread=False)
        application, version = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
        if application not in (0, _APPLICATION_ID) or version > _VERSION:
            db.close()
            raise InputError(f"{self._path} is not a credential file of this zerortt: upgrade, or move it away")
        self._path.chmod(0o600)
        db.execute("PRAGMA secure_delete = ON")
        if not version:
            with transaction(db):
                db.execute(_SCHEMA)
                db.execute("CREATE INDEX IF NOT EXISTS held_key ON held (run, target)")
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {_VERSION}")
        self._db = db
        return db


def _held(row: Sequence[Any]) -> Held:
    _, _, first, last, role, identifier, mechanism, name, address, port, *rest = row
    return Held(Credential(identifier, mechanism, Endpoint(name, address, port), *rest), first, last, role)


def _values(held: Held) -> tuple[object, ...]:
    c, at = held.credential, held.credential.issuer
    whose = (c.id, c.mechanism, at.name, at.address, at.port, c.source, c.issued_at)
    return (held.first_round, held.last_round, held.role, *whose, c.token, c.state, c.alpn, c.hint_s, c.max_early_data)
