"""Any text as LaTeX that only prints it, in ASCII, whichever font encoding the document uses."""

import re
import textwrap
import unicodedata

from zerortt.store.formats import printable

_COMMANDS = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "[": "{[}",  # After the end of a row, these two would be read as its arguments.
    "*": "{*}",
    "\u2264": r"$\leq$",
    "\u2265": r"$\geq$",
    "\u2026": r"\dots{}",
    "\u2013": r"\textendash{}",
    "\u2014": r"\textemdash{}",
    "\u2018": r"\textquoteleft{}",
    "\u2019": r"\textquoteright{}",
    "\u201c": r"\textquotedblleft{}",
    "\u201d": r"\textquotedblright{}",
    **{char: f"\\{name}{{}}" for char, name in zip("ßæÆøØłŁ", ("ss", "ae", "AE", "o", "O", "l", "L"), strict=True)},
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_LIGATURE = re.compile(r"([-',])(?=\1)")  # The two hyphens of xn-- would become a dash.

# No character of a class is wider than this in Computer Modern at 10 pt, which is wider than Times and Libertine.
_EMS = {
    char: ems
    for ems, chars in (
        (0.28, "il.,:;'![]|"),
        (0.34, " fj-"),
        (0.40, "rst()I"),
        (0.45, "cez"),
        (0.50, "0123456789ago/\\{}*$?_"),
        (0.56, 'bdhknpquvxyJS"~^`'),
        (0.79, "ABCDEFGHKLNOPQRTUVXYZw&@+=<>\u2264\u2265"),
        (0.84, "m%#"),
    )
    for char in chars
}
_WIDEST_EMS = 1.2
_SMALL_TYPE = 1.15  # The letters of the 7 pt design are this much wider.


def _command(char: str) -> str | None:
    if char.isascii() or char in _COMMANDS:
        return _COMMANDS.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return None


def typesettable(text: str, most: int | None = None) -> str:
    """Spell out what pdflatex cannot print as Python does, such as `\\u4e2d`. Beyond `most`, the middle becomes …"""
    text = "".join(char if _command(char) else ascii(char)[1:-1] for char in printable(text))
    return text if most is None or len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def escaped(text: str) -> str:
    return _LIGATURE.sub(r"\1{}", "".join(_command(char) or "" for char in typesettable(text)))


def paragraph(text: str) -> str:
    """Escape running text, and let lines break within its long words."""
    words = typesettable(text).split(" ")
    pieces = ([word] if len(word) <= 24 else re.findall(".{1,4}", word) for word in words)
    return " ".join(r"\allowbreak{}".join(map(escaped, each)) for each in pieces)


def comment(text: str) -> list[str]:
    return [f"% {line}" for line in textwrap.wrap(printable(text), 110)]


def width_ems(text: str) -> float:
    """Return an upper bound for the width of typesettable text, in units of the font's size."""
    return _SMALL_TYPE * sum(_EMS.get(char, _WIDEST_EMS) for char in text)


def wrapped(text: str, ems: float) -> list[str]:
    """Break typesettable text into lines of at most this width: at spaces, and within a word that is wider."""
    lines = [""]
    for word in split_words(text):
        if width_ems(joined := f"{lines[-1]} {word}".lstrip()) <= ems + 1e-6:
            lines[-1] = joined
            continue
        lines += [""] * bool(lines[-1])
        for char in word:
            lines += [""] * (width_ems(lines[-1] + char) > ems + 1e-6)
            lines[-1] += char
    return lines


def split_words(text: str) -> list[str]:
    """Split text at its spaces, but keep a unit with the word before it."""
    return re.split(r" +(?!(?:%|ms|s|h)(?: |$))", text.strip())
