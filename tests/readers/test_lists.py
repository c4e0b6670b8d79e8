import gzip
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data import shared
from zerortt.errors import InputError
from zerortt.ingest.selection import Selection
from zerortt.model import Ranking

CLEAN = [(1, "a.test", 443, None), (2, "b.test", 443, None), (1000, "xn--fa-hia.test", 443, None)]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("lists") / "list.csv"

    def entries(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with Selection([path], 443, **options) as selection:
            return [(entry.rank, entry.host, entry.port, entry.address) for entry in selection]

    return entries


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PLAIN = "1,a.test\n2,b.test\n1000,faß.test\n"
SAVED = {
    "clean": PLAIN,
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 without bom": PLAIN.encode("utf-16-be"),
    "utf-32": PLAIN.encode("utf-32"),
    "utf-32 without bom": PLAIN.encode("utf-32-le"),
    "windows-1252": PLAIN.encode("cp1252"),
    "sorted with its header": "1,a.test\nrank,domain\n2,b.test\n1000,faß.test\n",
    "a comment that is no header": "# host list\n" + PLAIN.replace(",", " "),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "semicolons": "sep=;\n1;a.test\n2;b.test\n1,000;faß.test",
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", "   "),
    "quotes": '"1","a.test"\n"2", "b.test"\n"1,000","faß.test"\n',
    "header in another order": "DOMAIN,note,Rank\na.test,x,1\nb.test,,2\nfaß.test,y,1000.0\n",
    "title": "Top sites\nSource,lists.test\n\nrank,domain\n" + PLAIN,
    "one-word title": "Websites\nrank,domain\n" + PLAIN,
    "commented header": "# domain,rank\na.test,1\nb.test,2\nfaß.test,1000\n",
    "names beside links": "Rank,Name,Link\n1,Acme,https://a.test/\n2,Beta,b.test\n1000,Cask,faß.test\n",
    "a quote in a comment": '1,a.test # so "big"\n2,b.test\n1000,faß.test\n',
    "hash heading": "#,Domain\n" + PLAIN,
    "comments and blanks": "# 1,no.test\n1,a.test # best\n\n,\n2,b.test\n  \n1000,faß.test\n",
    "case and dots": "1,A.TEST.\n2, b.Test \n1000,Faß.TEST.\n",
    "urls": "origin,rank\nhttps://a.test,1\nhttp://user@b.test/x?y#z,2\nhttps://xn--fa-hia.test:443/,1000\n",
    "repeated header": "rank,domain\n1,a.test\nrank,domain\n2,b.test\n1000,faß.test\n",
    "a frame's index": "0,1,a.test\n1,2,b.test\n2,1000,faß.test\n",
    "duplicates": "1000,faß.test\n7,b.test\n1,a.test\n2,B.test\n9,a.test:443\n",
    "gzip": gzip.compress(PLAIN.encode()),
    "zip": zipped(**{"top-1m.csv": PLAIN, "__MACOSX/._top-1m.csv": "junk"}),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content, caplog):
    assert read(content) == CLEAN
    assert caplog.messages == []


def test_a_name_garbled_by_mixed_encodings_is_no_target(read, caplog):
    assert read(PLAIN.encode() + "1001,c.test # café\n".encode("cp1252")) == [*CLEAN[:2], (1001, "c.test", 443, None)]
    assert "line 3 skipped: a garbled" in caplog.text


def test_plain_lists_are_ranked_by_position_and_take_ports_and_literals(read):
    assert read("b.test:8443\n192.0.2.1\n[2001:DB8::1]:853\n2001:db8::2\nhttps://[2001:db8::3]/\n") == [
        (1, "b.test", 8443, None),
        (2, "192.0.2.1", 443, "192.0.2.1"),
        (3, "2001:db8::1", 853, "2001:db8::1"),
        (4, "2001:db8::2", 443, "2001:db8::2"),
        (5, "2001:db8::3", 443, "2001:db8::3"),
    ]


def test_zgrab2_input_pins_addresses(read):
    assert read("192.0.2.1,a.test\n,b.test\n192.0.2.3\n192.0.2.4, d.test, tag, 8443\n") == [
        (1, "a.test", 443, "192.0.2.1"),
        (2, "b.test", 443, None),
        (3, "192.0.2.3", 443, "192.0.2.3"),
        (4, "d.test", 8443, "192.0.2.4"),
    ]


def test_a_spreadsheets_total_is_not_a_host(read):
    assert read("origin,rank\na.test,\uff11\nTotal,1\n") == [(1, "a.test", 443, None)]


def test_numbers_that_may_be_ports_follow_a_commented_header_or_are_refused(read, caplog):
    assert [entry[2] for entry in read("#host,port\na.test,8080\nb.test,9443\n")] == [8080, 9443]
    assert [entry[2] for entry in read("a.test,8080\nb.test,443\n")] == [8080, 443]
    assert caplog.messages == []
    with pytest.raises(InputError, match="8080 may be ports or ranks"):
        read("a.test,8080\nb.test,9443\n")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "192.0.2.1,a.test,8443\n192.0.2.2,b.test,9443\n",
            [(1, "a.test", 8443, "192.0.2.1"), (2, "b.test", 9443, "192.0.2.2")],
        ),
        ("192.0.2.1,,tls,8443\n", [(1, "192.0.2.1", 8443, "192.0.2.1")]),
        ("192.0.2.1 8443\n", [(1, "192.0.2.1", 8443, "192.0.2.1")]),
        ("a.test,192.0.2.1,8443\n", [(1, "a.test", 8443, "192.0.2.1")]),
        ("7,a.test,8443,shop\n", [(7, "a.test", 8443, None)]),
        ("a.test,8000\nb.test,443\n", [(1, "a.test", 8000, None), (2, "b.test", 443, None)]),
        (
            "a.test\nb.test\nc.test,853\n",
            [(1, "a.test", 443, None), (2, "b.test", 443, None), (3, "c.test", 853, None)],
        ),
        (
            "a.test,443\nb.test,1\nc.test,2\n",
            [(1, "b.test", 443, None), (2, "c.test", 443, None), (443, "a.test", 443, None)],
        ),
        ("Source,lists.test\nid,domain\n7,a.test\n", [(1, "a.test", 443, None)]),
    ],
)
def test_each_number_of_a_table_is_read_as_what_it_is(read, content, expected):
    assert read(content) == expected


@pytest.mark.parametrize(
    "content",
    [
        '192.0.2.9 - - [01/Mar/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 5 "https://other.test/"\n',
        "a.test.\t300\tIN\tCNAME\tother.test.\n",
        "2026-03-01T10:00:00Z,192.0.2.9,other.test\n",
        "a.test,other.test\nb.test,else.test\n",
        "site,referrer\nOur shop,other.test\n",
        "Dear colleague,\n" * 9 + "other.test\n",
    ],
)
def test_a_file_of_another_kind_is_refused_and_its_names_are_no_targets(read, content):
    with pytest.raises(InputError, match=r"name[s]? .*`host`|not a list of hosts"):
        read(content)


@pytest.mark.parametrize("count", [5, 12, 300])
def test_an_alphabetical_list_has_no_top(read, count):
    content = "domain\n" + "".join(f"n{n:03}.test\n" for n in range(count))
    with pytest.raises(InputError, match="alphabetical order, so it has no top"):
        read(content, top=2)
    assert len(read(content, top=count)) == count
    assert len(read(content, sample=2)) == 2
    assert [entry[1] for entry in read("z.test\ny.test\nx.test\nw.test\nv.test\n", top=1)] == ["z.test"]


def test_a_comma_in_a_url_makes_no_rank_and_an_address_beside_a_name_pins_it(read):
    assert [entry[:2] for entry in read("a.test\nhttps://b.test/?ids=1,2\n")] == [(1, "a.test"), (2, "b.test")]
    assert read("1,a.test,192.0.2.1\n") == [(1, "a.test", 443, "192.0.2.1")]


def test_a_column_of_tls_ports_is_not_a_rank(read):
    assert read("a.test,443\nb.test,8443\n") == [(1, "a.test", 443, None), (2, "b.test", 8443, None)]


@pytest.mark.parametrize(
    "line",
    [
        "not a host",
        "word",
        "a..test",
        "a.test:0",
        "a.test:70000",
        "999.1.1.1",
        "192.0.2.0/24",
        "*.a.test",
        "x.test,y.test",
        "a" * 70000,
    ],
    ids=lambda line: line[:20],
)
def test_a_bad_line_is_skipped_with_its_number_and_keeps_its_place(read, caplog, line):
    assert [entry[:2] for entry in read(f"a.test\n{line}\nc.test\n")] == [(1, "a.test"), (3, "c.test")]
    assert "line 2 skipped" in caplog.text
    assert "1 of 3 lines skipped" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no usable line"),
        ("rank,domain\n", "no usable line"),
        ("<html>\n<body>Not found</body>\n", "is <html>, not a list"),
        (gzip.compress(PLAIN.encode() * 100)[:-20], "cut short"),
        (zipped(a="a.test", b="b.test"), "2 files"),
        (zipped(**{"[Content_Types].xml": "", "xl/workbook.xml": ""}), "spreadsheet"),
        (b"SQLite format 3\0" + bytes(100), "not a text file|no usable line"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_an_unusable_file_names_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize("argument", ["hosts.csv", "top-1m.csv.zip", "lists/top", "data.d/top", "hosts"])
def test_a_missing_file_never_becomes_a_name(argument):
    with pytest.raises(InputError, match="no such file"):
        Selection([argument], 443)


def test_top_takes_the_best_ranks_wherever_they_stand(read):
    assert [entry[1] for entry in read("3,c.test\n1,a.test\n2,b.test\n", top=2)] == ["a.test", "b.test"]


def test_a_sample_takes_one_host_from_each_stretch_and_follows_its_seed(read):
    content = "".join(f"{n},n{n}.test\n" for n in range(1, 1001))
    sample = read(content, sample=10, seed=1)
    assert [(rank - 1) // 100 for rank, *_ in sample] == list(range(10))
    assert sample == read(content, sample=10, seed=1) != read(content, sample=10, seed=2)


@pytest.mark.parametrize(
    ("name", "header", "ranking"),
    [
        ("alexa_top10k.csv", 0, Ranking.RANKED),
        ("tranco_top10k.csv", 0, Ranking.RANKED),
        ("umbrella_top10k.csv", 0, Ranking.RANKED),
        ("umbrella_tld_top1k.csv", 0, Ranking.RANKED),
        ("majestic_top10k.csv", 1, Ranking.RANKED),
        ("radar_top10k.csv", 1, Ranking.UNRANKED),
        ("crux_readme_head.csv", 1, Ranking.BUCKETS),
        ("crux_global_202508_tail.csv", 0, Ranking.BUCKETS),
    ],
)
def test_real_lists_are_read_whole(name, header, ranking):
    path = shared(f"toplists/{name}")
    column = 2 if "majestic" in name else 0 if name.startswith(("radar", "crux")) else 1
    cells = [line.split(",")[column] for line in path.read_text().splitlines()[header:]]
    broken = {".com", ".at", ".fm"} if "majestic" in name else set()  # rows whose name is missing in the original
    with Selection([path], 443) as selection:
        found = {entry.host if entry.port == 443 else f"{entry.host}:{entry.port}" for entry in selection}
        assert (selection.skipped, selection.ranking, selection.list_id) == (len(broken), ranking, None)
    assert found == {cell.lower().rpartition("://")[2].partition("/")[0] for cell in cells} - broken


WORDS = st.sampled_from([*',;\t"\n\r#:/[]. \0-ß%@', "a.test", "1", "rank", "domain", "ip", "::", "https://", "xn--"])
WHOLE = st.sampled_from([content.encode() if isinstance(content, str) else content for content in SAVED.values()])


@given(
    st.binary(max_size=200)
    | st.lists(WORDS, max_size=40).map("".join)
    | st.builds(lambda whole, at: whole[:at], WHOLE, st.integers(0, 300))
    | st.builds(
        lambda whole, at, junk: whole[:at] + junk + whole[at + 1 :], WHOLE, st.integers(0, 300), st.binary(max_size=1)
    )
)
def test_any_input_gives_sound_entries_or_an_input_error(read, content):
    try:
        entries = read(content)
    except InputError:
        return
    assert entries
    assert all(host.isascii() and host == host.lower().strip() and 0 < port < 65536 for _, host, port, _ in entries)
