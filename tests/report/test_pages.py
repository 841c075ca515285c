"""The HTML pages as an operator uses them, in Chromium and in Firefox."""

from functools import cache

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.support import pages, webdriver
from tests.support.commands import rackvet
from tests.support.histories import NODES, day, failing, store_run
from tests.support.reports import hostile, mixed, rendered

pytestmark = pytest.mark.slow

RECORDINGS = {
    "mixed": mixed,
    "hostile": hostile,
    **{name: getattr(pages, name) for name in ("audit", "triage", "fabric", "certificate", "large", "long_names")},
}
KINDS = ("audit", "triage", "fabric", "certificate", "stats")


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")

    @cache
    def write(name):
        path = folder / f"{name}.html"
        path.write_text(stats_page(folder) if name == "stats" else rendered(RECORDINGS[name](), "html"))
        return path.as_uri()

    return write


def stats_page(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RACKVET_STATE_DIR", str(folder))
        for night in range(4):
            failures = [failing("dgx01", "gpu.xid", code=f"gpu.xid/{pages.LONG}")] * (night % 2)
            store_run(night, *failures, labels=dict.fromkeys(NODES, pages.SIMULATED))
        return rackvet("stats", "--since", day(0).isoformat(), "--until", day(5).isoformat(), "--format", "html").out


@pytest.fixture(scope="module", params=webdriver.BROWSERS)
def tab(request):
    with webdriver.running(request.param) as page:
        yield page


@pytest.fixture
def opened(tab, address):
    """The page may log no error, and load nothing else."""
    tab.trouble.clear()
    yield lambda name, link="", **size: tab.open(address(name) + link, **size)
    assert (tab.trouble, tab.value("performance.getEntriesByType('resource').length")) == ([], 0)


def rows(page):
    return page.texts("#heat tbody th")


def findings(page):
    return page.texts("#findings .finding a")


def search(page, text):
    page.value("Object.assign(document.getElementById('search'), {value: arguments[0]})", text)
    page.value("document.getElementById('search').dispatchEvent(new Event('input'))")


def pasted(page):
    box = page.value("document.body.appendChild(document.createElement('textarea'))")
    box.click()
    ActionChains(page.driver).key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
    return page.until(lambda: box.get_property("value"))


# The audit


def test_the_first_screen_and_the_filters(opened):
    page = opened("mixed")
    assert rows(page) == ["dgx03", "dgx05", "dgx04", "dgx02", "dgx01", "dgx06"]
    assert findings(page) == ["dgx03", "dgx04", "dgx02", "dgx05"]
    assert page.texts(".remedy code") == ["nvidia-bug-report.sh"]
    assert page.texts("#changes .badge") == ["WORSE", "NEW", "CLEARED"]
    assert len(page.texts("#trend polyline")) == 5
    assert page.texts(".simulated") == []

    page.find("#status").send_keys("warn")
    assert rows(page) == findings(page) == ["dgx02"]
    page.click("#reset")
    page.find("#search").send_keys("7 OF 8")
    assert rows(page) == findings(page) == ["dgx03"]
    search(page, "nothing like it")
    assert (rows(page), page.text("#shown")) == ([], "No node matches")
    page.click("#heat thead th:nth-child(3) button")
    assert rows(page) == findings(page) == ["dgx03", "dgx04"]


def test_a_search_takes_node_sets(opened):
    page = opened("mixed")
    for text, numbers in {
        "dgx[03-05]": "345",
        "DGX[3-5]": "345",
        "dgx[01, 03-04],dgx06": "1346",
        "dgx02 dgx04": "24",
        "--exclude=dgx[02,05]": "25",
        "dgx[01-05/2]!dgx03": "15",
        "dgx[02-05] xid": "34",
        "dgx[1-99999999999]": "123456",
        "dgx[07-09]": "",
        "dgx[03- (": "",
    }.items():
        search(page, text)
        assert sorted(rows(page)) == [f"dgx0{number}" for number in numbers], text
        assert set(findings(page)) == set(rows(page)) - {"dgx01", "dgx06"}, text


def test_the_findings_and_the_map_agree_under_every_filter(opened):
    page = opened("audit")
    switch = "switch leaf1 (dgx[05-06])"
    for link, listed, mapped in [
        ("status=warn", {"dgx03", switch}, {"dgx03", "(cluster)", "dgx05", "dgx06"}),  # dgx03 has a failure too
        ("status=pass", set(), {"dgx01", "dgx04", "dgx05", "dgx06", "dgx08"}),
        ("status=fail&only=host.disk", {"dgx07"}, {"dgx07"}),
        ("search=xid+full", set(), set()),
        ("search=reboot", set(), set()),
        ("search=leaf1", {switch}, {"(cluster)", "dgx05", "dgx06"}),
    ]:
        page.value("location.hash = arguments[0]", link)
        page.until(lambda: (set(findings(page)), set(rows(page))) == (listed, mapped))  # noqa: B023


def test_a_finding_about_a_group_or_the_cluster_shows_with_its_nodes(opened):
    page = opened("audit", "#search=dgx05")
    assert (findings(page), rows(page)) == (["switch leaf1 (dgx[05-06])"], ["(cluster)", "dgx05"])
    page.click("#heat a.warn.wide")
    assert "warn: switch leaf1: it drops packets" in page.text("#drill-body > [open]")
    assert findings(opened("audit", "#search=dgx04")) == []

    page = opened("fabric", "#search=dgx06")
    assert [text for text in page.texts("#findings h3") if "swapped" in text]


def test_a_finding_about_a_switch_has_its_evidence(opened):
    page = opened("fabric", "#search=uplinks")
    page.click("#findings .finding:not([hidden]) a")
    assert page.text(".probe[open] > summary").startswith("Evidence from dgx01: ibnetdiscover")
    assert "missing from the list" in page.text(".note")
    switch, *links = page.texts("#drill mark")
    assert ('"leaf1-4"' in switch, len(links)) == (True, 31)


def test_every_view_is_a_link_and_back_goes_back(opened):
    page = opened("audit")

    def seen():
        return page.link, rows(page), page.text("#drill-title"), page.texts("#drill-body > [open] > summary b")

    views = [seen()]
    for step in (
        lambda: page.find("#search").send_keys("dgx[02-03]"),
        lambda: page.click("#findings .finding:not([hidden]) a"),
        lambda: page.click("#drill [data-check='gpu.count'] summary"),
        lambda: page.press(Keys.ESCAPE),
    ):
        step()
        page.until(lambda: page.link != views[-1][0])
        views.append(seen())
    assert views[3] == (
        "#search=dgx%5B02-03%5D&node=dgx02&check=gpu.count",
        ["dgx02", "dgx03"],
        "FAIL dgx02 dgx-h100",
        ["gpu.count"],
    )
    for view in reversed(views[:-1]):
        page.driver.back()
        page.until(lambda: seen() == view)  # noqa: B023
    opened("audit", views[3][0])
    assert seen() == views[3]


def test_evidence_is_the_failing_gpus_with_the_telling_line_marked(opened):
    page = opened("audit", "#node=dgx02&check=gpu.memory")
    assert page.texts("#drill mark") == ["<remapped_row_failure>Yes</remapped_row_failure>"]
    assert [line for line in page.texts(".output span") if "serial" in line] == ["<serial>165003</serial>"]
    assert page.value("document.querySelector('mark').getBoundingClientRect().bottom < innerHeight")
    for text in ("The rule of gpu.memory", "Parameters: most: 0", "dgx02 gpu.memory --full"):
        assert text in page.text("#drill-body > [open]")


def test_a_digest_does_not_pass_for_a_tools_output(opened):
    page = opened("audit", "#node=dgx03&check=gpu.xid")
    assert page.text(".source").startswith("This is rackvet's digest of the kernel log")
    assert page.text(".output") == f"[12.5] {pages.LOST} (3 times since [10.0])"


def test_commands_and_node_lists_can_be_copied(opened):
    page = opened("audit", "#search=dgx[03-05]")
    for button, text in {
        "#unfit .copy": "dgx[02-03,07]",
        ".finding.fail:not([hidden]) pre .copy": "ssh dgx03 'sudo dmesg -T'",
        ".finding:not([hidden]) code .copy": f"du -x /{pages.LONG}",
        "#findings [data-copy='dgx[05-06]'] .copy": "dgx[05-06]",
        "#copy-matching": "dgx03,dgx05,dgx04",
    }.items():
        page.click(button)
        assert pasted(page) == text
    assert len(page.texts("pre.command")) == len(page.texts("pre.command .copy"))


def test_the_map_works_from_the_keyboard(opened):
    page = opened("audit", "#search=dgx[02-03]")
    page.value("[...document.querySelectorAll('#findings .finding:not([hidden]) button')].at(-1).focus()")
    page.press(Keys.TAB, Keys.DOWN, *[Keys.RIGHT] * 4, Keys.ENTER)
    assert page.link.endswith("node=dgx03&check=gpu.xid")
    page.press(Keys.ESCAPE)
    page.until(lambda: "node=" not in page.link)
    assert page.value("document.activeElement.ariaLabel").startswith("dgx03, gpu.xid: fail")
    page.press(Keys.TAB)
    assert page.value("document.activeElement.id") == "copy-matching"


def test_no_command_for_a_node_that_is_off_needs_a_login(opened):
    assert opened("audit", "#search=dgx07").texts(".finding pre") == [
        "rackvet run audit -w dgx07 --only 'bmc.*'",
        "rackvet explain 20260301-021500-ab12 dgx07 host.disk",
    ]


def test_a_row_shows_its_status_though_its_cell_may_be_out_of_sight(opened):
    page = opened("audit", width=360)
    barred = page.each("#heat tbody th", "getComputedStyle(part).boxShadow !== 'none' && part.textContent")
    assert set(filter(None, barred)) == {"(cluster)", "dgx02", "dgx03", "dgx07"}


def test_a_large_cluster_is_paged(opened):
    page = opened("large", width=360)
    assert (len(page.texts("#tiles a")), len(page.texts("#tiles .fail"))) == (1024, 300)
    assert page.value("document.querySelectorAll('*').length") < 6000
    page.click("#next")
    assert (page.link, page.text("#shown")) == ("#page=2", "Nodes 33 to 64 of 1,024, worst first")
    assert rows(page)[0] == "dgx196"
    assert_fits(page, 360)
    search(page, "dgx1024")
    assert rows(page) == ["dgx1024"]
    page.value("document.querySelector('#tiles [tabindex=\"0\"]').focus()")
    page.press(Keys.RIGHT, Keys.ENTER)
    assert "node=dgx02" in page.link


def test_text_from_a_node_stays_text(opened):
    page = opened("hostile", "#node=dgx01&check=gpu.xid")
    for place in (".finding h3", ".remedy", "#changes", "#drill li", "#drill .output"):
        assert "<script>window.ran=1</script><img src=x" in page.texts(place)[0]
    assert "{{ 7 * 7 }}" in page.text(".finding h3")
    assert page.value("[document.images.length, document.scripts.length, window.ran]") == [0, 2, None]


# Triage and the certificate


def test_the_exclude_line_is_beside_the_verdict(opened):
    page = opened("triage", width=360)
    assert page.text("header #exclude pre") == "--exclude=dgx[01-02,04]"
    assert page.each("#exclude", "part.getBoundingClientRect().bottom")[0] < 400
    page.click("#exclude .copy")
    assert pasted(page) == "--exclude=dgx[01-02,04]"


def test_the_timeline_admits_a_doubtful_order_and_the_plot_marks_the_outlier(opened):
    page = opened("triage")
    assert "dgx04" in page.text("#timeline .first")
    times = page.texts("#timeline :is(.first, .fault) td:first-child")
    assert [time[-1] for time in times] == ["~", "~"]
    assert times == sorted(set(times))
    assert "their true order may differ" in page.text("#timeline")
    assert page.text("#peers summary").endswith("plots in which nothing stands out")
    clock = "#peers > .plots figure:first-child"
    assert (page.text(f"{clock} figcaption"), page.text(f"{clock} .legend")) == ("SM clock MHz", "dgx02 GPU 3: 1185")
    assert [len(page.texts(f"{clock} g.{kind} circle")) for kind in ("fail", "line0")] == [1, 31]
    page.click("#suspects h3 a")
    assert "dgx02" in page.text("#drill-title")


@pytest.mark.parametrize("name", ["triage", "certificate"])
def test_plots_are_large_enough_to_read(opened, name):
    page = opened(name)
    page.each("#peers details", "part.open = true")
    for width, least in ((1240, 480), (360, 220)):
        page.resize(width)
        assert min(page.each(".area", "part.clientWidth")) >= least
        assert min(page.each(".area", "part.clientHeight")) >= 200
        assert min(page.each(".plot text", "part.getBoundingClientRect().height")) >= 13


def test_the_certificate_claims_only_what_is_so(opened):
    page = opened("certificate")
    assert page.texts("#certificate summary") == [
        "FAIL dgx01 dgx-h100 is not accepted",
        "WARN dgx02 dgx-h100 failed no test, but has 1 warning",
        "PASS dgx03 dgx-h100 passed the tests that ran; 1 did not",
        "PASS dgx04 dgx-h100 passed every test",
    ]
    assert "SKIP gpu.burn gpu_burn is not installed" in page.text("[data-node=dgx03]")
    assert page.texts(".skipped") == ["ib.ports: no InfiniBand"]
    assert page.texts("[data-node=dgx01] .limit")[0] == "661.3 set by its peers, over the floor of 500.0"
    assert page.texts("[data-node=dgx01] .figures .fail") == ["GPU 3 400.0", "GPU 3 400.0"]
    assert "the higher of those two limits counts" in page.text("[data-node=dgx01]")
    assert "system serial SYS-dgx01" in page.text("[data-node=dgx01]")
    assert opened("certificate", "#sheet=dgx02").each("#certificate [open]", "part.dataset.node") == ["dgx02"]


def test_every_printed_sheet_of_a_certificate_names_its_node(opened):
    sheets = opened("certificate", "#sheet=dgx02").printed()
    (first,) = (number for number, sheet in enumerate(sheets) if "Certificate: " in sheet)
    named = [[n for n in range(1, 5) if f"system serial SYS-dgx0{n}" in sheet] for sheet in sheets[first:]]
    assert named == sorted(named)
    assert all(len(nodes) == 1 and named.count(nodes) > 1 for nodes in named), named
    assert all("on simulated nodes" in sheet for sheet in sheets[first:])


# Every page


@pytest.mark.parametrize("name", ["audit", "stats"])
def test_a_page_of_simulated_nodes_says_so(opened, name):
    assert opened(name).text("header .simulated").startswith("Simulated")


def assert_fits(page, width):
    """Only the map may scroll sideways, within its own frame."""
    assert page.value("[innerWidth, document.documentElement.scrollWidth <= document.body.clientWidth]") == [width, 1]
    assert not any(page.each("header, .card, .finding, dialog", "part.scrollWidth > part.clientWidth + 1"))


@pytest.mark.parametrize("name", [*KINDS, "long_names", "hostile"])
def test_nothing_overflows_on_a_phone(opened, name):
    page = opened(name, width=360)
    assert_fits(page, 360)
    if name != "stats":
        page.click("#findings a")
        assert page.texts("#drill-body > [open]")
        assert_fits(page, 360)


@pytest.mark.parametrize("name", KINDS)
def test_axe_finds_nothing(opened, name):
    assert opened(name).inaccessible() == []


def test_axe_finds_nothing_in_the_evidence(opened):
    assert opened("audit", "#node=dgx02&check=gpu.memory", width=360).inaccessible() == []


@pytest.mark.parametrize("tab", ["chromium"], indirect=True)
def test_the_dark_page_is_legible_and_prints_light(opened):
    page = opened("mixed")
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    try:
        for media, has_light_text in (("print", False), ("screen", True)):
            page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media, "features": dark})
            assert page.value("getComputedStyle(document.body).color.match(/\\d+/)[0] > 128") is has_light_text
        assert page.inaccessible() == []
    finally:
        page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {})
