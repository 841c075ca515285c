"""What GPUDirect depends on: peer memory, ACS, the IOMMU, slurmd's limits and gdscheck."""

from rackvet_sim.node import FAULTY_GPU, Fault, SimNode
from rackvet_sim.parts.sources import pci

FAULTS = [
    Fault("acs-on", "ACS is on in the PCIe switch between a GPU and its adapter", "gpudirect.rdma", "warn"),
    Fault("iommu-on", "the node was booted without iommu=pt", "gpudirect.rdma", "warn"),
    Fault("memlock-low", "slurmd runs with systemd's default locked-memory limit", "gpudirect.rdma", "warn"),
    Fault("gds-unsupported", "the NVMe driver lost its GPUDirect Storage support", "gpudirect.storage"),
]

DECLARED = {"gds_storage": "NVMe"}

SLURMD = "/proc/3120"


def install(node: SimNode) -> None:
    if not node.has("peermem-missing"):
        node.file("/sys/module/nvidia_peermem/version", f"{node.driver}\n")
    limit = 8 * 2**20 if node.has("memlock-low") else "unlimited"
    node.file(f"{SLURMD}/comm", "slurmd\n")
    node.file(f"{SLURMD}/limits", f"{'Max locked memory':<26}{limit:<21}{limit:<21}bytes     \n")

    faulty_port = ""
    bridges = {}
    for device in pci.devices(node):
        if device.class_code == pci.BRIDGE:
            bridges[device.chain[-1]] = len(device.chain) == 1  # ACS on a root port is usual, and harmless
        elif device.class_code.startswith("03"):
            node.file(f"{device.path}/iommu_group/type", "DMA-FQ\n" if node.has("iommu-on") else "identity\n")
        elif device.chain[-1] == node.hcas[FAULTY_GPU].address:
            faulty_port = device.chain[-2]
    bridges[faulty_port] = node.has("acs-on")
    node.answer("lspci", "-Dvvv -d ::0604", "".join(_bridge(*bridge) for bridge in sorted(bridges.items())))
    node.answer("gdscheck", "-p", _gdscheck(node))


def _bridge(address: str, acs: bool) -> str:
    def flags(sign: str) -> str:
        return f"SrcValid{sign} TransBlk- ReqRedir{sign} CmpltRedir{sign} UpstreamFwd{sign} EgressCtrl- DirectTrans-"

    return (
        f"{address} PCI bridge: Simulated PCIe port (prog-if 00 [Normal decode])\n"
        "\tCapabilities: [220 v1] Access Control Services\n"
        f"\t\tACSCap:\t{flags('+')}\n\t\tACSCtl:\t{flags('+' if acs else '-')}\n\tKernel driver in use: pcieport\n\n"
    )


def _gdscheck(node: SimNode) -> str:
    supported = () if node.has("gds-unsupported") else ("NVMe",)
    types = ("NVMe P2PDMA", "NVMe", "NVMeOF", "SCSI", "DDN EXAScaler", "IBM Spectrum Scale", "NFS", "WekaFS")
    sections = {
        "DRIVER CONFIGURATION": [
            f"{name:<19}: {'Supported' if name in supported else 'Unsupported'}" for name in types
        ],
        "CUFILE CONFIGURATION": ["properties.use_compat_mode : true"],
        "GPU INFO": [f"GPU index {gpu.index} {node.model.gpu_name} supports GDS" for gpu in node.gpus],
        "PLATFORM INFO": ["IOMMU: Pass-through or enabled", "Platform verification succeeded"],
    }
    lines = ["GDS release version: 1.13.1.3"]
    for title, body in sections.items():
        rule = "=" * (len(title) + 1)
        lines += [rule, f"{title}:", rule, *body]
    return "".join(f" {line}\n" for line in lines)
