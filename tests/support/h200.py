"""A virtual machine with one H200. What its GPU and kernel say was recorded; the rest of its host is simulated."""

import shutil
from pathlib import Path

from rackvet_sim.cluster import Cluster
from rackvet_sim.node import SimNode
from tests.support.required import SYSTEM_PATH

RECORDED = Path(__file__).parents[1] / "data" / "h200"
IDLE, BUSY = ((RECORDED / f"nvidia-smi-q-x{state}.xml").read_text() for state in ("", "-busy"))
DRIVER = "580.178.04"
ABSENT_TOOLS = ("timedatectl", "chronyc", "dcgmi", "nv-fabricmanager", "ipmitool", "sminfo", "saquery", "gdscheck")
ABSENT_PATHS = (
    *("etc/dgx-release", "dev", "proc/mdstat", "sys/bus/pci", "sys/class/infiniband", "sys/class/nvme"),
    *("sys/module/nvidia_peermem", "usr/lib/x86_64-linux-gnu"),
)
# The recorded report's values, in the order of the columns that triage asks for.
SAMPLE = "0, 00000000:00:06.0, NVIDIA H200, 0x0000000000000001, 0, 0, 0, 143771, 345, 78.82, 700.00, 33, 16, 5\n"


def h200_node(folder, report=IDLE):
    base = Cluster.create(folder, 1).render("dgx01")
    for path in (base.sysroot / name for name in ABSENT_PATHS):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    for name in ("written.json", *(f"bin/{tool}" for tool in ABSENT_TOOLS)):
        (base.folder / name).unlink(missing_ok=True)

    node = SimNode(base.folder, 1, "dgx-h100", {}, base.created)
    for tool in ABSENT_TOOLS:
        if shutil.which(tool, path=SYSTEM_PATH):  # this machine's own must not answer
            node.tool(tool, f"echo '{tool}: not found' >&2; exit 127")
    (base.bin / "systemctl").rename(base.bin / "systemctl-of-a-dgx")
    node.answer("systemctl", "show * nvidia-fabricmanager.service", "LoadState=not-found\nActiveState=inactive\n")
    node.respond("systemctl", "*", 'exec systemctl-of-a-dgx "$@"')
    _install_gpu(node, report)
    node.file("/sys/class/dmi/id/product_name", "Standard PC (Q35 + ICH9, 2009)\n")
    node.file("/proc/uptime", "4000.00 60000.00\n")
    node.answer("dmesg", "*", (RECORDED / "dmesg-xid43.log").read_text())
    node.write()
    return node


def _install_gpu(node, report):
    device = "/sys/devices/pci0000:00/0000:00:06.0"
    for name, value in (("class", "0x030200"), ("vendor", "0x10de"), ("device", "0x2335")):
        node.file(f"{device}/{name}", f"{value}\n")
    node.link("/sys/bus/pci/devices/0000:00:06.0", device)
    node.file("/dev/nvidia0", "")
    banner = f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {DRIVER}  Release Build\n"
    node.file("/proc/driver/nvidia/version", banner)
    for library in (f"/usr/lib/x86_64-linux-gnu/{name}.so" for name in ("libcuda", "libnvidia-ml")):
        node.file(f"{library}.{DRIVER}", "")
        node.link(f"{library}.1", f"{library}.{DRIVER}")
    node.answer("modinfo", "*-F version nvidia", f"{DRIVER}\n")
    node.answer("nvidia-smi", "-q -x", report)
    node.answer("nvidia-smi", "-L", "GPU 0: NVIDIA H200 (UUID: GPU-00000000-1111-2222-3333-444444444444)\n")
    node.answer("nvidia-smi", "topo -m", (RECORDED / "topo.txt").read_text())
    node.answer("nvidia-smi", "nvlink *")
    node.answer("nvidia-smi", "--query-gpu=*", SAMPLE)
    node.answer("nvidia-smi", "--query-compute-apps=*", "" if report is IDLE else "3157, /opt/env/bin/python3\n")
