"""Reading JSON as tools write it, and getting values out of it without trusting its shape."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from zerortt.errors import InputError
from zerortt.readers.text import Lines, Text

MAX_RECORD_CHARS = 2**24

_NOT_SPACE = re.compile(r"\S")
_START = re.compile(r"""\s*(?:\{\s*(?:["'}]|$)|\[\s*(?:["'{\[\]]|$))""")
_MASSCAN = re.compile(r'\{\s+"ip": "[^"]+", +(?:"timestamp": "\w*", +)?"ports": \[.*\] \},?')
_MASSCAN_FILLER = ("[", "]", ",", "{finished: 1}")


@dataclass(frozen=True, slots=True)
class Malformed:
    """A line of JSON lines that is not JSON."""

    line: str


def starts_json(line: str) -> bool:
    """Return whether a JSON object or array begins on this line. `[2001:db8::1]:443` is neither."""
    return bool(_START.match(line))


def records(text: Text) -> Iterator[tuple[int, Any]]:
    """Yield the values of JSON lines with their line numbers, or an array's elements with their positions from 1.

    JSON lines are streamed, and so is masscan's array, which has a record a line and is often not valid as a whole.
    """
    # A log line or two may stand before the first record.
    lines = dropwhile(lambda line: not starts_json(line), (line for _, line in _content_lines(text)))
    first, second = next(lines, ""), next(lines, "")
    is_masscan = _MASSCAN.fullmatch(second if first == "[" else first)
    if is_masscan or (second and isinstance(_value(first), dict)):
        for number, line in _content_lines(text):
            if not is_masscan or line not in _MASSCAN_FILLER:
                yield number, _value(line)
    else:
        yield from enumerate(elements(text), 1)


def _content_lines(text: Text) -> Lines:
    lines = ((number, line.strip()) for number, line in text.lines(MAX_RECORD_CHARS))
    return ((number, line) for number, line in lines if line and line[0] != "#")


def _value(line: str) -> Any:
    try:
        return json.loads(line.removesuffix(","), strict=False)
    except (ValueError, RecursionError):
        return Malformed(line)


def elements(text: Text) -> Iterator[Any]:
    """Yield a file's JSON values, and in place of an array its elements."""
    for value in documents(text):
        yield from value if isinstance(value, list) else [value]


def documents(text: Text) -> Iterator[Any]:
    """Yield a file's JSON values: one, or several in a row as in JSON lines."""
    content, decoder = text.whole(), json.JSONDecoder(strict=False)
    at = 0
    if not _NOT_SPACE.search(content):
        raise InputError(f"{text.label} is empty")
    while start := _NOT_SPACE.search(content, at):
        try:
            value, at = decoder.raw_decode(content, start.start())
        except json.JSONDecodeError as error:
            cut = error.pos >= len(content.rstrip()) or error.msg.startswith("Unterminated")
            cause = "is cut short" if cut else f"is not JSON (line {error.lineno}: {error.msg.lower()})"
            raise InputError(f"{text.label} {cause}: export it again") from None
        except (RecursionError, ValueError):
            raise InputError(f"{text.label} nests too deeply or holds an absurd number: export it again") from None
        yield value


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    """Return a string without the lone surrogates that JSON allows and SQLite does not, and "" for any other value."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def as_number(value: Any) -> float | None:
    """Return a value as a number if it is one. Some tools quote their numbers."""
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if abs(number) < 2**53 else None
