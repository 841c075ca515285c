"""The tools that see the whole fabric, the optics, and Slurm's idea of the topology."""

import json
import shlex
import sys

from rackvet_sim.hardware import Hca, racks_of
from rackvet_sim.node import FAULTY_GPU, Fault, SimNode
from rackvet_sim.parts.infiniband.ports import is_down, unit_size

FAULTS = [
    Fault("cables-swapped", "two compute cables have traded leaves", "fabric.cabling", "warn"),
    Fault("uplink-lost", "a leaf switch has lost one uplink", "fabric.cabling", "warn", cluster_wide=True),
    Fault("leaf-dead", "a leaf switch of the first unit has lost power", "fabric.cabling", cluster_wide=True),
    Fault("leaf-mute", "a leaf switch answers no query", "fabric.cabling", "unknown", cluster_wide=True),
    Fault("uplink-narrow", "an uplink has trained on two lanes", "fabric.links", "warn", cluster_wide=True),
    Fault("uplink-errors", "an uplink damages packets", "fabric.errors", "warn", cluster_wide=True, runs_to_show=2),
    Fault("optic-dim", "one lane of an optic receives too little light", "ib.optics"),
    Fault("optic-hot", "an optic is near its temperature limit", "ib.optics", "warn"),
    Fault("optic-noisy", "a link has errors that correction cannot mend", "ib.optics", "warn"),
    Fault("topology-stale", "Slurm has the last node in another place", "slurm.topology", "warn", cluster_wide=True),
]


def install(node: SimNode) -> None:
    cluster = node.folder.parent.parent
    for hca in node.hcas:
        node.answer("mlxlink", f"-d {hca.name} -m -c --json", _mlxlink(node, hca))
        for tool in ("ibnetdiscover", "ibqueryerrors") if hca.role in ("compute", "storage") else ():
            sweep = shlex.join([sys.executable, "-m", "rackvet_sim.fabric", str(cluster), tool, hca.role])
            for device in (hca.name, f"smi{hca.gpu}") if hca.role == "compute" else (hca.name,):
                node.respond(tool, f"*-C {device} -P 1", f"exec {sweep}")
    node.file(
        "/etc/slurm/topology.conf", _topology(node, list(json.loads((cluster / "cluster.json").read_bytes())["faults"]))
    )


def _topology(node: SimNode, names: list[str]) -> str:
    size = unit_size(node)
    groups = [names[first : first + size] for first in range(0, len(names), size)]
    if node.model.profile == "gb200":
        groups = [[names[number - 1] for number in rack] for rack in racks_of(len(names))]
        size = min(map(len, groups))
    if node.has("topology-stale"):
        last = groups[-1].pop()
        groups[0] += [last] * (len(groups) > 1)
    kind, prefix = ("Block", "rack") if node.model.profile == "gb200" else ("Switch", "su")
    lines = [f"{kind}Name={prefix}{n} Nodes={','.join(group)}" for n, group in enumerate(groups, 1) if group]
    lines.append(f"BlockSizes={size}" if kind == "Block" else f"SwitchName=top Switches=su[1-{len(groups)}]")
    return "\n".join([*lines, ""])


def _mlxlink(node: SimNode, hca: Hca) -> str:
    def struck(fault: str) -> bool:
        return hca.gpu == FAULTY_GPU and node.has(fault)

    module = {
        "Cable Type": "Optical Module (separated)",
        "Vendor Serial Number": f"MT24{node.number:04d}FT{hca.name[5:]:0>3}",
        "Temperature [C]": f"{77 if struck('optic-hot') else 54} [-10..80]",
        "Voltage [mV]": "3261.0 [2970..3630]",
        "Rx Power Current [dBm]": f"1.912,{-11.204 if struck('optic-dim') else 2.140},1.771,2.035 [-9.914..6.999]",
        "Tx Power Current [dBm]": "1.820,1.644,1.903,1.755 [-6.904..6.999]",
        "Module FW Fault": "0",
    }
    counters = {
        "Time Since Last Clear [Min]": "12960.4",
        "Symbol Errors": "0",
        "Symbol BER": "15E-255",
        "Effective Physical Errors": "9331000" if struck("optic-noisy") else "0",
        "Effective Physical BER": "3E-11" if struck("optic-noisy") else "15E-255",
        "Raw Physical BER": "2E-8",
    }
    state = {"State": "Polling" if is_down(node, hca) else "Active", "Width": "4x"}
    output = {"Module Info": module, "Operational Info": state, "Physical Counters and BER Info": counters}
    return json.dumps({"result": {"output": output}, "status": {"code": 0, "message": "success"}}, indent=4) + "\n"
