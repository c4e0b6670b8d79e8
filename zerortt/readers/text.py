"""Lines of text from a file however it was packed and encoded."""

import bz2
import codecs
import gzip
import hashlib
import io
import logging
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, cast

from zerortt.errors import InputError

MAX_LINE_CHARS = 65536
MAX_WHOLE_BYTES = 2**30
MAX_EXPANSION, _SMALL_BYTES = 300, 2**22  # real files expand up to about fifty times

_log = logging.getLogger(__name__)
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    NotImplementedError,
    UnicodeError,
)
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\x1a"))


@dataclass(frozen=True, slots=True)
class Text:
    """`lines` are numbered from 1 and have no line end. `sha256` is of the file as it lies on disk."""

    label: str
    sha256: bytes
    lines: Iterator[tuple[int, str]]
    _file: IO[bytes]

    def again(self) -> Iterator[tuple[int, str]]:
        """The lines from the start. Whatever was reading before must not go on."""
        self._file.seek(0)
        return _lines(self._file, self.label)

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        """For formats that are not text, from the start and unpacked."""
        self._file.seek(0)
        with _damage(self.label):
            yield _unpacked(self._file, self.label)

    def whole(self) -> str:
        """For formats whose lines may be of any length."""
        self._file.seek(0)
        with _damage(self.label):
            allowed = _allowance(self._file)
            content = _unpacked(self._file, self.label).read(min(MAX_WHOLE_BYTES, allowed) + 1)
        if len(content) > allowed:
            raise _expands(self.label)
        if len(content) > MAX_WHOLE_BYTES:
            raise InputError(f"{self.label} holds more than {MAX_WHOLE_BYTES // 2**20:,} MB: split it")
        return content.decode(_encoding(content[:1024], self.label), "replace").lstrip("\ufeff").rstrip("\x1a")


@contextmanager
def open_text(path: str | Path) -> Iterator[Text]:
    """`-` is standard input."""
    label = "standard input" if str(path) == "-" else str(path)
    with ExitStack() as stack:
        try:
            file = _seekable(path, stack)
            digest = hashlib.file_digest(cast(io.BufferedReader, file), "sha256").digest()
            file.seek(0)
        except OSError as error:
            raise InputError(f"cannot read {label}: {error.strerror or error}") from error
        yield Text(label, digest, _lines(file, label), file)


def _seekable(path: str | Path, stack: ExitStack) -> IO[bytes]:
    file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(Path(path).open("rb"))  # noqa: SIM115
    if str(path) != "-" and file.seekable():
        return file
    spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, spool)
    spool.seek(0)
    return spool


def _peek(file: IO[bytes]) -> bytes:
    head = file.read(1024)
    file.seek(0)
    return head


def _unpacked(file: IO[bytes], label: str) -> IO[bytes]:
    head = _peek(file)
    if head.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb"))
    if head.startswith(b"\xfd7zXZ\0"):
        return cast(IO[bytes], lzma.LZMAFile(file))
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        return cast(IO[bytes], bz2.BZ2File(file))
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        try:
            return _only_member(zipfile.ZipFile(file), label)
        except (RuntimeError, ValueError) as error:
            raise zipfile.BadZipFile(error) from error
    return file


def _only_member(archive: zipfile.ZipFile, label: str) -> IO[bytes]:
    names = archive.namelist()
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise InputError(f"{label} is a spreadsheet: save it as CSV")
    extras = (".", "readme", "license")
    files = [
        name for name in names if not name.endswith("/") and not PurePosixPath(name).name.lower().startswith(extras)
    ]
    if len(files) != 1:
        raise InputError(f"{label} holds {len(files)} files: unpack it and name the ones you mean")
    return archive.open(files[0])


def _encoding(head: bytes, label: str) -> str:
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return encoding
    if head.count(0) > len(head) / 3:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    if head.startswith((b"\xd0\xcf\x11\xe0", b"SQLite format", b"%PDF", b"PAR1")) or head.count(0) > 8:
        raise InputError(f"{label} is not a text file: save it as CSV")
    return "utf-8"


def _lines(file: IO[bytes], label: str) -> Iterator[tuple[int, str]]:
    number, guessed = 0, False
    with _damage(label):
        allowed, file = _allowance(file), _unpacked(file, label)
        encoding = _encoding(_peek(file), label)
        text = _Borrowed(file, encoding, "surrogateescape" if encoding == "utf-8" else "replace")
        while line := text.readline(MAX_LINE_CHARS + 1):
            number += 1
            if (allowed := allowed - len(line)) < 0:
                raise _expands(label)
            if len(line) > MAX_LINE_CHARS:
                line = line[:MAX_LINE_CHARS] + "\ufffd"
                while (rest := text.readline(MAX_LINE_CHARS)) and not rest.endswith("\n"):
                    if (allowed := allowed - len(rest)) < 0:
                        raise _expands(label)
            if not line.isascii() or "\x1a" in line:
                if any("\udc80" <= char <= "\udcff" for char in line):
                    line = line.encode("utf-8", "surrogateescape").decode("cp1252", "replace")
                    if not guessed:
                        _log.warning("%s, line %d: not UTF-8, read as Windows-1252", label, number)
                    guessed = True
                line = line.translate(_INVISIBLE)
            yield number, line.rstrip("\n")


def _allowance(file: IO[bytes]) -> int:
    size, _ = file.seek(0, io.SEEK_END), file.seek(0)
    return max(MAX_EXPANSION * size, _SMALL_BYTES)


def _expands(label: str) -> InputError:
    return InputError(f"{label} unpacks to more than {MAX_EXPANSION} times its size: if that is right, unpack it first")


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """The file stays open, to be read again."""


@contextmanager
def _damage(label: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"{label} is damaged or cut short ({error}): fetch or save it again") from error
