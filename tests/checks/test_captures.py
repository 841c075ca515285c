"""Every capture in the manifest: what it has to read as, or why no probe reads it."""

import re
import shlex
from collections import defaultdict
from fnmatch import fnmatch

import pytest

from rackvet.api import Blind
from rackvet.config.plugins import load_checks
from rackvet_checks.burnin.perftest import parse_write_bw
from rackvet_checks.gpu.mig import MIG_INSTANCES
from rackvet_checks.infiniband.gpudirect_rdma import ACS, rdma
from rackvet_checks.load.nccl_output import parse_nccl_log
from rackvet_checks.sources.nvidia_module import KERNEL_MODULE
from rackvet_sim.cluster import Cluster
from tests.support.bmc import audit
from tests.support.commands import rackvet
from tests.support.judging import collect, step, view
from tests.support.redfish import TreeServer, captured_tree
from tests.support.required import capture, capture_path, captures_in


def outline(verdict, problems):
    """Such as "fail; gpu.xid reboot GPU 3": after the verdict, each check's action and subjects."""
    subjects = defaultdict(list)
    for check, action, subject in problems:
        subjects[f"{check} {action}"] += [subject] if subject else []
    return "; ".join([verdict, *(f"{what} {', '.join(names)}".strip() for what, names in subjects.items())])


class Inspect:
    """From the bare file name, unless the content cannot tell which probe it is of."""

    def __init__(self, probe, *options, named=False):
        self.probe, self.options, self.named = probe, options, named

    def __call__(self, path, folder):
        given = f"{self.probe}={capture_path(path)}" if self.named else capture_path(path)
        done = rackvet("inspect", given, *self.options, "--format", "json")
        report = done.json
        assert self.probe in {row["probe"] for row in report["recognised"]}
        assert done.code == {"fail": 1, "unknown": 3}.get(report["verdict"], 0)
        leading = {finding["check"] for finding in report["findings"]}
        results = [r for r in report["results"] if r["check"] in leading and r["status"] not in ("pass", "skip")]
        return outline(report["verdict"], ((r["check"], r["action"], r["subject"]) for r in results))


def served(profile):
    def read(path, folder):
        with TreeServer(folder, captured_tree(path.removeprefix("redfish/").removesuffix(".json"))) as server:
            results = audit(server.bmc, profile=profile)
        verdict = max((result.status for result in results), key=lambda status: status.rank).value
        return outline(verdict, ((r.check, r.action.value, r.subject) for r in results if r.status.is_problem))

    return read


def parsed(probe, describe):
    return lambda path, folder: describe(view({probe.key: capture(path)}).read(probe))


def write_bw(path, folder):
    return parse_write_bw(capture(path))


def nccl_log(path, folder):
    log = parse_nccl_log(capture(path))
    return *log.networks, log.channels, log.uses_gdrdma, log.warnings


def bridges_with_acs(path, folder):
    (folder / "listing").write_text(re.sub(r"(?m)^(?=\w\w:\w\w\.\d )", "0000:", capture(path)))
    sim = Cluster.create(folder / "cluster", 1).render("dgx01")
    sim.tool("lspci", f"cat {shlex.quote(str(folder / 'listing'))}")
    sim.write()
    return " ".join(bridge[5:] for bridge, is_on in collect(rdma, sim).read(ACS).items() if is_on)


DCGM, KERNEL, NCCL, SMI = map(Inspect, ("dcgm-diag", "kernel-log", "nccl-tests", "nvidia-smi"))
LINKS, TOPO, SMART, CLOCK = map(Inspect, ("nvlink-status", "nvidia-topo", "smartctl", "time-sync"))
SDR, SEL = map(Inspect, ("ipmi-sdr", "ipmi-sel"))
PORTS, ROCE = Inspect("ib-sysfs"), Inspect("ib-sysfs", "--profile", "dgx-h100", "--var", "roce=true")
EIGHT = ", ".join(f"GPU {n}" for n in range(8))
NO_VERDICT = "unknown; dcgm.diag fix-config"
# A pattern, how its captures are read, and what they say. The first row that matches a capture counts.
TABLE = [
    ("chronyc/*-not-synchronised.txt", CLOCK, "warn; host.clock fix-config"),
    ("chronyc/*", CLOCK, "pass"),
    ("timedatectl/*", CLOCK, "pass"),
    ("dcgmi-diag/v2-r1-fail-warn.json", DCGM, "warn; dcgm.diag fix-config"),
    ("dcgmi-diag/v4.*-fail-*", DCGM, "warn; dcgm.diag fix-config GPU 0"),
    ("dcgmi-diag/*-broken-structure.json", DCGM, NO_VERDICT),
    ("dcgmi-diag/*-runtime-error.json", DCGM, NO_VERDICT),
    ("dcgmi-diag/*-table-*", DCGM, "pass"),
    ("dcgmi-diag/*.txt", DCGM, NO_VERDICT),
    ("dcgmi-diag/*", DCGM, "pass"),
    ("gdscheck/*", Inspect("gdscheck", "--var", "gds_storage=NVMe"), "pass"),
    ("gpu-burn/*", Inspect("gpu-burn"), "pass"),
    ("ib-sysfs/*-stuck-init.txt", Inspect("ib-sysfs"), "fail; ib.ports check-fabric mlx5_6, mlx5_8"),
    (
        "ib-sysfs/*-rate-100-*",
        Inspect("ib-sysfs", "--profile", "dgx-a100"),
        "fail; ib.ports check-fabric " + ", ".join(f"mlx5_{n}" for n in (0, 1, 2, 3, 6, 7, 8, 9)),
    ),
    ("ib-sysfs/dgx-a100-*", Inspect("ib-sysfs", "--profile", "dgx-a100"), "pass"),
    ("ib-sysfs/h100-*", Inspect("ib-sysfs", "--profile", "dgx-h100"), "pass"),
    ("ib-sysfs/procfs-*", Inspect("ib-sysfs"), "warn; ib.ports check-fabric mlx5_0"),
    ("ib_write_bw/hdr-loopback-8M-*", write_bw, 201.8),
    ("ib_write_bw/hdr-loopback-all-*", write_bw, 194.96),
    ("ib_write_bw/dgx-spark-*", write_bw, 92.57),
    ("ib_write_bw/roce-*", write_bw, 92.4),
    ("ibstat/*-ibpanic-*", PORTS, "unknown; ib.ports fix-config"),
    ("ibstat/h100-all-active-[01].txt", PORTS, "unknown; ib.ports fix-config"),  # RoCE, which has to be declared
    ("ibstat/h100-down-polling.txt", ROCE, "fail; ib.ports check-fabric mlx5_5, mlx5_11"),
    ("ibstat/h100-some-down-1.txt", ROCE, "fail; ib.ports check-fabric mlx5_5, mlx5_11"),
    ("ibstat/h100-*", Inspect("ib-sysfs", "--profile", "dgx-h100"), "pass"),
    ("ibstat*/*", PORTS, "pass"),
    ("ibv_devinfo/*-ethernet-only.txt", PORTS, "unknown"),
    ("ibv_devinfo/*", PORTS, "unknown; ib.ports fix-config mlx5_0"),  # it gives no rate
    ("ipmitool/sdr-*-drive-states.txt", SDR, "warn; bmc.sensors inspect-hardware HDD1, HDD2, HDD5, HDD6"),
    ("ipmitool/sdr-*", SDR, "pass"),
    ("ipmitool/sensor-*-ok.txt", SDR, "pass"),
    ("ipmitool/sensor-*", SDR, "fail; bmc.sensors inspect-hardware FAN 1, FAN1, FAN2, FAN3, FAN3, FAN4, FANA"),
    ("ipmitool/sel-list-*", SEL, "warn; bmc.events watch Power Supply #0x51, Power Unit #0x02"),
    (
        "ipmitool/sel-elist-acpi-preinit.txt",
        SEL,
        "warn; bmc.events watch " + ", ".join(f"Power Supply Power Suppl{end}" for end in ("y 2", "ies", "y 1")),
    ),
    ("ipmitool/sel-elist-intrusion.txt", SEL, "warn; bmc.events watch Power Supply PS1 Status"),
    ("ipmitool/sel-elist-*", SEL, "pass"),
    ("ipmitool/error-no-device.txt", Inspect("ipmi-sel", named=True), "unknown; bmc.events fix-config"),
    ("kernel/*-xid119-*", KERNEL, "fail; gpu.xid reset-gpu GPU 0000:9b:00.0"),
    ("kernel/*-xid13-43-*", KERNEL, "warn; gpu.xid check-application GPU 0000:38:00.0"),
    (
        "kernel/*-xid149-*",
        KERNEL,
        "fail; gpu.xid reset-gpu " + ", ".join(f"GPU 00{domain}:01:00.0" for domain in ("08", "09", "18", "19")),
    ),
    ("kernel/*-xid79-*", KERNEL, "fail; gpu.xid reboot GPU 0000:91:00.0"),
    ("kernel/*-oom-killer.log", KERNEL, "warn; host.kernel check-application oom"),
    ("kernel/syslog-*", Inspect("kernel-log", named=True), "unknown; gpu.xid fix-config"),  # no line of the kernel's
    ("kernel/*", KERNEL, "pass"),
    (
        "nvidia-bug-report/535-*",
        KERNEL,
        "fail; gpu.xid reset-gpu GPU 0000:68:00.0; gpu.count reboot",
    ),
    ("nvidia-bug-report/580-*", KERNEL, "unknown; gpu.driver fix-config"),  # its Xids are of earlier boots
    ("lspci/*-vvv.part1.txt", bridges_with_acs, "00:0c.0 00:0e.0"),
    ("lspci/*-vvv.part2.txt", bridges_with_acs, "82:00.0 82:01.0 82:02.0 82:03.0"),
    ("lspci/*", Inspect("lspci"), "pass"),
    (
        "mdstat/*",
        Inspect("mdstat"),
        "fail; host.raid inspect-hardware md4; host.raid watch md6; host.raid replace-hardware md7, md9, md11, md42",
    ),
    ("nccl-debug/*-no-gdrdma.log", nccl_log, ("IB", 40, False, ())),
    ("nccl-debug/*-ibext-gdrdma.log", nccl_log, ("IBext", 569, True, ())),
    ("nccl-debug/*-fastsocket.log", nccl_log, ("FastSocket", 3, False, ())),
    ("nccl-tests/*-init-failure.log", NCCL, "fail; nccl.all_reduce inspect-hardware"),
    ("nccl-tests/*-degraded-*", NCCL, "warn; nccl.all_reduce check-fabric"),
    ("nccl-tests/*-failure-then-ok.log", NCCL, "fail; nccl.all_reduce inspect-hardware; nccl.all_reduce check-fabric"),
    ("nccl-tests/*", NCCL, "pass"),
    ("nvbandwidth/*", Inspect("nvbandwidth"), "pass"),
    ("nvidia-smi-errors/device-handle-*", SMI, "fail; gpu.count reboot"),
    ("nvidia-smi-errors/driver-library-*", SMI, "fail; gpu.driver reboot"),
    (
        "nvidia-smi-misc/list-*",
        parsed(MIG_INSTANCES, lambda gpus: list(gpus.values())),
        [["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"]],
    ),
    ("nvidia-smi-nvlink/*-all-links-inactive.txt", LINKS, "fail; nvlink.links inspect-hardware GPU 6"),
    ("nvidia-smi-nvlink/*-inactive-links.txt", LINKS, "fail; nvlink.links inspect-hardware GPU 3, GPU 4, GPU 5, GPU 6"),
    ("nvidia-smi-nvlink/*-mig.txt", LINKS, "unknown"),  # no finding, but nothing to check either
    ("nvidia-smi-nvlink/*", LINKS, "pass"),
    ("nvidia-smi-q/a100-*", SMI, f"warn; gpu.settings fix-config {EIGHT}"),
    ("nvidia-smi-q/*-truncated-*", SMI, "unknown; gpu.count fix-config"),
    ("nvidia-smi-q/*-one-throttled.txt", SMI, "fail; gpu.throttle inspect-hardware GPU 2"),
    ("nvidia-smi-q/*-power-brake.txt", SMI, f"fail; gpu.throttle inspect-hardware {EIGHT}"),
    ("nvidia-smi-q/page-*", SMI, "fail; gpu.memory reset-gpu GPU 1, GPU 3, GPU 5, GPU 7"),
    ("nvidia-smi-q/rtx4090-*", SMI, f"warn; gpu.settings fix-config {EIGHT}"),  # ECC is off
    ("nvidia-smi-q/h*", SMI, "pass"),
    ("nvidia-smi-q/*", SMI, "warn; gpu.settings fix-config GPU 0"),
    ("nvidia-smi-table/*-err-*", SMI, "warn; gpu.driver inspect-hardware GPU 0; gpu.settings fix-config GPU 0"),
    ("nvidia-smi-table/*-inforom-*", SMI, f"warn; gpu.driver inspect-hardware; gpu.settings fix-config {EIGHT}"),
    ("nvidia-smi-table/*", Inspect("nvidia-smi", "--profile", "dgx-h100"), "pass"),
    ("nvidia-smi-topo/a100-*", Inspect("nvidia-topo", "--profile", "dgx-a100"), "pass"),
    ("nvidia-smi-topo/h100-*", Inspect("nvidia-topo", "--profile", "dgx-h100"), "pass"),
    ("nvidia-smi-topo/gb300-*", Inspect("nvidia-topo", "--profile", "gb200"), "pass"),
    ("nvidia-smi-topo/*", TOPO, "pass"),
    ("nvidia-smi-xml/*-mig-trimmed.xml", SMI, "unknown; gpu.count fix-config; gpu.settings fix-config GPU 0"),
    ("nvidia-smi-xml/*-[45]1[58]*", SMI, "warn; gpu.settings fix-config GPU 0"),  # persistence mode is off
    (
        "nvidia-smi-xml/b200-*",
        Inspect("nvidia-smi", "--profile", "dgx-b200"),
        "warn; gpu.settings fix-config " + ", ".join(f"GPU {n}" for n in range(8)),
    ),
    ("nvidia-smi-xml/gb200-*", Inspect("nvidia-smi", "--profile", "gb200"), "pass"),
    ("nvidia-smi-xml/h100-*", Inspect("nvidia-smi", "--profile", "dgx-h100"), "pass"),
    ("nvidia-smi-xml/*-fabric-degraded.xml", SMI, "fail; nvlink.fabric check-fabric GPU 1"),
    ("nvidia-smi-xml/*-lost.xml", SMI, "fail; gpu.count reboot; gpu.memory replace-hardware GPU 0"),
    ("nvidia-smi-xml/*", SMI, "pass"),
    ("nvidia-smi-csv/t4-*", SMI, "fail; gpu.memory reset-gpu GPU 0"),
    ("nvidia-smi-csv/*-persistence.csv", SMI, "unknown"),  # it settles no check
    ("nvidia-smi-csv/*", SMI, "pass"),
    ("redfish/dgx-h100.json", served("dgx-h100"), "pass"),
    (
        "redfish/gb200-nvl.json",
        served("gb200"),
        "fail; bmc.sensors inspect-hardware Chassis_0_LeakDetector_1_ColdPlate, HGX_CPU_0, HGX_CPU_1",
    ),
    ("redfish/dmtf-*", served("generic"), "warn; bmc.power inspect-hardware PSU 1"),
    ("smartctl/*-spare-zero-*", SMART, "fail; host.nvme replace-hardware nvme9"),
    ("smartctl/*-read-failed.json", SMART, "unknown; host.nvme fix-config nvme7"),
    ("smartctl/*", SMART, "pass"),
    (
        "versions/proc-driver-*",
        parsed(KERNEL_MODULE, lambda module: (module.version, module.is_open)),
        ("615.71.09", True),
    ),
]
NOT_READ = {
    "no probe runs this command": "dcgmi-other/* fabric-manager/* ibdev2netdev/* lsmod/* perfquery/*",
    "the probe runs it with other options": "ipmitool/* nvidia-smi-misc/*",
    "only the node's script reads it": "versions/nvcc-*",
    "one resource, which the BMC tests put into a tree": "redfish/supermicro-power.json redfish/error-403-*",
    "the scheduler's": "slurm/*",
    "their own checks' tests read them": "ibnetdiscover/* mlxlink/* "
    "cabling-plans/* flight-recorder/* imex-ctl/* job-logs/* ncclras/* ufm/*",
}


def row_of(path):
    return next((row for row in TABLE if fnmatch(path, row[0])), None)


def test_no_capture_is_left_out():
    excused = " ".join(NOT_READ.values()).split()
    assert [path for path in captures_in() if not (row_of(path) or any(fnmatch(path, p) for p in excused))] == []


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row[0])
def test_a_capture_reads_as_its_manifest_says(tmp_path, row):
    _, read, expected = row
    found = {path: read(path, tmp_path) for path in captures_in() if row_of(path) is row}
    assert found
    assert found == dict.fromkeys(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({read.probe for _, read, _ in TABLE if isinstance(read, Inspect)}))
def test_the_output_of_any_other_command_is_refused_with_the_one_that_is_wanted(name):
    steps = (
        step(one, **{"gds_storage": "NVMe"} if "gds_storage" in one.parameters else {})
        for one in load_checks(None).values()
    )
    probe = next(probe for each in steps for probe in each.probes if probe.name == name)
    for path in captures_in():
        holds_it = path.startswith((f"{name}/", "nvidia-bug-report/"))
        if not holds_it and getattr((row_of(path) or (None, None))[1], "probe", None) != name:
            with pytest.raises(Blind) as refusal:
                view({probe.key: capture(path)[:50_000]}).read(probe)
                pytest.fail(f"{path} was accepted")
            assert re.search("the (whole )?output", refusal.value.advice), path
