import os
import subprocess

import pytest

from rackvet.api import Evidence, Peer
from rackvet_checks.common.racks import Domain, Tray
from rackvet_checks.fabric.network import Member
from rackvet_checks.fabric.topology import ON_NODE, Own, judge_topology, parse_topology
from tests.support.fabric import Site, codes

TREE = "# units\nswitchname=a nodes={}\nSwitchName=b \\\n  Nodes={}\nSwitchName=top Switches=a,b\n"
YAML = """\
- topology: flat
  flat: true
- topology: ib
  tree:
    switches:
      - {{switch: top, children: "a,b"}}
      - {{switch: a, nodes: "{}"}}
      - {{switch: b, nodes: "{}"}}
"""


def judged(text, **variables):
    site = Site(8, per_unit=4)
    site.answers |= {"slurm-topology-sum": f"1 {len(text)}\n", "slurm-topology": text}
    return site.run("slurm.topology", **variables)


@pytest.mark.parametrize(
    "text",
    [
        TREE.format("dgx[01-04],cpu1", "dgx[05-09]"),
        YAML.format("dgx[05-08]", "dgx[01-04]"),
        TREE.format("dgx[01-04]", "dgx[05-08]") + "SwitchName=c Nodes=dgx[01-04]\n",
    ],
)
def test_a_right_topology_passes(text):
    assert {result.status.value for result in judged(text).results} == {"pass"}


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (
            TREE.format("dgx[01-03,05]", "dgx[04,06-08]"),
            ["SwitchName=a Nodes=dgx[01-04]", "SwitchName=b Nodes=dgx[05-08]"],
        ),
        (YAML.format("dgx[01-03]", "dgx[05-08]"), ['- {switch: a, nodes: "dgx[01-04]"}']),
        ("SwitchName=a Nodes=dgx[01-07]", ["SwitchName=a Nodes=dgx[01-04]", "SwitchName=switch1 Nodes=dgx[05-08]"]),
    ],
)
def test_a_wrong_one_gets_its_corrected_lines(text, lines):
    (finding,) = judged(text).findings
    assert (finding.lead.short_code, finding.scope, finding.lead.expected) == ("mismatch", "cluster", lines)


@pytest.mark.parametrize("text", ["hello\n", "SwitchName=a Nodes=dgx[01-", "- topology: a\n  tree: [\n"])
def test_a_broken_one_is_unknown(text):
    assert codes(judged(text)) == ["bad-topology"]


def test_none_is_skipped():
    assert {result.status.value for result in judged("").results} == {"skip"}


def test_blocks_are_held_against_the_nvlink_domains():
    given = parse_topology(Evidence("", "BlockName=r1 Nodes=t[1-2]\nBlockName=r2 Nodes=t[3-6]\nBlockSizes=3\n"))
    trays = {n: Tray(f"rack {n > 3}", n, n, Domain(f"uuid {n > 3}", "1")) for n in range(1, 7)}
    trays[6] = Tray("rack True", 6, 6, Domain("uuid True", "2"))  # it has left its clique, which is no matter for Slurm
    peers = [Peer(f"t{n}", "gb200", Member(own=Own(None, tray, given))) for n, tray in trays.items()]
    (problem,) = (result for result in judge_topology(peers, None) if result.status.is_problem)
    assert problem.expected == ["BlockName=r1 Nodes=t[1-3]", "BlockName=r2 Nodes=t[4-6]"]
    assert "NVLink domains of t3" in problem.summary


@pytest.fixture
def including(tmp_path):
    (tmp_path / "a.conf").write_text("SwitchName=a Nodes=dgx[01-03]")
    (tmp_path / "b.conf").write_text("SwitchName=b Nodes=dgx[05-08]\n")
    (tmp_path / "topology.conf").write_text(f"Include a.conf\r\n  include {tmp_path}/b.conf # the second unit\n")
    return tmp_path / "topology.conf"


def test_includes_are_followed_on_the_controller(including):
    (finding,) = judged("", slurm_topology=including).findings
    assert finding.lead.expected == ["SwitchName=a Nodes=dgx[01-04]"]


def test_includes_are_followed_on_a_node(including):
    def read():
        env = {"PATH": os.environ["PATH"], "SLURM_CONF": str(including.with_name("slurm.conf"))}
        return subprocess.run(["sh", "-c", ON_NODE.command], env=env, capture_output=True, text=True, check=False)

    (finding,) = judged(read().stdout).findings
    assert finding.lead.expected == ["SwitchName=a Nodes=dgx[01-04]"]
    including.with_name("b.conf").unlink()
    assert read().returncode


def test_an_include_that_was_not_read_is_named(including):
    including.with_name("b.conf").unlink()
    for run in (judged("Include b.conf\n"), judged("", slurm_topology=including)):
        (finding,) = run.findings
        assert (finding.status.value, "b.conf" in finding.lead.summary) == ("unknown", True)
