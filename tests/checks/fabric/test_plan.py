import pytest

from rackvet.api import Evidence
from rackvet.report import wiring
from rackvet.report.json_report import report_of
from rackvet_checks.fabric.plan import parse_plan
from tests.support.fabric import RAILS, Site, codes, port, told
from tests.support.required import capture


@pytest.fixture
def planned(tmp_path):
    """A site, and a function that runs it against a plan: by default, its wiring when it was healthy."""
    site = Site(2)
    written = wiring.render(report_of(Site(2).run("fabric.cabling")))

    def run(text=written):
        (tmp_path / "plan.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return site.run("fabric.cabling", cabling_plan=tmp_path / "plan.csv")

    run.written = written
    return site, run


def test_written_wiring_passes_as_a_plan(planned):
    _, run = planned
    assert {result.summary for result in run().results} == {"272 cables were compared with the plan"}


def test_a_plan_tells_what_no_majority_can(planned):
    site, run = planned
    site.fabric.swap(port("dgx01", 1), port("dgx01", 2))
    site.fabric.swap(("leaf1-1", 33), ("leaf1-1", 34))
    site.fabric.unplug(("leaf1-5", 64))
    found = told(run())
    assert sorted(code for code, *_ in found) == ["missing", "swapped", "wrong-port"]
    assert "move the cable of dgx01 mlx5_3 from leaf1-3 port 1/1 to leaf1-2 port 1/1" in found[-1][2]


def test_a_dead_leaf_is_one_finding_under_a_plan(planned):
    site, run = planned
    site.fabric.remove("leaf1-4")
    assert [(code, "leaf1-4" in summary) for code, _, summary in told(run())] == [("leaf-down", True)]


def test_a_misspelt_host_in_the_plan_is_not_passed_over(planned):
    _, run = planned
    (finding,) = run(run.written.replace("dgx02,", "dxg02,")).findings
    assert (finding.lead.short_code, finding.nodes, finding.lead.expected) == ("unplanned", ("dgx02",), "dxg02 mlx5_0")


LAYOUTS = {
    "p2p": ("Rack,U,Name,HCA/Port,Rack,U,Name,Port", "A1,3,{host},{hca},N1,9,{leaf},1/1/{number}"),
    "ndt": (",#Fields:StartDevice,StartPort,EndDevice,EndPort,,", ",{leaf},Port {number},{host} {rail},Port 1,,note"),
    "a-z": ("A-Node Name;A-Port;Z-Node Name;Z-Port", "{host}.example.org;{rail};{leaf};sw1p{number}"),
    "shouted": (
        "\ufeffCables, hall 2\r\n\r\nSTARTDEVICE\tSTARTPORT\tENDDEVICE\tENDPORT",
        " {host} \t{rail}\t{leaf}\t1/{number}",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_finding(planned, layout):
    site, run = planned
    site.fabric.swap(port("dgx01", 1), port("dgx01", 2))
    header, row = LAYOUTS[layout]
    rows = [
        row.format(host=host.upper(), rail=rail, hca=int(rail[5:]) + 1, leaf=f"Leaf1-{leaf}", number=number)
        for number, host in enumerate(site.hosts, 1)
        for leaf, rail in enumerate(RAILS, 1)
    ]
    ((code, _, summary),) = told(run("\r\n".join([header, *rows[:3], "", ",,,", header.splitlines()[-1], *rows[3:]])))
    assert code == "swapped"
    assert "move the cable of dgx01 mlx5_4 from leaf1-2 port 1/1 to leaf1-3 port 1/1" in summary


HEADER = "StartDevice,StartPort,EndDevice,EndPort\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no header"),
        (HEADER, "lists no cable"),
        (HEADER.encode("utf-16"), "is not UTF-8"),
        (HEADER + "dgx01,mlx5_0,leaf1-1,03-Jan\n", "'03-jan' on line 2"),
        (HEADER + "dgx01,mlx5_0,leaf1-1,\n", "no port for a cable on line 2"),
        (HEADER + "dgx01,mlx5_0,leaf1-1,1\ndgx02,mlx5_0,leaf1-1,1\n", "on lines 2 and 3"),
        (HEADER + "Server 1,1,sw9,1\n", "no cable with both ends"),
    ],
)
def test_a_plan_that_cannot_be_used_says_why(planned, text, cause):
    ((code, status, summary),) = told(planned[1](text))
    assert (code, status, cause in summary) == ("bad-plan", "unknown", True)


def test_a_missing_plan_is_unknown(tmp_path):
    assert codes(Site(2).run("fabric.cabling", cabling_plan=tmp_path / "none.csv")) == ["bad-plan"]


def test_real_plans_are_read_whole():
    trunks, hosts = (
        parse_plan(Evidence("", capture(f"cabling-plans/ndt-{n}-to-switch.csv"))) for n in ("switch", "host")
    )
    assert (len(trunks), len(hosts)) == (400, 320)
    assert trunks[0][1:] == (("DSM07-0101-0806-01IB0", "Port 21"), ("DSM07-0101-0806-01IB1", "Blade 1_Port 1/1"))
