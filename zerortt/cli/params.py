"""Parameters that several commands share."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer

from zerortt.errors import InputError
from zerortt.options.base import Options, flag


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"


class AuditFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"
    JUNIT = "junit"

    def of_rows(self) -> Format:
        """Return the format as one for plain rows, which JUnit is not."""
        if self == AuditFormat.JUNIT:
            raise InputError("--format junit is only for the findings of an audit: choose table, csv or jsonl")
        return Format(self)


Lists = Annotated[list[str] | None, typer.Argument(metavar="LIST", help="A file, - for standard input, or a host.")]
Db = Annotated[Path, typer.Option("--db", metavar="FILE", help="The results database.")]
RunChoice = Annotated[
    str | None,
    typer.Option("--run", metavar="RUN", help="By number or name. Default: the latest complete one."),
]
Prefixes = Annotated[
    list[Path] | None,
    typer.Option(
        "--prefixes", metavar="FILE", help="Prefixes and their ASes, from CAIDA, pyasn or iptoasn. Repeatable."
    ),
]
OperatorRules = Annotated[
    list[Path] | None,
    typer.Option("--operators", metavar="FILE", help="Further rules that name operators, in TOML. Repeatable."),
]
RunName = Annotated[str | None, typer.Option("--name", metavar="RUN", help="A name for the run.")]
Whoami = Annotated[
    list[str] | None,
    typer.Option("--whoami", metavar="NAME", help="A further name or zone that answers with the asker's address."),
]
Server = Annotated[
    str | None, typer.Option("--server", metavar="IP", help="Pings of this address are not of a resolver.")
]
RowFormat = Annotated[Format, typer.Option("--format", help="How rows are printed.")]

Command = Callable[..., None]


def with_options(model: type[Options]) -> Callable[[Command], Command]:
    """Give a command a flag for each field of `model`. The flags that the user named are passed to it as `given`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**arguments: Any) -> None:
            named = {name: arguments.pop(name) for name in model.model_fields}
            command(**arguments, given={k: v for k, v in named.items() if v not in (None, [], False)})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "given"]
        parameters = [*own, *(_parameter(model, name) for name in _most_specific_first(model))]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return decorate


def _most_specific_first(model: type[Options]) -> list[str]:
    declared = (name for base in model.__mro__ for name in inspect.get_annotations(base))
    return [name for name in dict.fromkeys(declared) if name in model.model_fields]


def _parameter(model: type[Options], name: str) -> inspect.Parameter:
    """Return the flag for a field. Its value stays text, so that the command line and the API share one check."""
    field = model.model_fields[name]
    assert isinstance(field.json_schema_extra, dict)
    metavar, shown = field.json_schema_extra["metavar"], field.json_schema_extra["shown"]
    text = f"{field.description}  [default: {shown}]" if shown else field.description
    option = typer.Option(flag(name), metavar=str(metavar) or None, help=text, show_default=False)
    is_switch = field.annotation is bool
    kind = bool if is_switch else list[str] | None if get_origin(field.annotation) is tuple else str | None
    default = False if is_switch else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])
