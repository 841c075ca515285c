"""The report for a browser: one file that needs no network.

The page is every template in templates/sections/, in the order of their names. Each gets `report`, the JSON report.
"""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import PackageLoader, StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment
from markupsafe import Markup, escape

from rackvet.model.duration import format_duration
from rackvet.model.nodeset import expand, fold
from rackvet.model.recording import Recording, RunSummary
from rackvet.report import fabric_map, triage_wording, wording
from rackvet.report.certificate import certificates, limit_of
from rackvet.report.inspection_wording import account
from rackvet.report.json_report import plain
from rackvet.report.page_data import page_data
from rackvet.report.plots import Point, line_plot, peer_plot
from rackvet.report.shapes import Report


def render(report: Report, recording: Recording) -> str:
    templates = environment()
    script, style = Markup("").join(map(asset, ("nodeset.js", "controls.js", "report.js"))), asset("report.css")
    page = templates.get_template("report.html").render(
        report=report,
        account=account(report),
        counts=Counter(node["status"] for node in report["nodes"].values()),
        unfit=fold(name for name, node in report["nodes"].items() if node["status"] == "fail"),
        trend=recording.trend,
        trend_lines=_trend_lines(recording.trend),
        certificates=certificates(report, recording.plan),
        data=page_data(report, recording),
        sections=[name for name in templates.list_templates(["html"]) if name.startswith("sections/")],
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()  # right in any locale


def environment() -> ImmutableSandboxedEnvironment:
    templates = ImmutableSandboxedEnvironment(
        loader=PackageLoader("rackvet.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else plain(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.globals.update(wording=wording, triage=triage_wording, line_plot=line_plot, peer_plot=peer_plot)
    templates.globals.update(fabric=fabric_map, limit_of=limit_of)
    templates.filters.update(
        breakable=lambda nodes: escape(plain(nodes)).replace(",", Markup(",<wbr>")),
        code_spans=_with_code_spans,
        duration=format_duration,
        expanded=lambda nodes: expand(nodes, {}),
    )
    return templates


def _trend_lines(trend: Sequence[RunSummary]) -> dict[str, dict[str, list[Point]]]:
    def line(*statuses: str) -> list[Point]:
        return [(x, sum(run.counts.get(status, 0) for status in statuses)) for x, run in enumerate(trend)]

    return {
        "problems": {status: line(status) for status in ("warn", "unknown", "fail")},
        "nodes": {"checked": line(*wording.WORST_FIRST), "pass": line("pass")},
    }


def asset(name: str) -> Markup:
    return Markup((files("rackvet.report") / "templates" / name).read_text("ascii"))


def _with_code_spans(advice: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(plain(advice)))))
