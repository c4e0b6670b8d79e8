"""Reading the rules that name the operator behind an AS, an alias or a Server header."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError

from zerortt.errors import InputError
from zerortt.readers.names import parse_name
from zerortt.readers.settings import read_settings


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _as_number(value: object) -> object:
    return value.upper().removeprefix("AS") if isinstance(value, str) else value


def _domain(text: str) -> str:
    return parse_name(text.removeprefix("*").removeprefix("."))


_Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Asn = Annotated[int, Field(gt=0, lt=2**32), BeforeValidator(_as_number)]
_Several = BeforeValidator(_as_list)


class Rule(BaseModel):
    """An operator, and the evidence that points to it."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, alias_generator=lambda name: name.replace("_", "-"), populate_by_name=True
    )

    name: _Words
    asns: Annotated[tuple[_Asn, ...], _Several] = ()
    aliases: Annotated[tuple[Annotated[_Words, AfterValidator(_domain)], ...], _Several] = ()
    servers: Annotated[tuple[_Words, ...], _Several] = ()
    hosting_asns: Annotated[tuple[_Asn, ...], _Several] = ()


def read_rules(path: Path) -> list[Rule]:
    """Return the rules of a TOML file, in its order."""
    settings = read_settings(path)
    if set(settings) != {"operator"} or not isinstance(entries := settings["operator"], list):
        raise InputError(f'--operators {path}: begin each rule with [[operator]], and give it a name = "..."')
    return [_rule(entry, f"--operators {path}, rule {number}") for number, entry in enumerate(entries, 1)]


def _rule(entry: object, where: str) -> Rule:
    try:
        return Rule.model_validate(entry)
    except ValidationError as error:
        problem = error.errors()[0]
    key = problem["loc"][0] if problem["loc"] else "operator"
    if problem["type"] in ("extra_forbidden", "missing"):
        fault = f"there is no key {key!r}" if problem["type"] == "extra_forbidden" else "it has no name"
        raise InputError(f"{where}: {fault}. The keys are {', '.join(Rule.model_fields)}.")
    raise InputError(f"{where}: {key} has {problem['input']!r}: {problem['msg'].removeprefix('Value error, ')}")
