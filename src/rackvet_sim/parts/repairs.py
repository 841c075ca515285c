"""The tools that the repair playbooks call. They change the simulated node, and nothing else."""

import shlex
import sys

from rackvet_sim.node import DRIVER, OLDER_DRIVER, Fault, SimNode

LAST = True  # a driver that hangs or is mismatched answers first

FAULTS = [
    Fault("persistence-off", "persistence mode is off on a GPU", "gpu.settings", "warn"),
    Fault("peermem-missing", "the proprietary driver runs without nvidia_peermem", "gpudirect.rdma"),
    Fault("fabric-manager-old", "Fabric Manager missed a driver upgrade (not on gb200)", "nvlink.fabric_manager"),
]

GPU_HOLDERS = ("nvidia-dcgm", "nvidia-persistenced")
UNITS = (*GPU_HOLDERS, "nvidia-fabricmanager", "slurmd", "munge", "chrony")
SHADOWED = ("reboot", "shutdown", "poweroff", "halt", "service", "apt", "dpkg", "rmmod", "insmod")


def install(node: SimNode) -> None:
    effect = shlex.join([sys.executable, "-m", "rackvet_sim.effects", str(node.folder.parents[1]), node.name])
    _services(node, effect)
    _packages(node, effect)

    holders = " && ".join(f'[ -e "$ROOT/../stopped/{unit}" ]' for unit in GPU_HOLDERS)
    in_use = 'echo "The GPU is in use by another client."; exit 255'
    node.respond("nvidia-smi", "-r -i *", f"if {holders}; then {effect} reset-gpu; else {in_use}; fi")
    node.respond("nvidia-smi", "-pm 1", f"{effect} persistence")
    report = 'mkdir -p "$ROOT${2%/*}"; echo "a simulated bug report" | gzip >"$ROOT$2.gz"'
    node.respond("nvidia-bug-report.sh", "--output-file *", f"{report}; {effect} bug-report")
    node.respond("modprobe", "nvidia_peermem", f"{effect} peermem")
    node.respond("chronyc", "burst *", f"{effect} clock")
    for harmless in ("online", "waitsync *", "makestep"):
        node.answer("chronyc", harmless, "200 OK\n")
    node.respond("findmnt", "--fstab --mountpoint *", "case $3 in /home | /scratch | /raid) ;; *) exit 1 ;; esac")
    node.answer("umount", "--force --lazy -- *")
    node.respond("mount", "--target *", f'{effect} "mount-$2"')
    node.file("/proc/modules", f"nvidia_uvm 4956160 {2 * node.has('gpu-leftover')} - Live 0x0000000000000000\n")
    for tool in SHADOWED:
        node.answer(tool, "*", stderr=f"{tool}: not on a simulated node\n", status=1)


def _services(node: SimNode, effect: str) -> None:
    """A unit that was stopped has a file in the node's `stopped` folder."""
    known = (
        f'unit=${{3%.service}}; case $unit in {" | ".join(UNITS)}) ;; *) echo "$3: no such unit" >&2; exit 4 ;; esac'
    )
    mark = '"$ROOT/../stopped/$unit"'
    node.respond("systemctl", "is-active -- *", f"{known}; [ ! -e {mark} ] || exit 3")
    if_checked = "case $unit in nvidia-fabricmanager | slurmd) {} ;; esac".format
    stop, start = (if_checked(f'{effect} "{verb}-$unit"') for verb in ("stop", "restart"))
    node.respond("systemctl", "stop -- *", f'{known}; mkdir -p "$ROOT/../stopped"; : >{mark}; {stop}')
    node.respond("systemctl", "start -- *", f"{known}; rm -f {mark}; {start}")
    node.respond("systemctl", "restart -- *", f'{known}; rm -f {mark}; {effect} "restart-$unit"')
    node.respond("systemctl", "reset-failed -- *", known)
    for verb in ("is-active", "stop", "start", "restart"):  # as people type them
        node.respond("systemctl", f"{verb} *", 'exec "$0" "$1" -- "$2"')
    node.respond("systemctl", "reboot", f"{effect} reboot")


def _packages(node: SimNode, effect: str) -> None:
    package = f"nvidia-fabricmanager-{node.driver.partition('.')[0]}"
    version = OLDER_DRIVER if node.has("fabric-manager-old") else node.driver
    node.answer("dpkg-query", "*nvidia-fabricmanager*", f"installed {package} {version}-1\n")
    branch = package.rpartition("-")[2]
    others = (f"nvidia-driver-{branch}-open", f"libnvidia-nscq-{branch}", f"nvidia-imex-{branch}")
    listed = [*(f"{name} {node.driver}" for name in others), f"{package} {version}", "nvidia-container-toolkit 1.17.4"]
    node.answer("dpkg-query", "--show --showformat=*", "".join(f"installed {line}-1\n" for line in listed))
    offers = "; ".join(
        f'echo "$name | {offered}-1 | file:/srv/packages  Packages"' for offered in (DRIVER, OLDER_DRIVER)
    )
    node.respond("apt-cache", "madison *", f"shift; for name; do {offers}; done")
    node.answer("apt-get", "update")
    node.answer("apt-get", "install * --simulate")
    for offered, change in ((DRIVER, "upgrade"), (OLDER_DRIVER, "downgrade")):
        together = " ".join(f"{name}={offered}-1" for name in (*others, package))
        node.respond("apt-get", f"install * {together}", ":" if offered == node.driver else f"{effect} {change}-driver")
    node.respond("apt-get", f"install * {package}={node.driver}-1", f"{effect} install-fabric-manager")
