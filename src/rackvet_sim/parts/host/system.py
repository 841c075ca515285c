"""CPUs, memory, the clock and the site's services."""

from rackvet_sim.node import Fault, SimNode

FAULTS = [
    Fault("cpu-offline", "four CPUs are offline", "host.cpu", "warn"),
    Fault("dimm-missing", "the firmware has disabled one DIMM", "host.memory", "warn"),
    Fault("clock-unsynced", "chrony cannot reach its time server", "host.clock", "warn"),
    Fault("service-down", "slurmd has failed", "host.services"),
]

DECLARED = {"services": ["munge", "slurmd"]}


def install(node: SimNode) -> None:
    _cpus_and_memory(node)
    _clock(node)
    _services(node)


def _cpus_and_memory(node: SimNode) -> None:
    grace = node.model.architecture == "aarch64"
    cpus, kib_a_socket = (144, 501_000_000) if grace else (224, 1_056_700_000)
    online = cpus - 4 * node.has("cpu-offline")
    node.file("/sys/devices/system/cpu/present", f"0-{cpus - 1}\n")
    node.file("/sys/devices/system/cpu/online", f"0-{online - 1}\n")
    node.file("/sys/devices/system/cpu/smt/control", "notsupported\n" if grace else "on\n")

    # Equal machines differ by a few pages, and Grace shows each GPU's memory as a NUMA node with no CPUs.
    sizes = [kib_a_socket - 64 * (node.number % 7), kib_a_socket - node.has("dimm-missing") * 64 * 2**20]
    sizes += [node.model.gpu_memory_mib * 1024] * (len(node.gpus) - node.has("gpu-missing")) * grace
    for number, kib in enumerate(sizes):
        first = number * cpus // 2
        numa_node = f"/sys/devices/system/node/node{number}"
        node.file(f"{numa_node}/meminfo", f"Node {number} MemTotal:       {kib} kB\n")
        node.file(f"{numa_node}/cpulist", f"{first}-{first + cpus // 2 - 1}\n" if first < cpus else "\n")
        if first < cpus:
            node.file(f"/sys/devices/system/cpu/cpu{first}/topology/physical_package_id", f"{number}\n")
    total = sum(sizes)
    node.file("/proc/meminfo", f"MemTotal:       {total} kB\nMemAvailable:   {total - 30 * 2**20} kB\n")


def _clock(node: SimNode) -> None:
    lost = node.has("clock-unsynced")
    tracking = {
        "Reference ID": "00000000 ()" if lost else "C0000201 (192.0.2.1)",
        "Stratum": 0 if lost else 3,
        "System time": f"{0 if lost else node.number % 9 * 1.7e-5:.9f} seconds fast of NTP time",
        "Update interval": "64.3 seconds",
        "Leap status": "Not synchronised" if lost else "Normal",
    }
    node.answer("chronyc", "*tracking", "".join(f"{label:<16}: {value}\n" for label, value in tracking.items()))
    node.answer("timedatectl", "status", f"System clock synchronized: {'no' if lost else 'yes'}\n")


def _services(node: SimNode) -> None:
    slurmd = "loaded failed failed" if node.has("service-down") else "loaded active running"
    script = f"""shift 3
for unit; do
  case ${{unit%.service}} in
    slurmd) state='{slurmd}' ;;
    munge | ssh | sshd | chrony | docker) state='loaded active running' ;;
    *) state='not-found inactive dead' ;;
  esac
  printf "${{gap}}LoadState=%s\\nActiveState=%s\\nSubState=%s\\n" $state
  gap='\\n'
done"""
    node.respond("systemctl", "show --property=LoadState,ActiveState,SubState -- *", script)
