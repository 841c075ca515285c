"""Writes the HTML report of 4,096 nodes and 50 checks, and opens it in Chromium.

Run it with `python benchmarks/html_report.py`. The ratios are to the JSON report, and to the page of 16 nodes.
"""

import random
import resource
import shutil
import tempfile
import time
from datetime import datetime, timezone
from pathlib import Path

from playwright.sync_api import sync_playwright

from rackvet.model.probe import Evidence
from rackvet.model.recording import NodeRecord, RecordedCheck, RecordedPlan, Recording
from rackvet.model.result import Action, Result, Status
from rackvet.model.run import Run
from rackvet.report.formats import render
from rackvet.report.json_report import report_of

CHECKS = tuple(f"site.check{number}" for number in range(50))


def made_up(size):
    """One result in 200 fails, and one check in five observes a value that differs from node to node."""
    chance = random.Random(1)
    nodes = [f"dgx{number:04}" for number in range(size)]

    def result(node, check):
        if chance.random() < 0.005:
            return Result(Status.FAIL, f"fault {chance.randrange(5)}", action=Action.REBOOT, node=node, check=check)
        observed = chance.random() if check.endswith(("0", "5")) else 8
        return Result(Status.PASS, "all 8 GPUs are within their limits", observed=observed, node=node, check=check)

    results = tuple(result(node, check) for node in nodes for check in CHECKS)
    run = Run("made-up", "audit", datetime.now(timezone.utc), 60, dict.fromkeys(nodes, "dgx-h100"), CHECKS, results)
    plan = RecordedPlan({}, {check: RecordedCheck("A rule.", {}, (check,)) for check in CHECKS}, {}, {}, {}, {})
    evidence = dict.fromkeys(CHECKS, Evidence("probe", "a line of output\n" * 10_000))
    return Recording(run, plan, lambda _: NodeRecord(evidence=evidence))


def timed(clock, work, *arguments):
    began = clock()
    return work(*arguments), clock() - began


def open_and_search(page, path):
    page.goto(path.as_uri())
    page.fill("#search", "dgx0007")
    page.click("#heat tbody tr:last-child td")
    page.wait_for_selector("#drill details[open]:visible")


def main():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        smallest = None
        for size in (16, 1024, 4096):
            recording = made_up(size)
            report = report_of(recording.run)
            html, writing = timed(time.process_time, render, report, "html", recording)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            _, as_json = timed(time.process_time, render, report, "json", recording)
            (path := Path(folder) / f"{size}.html").write_text(html)
            _, opening = timed(time.monotonic, open_and_search, browser.new_page(), path)
            smallest = smallest or opening
            print(
                f"{size:5} nodes: {len(html) / 1e6:.1f} MB, written in {writing:.2f} s of CPU "
                f"({writing / as_json:.1f} x JSON) and {peak:.0f} MB; "
                f"opened, searched and drilled into in {opening:.2f} s ({opening / smallest:.1f} x 16 nodes)"
            )


if __name__ == "__main__":
    main()
