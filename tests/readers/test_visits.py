import json

import pytest

import zerortt as api
from tests.support.data import shared
from tests.support.running import export, jsonl, zerortt

NOON = "2019-02-28T12:30:15.000Z"


def read(tmp_path, content, **options):
    (tmp_path / "trace").write_text(content)
    api.import_visits(tmp_path / "trace", db=tmp_path / "db", keep_names=True, **options)
    return [(row["user"], row["time"], row["host"]) for row in export(tmp_path / "db", "visits")]


@pytest.mark.parametrize(
    "time",
    [
        *("2019-02-28 12:30:15", "2019-02-28T13:30:15+01:00", "2019-02-28 12:30:15 UTC", "2019/02/28 12:30:15"),
        *("1551357015", "1551357015.0", "1551357015000", "1551357015000000", "1,551,357,015", "20190228123015"),
        *(
            "28.02.2019 12:30:15",
            "2/28/2019 12:30:15 PM",
            "28.02.19 12:30:15",
            "2/28/19 12:30:15",
            "13195830615000000",
            "28/Feb/2019:05:30:15 -0700",
        ),
        *("Thu, 28 Feb 2019 12:30:15 GMT", "Thu Feb 28 2019 13:30:15 GMT+0100 (Central European Time)"),
    ],
)
def test_the_usual_spellings_of_a_time(tmp_path, time):
    assert read(tmp_path, f'user,time,host\nann,"{time}",a.test\n') == [("ann", NOON, "a.test")]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (f"\ufeffPanel export\r\n\r\nURL;Panelist ID;Timestamp\r\nhttps://A.test:8443/x?y;ann;{NOON}\r\n;;\r\n", {}),
        (f'title,user,time,host\n"two\nlines, ""quoted""",ann,{NOON},a.test\n', {}),
        ("date\ttime\tclient\tdomain\n28.02.2019\t13:30:15\tann\ta.test.\n", {"timezone": "Europe/Berlin"}),
        (f"user,time,host,type\nann,{NOON},a.test,AAAA\nann,{NOON},a.test,MX\nann,{NOON},about:blank,A\n", {}),
        (f"wer,wann,wo\nann,{NOON},a.test\n", {"user_column": "wer", "time_column": "wann", "host_column": "3"}),
        (f"ann,{NOON},a.test\n", {"user_column": "1", "time_column": "2", "host_column": "3"}),
        ("user,time,host\nann,43524.5210069444,a.test\n", {"time_format": "excel"}),
        (json.dumps({"ts": 1551357015, "uid": "x", "id.orig_h": "ann", "query": "a.test", "qtype_name": "A"}), {}),
    ],
)
def test_the_usual_tables(tmp_path, content, options):
    assert read(tmp_path, content, **options) == [("ann", NOON, "a.test")]


@pytest.mark.parametrize(
    "line",
    [
        "28-Feb-2019 12:30:15.000 queries: info: client @0x7f 192.0.2.7#5353 (a.test): view v: query: a.test IN A +E",
        "2019-02-28T12:30:15+00:00 ns named[1]: client 192.0.2.7#5353: query: a.test IN AAAA + (192.0.2.53)",
        "Feb 28 12:30:15 dnsmasq[9]: 17 192.0.2.7/5353 query[A] a.test from 192.0.2.7",
    ],
)
def test_resolver_logs(tmp_path, line):
    assert read(tmp_path, line, year=2019) == [("192.0.2.7", NOON, "a.test")]


@pytest.mark.parametrize(
    "content",
    [
        f"user,time,url,domain\nann,{NOON},0a1b2c3d,a.test\n",
        f"user,time,query,domain\nann,{NOON},cheap shoes,a.test\n",
        f"user,time,url,domain\nann,{NOON},https://a.test/x,test\n",
        f"client,time,host,qname,qtype\nann,{NOON},ns.test,a.test,A\n",
        json.dumps([{"user": "ann", "time": NOON, "url": "0a1b2c3d", "domain": "a.test"}], indent=1),
    ],
)
def test_the_host_comes_from_the_column_that_holds_it(tmp_path, content):
    assert read(tmp_path, content) == [("ann", NOON, "a.test")]


@pytest.mark.parametrize("heading", ["QT", "type", "rr_type", "Query Type", "record_type"])
def test_only_a_and_aaaa_queries_are_visits_also_by_number(tmp_path, heading):
    rows = (f"ann,{NOON},n{n}.test,{kind}\n" for n, kind in enumerate(["1", "15", "28.0", "12", "TYPE65", "aaaa"]))
    visits = read(tmp_path, f"client,time,query,{heading}\n" + "".join(rows))
    assert [host for *_, host in visits] == ["n0.test", "n2.test", "n5.test"]


HISTORY = [
    {"title": "A", "url": "https://a.test/", "time_usec": 1551357015000000, "page_transition": "LINK", "client_id": id_}
    for id_ in ("phone", "laptop")
]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,date,time,title,url,visitCount\n" + "".join(f"{n},2/28/2019,12:30:15,A,a.test,1\n" for n in (1, 2)), {}),
        ("time,host\n" + f"{NOON},a.test\n" * 2, {}),
        ("mood,time,host\n" + f"good,{NOON},a.test\nbad,{NOON},a.test\n", {"user_column": "none"}),
        (json.dumps({"Browser History": HISTORY, "Typed Url": []}), {}),
        (json.dumps({"Browser History": HISTORY}, indent=4), {}),
    ],
)
def test_a_browsers_history_is_one_users_visits(tmp_path, content, options):
    first, second = read(tmp_path, content, **options)
    assert (first, first[1:]) == (second, (NOON, "a.test"))


def test_two_histories_of_one_name_are_two_users(tmp_path, db):
    for name in ("ann", "bob"):
        (tmp_path / "in" / name).mkdir(parents=True)
        (tmp_path / "in" / name / "history.csv").write_text(f"time,url\n{NOON},https://{name}.test/\n")
    assert list(api.import_visits(tmp_path / "in", db=db).traces["visits"]) == [1, 1]


def test_a_log_without_years_crosses_new_year(tmp_path):
    lines = (f"{day} 00:00:00 dnsmasq[9]: query[A] a.test from 192.0.2.7\n" for day in ("Dec 31", "Jan  1"))
    assert [time[:10] for _, time, _ in read(tmp_path, "".join(lines), year=2019)] == ["2019-12-31", "2020-01-01"]


def test_a_headings_unit_counts_and_a_stray_zero_does_not_stretch_the_trace(tmp_path):
    assert read(tmp_path, "user,time_ms,host\n#1,60000,a.test\n") == [("#1", "1970-01-01T00:01:00.000Z", "a.test")]
    assert read(tmp_path, "user,time,host\nann,0,a.test\nann,1551357015,a.test\n") == [("ann", NOON, "a.test")]


def test_a_late_line_settles_the_order_of_day_and_month(tmp_path):
    rows = read(tmp_path, "user,time,host\n" + "ann,01/02/2019 00:00,a.test\n" * 3000 + "ann,13/02/2019 00:00,a.test\n")
    assert (len(rows), rows[0][1][:10]) == (3001, "2019-02-01")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("user,time,host\nann,01/02/2019 10:00,a.test\n", "line 2: the date '01/02/2019 10:00' is ambiguous"),
        ("user,time,host\nann,24/01/15 10:00,a.test\n", "ambiguous"),
        ("user,time,host\nann,15.01.2024 10.30,a.test\n", "ambiguous"),
        ("user,date,time,host\nann,2024-01-02,3600,a.test\n", "ambiguous"),
        ('{"who": "ann", "time": 1, "host": "a.test"}', "--user-column"),
        ("user,time,host\nann,43524.52,a.test\n", "ambiguous"),
        ("user,time,host\nann,1.55136E+09,a.test\n", "rounded"),
        ("user,time,host\nann,2019-02-28 12:00 CST,a.test\n", "CST is ambiguous"),
        ("user,time,host\nann,12:00,a.test\n", "whole date"),
        ("who,time,host\nann,1,a.test\n", "--user-column"),
        ("id,time,host\n7,1,a.test\n", "--user-column"),
        ("user,time,url\nann,1,0a1b2c3d\n", "url holds no web address"),
        ("user,time,host\n", "no visit"),
    ],
)
def test_what_cannot_be_read_is_named_and_nothing_is_stored(tmp_path, content, cause):
    with pytest.raises(api.InputError, match=cause):
        read(tmp_path, content)
    assert not (tmp_path / "db").exists()


def test_names_reach_the_database_only_when_asked_and_a_bad_line_is_counted(tmp_path, db):
    lines = [
        "user,time,host",
        "annabel,0,secret.test",
        "bob,5,other.test",
        "bob,9,secret.test",
        "bob,never,x.test",
        "annabel,50,secret.test",
    ]
    done = zerortt("import", "visits", "-", "--db", db, stdin="\n".join(lines))
    assert "line 5" in done.stderr
    assert not any(word in db.read_bytes() for word in (b"annabel", b"secret"))
    assert [row["host"] for row in export(db, "visits")] == ["host-1", "host-1", "host-1", "host-2"]
    rows = jsonl(zerortt("simulate", "tracking", "--lifetime", "1m", "--db", db, "--format", "jsonl"))
    assert [(row["user"], row["longest_s"], row["permanent"]) for row in rows] == [
        ("user-1", 50, True),
        ("user-2", 0, True),
    ]


@pytest.mark.parametrize(
    ("name", "visits"),
    [
        ("webtrackr_tracking.csv.gz", 49_612 - 119),  # less extensions, files and blobs
        ("zeek_dns_duplicate.log", 1),
        ("dnsmasq_excerpt.log", 5),
        ("bind_infoblox_excerpt.log", 1),
    ],
)
def test_the_public_traces(db, name, visits):
    assert api.import_visits(shared(f"traces/{name}"), db=db).traces["visits"].sum() == visits


def test_a_log_without_address_queries_says_so(db):
    with pytest.raises(api.InputError, match="A or AAAA"):
        api.import_visits(shared("traces/zeek_dns_ipv6.log"), db=db)


def test_the_generator_is_seeded_and_labelled_wherever_it_shows(db, tmp_path):
    one, same, other = (
        api.synthetic_visits(db=db, users=3, days=9, seed=seed).traces["times_ms"] for seed in (1, 1, 2)
    )
    assert (one.equals(same), one.equals(other)) == (True, False)
    assert api.simulate_tracking(db)["origin"].str.contains("SYNTHETIC").all()
    assert api.load(db).visits["user"].str.startswith("synthetic").all()
    api.report(db, out=tmp_path, only="sy-fig-4.12")
    assert all(
        "SYNTHETIC" in (tmp_path / name).read_text() for name in ("index.html", "sy-fig-4.12.csv", "sy-fig-4.12.tex")
    )
