"""The report for a CI server: a test suite for each node, and a test case for each check."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rackvet.report import wording
from rackvet.report.json_report import plain
from rackvet.report.shapes import Report, ResultRow

_CLUSTER = "(cluster)"  # no node can have this name
_TAGS = {"fail": "failure", "unknown": "error", "skip": "skipped"}
_COUNTERS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    by_node: dict[str, dict[str, list[ResultRow]]] = {node: defaultdict(list) for node in (*report["nodes"], _CLUSTER)}
    for result in report["results"]:
        by_node[result["node"] or _CLUSTER][result["check"]].append(result)
    root = Element("testsuites", name=plain(report["runbook"]), time=str(report["duration"]))
    for node, checks in by_node.items():
        if checks:
            suite = SubElement(root, "testsuite", name=plain(node), timestamp=report["started"].removesuffix("Z"))
            suite.extend([_case(node, check, results) for check, results in checks.items()])
            _count(suite)
    _count(root)
    indent(root, " ")
    document: bytes = tostring(root, "us-ascii", xml_declaration=True)  # right in any locale
    return document.decode() + "\n"


def _case(node: str, check: str, results: Sequence[ResultRow]) -> Element:
    """A warning passes, as it does for the exit code, and a silenced problem is skipped."""
    case = Element("testcase", classname=plain(node), name=plain(check))
    lead = min(results, key=lambda result: (result["silenced"], wording.WORST_FIRST.index(result["status"])))
    text = "\n".join(f"{result['status']}: {wording.statement(result)}" for result in results)
    if lead["silenced"]:
        SubElement(case, "skipped", message=plain(f"silenced: {lead['summary']}")).text = text
    elif tag := _TAGS.get(lead["status"]):
        action = f"\naction: {lead['action']}" if lead["action"] else ""
        SubElement(case, tag, message=plain(lead["summary"])).text = text + action
    elif any(result["status"] != "pass" for result in results):
        SubElement(case, "system-out").text = text
    return case


def _count(group: Element) -> None:
    tags = Counter(element.tag for element in group.iter())
    group.attrib.update({counter: str(tags[tag]) for counter, tag in _COUNTERS.items()})
