import csv
import shutil
import signal
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackvet.api import Blind, Evidence
from rackvet_checks.infiniband.subnet_manager import has_standby, master_in, subnet_manager
from rackvet_sim.cluster import Cluster
from rackvet_sim.hardware import MODELS
from tests.support.judging import collect, judge, only, statuses, view
from tests.support.opensm import TRUNK, running_fabric
from tests.support.rdma import DOWN, INIT, adapter, sysfs
from tests.support.required import capture, capture_path, wait_until

SILENT = "sminfo: iberror: failed: query"


def master(guid):
    return f"sminfo: sm lid 1 sm guid {guid:#x}, activity count 7 priority 0 state 3 SMINFO_MASTER"


def node(name, *replies, **link):
    ports = sysfs(*(adapter(number, **link) for number in range(len(replies))))
    lines = "".join(f"mlx5_{number} 1 {reply}\n" for number, reply in enumerate(replies))
    return view({"ib-sysfs": ports, "sminfo": f"{lines}end\n"}, name=name)


def problems(results):
    return [result for result in results if result.status.is_problem]


@pytest.mark.parametrize("profile", MODELS)
def test_separate_compute_and_storage_subnets_are_healthy(sim_node, profile):
    seen = collect(subnet_manager, sim_node(profile=profile), require_standby=True)
    result = only(judge(subnet_manager, seen, require_standby=True))
    assert (result.status, len(result.observed)) == ("pass", 2)
    devices = len(MODELS[profile].compute_hcas) * (2 if profile == "dgx-b300" else 1)
    assert seen.evidence(subnet_manager.probes[0]).stdout.count("\n") == devices + 3


@pytest.mark.parametrize(
    ("own", "twin", "expected"),
    [
        (master(1), "Failed to open", {"pass"}),
        ("Failed to open", master(1), {"pass"}),
        (SILENT, master(1), {"pass"}),
        (SILENT, "Failed to open", {"unknown"}),
        ("Failed to open", SILENT, {"fail", "skip"}),
    ],
)
def test_an_xdr_port_is_asked_itself_or_through_its_twin(own, twin, expected):
    ports = sysfs(adapter(0), "class/infiniband/mlx5_0/ports/1/has_smi:0\n", adapter(0).replace("mlx5_0", "smi1"))
    seen = view({"ib-sysfs": ports, "sminfo": f"mlx5_0 1 {own}\nsmi1 1 {twin}\nend\n"})
    assert statuses(judge(subnet_manager, seen)) == expected


def test_warnings_around_a_reply_are_ignored():
    warning = "ibwarn: [4021] _do_madrpc: recv failed: Connection timed out"
    assert statuses(judge(subnet_manager, node("a", f"{warning} {master(1)}\n{warning}"))) == {"pass"}


@pytest.mark.slow
def test_a_dead_manager_is_one_finding_and_blames_no_node(tmp_path):
    cluster = Cluster.create(tmp_path, 3)
    for name in cluster.names:
        cluster.plant(name, "sm-dead")
    results = judge(subnet_manager, *(collect(subnet_manager, cluster.render(name)) for name in cluster.names))
    finding = only(problems(results))
    assert (finding.node, finding.status, finding.explains) == (None, "fail", ())
    assert {result.node for result in results} == {None, *cluster.names}


def test_one_subnet_a_rail_is_healthy_until_one_rail_loses_its_manager():
    assert statuses(judge(subnet_manager, *(node(name, master(1), master(2)) for name in "abc"))) == {"pass"}
    finding = only(problems(judge(subnet_manager, *(node(name, master(1), SILENT) for name in "abc"))))
    assert (finding.node, finding.status, finding.observed["ports"]) == (None, "fail", ["mlx5_1"])


def test_two_masters_fail_unless_the_site_has_two_fabrics():
    nodes = [node("a", master(1)), node("b", master(2))]
    assert list(only(problems(judge(subnet_manager, *nodes))).observed.values()) == ["a", "b"]
    assert statuses(judge(subnet_manager, *nodes, max_masters=2)) == {"pass"}


def test_a_login_node_on_the_storage_fabric_is_no_second_master():
    assert statuses(judge(subnet_manager, node("a", master(1), master(2)), node("login", master(2)))) == {"pass"}


def test_silence_that_others_do_not_share_only_warns():
    finding = only(problems(judge(subnet_manager, node("a", master(1)), node("b", SILENT))))
    assert (finding.node, finding.status) == ("b", "warn")
    finding = only(problems(judge(subnet_manager, node("a", master(1)), node("b", SILENT), node("c", SILENT))))
    assert (finding.node, finding.status) == (None, "warn")


def test_no_manager_explains_ports_that_wait_for_one():
    assert only(problems(judge(subnet_manager, node("a", SILENT, state=INIT)))).explains == ("ib.ports",)


def test_a_dead_local_link_is_not_a_dead_manager():
    assert statuses(judge(subnet_manager, node("a", SILENT, state=DOWN))) == {"skip"}


def test_a_virtual_machines_port_is_not_judged():
    ports = sysfs(adapter(0), "class/infiniband/mlx5_0/ports/1/has_smi:0\n")
    assert statuses(judge(subnet_manager, view({"ib-sysfs": ports, "sminfo": f"mlx5_0 1 {SILENT}\nend\n"}))) == {"skip"}


def test_root_is_used_only_when_the_port_will_not_open(sim_node):
    sim = sim_node()
    refusal = "echo \"sminfo: iberror: failed: Failed to open '$2' port '1'\"; exit 255"
    sim.tool("sminfo", f"[ -z \"$AS_ROOT\" ] || {{ echo '{master(1)}'; exit; }}; {refusal}")
    sim.tool("id", "echo 1000")
    sim.tool("sudo", "echo 'sudo: a password is required' >&2; exit 1")
    sim.write()
    results = judge(subnet_manager, collect(subnet_manager, sim))
    assert {(result.status.value, result.summary) for result in results} == {
        ("unknown", "sminfo may not open the port")
    }
    sim.tool("sudo", 'shift; AS_ROOT=1 exec "$@"')
    sim.write()
    assert statuses(judge(subnet_manager, collect(subnet_manager, sim))) == {"pass"}


def test_a_missing_or_hung_tool_is_unknown():
    missing = judge(subnet_manager, node("a", "sminfo: not found"))
    assert (only(missing).status, only(missing).summary) == ("unknown", "sminfo was not found")
    hung = view({"ib-sysfs": sysfs(adapter(0)), "sminfo": Evidence("", exit_status=None, timed_out=True)})
    assert statuses(judge(subnet_manager, hung)) == {"unknown"}


@given(st.text(max_size=80) | st.integers(0, len(master(1)) - 8).map(lambda length: master(1)[:length]))
def test_a_cut_or_garbled_reply_is_unknown(reply):
    assert statuses(judge(subnet_manager, node("a", reply))) == {"unknown"}


FIRST, SECOND = f"{0x100001:#018x}", f"{0x100005:#018x}"
SMINFO_CAPTURES = {
    FIRST: "one-master master-standby from-sm-host over-ssh partition-side-a partition-healed link-down-remote "
    "reduced-width",
    SECOND: "after-failover partition-side-b",
    None: "no-sm lid-without-sm failover-gap master-killed master-hung master-hung-t200 master-stopped-cleanly "
    "link-down-local standby-by-lid",
    Blind: "no-hca unknown-sim-host simulator-not-running",
}


def lab_reply(path):
    complaints = f"lab/{path}".replace(".txt", ".stderr.txt")
    return (capture(complaints) if capture_path(complaints).exists() else "") + capture(f"lab/{path}")


def lab_captures(command):
    rows = csv.DictReader(capture("lab/MANIFEST.tsv").splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    return {row["path"] for row in rows if command in row["command"]}


def test_every_sminfo_capture_reads_as_recorded():
    table = {f"sminfo/{name}.txt": meaning for meaning, names in SMINFO_CAPTURES.items() for name in names.split()}
    assert table.keys() == lab_captures("sminfo")
    for path, meaning in table.items():
        if meaning is Blind:
            with pytest.raises(Blind):
                master_in(lab_reply(path))
        else:
            assert master_in(lab_reply(path)) == meaning, path


def test_of_the_saquery_captures_only_the_list_of_managers_shows_a_standby():
    managers = only(sorted(lab_captures("saquery SMIR")))
    assert has_standby(lab_reply(managers))
    for path in lab_captures("saquery") - {managers}:
        with pytest.raises(Blind):
            has_standby(lab_reply(path))


@pytest.fixture
def fabric(tmp_path):
    with running_fabric(tmp_path / "fabric") as running:
        yield running


@pytest.fixture
def audit(fabric, tmp_path):
    """Runs the check on one node of each leaf, with the real tools behind one of its adapters."""
    cluster = Cluster.create(tmp_path / "cluster", 4)
    nodes = [cluster.render(name) for name in ("dgx02", "dgx04")]
    for sim in nodes:
        for tool in ("sminfo", "saquery"):
            sim.tool(tool, fabric.wrapper(sim.name, tool))
        sim.write()
        for link in (sim.sysroot / "sys/class/infiniband").iterdir():
            if link.name != "mlx5_0":
                shutil.rmtree(link.resolve())
    return lambda **params: judge(subnet_manager, *(collect(subnet_manager, sim, **params) for sim in nodes), **params)


@pytest.mark.slow
def test_opensm_absent_then_master_then_killed(fabric, audit):
    def assert_dead():
        finding = only(problems(audit()))
        assert (finding.node, finding.status, finding.summary) == (None, "fail", "no master subnet manager answers")

    assert_dead()
    manager = fabric.start_manager("dgx01", 15)
    fabric.wait_for("dgx04", "sminfo", "SMINFO_MASTER")
    assert statuses(audit()) == {"pass"}
    manager.kill()
    manager.wait()
    assert "Active" in fabric.ask("dgx04", "ibstat")
    assert_dead()


@pytest.mark.slow
def test_opensm_without_a_standby_then_with_one_then_split(fabric, audit):
    manager = fabric.start_manager("dgx01", 15)
    fabric.wait_for("dgx04", "saquery SMIR", "SMState...............3")
    finding = only(problems(audit(require_standby=True)))
    assert (finding.node, finding.status, finding.subject) == (None, "warn", "standby")

    manager.send_signal(signal.SIGSTOP)  # on ibsim, a query to a manager that is still starting stalls it for good
    fabric.start_manager("dgx03", 10)
    wait_until(lambda: "DISCOVERING" in (fabric.folder / "dgx03.out").read_text(), "the second manager starts", 60)
    time.sleep(1)
    manager.send_signal(signal.SIGCONT)
    fabric.wait_for("dgx04", "saquery SMIR", "SMState...............2")
    assert statuses(audit(require_standby=True)) == {"pass"}

    fabric.unlink(TRUNK)
    wait_until(lambda: "priority 10 state 3" in fabric.ask("dgx04", "sminfo"), "the standby takes over", 60)
    finding = only(problems(audit()))
    assert (finding.node, finding.status, sorted(finding.observed.values())) == (None, "fail", ["dgx02", "dgx04"])
