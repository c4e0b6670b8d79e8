import gzip
import lzma

import pytest

from tests.support.running import zerortt
from zerortt.errors import InputError
from zerortt.ingest import selection
from zerortt.ingest.selection import Selection
from zerortt.readers import text
from zerortt.readers.jsontext import documents


def hosts_in(path):
    with Selection([path], 443) as found:
        return [entry.host for entry in found]


def json_in(path):
    with text.open_text(path) as opened:
        return list(documents(opened))


@pytest.mark.parametrize("read", [hosts_in, json_in])
@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress])
@pytest.mark.parametrize("filler", [b"#" * 999 + b"\n", b" " * 1000], ids=["lines", "one line"])
def test_a_decompression_bomb_is_refused(tmp_path, read, pack, filler):
    (path := tmp_path / "bomb").write_bytes(pack(b"a.test\n" + filler * 8000))
    with pytest.raises(InputError, match="unpacks to more than 300 times"):
        read(path)


def test_an_endless_line_is_skipped_and_costs_no_other(tmp_path, caplog):
    (path := tmp_path / "list").write_text("a.test\n" + "x" * 10 * text.MAX_LINE_CHARS + "\nb.test\n")
    assert hosts_in(path) == ["a.test", "b.test"]
    assert "line 2 skipped" in caplog.text


def test_a_list_or_document_beyond_its_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MAX_ENTRIES", 2)
    monkeypatch.setattr(text, "MAX_WHOLE_BYTES", 15)
    (path := tmp_path / "list").write_text("a.test\nb.test\n")
    assert hosts_in(path) == ["a.test", "b.test"]
    path.write_text("a.test\nb.test\nc.test\n")
    for read in (hosts_in, json_in):
        with pytest.raises(InputError, match="split it"):
            read(path)


@pytest.mark.parametrize("kind", ["pages", "atlas"])
def test_absurd_nesting_is_refused(tmp_path, db, kind):
    (path := tmp_path / "deep.json").write_text("[" * 100_000 + "]" * 100_000)
    assert "nests too deeply" in zerortt("import", kind, path, "--db", db, status=2).stderr
