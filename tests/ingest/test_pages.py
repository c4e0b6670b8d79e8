import gzip
import json
from itertools import pairwise

import pytest

import zerortt as api
from tests.support.data import shared
from tests.support.har import entry, write_har
from tests.support.running import export, zerortt
from zerortt.store.writer import StoreWriter

A, B, C, D, E = (f"https://{name}.test/" for name in "abcde")


def imported(tmp_path, *entries, **options):
    db = tmp_path / "pages.db"
    api.import_pages(write_har(tmp_path / "load.har", *entries, **options), db=db)
    return export(db, "pages")[0], {
        row["host"][0]: ((row["parent"] or "-")[0], row["cause"]) for row in export(db, "page_hosts")
    }


def test_each_kind_of_evidence_places_a_host(tmp_path):
    later = {"stack": {"callFrames": [{"url": ""}], "parent": {"callFrames": [{"url": f"{C}x.js"}]}}}
    page, tree = imported(
        tmp_path,
        entry("http://ocsp.ca.test/"),
        entry(A, status=301, redirect="//b.test"),
        entry(B, {"type": "other"}, at=1),
        entry(f"{C}x.js", {"type": "parser", "url": B}, at=2, referer=A),
        entry("data:image/gif,", B, at=2),
        entry(D, later, at=3, referer=B),
        entry(E, at=5, referer=D),
        entry(f"{E}again", B, at=6),
        entry("https://f.test/", B, at=7, status=0),
        onload_ms=4000,
    )
    assert tree == {
        "a": ("-", "root"),
        "b": ("a", "redirect"),
        "c": ("b", "initiator"),
        "d": ("c", "async_stack"),
        "e": ("d", "referer"),
        "f": ("b", "initiator"),
    }
    assert [page[name] for name in ("site", "hosts", "depth", "depth_onload", "failed_hosts")] == ["a.test", 5, 5, 4, 1]


@pytest.mark.parametrize(
    ("entries", "depth", "at_least"),
    [
        ([entry(A)], 1, 1),
        ([entry(A), entry(B, at=1)], None, 2),
        ([entry(A), entry(B, A, at=1), entry(C, at=2)], None, 2),
        ([entry(A), entry(C, at=1), entry(B, A, at=2), entry(D, B, at=3)], 3, 3),
        ([entry("http://a.test/"), entry(B, "http://a.test/", at=1)], 1, 1),
    ],
)
def test_depth_is_null_unless_the_file_settles_it(tmp_path, entries, depth, at_least):
    page, _ = imported(tmp_path, *entries)
    assert (page["depth"], page["depth_at_least"], page["depth_onload"]) == (depth, at_least, None)


@pytest.mark.parametrize(
    ("entries", "status", "warm"),
    [
        (
            [entry(A, status=301, redirect="HTTPS://B.test:443/ü"), entry(f"{B}%C3%BC", at=1, status=403)],
            "rejected",
            False,
        ),
        ([entry(A, status=301, redirect=B)], "protocol_error", False),
        ([entry(A), entry(B, A, at=1) | {"_fromCache": "disk"}], "ok", True),
    ],
)
def test_a_failed_or_cached_load_is_marked_and_left_out_of_the_simulations(tmp_path, entries, status, warm):
    page, _ = imported(tmp_path, *entries)
    assert (page["status"], page["repeat_view"]) == (status, warm)
    with pytest.raises(api.InputError, match="left out"):
        api.simulate_pages(tmp_path / "pages.db")


def test_every_public_recording_imports_or_says_why_not(tmp_path):
    for number, path in enumerate(sorted(shared("pageloads").glob("*/*"))):
        db = tmp_path / f"{number}.db"
        if path.name == "not_found.json":
            with pytest.raises(api.InputError, match="Not Found"):
                api.import_pages(path, db=db)
            assert not db.exists()
            continue
        api.import_pages(path, db=db)
        pages = export(db, "pages")
        assert len(pages) >= len(json.loads(gzip.decompress(path.read_bytes())).get("log", {}).get("pages") or [0])
        assert all(page["depth"] is None or page["depth_at_least"] == page["depth"] <= page["hosts"] for page in pages)
        if path.parent.name == "playwright":
            assert [page["depth"] for page in pages] == [None if pages[0]["hosts"] > 1 else 1]


def test_urlscans_google_is_the_dissertations_tree_without_its_first_redirect(db):
    pages = api.import_pages(shared("pageloads/urlscan/google_2018.json.gz"), db=db)
    parents = pages.page_hosts.set_index("host")["parent"]
    assert (parents["apis.google.com"], parents["www.gstatic.com"]) == ("www.gstatic.com", "www.google.com")
    assert pages.pages[["hosts", "depth_at_least", "by_referer"]].to_numpy().tolist() == [[8, 3, 1]]


def test_a_request_for_ocsp_is_not_the_site(db):
    pages = api.import_pages(shared("pageloads/wpt/filamentgroup_firefox_ocsp_first.har.gz"), db=db).pages
    assert pages["site"].tolist() == ["www.filamentgroup.com"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ('{"log": {"entries": [', "cut short"),
        ("<html>", "not JSON"),
        ("[1]", "neither"),
        ("[" * 10**5, "nests"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_an_error_alone_and_a_warning_among_good_ones(tmp_path, db, content, cause):
    (tmp_path / "bad.har").write_text(content)
    with pytest.raises(api.InputError, match=cause):
        api.import_pages(tmp_path / "bad.har", db=db)
    runs = api.import_pages([tmp_path / "bad.har", write_har(tmp_path / "good.har", entry(A))], db=db).runs
    assert cause in runs["notes"][0][0]


@pytest.mark.parametrize(
    ("origin", "depth", "unattributed"), [("https://b.test", 3, 0), ("https://a.test", None, 0), ("null", None, 1)]
)
def test_the_origin_header_places_a_request_without_a_referer(tmp_path, db, origin, depth, unattributed):
    """Where it names a.test, a script from b.test may still have asked, so the depth is 2 or 3."""
    socket = entry("wss://c.test/live", at=2, status=101)
    socket["request"]["headers"] = [{"name": "Origin", "value": origin}]
    first, second = entry("https://a.test/"), entry("https://b.test/", at=1, referer="https://a.test/")
    done = zerortt(
        "import", "pages", write_har(tmp_path / "har", first, second, socket), "--db", db, "--format", "jsonl"
    )
    row = json.loads(done.stdout)
    assert (row["depth"], row["depth_at_least"], row["unattributed"]) == (depth, depth or 2, unattributed)


def test_a_file_saved_on_windows_reads_the_same(tmp_path, db):
    text = write_har(tmp_path / "load.har", entry(A), entry(B, A, at=1)).read_text()
    (tmp_path / "load.har").write_text(text.replace(", ", ",\r\n"), encoding="utf-16")
    assert '"depth": 2' in zerortt("import", "pages", tmp_path / "load.har", "--db", db, "--format", "jsonl").stdout


def test_the_member_nearest_the_root_pays_and_a_second_site_profits_from_the_first(tmp_path, db):
    near, far, other = "https://near.cdn.test/", "https://far.cdn.test/", "https://other.cdn.test/"
    one = [
        entry(A, names=["a.test"]),
        entry(B, A, at=1),
        entry(far, B, at=2),
        entry(near, A, at=3, names=["*.cdn.test"]),
    ]
    two = [
        entry(C, names=["c.test"]),
        entry(B, C, at=1),
        entry(other, C, at=2),
        entry("https://x.y.cdn.test/", C, at=3),
    ]
    api.import_pages([write_har(tmp_path / "1.har", *one), write_har(tmp_path / "2.har", *two)], db=db)
    hosts = api.simulate_pages(db, by="host").query("site == 'a.test'").set_index("host")["pays"]
    assert hosts.to_dict() == {"a.test": True, "b.test": True, "far.cdn.test": False, "near.cdn.test": True}
    sites = api.simulate_pages(db, by="site")
    assert sites[["hosts", "groups", "depth", "group_depth"]].to_numpy().tolist() == [[4, 3, 3, 2], [4, 4, 2, 2]]
    assert sites["resumption_groups"].isna().all()
    # Either order meets seven hosts in five groups.
    assert api.simulate_pages(db)["full_handshakes"].tolist() == [4, 4, 3.5, 8, 7, 5]


def test_without_any_certificate_the_groups_are_null_and_the_report_names_the_command(tmp_path, db):
    api.import_pages(write_har(tmp_path / "1.har", entry(A), entry(B, A, at=1)), db=db)
    assert api.simulate_pages(db)["full_handshakes"].isna().tolist() == [False, False, True]
    assert "sharing --within-pages" in api.exhibit("sy-fig-5.5", db).notes
    assert api.exhibit("sy-fig-5.3", db).data[["number", "count"]].to_numpy().tolist() == [[2, 1]]


def with_referers_alone(folder, site, frames):
    """A page with two third parties and a chain of frames, as Firefox records it."""
    chain = [f"https://{site}.test/", *(f"https://f{n}.{site}.test/" for n in range(frames))]
    others = [entry(url, at=1, referer=chain[0]) for url in (B, C)]
    framed = [entry(url, at=2 + n, referer=parent) for n, (parent, url) in enumerate(pairwise(chain))]
    return write_har(folder / f"{site}.har", entry(chain[0]), *others, *framed)


def test_a_small_page_whose_depth_is_settled_does_not_stand_for_the_deep_ones(tmp_path, db):
    small = write_har(tmp_path / "small.har", entry(A), entry(B, at=1, referer=A))
    api.import_pages([small, *(with_referers_alone(tmp_path, f"s{n}", 4) for n in range(3))], db=db)
    for simulated, column in ((api.simulate_pages(db), "full_in_a_row"), (api.simulate_tokens(db), "saved_ms")):
        assert simulated[column].isna().all()
        assert "3 of 4 sites open; over all sites, its mean is at least 4.25" in simulated["origin"][0]
    depths = api.exhibit("sy-fig-5.3", db)
    assert depths.data[["series", "number", "count"]].to_numpy().tolist() == [
        ["Default, at least", 2, 1],
        ["Default, at least", 5, 3],
    ]
    assert "at least" in depths.figure.axes[0].get_xlabel()
    assert api.exhibit("sy-eq-5.1", db).table.set_index("connections")["mean_ms"]["as in the tree, at least"] == 255
    assert "The depth is the study's" in api.exhibit("sy-fig-8.3", db).notes


def test_one_open_depth_in_ten_is_left_out(tmp_path, db):
    sites = [f"https://s{n}.test/" for n in range(9)]
    loads = ([entry(site), entry(B, site, at=1), entry(C, site, at=2)] for site in sites)
    settled = [write_har(tmp_path / f"{n}.har", *entries) for n, entries in enumerate(loads)]
    api.import_pages([*settled, with_referers_alone(tmp_path, "open", 2)], db=db)
    assert api.simulate_pages(db)["full_in_a_row"][0] == 2
    depths = api.exhibit("sy-fig-5.3", db)
    assert depths.data[["series", "number", "count"]].to_numpy().tolist() == [["Default", 2, 9]]
    assert "its mean is at least 2.10" in depths.notes


@pytest.mark.parametrize("hosts", [1, 2])
def test_however_many_small_pages_there_are_they_do_not_stand_for_a_deep_one(tmp_path, db, hosts):
    loads = ([entry(site := f"https://s{n}.test/"), entry(B, at=1, referer=site)][:hosts] for n in range(19))
    small = [write_har(tmp_path / f"{n}.har", *entries) for n, entries in enumerate(loads)]
    api.import_pages([*small, with_referers_alone(tmp_path, "deep", 4)], db=db)
    assert api.simulate_pages(db)["full_in_a_row"].isna().all()
    assert api.exhibit("sy-fig-5.3", db).data[["number", "count"]].to_numpy().tolist() == [[hosts, 19], [5, 1]]


def test_a_depth_that_the_first_release_stored_as_exact_is_drawn_as_a_bound(tmp_path, db):
    api.import_pages(with_referers_alone(tmp_path, "open", 2), db=db)
    with StoreWriter(db) as store, store.writing():
        store.fetch("UPDATE pages SET depth = depth_at_least")
    assert api.exhibit("sy-fig-5.1", db).figure.axes[0].get_xlabel() == "5 TLS hosts, depth unknown, at least 3"
