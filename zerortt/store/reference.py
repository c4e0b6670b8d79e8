"""Writing the manual's page on the tables from their declarations. `make docs` runs this module."""

from collections.abc import Iterable
from inspect import getdoc

from zerortt.store.schema import Column, Place, columns_of
from zerortt.store.tables import TABLES

_INTRODUCTION = """\
# Tables

<!-- Written by `make docs` from the tables' declarations. -->

`zerortt export TABLE` prints a table, and `zerortt.load(db).TABLE` gives it as a DataFrame. Both read the latest
complete run that filled the table, unless `--run` or `run=` names another by number or name.

| Type | JSON lines and CSV | DataFrame and Parquet |
|---|---|---|
| bool | `true`, `false`, `null` (empty in CSV) | nullable boolean |
| time | ISO 8601, UTC | UTC timestamp |
| bytes | hex | hex |
| list, object | JSON | list; an object is a dict, or JSON in Parquet |

In CSV, text that a spreadsheet would take for a formula starts with an added `'`. In the SQLite file, times are
seconds since 1970 and bytes are blobs. The tables that grow with each round are views there, which have no `rowid`:
order by `time`. Names that begin with `_` are not for use, and may change. `DELETE` on a view leaves the host's name
and address in them, so to pass on data without some hosts, use a [bundle](publishing.md#a-bundle-for-reviewers).
[Methods](methods.md) explains the verdicts and each `status`.

## Columns about the target

Tables marked "with the target's columns" have these around their own.
"""


def _markdown_table(columns: Iterable[Column]) -> str:
    rows = (f"| `{column.name}` | {column.kind} | {column.doc} |\n" for column in columns)
    return "| Column | Type | Meaning |\n|---|---|---|\n" + "".join(rows)


def reference() -> str:
    parts = [_INTRODUCTION, _markdown_table(columns_of(Place))]
    for table in TABLES.values():
        marked = " With the target's columns." if table.placed else ""
        parts += [f"## `{table.name}`\n", f"{getdoc(table.row)}{marked}\n", _markdown_table(table.own_columns)]
    return "\n".join(parts)


if __name__ == "__main__":
    print(reference(), end="")
