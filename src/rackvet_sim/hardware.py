"""The simulated models, and the devices in one node. Deliberately independent of rackvet's profiles."""

import uuid
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Model:
    profile: str
    product: str
    gpu_name: str
    gpu_pci_id: str
    gpu_memory_mib: int
    gpu_watts: int
    generation: Literal["ampere", "hopper", "blackwell"]
    compute_hcas: tuple[int, ...]  # the N of mlx5_N, one for each GPU
    other_hcas: tuple[int, ...]
    compute_rate: int = 400
    nvlink_management_hcas: tuple[int, ...] = ()
    nvswitches_on_pci: int = 0
    dpus: int = 0
    psus: int = 6
    nvme_drives: int = 10
    fabric_manager: bool = True
    architecture: str = "x86_64"


_HOPPER = ((0, 3, 4, 5, 6, 9, 10, 11), (1, 2, 7, 8))
_BLACKWELL = ((4, 7, 8, 9, 10, 13, 14, 15), (5, 6, 11, 12))
# fmt: off
MODELS = {model.profile: model for model in (
    Model("dgx-a100", "DGXA100 920-23687-2530-000", "NVIDIA A100-SXM4-80GB", "20b2", 81920, 400, "ampere",
          (0, 1, 2, 3, 6, 7, 8, 9), (4, 5, 10, 11), compute_rate=200, nvswitches_on_pci=6),
    Model("dgx-h100", "DGXH100", "NVIDIA H100 80GB HBM3", "2330", 81559, 700, "hopper", *_HOPPER, nvswitches_on_pci=4),
    Model("dgx-h200", "DGXH200", "NVIDIA H200", "2335", 143771, 700, "hopper", *_HOPPER, nvswitches_on_pci=4),
    Model("dgx-b200", "DGXB200", "NVIDIA B200", "2901", 183359, 1000, "blackwell", *_BLACKWELL,
          nvlink_management_hcas=(0, 1, 2, 3), dpus=2),
    Model("dgx-b300", "DGXB300", "NVIDIA B300 SXM6 AC", "3182", 275040, 1100, "blackwell", *_BLACKWELL,
          compute_rate=800, nvlink_management_hcas=(0, 1, 2, 3), dpus=2, psus=12),
    Model("gb200", "DGX GB200 Compute Tray", "NVIDIA GB200", "2941", 189471, 1200, "blackwell", (0, 1, 3, 4),
          (2, 5, 6, 7), dpus=2, psus=0, nvme_drives=5, fabric_manager=False, architecture="aarch64"),
    Model("generic", "GPU Server 8U", "NVIDIA H100 80GB HBM3", "2330", 81559, 700, "hopper", *_HOPPER,
          nvswitches_on_pci=4),
)}
# fmt: on


@dataclass(frozen=True)
class Gpu:
    index: int
    address: str  # as sysfs writes it: 0000:1b:00.0
    uuid: str
    serial: str


@dataclass(frozen=True)
class Hca:
    name: str
    address: str
    role: Literal["compute", "storage", "ethernet", "nvlink-management"]
    gpu: int | None = None  # the GPU on the same PCIe switch


def root_bus(gpu: int) -> int:
    """Each GPU has a root complex with one PCIe switch: its HCA is on this bus + 3, and the GPU on + 4."""
    return 0x10 + 0x18 * gpu


def gpus_of(model: Model, node_number: int) -> list[Gpu]:
    return [
        Gpu(
            index,
            f"0000:{root_bus(index) + 4:02x}:00.0",
            f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'gpu.{node_number}.{index}')}",
            f"16500{node_number:05d}{index:03d}",
        )
        for index in range(len(model.compute_hcas))
    ]


def hcas_of(model: Model) -> list[Hca]:
    compute = [
        Hca(f"mlx5_{n}", f"0000:{root_bus(gpu) + 3:02x}:00.0", "compute", gpu)
        for gpu, n in enumerate(model.compute_hcas)
    ]
    dual_port = [
        Hca(f"mlx5_{n}", f"0000:{0xD1 + 4 * (place // 2):02x}:00.{place % 2}", "ethernet" if place % 2 else "storage")
        for place, n in enumerate(model.other_hcas)
    ]
    management = [
        Hca(f"mlx5_{n}", f"0000:05:00.{function}", "nvlink-management")
        for function, n in enumerate(model.nvlink_management_hcas)
    ]
    return compute + dual_port + management


def racks_of(trays: int) -> list[range]:
    """The node numbers in each NVL72 rack: as few racks as hold them, filled evenly."""
    count = -(-trays // 18)
    return [range(rack * trays // count + 1, (rack + 1) * trays // count + 1) for rack in range(count)]
