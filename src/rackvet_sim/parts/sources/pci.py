"""The PCI tree in sysfs."""

from collections.abc import Iterator
from typing import NamedTuple

from rackvet_sim.hardware import Hca, root_bus
from rackvet_sim.node import FAULTY_GPU, Fault, SimNode

FAULTS = [
    Fault("dpu-stuck", "a BlueField is on the bus, but its driver did not start", "dpu.ready", "warn"),
]

BRIDGE = "060400"


class PciDevice(NamedTuple):
    chain: tuple[str, ...]  # addresses from the root port down to the device
    class_code: str
    vendor: str
    device: str

    @property
    def path(self) -> str:
        return f"/sys/devices/pci{self.chain[0][:7]}/{'/'.join(self.chain)}"


def is_stuck_dpu(node: SimNode, hca: Hca) -> bool:
    """The fault strikes the second dual-port card, and makes it a BlueField on a model that has none."""
    return node.has("dpu-stuck") and int(hca.name.removeprefix("mlx5_")) in node.model.other_hcas[2:]


def devices(node: SimNode) -> Iterator[PciDevice]:
    for gpu, hca in zip(node.gpus, node.hcas, strict=False):
        bus = root_bus(gpu.index)
        switch = (f"0000:{bus:02x}:01.0", f"0000:{bus + 1:02x}:00.0")
        to_hca, to_gpu = ((*switch, f"0000:{bus + 2:02x}:{slot:02x}.0") for slot in (0, 2))
        yield PciDevice(switch[:1], BRIDGE, "8086", "352a")
        for chain in (switch, to_hca, to_gpu):
            yield PciDevice(chain, BRIDGE, "15b3", "1979")
        yield PciDevice((*to_hca, hca.address), "020700", "15b3", "1021")
        if not (node.has("gpu-missing") and gpu.index == FAULTY_GPU):
            yield PciDevice((*to_gpu, gpu.address), "030200", "10de", node.model.gpu_pci_id)
    for hca in node.hcas[len(node.gpus) :]:
        port = f"0000:{int(hca.address[5:7], 16) - 1:02x}:01.0"
        is_dpu = is_stuck_dpu(node, hca) or (node.model.dpus and hca.role != "nvlink-management")
        yield PciDevice((port,), BRIDGE, "8086", "352a")
        class_code = "020000" if hca.role == "ethernet" else "020700"
        yield PciDevice((port, hca.address), class_code, "15b3", "a2dc" if is_dpu else "1021")
    for number in range(node.model.nvswitches_on_pci):
        port = f"0000:06:{number + 1:02x}.0"
        yield PciDevice((port,), BRIDGE, "8086", "352a")
        yield PciDevice((port, f"0000:{7 + number:02x}:00.0"), "068000", "10de", "22a3")


def install(node: SimNode) -> None:
    for device in devices(node):
        node.file(f"{device.path}/class", f"0x{device.class_code}\n")
        node.file(f"{device.path}/vendor", f"0x{device.vendor}\n")
        node.file(f"{device.path}/device", f"0x{device.device}\n")
        node.link(f"/sys/bus/pci/devices/{device.chain[-1]}", device.path)
