import json
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from rackvet.report import page_data
from rackvet.report.plots import line_plot
from tests.support.browser import launch
from tests.support.reports import CHECKS, hostile, mixed, problem, recording_of, rendered

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report from a file. The page may log no error and ask for nothing else."""
    page, path, trouble = browser.new_page(offline=True), tmp_path / "report.html", []
    page.on("pageerror", trouble.append)
    page.on("console", trouble.append)
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or trouble.append(request.url))

    def open_report(recording, link=""):
        path.write_text(rendered(recording, "html"))
        page.goto(path.as_uri() + link)
        return page

    yield open_report
    page.close()
    assert trouble == []


def rows(page):
    return page.locator("#heat tbody th").all_inner_texts()


def findings(page):
    return page.locator(".finding:visible a").all_inner_texts()


def evidence_in(recording):
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', rendered(recording, "html"))[1])
    return {name: probes for name, *_, probes in data["nodes"] if probes}


def test_filter_search_and_drill_down(opened):
    page = opened(mixed())
    assert rows(page) == ["dgx03", "dgx05", "dgx04", "dgx02", "dgx01", "dgx06"]
    assert findings(page) == ["dgx03", "dgx04", "dgx02", "dgx05"]
    assert page.locator(".remedy code").all_inner_texts() == ["nvidia-bug-report.sh"]
    assert page.locator("#changes .badge").all_text_contents() == ["worse", "new", "cleared"]
    assert page.locator("#trend polyline").count() == 5

    page.select_option("#status", "warn")
    assert rows(page) == findings(page) == ["dgx02"]
    page.click("#reset")
    page.fill("#search", "7 OF 8")
    assert rows(page) == findings(page) == ["dgx03"]
    page.fill("#search", "nothing like it")
    assert (rows(page), page.inner_text("#shown")) == ([], "No node matches")
    page.click("#heat button:has-text('gpu.xid')")
    assert rows(page) == findings(page) == ["dgx03", "dgx04"]

    for close in (lambda: page.keyboard.press("Escape"), lambda: page.mouse.click(5, 5)):
        page.click("#heat tbody td")
        panel = page.locator("#drill details[open]")
        for text in ("observed 7, expected 8", "The rule of gpu.count", "raw output of dgx03"):
            expect(panel).to_contain_text(text)
        expect(panel).to_contain_text("rackvet explain 20260301-021500-ab12 dgx03 gpu.count")
        expect(panel.get_by_text("Parameters:")).to_have_text("Parameters: most: 0")
        close()
        expect(page).not_to_have_url(re.compile("#"))


def test_a_large_cluster_is_paged_and_fits_the_screen_and_the_paper(opened):
    scattered = [problem(f"dgx{number}", "gpu.xid", "Xid 79") for number in range(100, 1000, 3)]
    page = opened(recording_of(*scattered, nodes=1024, checks=(*CHECKS, *(f"site.check{n}" for n in range(46)))))
    assert (page.locator("#tiles a").count(), page.locator("#tiles .fail").count()) == (1024, 300)
    assert page.locator("*").count() < 4000
    page.click("#next")
    assert page.inner_text("#shown") == "Nodes 33 to 64 of 1,024, worst first"
    assert rows(page)[0] == "dgx196"
    page.fill("#search", "dgx1024")
    assert rows(page) == ["dgx1024"]

    def brightness():
        return page.evaluate("Number(getComputedStyle(document.body).color.match(/\\d+/)[0])")

    for width, media, light_text in ((390, "screen", True), (700, "print", False)):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media, color_scheme="dark")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert (brightness() > 128) is light_text


def test_text_from_a_node_stays_text(opened):
    page = opened(hostile(), "#node=dgx01&check=gpu.xid")
    for place in (".finding h3", ".remedy", "#changes", "#drill details[open] li", "#drill details[open] > div > pre"):
        expect(page.locator(place).first).to_contain_text("<script>window.ran=1</script><img src=x")
    assert "{{ 7 * 7 }}" in page.inner_text(".finding h3")
    assert (page.locator("img").count(), page.locator("script").count(), page.evaluate("window.ran")) == (0, 2, None)


def test_only_the_probes_of_problem_checks_are_in_the_page():
    probes = {node: [probe["probe"] for probe in found] for node, found in evidence_in(mixed()).items()}
    assert probes == {
        "dgx02": ["ib.ports"],
        "dgx03": ["gpu.count", "gpu.xid"],
        "dgx04": ["gpu.xid"],
        "dgx05": ["host.disk"],
    }


def test_evidence_is_bounded_and_each_finding_keeps_an_example():
    everywhere = [problem(f"dgx{number:02}", "gpu.xid", "Xid 79") for number in range(1, 200)]
    rare = problem("dgx200", "host.disk", "nearly full", "warn")
    evidence = evidence_in(recording_of(*everywhere, rare, nodes=200, output=f"first {'x' * 50_000} last"))
    assert sum(len(probe["stdout"]) for found in evidence.values() for probe in found) <= page_data.MOST_EVIDENCE
    assert 100 < len(evidence) < 200
    assert re.fullmatch(
        r"first x+\s+\[38,011 characters left out of this page\]\s+x+ last", evidence["dgx200"][0]["stdout"]
    )


def test_a_first_run_has_no_trend_and_a_cluster_finding_no_node():
    page = rendered(replace(recording_of(problem(None, "ib.ports", "no subnet manager")), trend=()), "html")
    assert "<b>cluster</b>" in page
    assert 'id="trend"' not in page
    assert "Content-Security-Policy\" content=\"default-src 'none'; script-src 'sha256-" in page


@pytest.mark.parametrize(
    ("values", "from_zero", "levels"),
    [
        ([0, 0], True, ["0", "1"]),
        ([1, 2], True, ["0", "1", "2"]),
        ([0.1, 0.35], True, ["0", "0.1", "0.2", "0.3", "0.4"]),
        ([61, None, 78, float("nan")], False, ["60", "65", "70", "75", "80"]),
    ],
)
def test_a_plot_has_round_levels_that_span_its_points(values, from_zero, levels):
    plot = line_plot({"line": list(enumerate(values))}, from_zero)
    assert [label for _, label in plot.y_ticks] == levels
    assert all(plot.y_ticks[-1][0] <= y <= plot.y_ticks[0][0] for _, y in plot.lines["line"])


def test_nothing_to_plot():
    assert line_plot({"line": [(0, None)]}) is None
