"""What GPUDirect RDMA needs from the kernel and the PCIe tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import NonNegativeFloat

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, Probe, Result, check, ok, on_node, skip
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.alike import once_for_equal_output
from rackvet_checks.sources.ib_sysfs import ETHERNET, IB_SYSFS, INFINIBAND, compute_ports
from rackvet_checks.sources.nvidia_module import KERNEL_MODULE
from rackvet_checks.sources.pci import ADDRESS, PCI_DEVICES, PciDevice
from rackvet_checks.sources.rows import lines_before_end, rows_before_end
from rackvet_checks.sources.versions import find_version, version_key

CONNECTX_8 = "1023"
OLDEST_DMA_BUF_KERNEL = (5, 12)
_REPORT = Reporter(Action.FIX_CONFIG)


@dataclass(frozen=True)
class Host:
    peermem: bool
    kernel: str | None
    bare_x86: bool
    translated: frozenset[str]  # PCI addresses whose DMA goes through the IOMMU's tables
    launcher: str  # what starts the jobs, and so hands them its limits
    locked_bytes: int | None  # None for no limit, or none that can be seen


@once_for_equal_output
def parse_host(evidence: Evidence) -> Host:
    rows = rows_before_end(evidence, r"(\w+)=(.*)", "the GPUDirect settings could not be read")
    values = {row[0]: row[1] for row in rows}
    hard_limit = values["limit"].split()[4] if values["limit"] else "unlimited"
    return Host(
        peermem="peermem" in values,
        kernel=find_version(values["kernel"]),
        bare_x86="other_platform" not in values,
        translated=frozenset(value for key, value in rows if key == "translated"),
        launcher=values["launcher"],
        locked_bytes=None if hard_limit == "unlimited" else int(hard_limit),
    )


# A job inherits its limits from slurmd where that runs. Under a kubelet the container runtime sets them, out of sight.
HOST = Probe(
    "gpudirect-host",
    """\
cd "$SYSROOT/" || exit
for file in sys/module/nvidia_peermem/version sys/kernel/mm/memory_peers/nv_mem/version; do
  [ ! -e "$file" ] || echo peermem=1
done
read -r kernel <proc/sys/kernel/osrelease
echo "kernel=$kernel"
sed '/^$/q' proc/cpuinfo | grep -qE '^(flags.* hypervisor|CPU implementer)' && echo other_platform=1
for device in sys/bus/pci/devices/*; do
  [ -e "$device/iommu_group/type" ] && read -r type <"$device/iommu_group/type" || continue
  case $type in DMA*) echo "translated=${device##*/}" ;; esac
done
launcher="SSH logins" limits=proc/self/limits
for found in $(grep -HsxE 'slurmd|kubelet' proc/[0-9]*/comm); do
  case $found in
    *:slurmd) launcher=slurmd limits=${found%/*}/limits && break ;;
    *) limits=/dev/null ;;
  esac
done
echo "launcher=$launcher"
echo "limit=$(grep -s '^Max locked memory' "$limits")"
echo end
""",
    parse_host,
)


@once_for_equal_output
def parse_acs(evidence: Evidence) -> dict[str, bool]:
    """For each bridge, whether ACS sends traffic between its peers up to the CPU."""
    unread = "the bridges' ACS settings could not be read", "lspci shows them only to root."
    if "<access denied>" in evidence.stdout:
        raise Blind(*unread)
    bridges: dict[str, bool] = {}
    for line in lines_before_end(evidence, *unread):
        if line.startswith("ACSCtl:"):
            bridges[next(reversed(bridges))] = any(bit in line for bit in ("SrcValid+", "ReqRedir+", "CmpltRedir+"))
        elif ADDRESS.fullmatch(line):
            bridges[line] = False
    return bridges


# Bridges only: on an adapter, -vvv also reads the slow vital product data.
ACS = Probe(
    "pci-acs",
    """\
listing=$(as_root lspci -Dvvv -d ::0604) || exit
printf '%s\\n' "$listing" | grep -oE '^[0-9a-f:]+\\.[0-7]|ACSCtl:.*|<access denied>'
echo end
""",
    parse_acs,
    root=("lspci -Dvvv -d ::0604",),
)


def bridges_between(gpu: PciDevice, adapters: Sequence[PciDevice]) -> set[str]:
    """The switch ports on the way to the GPU's nearest adapters; none if the way leads through the CPU anyway."""
    ways = [
        set(gpu.bridges) ^ set(adapter.bridges)
        for adapter in adapters
        if gpu.bridges and gpu.bridges[:1] == adapter.bridges[:1]
    ]
    shortest = min(map(len, ways), default=0)
    return {bridge for way in ways if len(way) == shortest for bridge in way}


def _acs_probe(allow_acs: bool) -> Probe[dict[str, bool]] | None:
    return None if allow_acs else ACS


@check("gpudirect.rdma", probes=[HOST, PCI_DEVICES, IB_SYSFS, KERNEL_MODULE, _acs_probe])
def rdma(
    node: NodeView,
    *,
    allow_acs: bool = False,
    allow_iommu: bool = False,
    min_locked_gib: NonNegativeFloat = 16,
    roce: bool = False,
) -> Outcomes:
    """The compute adapters can reach GPU memory directly.

    Fails with neither nvidia_peermem nor DMA-BUF, which is the open kernel module on Linux 5.12 or newer
    [no-peer-memory]. ACS on a bridge between a GPU and its adapter warns unless `allow_acs` is set [acs], and an IOMMU
    that translates for a GPU unless `allow_iommu` is [iommu]; neither is judged in a virtual machine, on Arm or with
    ConnectX-8. It warns if jobs cannot lock `min_locked_gib` [locked-memory]: the limit judged is slurmd's, or with
    neither Slurm nor Kubernetes the login's. Set `roce` on an Ethernet fabric.
    """
    devices = node.read(PCI_DEVICES)
    gpus = [device for device in devices if device.is_gpu]
    addresses = {port.address for port in compute_ports(node, ETHERNET if roce else INFINIBAND)}
    if not (gpus and addresses):
        yield skip("the node has no compute ports" if gpus else "the node has no GPU")
        return
    adapters = [device for device in devices if device.address in addresses]
    host = node.read(HOST)
    yield from _locked_memory(host, min_locked_gib)
    usual_platform = host.bare_x86 and not any(adapter.device == CONNECTX_8 for adapter in adapters)
    if usual_platform and not allow_iommu and any(gpu.address in host.translated for gpu in gpus):
        yield _REPORT.warn(
            "iommu",
            "the IOMMU translates the GPUs' DMA",
            "Traffic between GPU and adapter may detour through the CPU. Boot with iommu=pt, or set allow_iommu "
            "if a bandwidth test shows no loss.",
            subject="IOMMU",
            command=on_node("cat /proc/cmdline"),
        )
    if not (host.peermem or has_dma_buf(node, host)):
        yield _REPORT.fail(
            "no-peer-memory",
            "neither nvidia_peermem nor DMA-BUF is available",
            "NCCL will copy through host memory and slow the whole job. Run `modprobe nvidia_peermem` and list "
            "it in /etc/modules-load.d, or move to the open kernel module.",
            subject="peer memory",
            command=on_node("lsmod | grep peermem; cat /proc/driver/nvidia/version"),
        )
    if usual_platform and not allow_acs:
        yield from _acs(node, {bridge for gpu in gpus for bridge in bridges_between(gpu, adapters)})
    yield ok(f"GPUDirect RDMA is available through {'nvidia_peermem' if host.peermem else 'DMA-BUF'}")


def has_dma_buf(node: NodeView, host: Host) -> bool:
    module = node.read(KERNEL_MODULE)
    if module is None or host.kernel is None:
        raise Blind("the kernel's version could not be read" if module else "the NVIDIA kernel module is not loaded")
    return module.is_open and version_key(host.kernel) >= OLDEST_DMA_BUF_KERNEL


def _locked_memory(host: Host, min_gib: float) -> Iterator[Result]:
    if host.locked_bytes is not None and host.locked_bytes < min_gib * 2**30:
        slurm = "Set LimitMEMLOCK=infinity in slurmd's unit and restart it."
        login = "Set memlock to unlimited in /etc/security/limits.d. If no job starts so, set min_locked_gib to 0."
        yield _REPORT.warn(
            "locked-memory",
            f"{host.launcher} can lock too little memory for RDMA",
            f"Jobs will fail to register their buffers. {slurm if host.launcher == 'slurmd' else login}",
            subject="locked memory",
            observed=f"{host.locked_bytes / 2**20:g} MiB",
            expected="unlimited",
        )


def _acs(node: NodeView, between: set[str]) -> Iterator[Result]:
    redirects = node.read(ACS) if between else {}
    if enabled := sorted(bridge for bridge in between if redirects.get(bridge)):
        yield _REPORT.warn(
            "acs",
            "ACS is on between a GPU and its adapter",
            "Their traffic detours through the CPU, which slows or hangs NCCL. Turn ACS off in the BIOS; "
            "`setpci -s BRIDGE ECAP_ACS+6.w=0` does so until the next boot.",
            subject="ACS",
            observed=enabled,
            command=on_node(f"sudo lspci -vvv -s {enabled[0]} | grep ACSCtl"),
        )
    if unlisted := between - redirects.keys():
        raise Blind(f"lspci did not list the bridge {min(unlisted)}")
