"""The report of a lab scan, opened from its file in a real browser."""

import pytest

from tests.support.isolation import need_namespace, need_program
from tests.support.running import lab_of, zerortt
from zerortt.lab.hosts import Fault, LabHost, Server

pytestmark = pytest.mark.slow

HEADER = "</script><img src=x onerror=alert(1)>"
NAME = "<svg/onload=alert(2)>.test"
HOSTS = [
    LabHost("early.test", Server.TLS13, ("1.3",), False, early_data="on"),
    LabHost("hostile.test", Server.TLS13, ("1.3",), False, server_header=HEADER, covers=(NAME,), certificate="expired"),
    LabHost("old.test", Server.OPENSSL, ("1.2",)),
    LabHost("plain.test", Server.OPENSSL),
    LabHost("gone.test", Server.NONE, (), False, False, fault=Fault.NXDOMAIN),
]
SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 360, "height": 740}}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    need_namespace()
    folder = tmp_path_factory.mktemp("page")
    with lab_of(folder, HOSTS) as lab:
        hosts = lab.list_file.rename(folder / f"<b>{'long' * 10}.csv")
        zerortt("scan", hosts, "--db", folder / "lab.db", "--probes", "tls13", "--per-address", 0, lab=lab)
    zerortt("report", "--db", folder / "lab.db")
    return folder / "report" / "index.html"


@pytest.fixture(scope="module")
def browser():
    need_namespace()
    program = need_program("chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture(params=SCREENS)
def page(browser, report, request):
    """The open report. Afterwards it must have logged no error, run no host's script, and asked for nothing remote."""
    problems = []
    with browser.new_context(viewport=SCREENS[request.param]) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or problems.append(sent.url))
        page.goto(report.as_uri())
        yield page
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= SCREENS[request.param]["width"]
    assert problems == []


def explanation_of(page, host):
    """Search for a host, and return the explanation once it is there."""
    page.fill("#host-search", host)
    page.press("#host-search", "Enter")
    page.get_by_role("heading", name=host, exact=True).wait_for()
    return page.locator("#host-explanation")


def test_the_first_screen_has_the_lab_the_headline_and_the_funnel(page):
    assert page.inner_text("h1").startswith("Scan of <b>long")
    assert "Lab servers, not the Internet" in page.inner_text(".facts")
    row = page.locator("#headline tr", has_text="TLS 1.3 0-RTT")
    # One host of four takes early data. Wilson's interval for that is 4.6% to 69.9%.
    assert " ".join(row.locator(".host").inner_text().split()) == "25.0% 4.6\u201369.9 1 of 4, 1 null"
    assert row.bounding_box()["y"] + row.bounding_box()["height"] < page.viewport_size["height"]
    steps = " ".join(page.inner_text("#funnel .steps").split())
    assert steps == "On the list 5 Tried 5 no such name \u22121 Had an address to contact 4 Gave a verdict 4"
    assert "INCOMPLETE" not in page.content()


def test_a_host_is_found_and_what_its_server_said_stays_text(page):
    for host, verdict in (("early.test", "yes"), ("plain.test", "no")):
        line = explanation_of(page, host).locator(".verdicts .line", has_text="tls13.early_data_accepted")
        assert line.inner_text().split()[1] == verdict
    shown = explanation_of(page, "hostile.test")
    assert HEADER in shown.text_content()
    assert NAME in shown.text_content()
    assert shown.locator("img, svg, script").count() == 0


def test_a_link_to_an_artifact_without_data_opens_its_fold_and_every_link_leads_somewhere(page, report):
    assert not page.locator("[id='sy-fig-4.10']").is_visible()
    page.goto(f"{report.as_uri()}#sy-fig-4.10")
    command = page.locator("[id='sy-fig-4.10'] + dd code")
    command.wait_for()
    assert command.inner_text() == "zerortt rotation LIST"
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")
    assert len(ids) == len(set(ids))
    for link in page.evaluate("[...document.links].map(each => each.getAttribute('href'))"):
        assert link[1:] in ids if link.startswith("#") else (report.parent / link).exists(), link
