"""What a repair does to a simulated node. Stand-ins run this as `python -m rackvet_sim.effects FOLDER NODE EFFECT`."""

import shutil
import sys
from pathlib import Path

from rackvet_sim.cluster import Cluster

_RESET = ("remap-pending", "gpu-needs-reset")
_FABRIC = ("fabric-manager-down", "fabric-not-joined")
_BOOT = (
    *(*_RESET, *_FABRIC, "xid-79", "xid-119", "xid-application", "sxid-fatal", "smi-hang", "driver-mismatch"),
    *("gpu-leftover", "service-down", "mount-stale", "mount-missing", "oom-kill", "hung-task", "rebooted"),
    *("gpu-init-failed", "adapter-crashed", "xid-149-peer", "imex-down"),
)
MENDS = {
    "reset-gpu": _RESET,
    "restart-nvidia-fabricmanager": _FABRIC,
    "restart-slurmd": ("service-down",),
    "install-fabric-manager": ("fabric-manager-old",),
    "upgrade-driver": ("driver-drift", "fabric-manager-old"),
    "persistence": ("persistence-off",),
    "peermem": ("peermem-missing",),
    "clock": ("clock-unsynced",),
    "mount-/home": ("mount-stale",),
    "mount-/scratch": ("mount-missing",),
    "reboot": _BOOT,
    "power-cycle": (*_BOOT, "gpu-missing", "node-down"),
}
BREAKS = {
    "stop-nvidia-fabricmanager": "fabric-manager-down",
    "stop-slurmd": "service-down",
    "upgrade-driver": "driver-mismatch",  # until the reboot
    "downgrade-driver": "driver-drift",
}


def take_effect(cluster: Cluster, name: str, effect: str) -> None:
    """The node's `effects` file lists what was done to it."""
    folder = cluster.node(name).folder
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "effects").open("a") as effects:
        print(effect, file=effects)
    for fault in MENDS.get(effect, ()):
        cluster.mend(name, fault)
    if effect in BREAKS:
        cluster.plant(name, BREAKS[effect])
    if effect in ("reboot", "power-cycle"):
        shutil.rmtree(folder / "stopped", ignore_errors=True)
        cluster.plant(name, "rebooted")


if __name__ == "__main__":
    take_effect(Cluster(Path(sys.argv[1])), *sys.argv[2:])
