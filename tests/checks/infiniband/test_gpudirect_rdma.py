import re
import shlex

import pytest

from rackvet_checks.infiniband.gpudirect_rdma import ACS, bridges_between, rdma
from rackvet_checks.sources.pci import PciDevice
from rackvet_sim.hardware import MODELS
from tests.support.judging import collect, judge, only, statuses, view
from tests.support.required import capture, captures_in

SLURMD = ("/proc/3120/comm", "/proc/3120/limits")
PEERMEM = "/sys/module/nvidia_peermem/version"
LOW_LIMIT = "Max locked memory         65536                65536                bytes     \n"


def audit(sim, files=(), without=(), **params):
    for path, text in dict(files).items():
        sim.file(path, text)
    sim.write()
    for path in without:
        (sim.sysroot / path[1:]).unlink()
    return judge(rdma, collect(rdma, sim, **params), **params)


@pytest.mark.slow
@pytest.mark.parametrize("profile", MODELS)
def test_a_healthy_node_passes(sim_node, profile):
    assert statuses(audit(sim_node(profile=profile))) == {"pass"}


@pytest.mark.parametrize(
    ("fault", "subject", "waiver"),
    [
        ("acs-on", "ACS", {"allow_acs": True}),
        ("iommu-on", "IOMMU", {"allow_iommu": True}),
        ("memlock-low", "locked memory", {"min_locked_gib": 0}),
    ],
)
def test_a_planted_fault_warns_unless_the_site_allows_it(sim_node, fault, subject, waiver):
    sim = sim_node(fault)
    result = only(audit(sim))
    assert (result.status, result.subject) == ("warn", subject)
    assert statuses(audit(sim, **waiver)) == {"pass"}


@pytest.mark.parametrize("cpu", ["flags\t\t: fpu sse2 hypervisor avx\n", "CPU implementer\t: 0x41\n"])
def test_acs_and_iommu_are_not_judged_in_a_virtual_machine_or_on_arm(sim_node, cpu):
    assert statuses(audit(sim_node("acs-on", "iommu-on"), {"/proc/cpuinfo": cpu})) == {"pass"}


@pytest.mark.parametrize(
    ("flavour", "kernel", "status"),
    [("Open", "6.8.0-1021-nvidia", "pass"), ("Open", "5.4.0-80-generic", "fail"), ("x86_64", "6.8.0", "fail")],
)
def test_without_peermem_dma_buf_will_do(sim_node, flavour, kernel, status):
    module = f"NVRM version: NVIDIA UNIX {flavour} Kernel Module  570.124.06\n"
    files = {"/proc/driver/nvidia/version": module, "/proc/sys/kernel/osrelease": f"{kernel}\n"}
    assert statuses(audit(sim_node(), files, without=[PEERMEM])) == {status}


@pytest.mark.slow
def test_the_logins_limit_counts_only_where_no_scheduler_starts_the_jobs(sim_node):
    login = {"/proc/self/limits": LOW_LIMIT}
    assert statuses(audit(sim_node(), login)) == {"pass"}
    assert statuses(audit(sim_node(), login | {"/proc/77/comm": "kubelet\n"}, without=SLURMD)) == {"pass"}
    assert only(audit(sim_node(), login, without=SLURMD)).summary.startswith("SSH logins")


@pytest.mark.parametrize(
    "script", ["exit 127", "echo noise", r"printf '0000:12:00.0 PCI bridge\n\tCapabilities: <access denied>\n'"]
)
def test_unreadable_acs_is_unknown_and_keeps_the_other_findings(sim_node, script):
    sim = sim_node("memlock-low")
    sim.tool("lspci", script)
    assert statuses(audit(sim)) == {"warn", "unknown"}


def devices_in(listing):
    """Rebuilds the tree from the bus ranges of the bridges."""
    blocks = [block for block in listing.split("\n\n") if block.strip()]
    spans = {block[:12]: re.search(r"secondary=(\w+), subordinate=(\w+)", block) for block in blocks}
    for block in blocks:
        above = [bridge for bridge, span in spans.items() if span and span[1] <= block[5:7] <= span[2]]
        yield block.partition("\n")[0], PciDevice(block[:12], "", "", "", tuple(sorted(above)))


def test_the_captured_hgx_has_acs_on_but_not_between_a_gpu_and_its_adapter(sim_node, tmp_path):
    parts = sorted(path for path in captures_in("lspci") if "vvv" in path)
    assert len(parts) == 2
    listing = re.sub(r"(?m)^(?=\w\w:\w\w\.\d )", "0000:", "".join(map(capture, parts)))
    (tmp_path / "listing").write_text(listing)
    sim = sim_node()
    sim.tool("lspci", f"cat {shlex.quote(str(tmp_path / 'listing'))}")
    sim.write()
    enabled = {bridge for bridge, is_on in collect(rdma, sim).read(ACS).items() if is_on}
    assert enabled == {"0000:00:0c.0", "0000:00:0e.0", *(f"0000:82:0{slot}.0" for slot in range(4))}

    devices = list(devices_in(listing))
    adapters = [device for title, device in devices if "ConnectX-7" in title]
    ways = [bridges_between(device, adapters) for title, device in devices if "3D controller" in title]
    assert [len(way) for way in ways] == [2] * 8
    assert not enabled & set().union(*ways)


def test_a_warning_of_lspci_is_no_bridge():
    listing = "0000:10:00.0\npcilib: sysfs_read_vpd: read failed\nACSCtl: SrcValid+\nend\n"
    assert view({"pci-acs": listing}).read(ACS) == {"0000:10:00.0": True}
