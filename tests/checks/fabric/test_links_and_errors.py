import pytest

from rackvet.api import Blind, Evidence
from rackvet.repair.candidates import own_problems
from rackvet_checks.fabric.errors import parse_errors
from tests.support.fabric import Site, codes, port, told
from tests.support.required import capture

UPLINK = ("leaf1-3", 50)


def test_slow_and_narrow_links_are_named_by_both_ends():
    site = Site()
    site.fabric.slow(port("dgx03", 6), "4xHDR")
    site.fabric.slow(UPLINK, "2xNDR")
    assert told(site.run()) == [
        ("slow", "fail", "the link of dgx03 mlx5_10 to leaf1-7 port 2/1 is slower than its peers"),
        ("narrow", "warn", "the link of leaf1-3 port 25/2 to spine2 port 11/1 is narrower than its peers"),
    ]


def test_a_leaf_of_slow_links_is_one_finding_and_a_slower_management_host_is_none():
    site = Site()
    for host in site.hosts:
        site.fabric.slow(port(host, 2), "4xHDR")
    site.fabric.guids["ufm1 mlx5_0"] = 0x1234
    site.fabric.plug(("ufm1 mlx5_0", 1), ("leaf1-1", 32))
    site.fabric.slow(("ufm1 mlx5_0", 1), "2xHDR")
    run = site.run()
    assert (codes(run), own_problems(run, "dgx01")) == (["many-slow"], [])


def swept(before, after, where=UPLINK, **more):
    site = Site(3)
    vars(site).update(more)
    site.fabric.errors[where] = before
    site.run("fabric.errors")
    site.fabric.errors[where] = after
    return site.run("fabric.errors")


def test_errors_are_a_rate_with_both_ends():
    (finding,) = swept({"PortRcvErrors": 50}, {"PortRcvErrors": 1050}).findings
    assert (finding.status.value, finding.lead.subject) == ("warn", "leaf1-3 port 25/2 to spine2 port 11/1")
    assert finding.lead.observed == "1000 in 2 h at leaf1-3 port 25/2, or 500.0 an hour"


@pytest.mark.parametrize("where", [port("dgx02", 0), ("leaf1-1", 2)])
def test_errors_at_either_end_of_a_compute_link_fail_its_node(where):
    (finding,) = swept({}, {"SymbolErrorCounter": 1234}, where).findings
    assert (finding.lead.short_code, finding.status.value, finding.nodes) == ("symbol-errors", "fail", ("dgx02",))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"SymbolErrorCounter": 9000}, {"SymbolErrorCounter": 9001}, []),
        ({"SymbolErrorCounter": 9000}, {"SymbolErrorCounter": 700}, []),
        ({"SymbolErrorCounter": 65535}, {"SymbolErrorCounter": 65535}, ["saturated"]),
        ({}, {"PortXmitWait": 10**9}, []),
        ({}, {"LinkDownedCounter": 1}, ["flapping"]),
    ],
)
def test_old_cleared_and_saturated_counters(before, after, expected):
    assert codes(swept(before, after)) == expected


def test_a_reboot_is_no_flap():
    assert codes(swept({}, {"LinkDownedCounter": 4}, ("leaf1-1", 2), uptime=600)) == []


def test_the_first_sweep_only_takes_a_baseline():
    site = Site(3)
    site.fabric.errors[UPLINK] = {"SymbolErrorCounter": 9000}
    assert {result.status.value for result in site.run("fabric.errors").results} == {"skip"}


def test_a_port_that_did_not_answer_keeps_its_baseline():
    site = Site(3)
    site.fabric.errors[UPLINK] = {"SymbolErrorCounter": 9000}
    site.run("fabric.errors")
    site.answers["ibqueryerrors"] = {
        "stdout": Site(3).fabric.ibqueryerrors(),
        "stderr": "ibwarn: recv failed: timed out",
    }
    assert codes(site.run("fabric.errors")) == ["partial"]
    site.answers.clear()
    assert codes(site.run("fabric.errors")) == []


def test_real_ibqueryerrors_output():
    readings = parse_errors(Evidence("", capture("lab/ibqueryerrors/errors-report-port.txt")))
    assert readings.ports == {
        (0x100007, 1): {"port_xmit_discards": 5},
        (0x200001, 7): {"port_rcv_errors": 65535, "port_xmit_discards": 42},
        (0x100003, 1): {"symbol_error": 1234, "link_downed": 7},
    }
    for name in ("errors-but-sm-dead", "no-hca"):
        with pytest.raises(Blind, match="did not finish"):
            parse_errors(Evidence("", capture(f"lab/ibqueryerrors/{name}.txt")))
