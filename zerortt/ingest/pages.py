"""Importing page loads, as domain trees."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from zerortt import trees
from zerortt.errors import InputError
from zerortt.ingest.runs import Files, Importer
from zerortt.model import Status
from zerortt.readers.loads import Load, page_requests, redirects, tree_of, was_warm
from zerortt.readers.pages import read_loads
from zerortt.readers.text import Text
from zerortt.store.imported import Page, PageHost
from zerortt.store.schema import Time
from zerortt.store.tables import Run
from zerortt.trees import Attribution, Tree

TABLES = ("pages", "page_hosts")


@dataclass(frozen=True, slots=True)
class LoadSummary:
    """All that is stored of a page load. `page` has no run and no number yet."""

    page: Page
    tree: Tree

    def rows(self, run: int, number: int) -> Iterator[object]:
        yield replace(self.page, run=run, page=number)
        levels = trees.levels(self.tree)
        for at, (node, (low, high)) in enumerate(zip(self.tree, levels, strict=True)):
            yield PageHost(
                run=run,
                page=number,
                site=self.page.site,
                node=at,
                host=node.host,
                port=node.port,
                tls=node.tls,
                answered=node.answered,
                parent=None if node.parent is None else self.tree[node.parent].host,
                parent_node=node.parent,
                cause=node.cause,
                level=low if low == high and node.cause != Attribution.UNKNOWN else None,
                start_ms=node.start_ms,
                before_onload=node.before_onload,
                certificate_names=node.names,
            )


def summarise_load(load: Load, recording: str) -> LoadSummary | None:
    """Reduce a load to its row and its domain tree. Return None if it holds no request to any host."""
    if not (requests := page_requests(load)):
        return None
    tree, [*_, document] = tree_of(requests, load.onload), redirects(requests)
    secure = [node for node in tree if node.has_handshake]
    answered = {node.host for node in tree if node.answered}
    page = Page(
        run=0,
        page=0,
        site=tree[0].host,
        requests=len(requests),
        http_status=document.status,
        repeat_view=load.repeat_view or was_warm(requests),
        time=None if requests[0].time is None else Time(requests[0].time),
        recording=recording,
    )
    if not document.status:
        return LoadSummary(replace(page, status=Status.PROTOCOL_ERROR, detail="the document got no answer"), tree)
    if load.failure:
        page = replace(page, status=load.failure.status, detail=load.failure.detail)
    elif document.location and document.status != 304 and document.status // 100 == 3:
        page = replace(page, status=Status.PROTOCOL_ERROR, detail="the recording ends at a redirect")
    elif document.status >= 400:
        page = replace(page, status=Status.REJECTED, detail=f"the document is an error page, HTTP {document.status}")
    page = replace(
        page,
        hosts=len(secure),
        depth=trees.depth(tree),
        depth_onload=trees.depth_at_onload(tree),
        depth_at_least=trees.depth_at_least(tree),
        unattributed=sum(node.cause == Attribution.UNKNOWN for node in secure),
        by_referer=sum(node.cause == Attribution.REFERER for node in secure),
        plain_hosts=len(answered) - len(secure),
        failed_hosts=len({node.host for node in tree} - answered),
    )
    return LoadSummary(page, tree)


def import_pages(files: Files, db: Path, name: str | None = None) -> Run:
    importer = Importer(name)

    def read(text: Text) -> list[LoadSummary]:
        loads = [summarise_load(load, Path(text.label).name) for load in read_loads(text)]
        if not any(loads):
            raise InputError(f"{text.label} holds no HTTP request: record the page load again")
        if None in loads:
            importer.note(f"{text.label}: left out {loads.count(None)} of {len(loads)} pages without an HTTP request")
        return [load for load in loads if load]

    found = [load for loads in importer.read(files, read, leave_out_bad=True) for load in loads]
    return importer.store(
        db,
        "pages",
        TABLES,
        lambda run: (row for number, load in enumerate(found, 1) for row in load.rows(run, number)),
        count=len(found),
        times=[load.page.time for load in found if load.page.time],
        lab=all(load.page.site.endswith(".test") for load in found),
    )
