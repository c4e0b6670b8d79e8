"""From a table's one declaration to its SQL, its stored values and its documentation."""

import json
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import Enum, StrEnum
from functools import cached_property
from operator import attrgetter
from typing import Annotated, Any, NewType, Union, get_args, get_origin, get_type_hints

from zerortt.model import Status

Time = NewType("Time", float)


class Kind(StrEnum):
    BOOL = "bool"
    INTEGER = "integer"
    REAL = "real"
    TEXT = "text"
    BYTES = "bytes"
    TIME = "time"
    LIST = "list"
    OBJECT = "object"


_KINDS: dict[object, Kind] = {
    bool: Kind.BOOL,
    int: Kind.INTEGER,
    float: Kind.REAL,
    str: Kind.TEXT,
    bytes: Kind.BYTES,
    Time: Kind.TIME,
    tuple: Kind.LIST,
    Mapping: Kind.OBJECT,
}
_SQL = {
    Kind.BOOL: "INTEGER",
    Kind.INTEGER: "INTEGER",
    Kind.REAL: "REAL",
    Kind.TIME: "REAL",
    Kind.BYTES: "BLOB",
}


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    kind: Kind
    doc: str
    is_enum: bool = False

    @property
    def sql(self) -> str:
        return f'"{self.name}" {_SQL.get(self.kind, "TEXT")}'

    def encode(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return value.value
        return json.dumps(value) if value is not None and self.kind in (Kind.LIST, Kind.OBJECT) else value

    def decode(self, value: Any) -> Any:
        if value is None:
            return None
        if self.kind == Kind.BOOL:
            return bool(value)
        return json.loads(value) if self.kind in (Kind.LIST, Kind.OBJECT) else value


def columns_of(row: Any) -> tuple[Column, ...]:
    """The columns of a dataclass whose fields are `Annotated[type, "meaning"]`."""
    hints, columns = get_type_hints(row, include_extras=True), []
    for field in fields(row):
        declared, doc = get_args(hints[field.name])
        if get_origin(declared) in (Union, types.UnionType):
            declared = get_args(declared)[0]
        is_enum = isinstance(declared, type) and issubclass(declared, Enum)
        columns.append(
            Column(field.name, Kind.TEXT if is_enum else _KINDS[get_origin(declared) or declared], doc, is_enum)
        )
    return tuple(columns)


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    status: Annotated[Status, "`ok`, or why something was not established."] = Status.OK
    detail: Annotated[str | None, "The cause in words."] = None


@dataclass(frozen=True, slots=True)
class Place:
    """Whom an observation is about. The first six columns open a table and the rest close it."""

    run: Annotated[int, "The run's number."]
    host: Annotated[str, "The host as listed, in ASCII."]
    rank: Annotated[int, "Its rank in the list."]
    port: Annotated[int, "The port contacted."]
    address: Annotated[str | None, "The address contacted; null if the name gave none."]
    time: Annotated[Time, "When it began."]
    family: Annotated[int, "The target's address family, 4 or 6."]
    name: Annotated[str | None, "The name used: `host`, or its `www.` form after `--www`; null for an address."]
    target: Annotated[int, "The target's number within the run, for joins."]
    round: Annotated[int, "The round, counted from 1."] = 1
    vantage: Annotated[str | None, "Where it was seen from: `--vantage`, and on a cluster the worker's name."] = None


_PLACE = columns_of(Place)
_BEFORE, _AFTER = (attrgetter(*(column.name for column in part)) for part in (_PLACE[:5], _PLACE[6:]))

# A row on its way to the store, as plain data: its table's name and its values.
PackedRow = tuple[str, list[Any]]


@dataclass(frozen=True)
class Table:
    """`placed` tables get the columns of `Place` around their own. `of_run` selects the rows of `:run`.

    A table that is `packed_in` another is not stored: a function gives its rows from each of the other's.
    """

    name: str
    row: type
    key: Sequence[str] = ()
    order: str = "rank, host, port, family, target, round, rowid"
    placed: bool = True
    of_run: str = "run = :run"
    indexes: Sequence[str] = ()
    packed_in: tuple[str, Callable[[Sequence[Any]], Iterator[list[Any]]]] | None = None

    @cached_property
    def own_columns(self) -> tuple[Column, ...]:
        return columns_of(self.row)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*_PLACE[:6], *self.own_columns, *_PLACE[6:]) if self.placed else self.own_columns

    @cached_property
    def create(self) -> tuple[str, ...]:
        index = f"UNIQUE INDEX IF NOT EXISTS {self.name}_key" if self.key else f"INDEX IF NOT EXISTS {self.name}_run"
        return (
            f"CREATE TABLE IF NOT EXISTS {self.name} ({', '.join(column.sql for column in self.columns)})",
            f"CREATE {index} ON {self.name} ({', '.join(self.key or ['run'])})",
            *(f"CREATE INDEX IF NOT EXISTS {index}" for index in self.indexes),
        )

    @cached_property
    def insert(self) -> str:
        """A row whose key is already stored is dropped, which makes storing a step twice harmless."""
        names = ", ".join(f'"{column.name}"' for column in self.columns)
        return f"INSERT OR IGNORE INTO {self.name} ({names}) VALUES ({', '.join('?' * len(self.columns))})"

    def select(self, *names: str) -> list[Column]:
        by_name = {column.name: column for column in self.columns}
        return [by_name[name] for name in names]

    def observation(self, values: Sequence[Any]) -> tuple[Place, Any]:
        """A placed row back from its stored values."""
        found = {column.name: column.decode(value) for column, value in zip(self.columns, values, strict=True)}
        return Place(*(found.pop(column.name) for column in _PLACE)), self.row(**found)

    def values(self, row: object, place: Place | None = None, time: float | None = None) -> list[Any]:
        """`time` replaces that of the place."""
        getter, special = self._encoding
        own = list(getter(row))
        for at, column in special:
            own[at] = column.encode(own[at])
        if not self.placed:
            return own
        assert place
        return [*_BEFORE(place), time or place.time, *own, *_AFTER(place)]

    @cached_property
    def _encoding(self) -> tuple[Callable[[object], Any], list[tuple[int, Column]]]:
        special = [(at, c) for at, c in enumerate(self.own_columns) if c.is_enum or c.kind in (Kind.LIST, Kind.OBJECT)]
        return attrgetter(*(column.name for column in self.own_columns)), special
