"""Everything that a program can call, a line each."""

import inspect
from dataclasses import fields

import typer.main

import zerortt
from zerortt.analysis.artifacts import ARTIFACTS
from zerortt.atlas.settings import AtlasSettings
from zerortt.cli import app
from zerortt.mechanisms.catalogue import CATALOGUE
from zerortt.options.values import PROBE_NAMES
from zerortt.scanners.audit.findings import KINDS
from zerortt.scanners.audit.policy import AuditPolicy, Waiver
from zerortt.scanners.studies import STUDIES
from zerortt.store.tables import TABLES
from zerortt.testbed.stacks import STACKS


def commands(command=None, words=("zerortt",)):
    yield words, (command := command or typer.main.get_command(app))
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, (*words, name))


def _parameters(function):
    for at, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = f"#{at} " * (parameter.kind == parameter.POSITIONAL_OR_KEYWORD)
        yield f"{place}{parameter.name}" + ("" if parameter.default is parameter.empty else f"={parameter.default!s}")


def surface():
    for name in zerortt.__all__:
        yield f"python {name}"
        if inspect.isfunction(item := getattr(zerortt, name)) or name == "DnsRecordMiddleware":
            yield from (f"python {name}({parameter})" for parameter in _parameters(item))
    yield from (f"python Exhibit.{field.name}" for field in fields(zerortt.Exhibit))
    for words, command in commands():
        for parameter in command.params:
            yield from (f"{' '.join(words)} {option}" for option in parameter.opts if option.startswith("-"))
    files = {"atlas": AtlasSettings, "policy": AuditPolicy, "policy.waive": Waiver}
    for name, model in ({name: study.model for name, study in STUDIES.items()} | files).items():
        yield from (f"key {name}.{key}" for key in model.model_fields)
    yield from (
        f"column {table.name}.{column.name} {column.kind}" for table in TABLES.values() for column in table.columns
    )
    yield from (f"stack {experiment} {name}" for experiment, stacks in STACKS.items() for name in stacks)
    for kind, names in {"artifact": ARTIFACTS, "finding": KINDS, "mechanism": CATALOGUE, "probe": PROBE_NAMES}.items():
        yield from (f"{kind} {name}" for name in names)
