"""NVMe drives, the RAID arrays on them, and the local and shared file systems."""

import json

from rackvet_sim.node import Fault, SimNode

FAULTS = [
    Fault("mount-dead", "the Lustre file system at /scratch hangs", "host.mounts"),
    Fault("mount-stale", "the NFS mount at /home is stale", "host.mounts"),
    Fault("mount-missing", "/scratch is not mounted", "host.mounts"),
    Fault("disk-full", "the root file system is full", "host.disk"),
    Fault("root-read-only", "the root file system has been remounted read-only", "host.disk"),
    Fault("nvme-failing", "one NVMe drive has run out of spare blocks", "host.nvme"),
    Fault("nvme-missing", "NVMe data drives have gone", "host.nvme"),
    Fault("raid-degraded", "the boot mirror has lost a member", "host.raid", "warn"),
]

DECLARED = {"mounts": ["/home", "/scratch", "/raid"]}

FAULTY_DRIVE = 3


def install(node: SimNode) -> None:
    _drives(node)
    _arrays(node)
    _file_systems(node)


def _drives(node: SimNode) -> None:
    # Down to fewer than the smallest configuration of any model.
    for number in range(4 if node.has("nvme-missing") else node.model.nvme_drives):
        name, serial = f"nvme{number}", f"S7SIM{node.number:05d}{number:02d}"
        for file, text in (("transport", "pcie"), ("state", "live"), ("serial", f"{serial:<20}")):
            node.file(f"/sys/class/nvme/{name}/{file}", f"{text}\n")
        failing = node.has("nvme-failing") and number == FAULTY_DRIVE
        document = {
            "json_format_version": [1, 0],
            "smartctl": {
                "version": [7, 2],
                "argv": ["smartctl", "-a", "-j", f"/dev/{name}"],
                "exit_status": 8 * failing,
            },
            "device": {"name": f"/dev/{name}", "type": "nvme", "protocol": "NVMe"},
            "model_name": "Simulated NVMe 3.84TB",
            "serial_number": serial,
            "smart_status": {"passed": not failing},
            "nvme_smart_health_information_log": {
                "critical_warning": int(failing),
                "temperature": 31 + number,
                "available_spare": 4 if failing else 100,
                "available_spare_threshold": 10,
                "percentage_used": 2 + number % 3,
                "power_on_hours": 7300,
                "unsafe_shutdowns": 6,
                "media_errors": 0,
                "num_err_log_entries": 412,
            },
        }
        node.answer("smartctl", f"-a -j /dev/{name}", json.dumps(document, indent=2) + "\n", status=8 * failing)


def _arrays(node: SimNode) -> None:
    flag, counts = ("(F)", "[2/1] [U_]") if node.has("raid-degraded") else ("", "[2/2] [UU]")
    data = " ".join(f"nvme{number}n1[{number - 2}]" for number in range(2, node.model.nvme_drives))
    lines = [
        "Personalities : [raid0] [raid1]",
        f"md0 : active raid1 nvme1n1p2[1]{flag} nvme0n1p2[0]",
        f"      1874715648 blocks super 1.2 {counts}\n",
        f"md1 : active raid0 {data}",
        "      30004846592 blocks super 1.2 512k chunks\n",
        "unused devices: <none>\n",
    ]
    node.file("/proc/mdstat", "\n".join(lines))


def _file_systems(node: SimNode) -> None:
    table = {
        "/": f"/dev/md0 / ext4 {'ro' if node.has('root-read-only') else 'rw'},relatime,errors=remount-ro",
        "/snap/core/1": "/dev/loop0 /snap/core/1 squashfs ro,nodev,relatime",
        "/raid": "/dev/md1 /raid ext4 rw,relatime",
        "/home": "192.0.2.10:/export/home /home nfs4 rw,relatime,vers=4.2,hard",
        "/scratch": "192.0.2.20@o2ib:/scratch /scratch lustre rw,flock",
    }
    if node.has("mount-missing"):
        del table["/scratch"]
    node.file("/proc/mounts", "".join(f"{line} 0 0\n" for line in table.values()))

    def asking(path: str) -> str:
        return f"-f -c blocks * {node.sysroot}{path}"

    if node.has("mount-dead"):
        node.hang("stat", asking("/scratch"))
    if node.has("mount-stale"):
        complaint = "stat: cannot read file system information for '/home': Stale file handle\n"
        node.answer("stat", asking("/home"), stderr=complaint, status=1)
    if node.has("disk-full"):
        node.answer("stat", asking("/"), "blocks 460000000 23400000 120000 inodes 117000000 114000000\n")
    node.answer("stat", asking("/*"), "blocks 460000000 391000000 368000000 inodes 117000000 115000000\n")
    node.respond("stat", "*", 'command -p stat "$@"')
