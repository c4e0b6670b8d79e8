"""Opening a database: refusing what is not ours, and migrating what is older."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path

from zerortt.errors import InputError, RunError
from zerortt.store.schema import Table
from zerortt.store.tables import TABLES, VERSION

APPLICATION_ID = int.from_bytes(b"0RTT")
_BUSY_S = 300
_CHECKED_BYTES = 2**28
_OLDEST_SQLITE = (3, 33)  # for UPDATE ... FROM


@cache
def check_sqlite() -> None:
    """Refuse an SQLite that lacks what our SQL uses. Before 3.38 the JSON functions were a build option."""
    need = "zerortt needs SQLite {}.{} or later with its JSON functions".format(*_OLDEST_SQLITE)
    have, remedy = f"this Python has {sqlite3.sqlite_version}", "install a Python with a newer one, as from conda-forge"
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise InputError(f"{need}, but {have}: {remedy}")
    try:
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("SELECT json_array_length('[]') FROM json_each('[]')")
    except sqlite3.OperationalError:
        raise InputError(f"{need}, but {have} without them: {remedy}") from None


@contextmanager
def database_errors(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into ours, which name the file and the remedy."""
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            raise InputError(f"{path} is not a zerortt database: choose another file with --db") from error
        if code == sqlite3.SQLITE_CORRUPT:
            raise _damaged(path) from error
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            raise InputError(f"cannot open {path} ({error}): check the path and its permissions") from error
        raise RunError(f"cannot use {path}: {error}. What was stored is kept.") from error


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def open_for_reading(path: Path) -> sqlite3.Connection:
    """Open a database without changing it. Tables and columns that an older format lacks read as empty."""
    if not path.is_file():
        raise InputError(f"there is no database at {path}: run zerortt scan first, or name one with --db")
    # Where WAL's side files cannot be created, nobody can be writing either.
    frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    with _opening(path, "?immutable=1" if frozen else "?mode=rw") as db:
        for table in _stored_tables() if _version(db, path) < VERSION else ():
            present = _column_names(db, table.name)
            if any(column.name not in present for column in table.columns):
                names = ", ".join(f'"{c.name}"' if c.name in present else f'NULL AS "{c.name}"' for c in table.columns)
                rest = f"rowid AS rowid FROM main.{table.name}" if present else "0 AS rowid WHERE 0"
                db.execute(f"CREATE TEMP VIEW {table.name} AS SELECT {names}, {rest}")
        db.execute("PRAGMA query_only = ON")
    return db


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Open a database, creating or migrating it if necessary."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {path.parent}: {error.strerror}. Choose another --db.") from error
    with _opening(path) as db:
        version = _version(db, path)
        # Checking a large file would cost each tick many seconds, and its damage shows when it is read.
        if path.stat().st_size <= _CHECKED_BYTES and db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise _damaged(path)
        _use_wal(db)
        db.execute("PRAGMA synchronous = NORMAL")
        if version < VERSION:
            _migrate(db)
    return db


@contextmanager
def _opening(path: Path, uri_query: str = "") -> Iterator[sqlite3.Connection]:
    """Connect to a database. The connection stays open unless the block fails."""
    check_sqlite()
    uri = path.resolve().as_uri() + uri_query
    with database_errors(path), ExitStack() as on_failure:
        db = sqlite3.connect(uri, timeout=_BUSY_S, isolation_level=None, check_same_thread=False, uri=True)
        yield on_failure.enter_context(closing(db))
        on_failure.pop_all()


def _version(db: sqlite3.Connection, path: Path) -> int:
    """Return the file's format version, or 0 for an empty file. Refuse another program's file and a newer format."""
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    application, version, objects = db.execute(query).fetchone()
    if application != APPLICATION_ID and (application or objects):
        raise InputError(f"{path} is another program's database: choose another file with --db")
    if version > VERSION:
        raise InputError(f"{path} was written by a newer zerortt (format {version}): upgrade to use it")
    return int(version)


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged: restore it, or choose another file with --db")


def _use_wal(db: sqlite3.Connection) -> None:
    """Switch to WAL mode. SQLite does not wait for the lock here, which matters when two runs create the file."""
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            with transaction(db):
                continue
        return


def _column_names(db: sqlite3.Connection, table: str) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?, 'main')", (table,))}


def _stored_tables() -> list[Table]:
    return [table for table in TABLES.values() if not table.packed_in]


def create_or_widen(db: sqlite3.Connection, table: Table) -> None:
    """Create the table, or add the columns and indexes that it lacks."""
    create_table, *indexes = table.create
    db.execute(create_table)
    present = _column_names(db, table.name)
    for column in table.columns:
        if column.name not in present:
            db.execute(f"ALTER TABLE {table.name} ADD COLUMN {table.definition(column)}")
    for index in indexes:
        db.execute(index)


def _migrate(db: sqlite3.Connection) -> None:
    with transaction(db):
        for table in _stored_tables():
            create_or_widen(db, table)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {VERSION}")
