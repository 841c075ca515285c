"""The RDMA adapters in sysfs, and the subnet managers of a compute and a storage subnet."""

from dataclasses import replace

from rackvet_sim.hardware import Hca
from rackvet_sim.node import FAULTY_GPU, Fault, SimNode
from rackvet_sim.parts.sources import pci

FAULTS = [
    Fault("ib-down", "one compute port has lost its link", "ib.ports"),
    Fault("ib-slow", "one compute port has trained at half its rate", "ib.ports"),
    Fault("ib-errors", "one compute port takes a stream of symbol errors", "ib.counters", runs_to_show=2),
    Fault("sm-dead", "the compute fabric's subnet manager has died", "ib.subnet_manager", cluster_wide=True),
]

RATES = {100: "100 Gb/sec (2X HDR)", 200: "200 Gb/sec (4X HDR)", 400: "400 Gb/sec (4X NDR)", 800: "800 Gb/sec (4X XDR)"}
MASTERS = {"compute": 0xA088C20300C01000, "storage": 0xA088C20300502000}
QUIET_COUNTERS = ("link_error_recovery", "local_link_integrity_errors", "excessive_buffer_overrun_errors")


def guid_of(node_number: int, place: int) -> int:
    return 0xA088C20300000000 + (node_number << 16) + place


def unit_size(node: SimNode) -> int:
    """How many nodes share their leaf switches."""
    return 18 if node.model.profile == "gb200" else 32


def is_down(node: SimNode, hca: Hca) -> bool:
    return hca.gpu == FAULTY_GPU and (node.has("ib-down") or (node.has("leaf-dead") and node.number <= unit_size(node)))


def symbol_errors(node: SimNode, gpu: int | None) -> int:
    """A healthy port keeps a few old errors. A faulty one has a burst at once, and more with every second."""
    is_struck = gpu == FAULTY_GPU and node.has("ib-errors")
    return 2 + (500 + int(2000 * (node.now - node.faults["ib-errors"])) if is_struck else 0)


def install(node: SimNode) -> None:
    paths = {device.chain[-1]: device.path for device in pci.devices(node)}
    for place, hca in enumerate(node.hcas):
        if pci.is_stuck_dpu(node, hca):
            continue
        folder = f"{paths[hca.address]}/infiniband/{hca.name}"
        node.link(f"/sys/class/infiniband/{hca.name}", folder)
        node.link(f"{folder}/device", paths[hca.address])
        compute = hca.role == "compute"
        node.file(f"{folder}/fw_ver", "28.43.2026\n")
        node.file(f"{folder}/board_id", "MT_0000000838\n" if compute else "MT_0000000834\n")
        node.file(f"{folder}/node_guid", guid_of(node.number, place).to_bytes(8, "big").hex(":", 2) + "\n")
        for name, value in (_link(node, hca) | _counters(node, hca)).items():
            node.file(f"{folder}/ports/1/{name}", f"{value}\n")
        if hca.role in MASTERS:
            _answer_queries(node, hca)
        if compute and node.model.compute_rate == 800:
            _add_smi_twin(node, hca, paths[hca.address])


def _add_smi_twin(node: SimNode, hca: Hca, device: str) -> None:
    """An XDR adapter's second device, with a port for each of the link's four planes."""
    twin = replace(hca, name=f"smi{hca.gpu}")
    folder = f"{device}/infiniband/{twin.name}"
    node.link(f"/sys/class/infiniband/{twin.name}", folder)
    node.link(f"{folder}/device", device)
    for plane in range(1, 5):
        for name, value in (_link(node, hca) | {"rate": "200 Gb/sec (1X XDR)"}).items():
            node.file(f"{folder}/ports/{plane}/{name}", f"{value}\n")
    _answer_queries(node, twin)


def _link(node: SimNode, hca: Hca) -> dict[str, object]:
    rate = {"compute": node.model.compute_rate, "storage": 200, "ethernet": 100, "nvlink-management": 100}[hca.role]
    if hca.gpu == FAULTY_GPU and node.has("ib-slow"):
        rate //= 2
    layer = "Ethernet" if hca.role == "ethernet" else "InfiniBand"
    if is_down(node, hca):
        return {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)", "link_layer": layer}
    return {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": RATES[rate], "link_layer": layer}


def _counters(node: SimNode, hca: Hca) -> dict[str, object]:
    counts = {
        "link_downed": 1,
        "symbol_error": symbol_errors(node, hca.gpu),
        "port_rcv_errors": 0,
        "port_xmit_discards": 17,
    }
    counts |= dict.fromkeys(QUIET_COUNTERS, 0)
    return {f"counters/{name}": count for name, count in counts.items()}


def _answer_queries(node: SimNode, hca: Hca) -> None:
    arguments = f"-C {hca.name} -P 1"
    if hca.role == "compute" and node.has("sm-dead"):
        node.respond("sminfo", arguments, "echo 'sminfo: iberror: failed: query'; exit 255")
        node.respond("saquery", f"{arguments} SMIR", "echo 'Query SA failed: Connection timed out' >&2; exit 110")
        return
    master = MASTERS[hca.role]
    activity = int(node.now - node.booted)
    reply = f"sminfo: sm lid 1 sm guid {master:#x}, activity count {activity} priority 14 state 3 SMINFO_MASTER"
    node.respond("sminfo", arguments, f"echo '{reply}'")
    records = _manager_record(1, master, state=3) + _manager_record(2, master + 1, state=2)
    node.respond("saquery", f"{arguments} SMIR", f"printf %s '{records}'")


def _manager_record(lid: int, guid: int, state: int) -> str:
    fields = {"GUID": f"{guid:#018x}", "SM_Key": f"{0:#018x}", "ActCount": 9000, "Priority": 15 - lid, "SMState": state}
    lines = ["RID", f"{'LID':.<22}{lid}", "SMInfo dump:", *(f"{name:.<22}{value}" for name, value in fields.items())]
    return "SMInfoRecord dump:\n" + "".join(f"\t\t{line}\n" for line in lines)
