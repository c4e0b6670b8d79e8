"""JSON as tools write it, and looking into it without trusting its shape."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from zerortt.errors import InputError
from zerortt.readers.text import Text

_SPACE = re.compile(r"\s*")


def documents(text: Text) -> Iterator[Any]:
    """One value, or several in a row, as in JSON lines."""
    content, decoder = text.whole(), json.JSONDecoder(strict=False)
    at = _skip(content, 0)
    if at == len(content):
        raise InputError(f"{text.label} is empty")
    while at < len(content):
        try:
            value, at = decoder.raw_decode(content, at)
        except json.JSONDecodeError as error:
            cut = error.pos >= len(content.rstrip()) or error.msg.startswith("Unterminated")
            cause = "is cut short" if cut else f"is not JSON (line {error.lineno}: {error.msg.lower()})"
            raise InputError(f"{text.label} {cause}: export it again") from None
        except (RecursionError, ValueError):
            raise InputError(f"{text.label} nests too deeply or holds an absurd number: export it again") from None
        yield value
        at = _skip(content, at)


def _skip(content: str, at: int) -> int:
    match = _SPACE.match(content, at)
    return match.end() if match else at


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    """Without the lone surrogates that JSON allows and SQLite does not."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def as_number(value: Any) -> float | None:
    """Some tools quote their numbers."""
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if abs(number) < 2**53 else None
