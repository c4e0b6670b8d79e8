"""Each folder here is a release: what it offered, and files that it wrote in the lab. They never change."""

import gzip
import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import zerortt as api
from tests.support.data import ROOT
from tests.support.running import export, zerortt
from tests.support.surface import commands, surface
from zerortt.store.reader import StoreReader
from zerortt.store.tables import TABLES
from zerortt.store.vault import Vault
from zerortt.store.writer import StoreWriter

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.txt"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture
def count_rows(release, tmp_path):
    for packed in release.glob("*.gz"):
        (tmp_path / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    for campaign in release.glob("*.toml"):
        shutil.copy(campaign, tmp_path)
    return tmp_path / "zerortt.db"


def raw_tables(db):
    with closing(sqlite3.connect(f"file:{db}?immutable=1", uri=True)) as plain:
        names = [name for (name,) in plain.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        cursors = {name: plain.execute(f"SELECT * FROM {name}") for name in names}
        return {name: ([column for column, *_ in rows.description], rows.fetchall()) for name, rows in cursors.items()}


def test_this_version_has_its_folder_and_its_citation():
    assert api.__version__ in [release.name for release in RELEASES]
    assert f"\nversion: {api.__version__}\n" in (ROOT / "CITATION.cff").read_text()


@each_release
def test_every_released_name_argument_and_flag_is_still_there(release):
    released, now = set((release / "surface.txt").read_text().splitlines()), set(surface())
    assert released - now == set()
    functions = {line.partition("(")[0] for line in released}
    required = {line for line in now - released if re.fullmatch(r"python \w+\([^=]*\)", line)}
    assert {line for line in required if line.partition("(")[0] in functions} == set()


@each_release
@pytest.mark.parametrize("kind", [StoreReader, StoreWriter], ids=["read", "migrated"])
def test_a_released_database_opens_whole(stored, kind):
    before = raw_tables(stored)
    assert all(rows for _, rows in before.values())
    with kind(stored) as store:
        for name, (names, rows) in before.items():
            columns = TABLES[name].select(*names)
            wanted = [[column.decode(value) for column, value in zip(columns, row, strict=True)] for row in rows]
            assert sorted(store.rows(TABLES[name], None, columns), key=repr) == sorted(wanted, key=repr)
    assert all(len(api.load(stored)[name]) for name in before)


@each_release
def test_a_released_campaign_still_has_its_credentials_and_comes_to_its_end(stored):
    names, rows = raw_tables(f"{stored}-credentials")["held"]
    last = max((dict(zip(names, row, strict=True)) for row in rows), key=lambda row: row["last_round"])
    with closing(Vault(stored, last["run"])) as vault:
        assert last["token"] in [held.credential.token for held in vault.take(last["target"], last["last_round"])]
    zerortt("run", stored.with_name("lifetime.toml"))
    runs = export(stored, "runs")
    assert [(run["run"], run["complete"]) for run in runs if run["name"] == "lifetime"] == [(last["run"], True)]


@each_release
def test_a_released_atlas_campaign_is_known_to_be_finished(stored):
    before = export(stored, "runs")
    [server] = [run["options"]["api"] for run in before if run["name"] == "atlas"]
    gone = {"ZERORTT_ATLAS_URL": f"https://{server}"}  # a stand-in on loopback, so any request would fail
    zerortt("atlas", "run", stored.with_name("atlas.toml"), "--max-credits", 1000, env=gone)
    assert export(stored, "runs") == before


@pytest.mark.parametrize(
    ("words", "command"), list(commands()), ids=lambda each: " ".join(each) if type(each) is tuple else ""
)
def test_every_help_has_an_example_that_uses_only_real_options(words, command):
    examples = re.findall(rf"(?<![`\w]){' '.join(words)}\b(.*)", command.help.partition("\b")[2].replace("\\\n", ""))
    assert examples
    if not getattr(command, "commands", None):
        known = {option for parameter in command.params for option in parameter.opts}
        for example in examples:
            used = shlex.split(example.partition(" -- ")[0])
            assert {word.partition("=")[0] for word in used if word.startswith("--")} <= known
