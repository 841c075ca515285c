"""32 nodes by 8 rails on ibsim, with real OpenSM, ibnetdiscover and ibqueryerrors. Only the nodes' sysfs is ours."""

import subprocess
from contextlib import ExitStack

import pytest

from tests.support.fabric import Site, codes, port, told
from tests.support.opensm import running_fabric

pytestmark = pytest.mark.slow


def sim_name(site, end):
    return f'"{"S" if end[0] in site.fabric.switches else "H"}-{site.fabric.guids[end[0]]:016x}"[{end[1]}]'


@pytest.fixture
def started(tmp_path):
    def start(site):
        site.fabric.usual = "4xHDR"  # ibsim 0.10 has no NDR
        fabric = stack.enter_context(running_fabric(tmp_path, site.fabric.ibnetdiscover()))

        def host(node, device):
            return f"H-{site.fabric.guids[f'{node} {device}']:016x}"

        def really(node, probe):
            _, tool, *options, _, device, _, number = probe.command.split()
            script = fabric.wrapper(host(node, device), tool)
            done = subprocess.run(
                ["sh", "-c", script, "sh", *options, "-P", number], capture_output=True, text=True, timeout=60
            )
            return {"stdout": done.stdout, "stderr": done.stderr, "exit_status": done.returncode}

        fabric.start_manager(host("dgx01", "mlx5_0"), 15)
        fabric.wait_for(host("dgx02", "mlx5_0"), "sminfo", "SMINFO_MASTER")
        site.answers |= {"ibnetdiscover": really, "ibqueryerrors": really}
        return fabric

    with ExitStack() as stack:
        yield start


def test_a_healthy_fabric_and_then_each_fault_that_can_be_made_live(started):
    site = Site(32)
    fabric = started(site)
    assert told(site.run()) == []
    assert {result.status.value for result in site.run().results} == {"pass"}

    three, four = port("dgx05", 1), port("dgx05", 2)
    fabric.console(
        f"Unlink {sim_name(site, three)}",
        f"Unlink {sim_name(site, four)}",
        f"Link {sim_name(site, three)} {sim_name(site, ('leaf1-3', 5))}",
        f"Link {sim_name(site, four)} {sim_name(site, ('leaf1-2', 5))}",
        f"Unlink {sim_name(site, ('leaf1-4', 40))}",
    )
    assert told(site.run("fabric.cabling")) == [
        ("few-uplinks", "warn", "leaf1-4 has 31 of 32 uplinks; no link on port 20/2 to spine4 port 13/2"),
        (
            "swapped",
            "warn",
            "two cables are swapped: move the cable of dgx05 mlx5_3 from leaf1-3 port 3/1 to leaf1-2 port 3/1, "
            "and move the cable of dgx05 mlx5_4 from leaf1-2 port 3/1 to leaf1-3 port 3/1",
        ),
    ]

    fabric.console(f"Error {sim_name(site, ('leaf1-8', 1)).partition('[')[0]} 100")
    assert codes(site.run("fabric.links")) == ["partial"]
    assert codes(site.run("fabric.cabling")) == ["partial", "swapped"]


def test_slow_and_narrow_links_counters_and_a_dead_leaf(started):
    site = Site(32)
    site.fabric.slow(port("dgx13", 6), "4xEDR")
    site.fabric.slow(port("dgx14", 6), "2xHDR")
    fabric = started(site)
    assert [(f.lead.short_code, f.nodes) for f in site.run().findings] == [("slow", ("dgx13",)), ("narrow", ("dgx14",))]

    errors = (("leaf1-6", 9), port("dgx20", 0))
    fabric.console(*(f"PerformanceSet {sim_name(site, end)} PortCounters.SymbolErrorCounter=1234" for end in errors))
    assert {(f.lead.short_code, f.lead.subject) for f in site.run("fabric.errors").findings} == {
        ("symbol-errors", "dgx09 mlx5_9 to leaf1-6 port 5/1"),
        ("symbol-errors", "dgx20 mlx5_0 to leaf1-1 port 10/2"),
    }

    fabric.console(f"Unlink {sim_name(site, ('leaf1-4', 1)).partition('[')[0]}")
    site.fabric.remove("leaf1-4")
    (finding,) = site.run("fabric.cabling").findings
    assert (finding.lead.short_code, finding.lead.group.name, len(finding.nodes)) == ("leaf-down", "leaf1-4", 32)
