"""An explanation, and its forms as text and as rows."""

import textwrap
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from zerortt.store.formats import printable
from zerortt.store.schema import columns_of

if TYPE_CHECKING:
    import pandas as pd

_LEAST_ROOM = 30


class Line(NamedTuple):
    """Sentences about a `subject`: a column, or a connection's number. `verdict` is `yes`, `no`, `unknown` or empty."""

    subject: str
    verdict: str
    text: str


class Section(NamedTuple):
    """Lines under a title. `part` is `run`, `target`, `verdicts`, `connections` or `repeat`."""

    part: str
    title: str
    lines: list[Line]
    run: int | None = None
    target: int | None = None


@dataclass(frozen=True, slots=True)
class Statement:
    """One row of an explanation."""

    host: str
    run: int | None
    target: int | None
    part: str
    subject: str | None
    verdict: str | None
    text: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why a host got its verdicts. Print it for the text. `command` repeats the tests in sh, and may be empty."""

    host: str
    sections: list[Section]
    command: str

    def __repr__(self) -> str:
        return self.text()

    def text(self, width: int | None = None) -> str:
        """Return the text for a terminal. Sentences wrap at `width`, and the command never does."""
        blocks = ["\n".join(_section_text(section, width)) for section in self.sections]
        return "\n\n".join(filter(None, (*blocks, self.command)))

    def statements(self) -> Iterator[Statement]:
        for part, title, lines, run, target in self.sections:
            titles = [Line("", "", title)] * (part in ("run", "target"))
            for subject, verdict, text in (*titles, *lines):
                yield Statement(self.host, run, target, part, subject or None, verdict or None, text)
        for line in self.command.splitlines():
            yield Statement(self.host, None, None, "command", None, None, line)

    @property
    def table(self) -> "pd.DataFrame":
        """The rows that `--format csv` prints."""
        import pandas as pd

        names = [column.name for column in columns_of(Statement)]
        return pd.DataFrame(map(astuple, self.statements()), columns=names).convert_dtypes()


def _section_text(section: Section, width: int | None) -> Iterator[str]:
    yield printable(section.title)
    subjects = max((len(line.subject) for line in section.lines), default=0)
    verdicts = max((len(line.verdict) for line in section.lines), default=0)
    for subject, verdict, text in section.lines:
        cells = (cell.ljust(room) + "  " for cell, room in ((subject, subjects), (verdict, verdicts)) if room)
        start, text = "  " + printable("".join(cells) if subject else ""), printable(text)
        if width and width - len(start) >= _LEAST_ROOM:
            parts = textwrap.wrap(text, width - len(start), break_long_words=False, break_on_hyphens=False)
            text = ("\n" + " " * len(start)).join(parts)
        yield (start + text).rstrip()


def verdict_word(value: Any) -> str:
    return "unknown" if value is None else "yes" if value else "no"
