"""Writing test cases as JUnit XML, in the form that both GitLab and Jenkins read."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from zerortt.store.formats import printable

_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")  # besides control characters (XML 1.0, 2.2)


@dataclass(frozen=True, slots=True)
class Case:
    """A test case. One that has no `result` has passed."""

    name: str
    result: Literal["failure", "error", "skipped"] | None = None
    message: str = ""
    lines: Sequence[str] = ()


def junit_xml(title: str, suites: Mapping[str, Sequence[Case]]) -> str:
    """Return the document. It is in ASCII, so that it is valid whatever the encoding of standard output."""
    totals = _counts([case for cases in suites.values() for case in cases])
    del totals["skipped"]  # Jenkins' schema has no such attribute here.
    root = ElementTree.Element("testsuites", totals, name=title)
    for name, cases in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", {"name": _text(name), **_counts(cases)})
        for case in cases:
            # GitLab shows the class name in place of the suite's, and of a failure only its text.
            element = ElementTree.SubElement(suite, "testcase", classname=_text(name), name=_text(case.name))
            if case.result or case.lines:
                about = {"message": _text(case.message)} if case.result else {}
                inner = ElementTree.SubElement(element, case.result or "system-out", about)
                inner.text = "\n".join(map(_text, case.lines or [case.message]))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "us-ascii").decode()}'


def _counts(cases: Sequence[Case]) -> dict[str, str]:
    of = Counter(case.result for case in cases)
    counts = {"tests": len(cases), "failures": of["failure"], "errors": of["error"], "skipped": of["skipped"]}
    return {name: str(count) for name, count in counts.items()}


def _text(text: str) -> str:
    """Escape what XML cannot hold, and the mark by which both programs attach a file of the job to the report."""
    return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], printable(text)).replace("[[ATTACHMENT", r"[\[ATTACHMENT")
