"""The GPUs as nvidia-smi reports them, and the driver's files."""

import time
from typing import Any

from rackvet_sim.hardware import Gpu
from rackvet_sim.node import FAULTY_GPU, JOB_PID, Fault, SimNode

UPGRADED_DRIVER = "570.133.20"
NA = "N/A"
Tree = dict[str, Any]  # by tag: a text, a tree, or a list of them for a repeated element

FAULTS = [
    Fault("gpu-missing", "one GPU has gone from the PCI bus", "gpu.count"),
    Fault("login-confined", "a job's device cgroup leaves the login two GPUs", "gpu.count", "unknown"),
    Fault("smi-hang", "the GPU driver is wedged, so nvidia-smi never returns", "gpu.driver"),
    Fault("driver-mismatch", "the driver was upgraded, and the node not rebooted", "gpu.driver"),
    Fault("remap-pending", "a GPU needs a reset to replace a bad memory row", "gpu.memory"),
    Fault("remap-failed", "a GPU has run out of spare memory rows", "gpu.memory"),
    Fault("gpu-needs-reset", "the driver asks for a GPU to be reset", "gpu.recovery"),
    Fault("gpu-hot", "a GPU is so hot that it slows itself down", "gpu.temperature"),
    Fault("power-capped", "a GPU was left with a low power limit", "gpu.power", "warn"),
    Fault("power-brake", "the chassis holds a GPU's power brake on", "gpu.throttle"),
    Fault("pcie-narrow", "a GPU's PCIe link trained at x8 (not on gb200)", "gpu.pcie", "warn"),
    Fault("ecc-off", "ECC is switched off on a GPU", "gpu.settings", "warn"),
    Fault("mig-left-on", "a GPU is in MIG mode with no instance", "gpu.mig", "warn"),
    Fault("gpu-leftover", "a process from an ended job still holds a GPU", "gpu.idle"),
    Fault("pcie-replays", "a GPU's PCIe link keeps resending packets", "gpu.pcie_replays", "warn", runs_to_show=2),
    Fault("ecc-storm", "a GPU's memory corrects errors all the time", "gpu.ecc_rate", "warn", runs_to_show=2),
    Fault("rows-climbing", "a GPU keeps remapping memory rows", "trend.errors", "warn", runs_to_show=3),
    Fault("gpu-swapped", "a GPU was exchanged for another", "hardware.changes", "warn", runs_to_show=2),
]


def _same(value: str, tags: str, prefix: str = "") -> Tree:
    return {prefix + tag: value for tag in tags.split()}


def _growing(node: SimNode, fault: str) -> int:
    """A counter that climbs fast enough to show between two runs that follow at once."""
    return int((1 + node.now - node.faults[fault]) * 50_000)


def _changes(node: SimNode, fault: str) -> Tree:
    """What a fault does to the faulty GPU's report, by path."""
    reason = "clocks_event_reasons/clocks_event_reason_"
    slowed = {f"{reason}hw_slowdown": "Active", f"{reason}gpu_idle": "Not Active", "clocks/sm_clock": "345 MHz"}
    match fault:
        case "remap-pending":
            return {"remapped_rows/remapped_row_unc": 1, "remapped_rows/remapped_row_pending": "Yes"}
        case "remap-failed":
            return {"remapped_rows/remapped_row_unc": 9, "remapped_rows/remapped_row_failure": "Yes"}
        case "rows-climbing":
            return {"remapped_rows/remapped_row_corr": int(5 * (node.now - node.faults[fault]))}
        case "gpu-needs-reset":
            return {"gpu_recovery_action": "Reset"}
        case "gpu-hot":
            margin = NA if node.model.generation == "ampere" else "-3 C"
            heat = {"temperature/gpu_temp": "90 C", "temperature/gpu_temp_tlimit": margin}
            return heat | slowed | {f"{reason}hw_thermal_slowdown": "Active"}
        case "power-capped":
            return _same("250.00 W", "current_power_limit requested_power_limit", "gpu_power_readings/")
        case "power-brake":
            return slowed | {f"{reason}hw_power_brake_slowdown": "Active"}
        case "pcie-narrow":
            return {"pci/pci_gpu_link_info/link_widths/current_link_width": "8x"}
        case "ecc-off":
            counts = _same(NA, "dram_correctable dram_uncorrectable", "ecc_errors/volatile/")
            return counts | _same("Disabled", "current_ecc pending_ecc", "ecc_mode/")
        case "persistence-off":
            return {"persistence_mode": "Disabled"}
        case "mig-left-on":
            return _same("Enabled", "current_mig pending_mig", "mig_mode/") | {"utilization/gpu_util": NA}
        case "gpu-leftover":
            process = {"pid": 48213, "type": "C", "process_name": "python3", "used_memory": "30712 MiB"}
            return {"processes": {"process_info": process}, "fb_memory_usage/used": "30720 MiB"}
        case "pcie-replays":
            return {"pci/replay_counter": _growing(node, fault)}
        case "ecc-storm":
            return {"ecc_errors/volatile/dram_correctable": _growing(node, fault)}
        case "gpu-swapped":
            return {"serial": f"16599{node.number:08d}", "uuid": node.gpus[FAULTY_GPU].uuid[:-4] + "0000"}
    return {}


def _identity(node: SimNode, gpu: Gpu) -> Tree:
    model = node.model
    return {
        "product_name": model.gpu_name,
        "product_brand": "NVIDIA",
        "product_architecture": model.generation.title(),
        "display_active": "Disabled",
        "persistence_mode": "Enabled",
        "mig_mode": _same("Disabled", "current_mig pending_mig"),
        "mig_devices": "None",
        "accounting_mode": "Disabled",
        "driver_model": _same(NA, "current_dm pending_dm"),
        "serial": gpu.serial,
        "uuid": gpu.uuid,
        "minor_number": gpu.index,
        "vbios_version": {"ampere": "92", "hopper": "96", "blackwell": "97"}[model.generation] + ".00.74.00.0D",
        "multigpu_board": "No",
        "platformInfo": _platform(node),
        "inforom_version": _same(NA, "img_version oem_object ecc_object pwr_object"),
        "gpu_operation_mode": _same(NA, "current_gom pending_gom"),
        "c2c_mode": "Enabled" if model.profile == "gb200" else "Disabled",
        "gpu_virtualization_mode": {"virtualization_mode": "None", "host_vgpu_mode": NA},
        "gpu_recovery_action": "None",
        "gsp_firmware_version": node.driver,
    }


def _pci(node: SimNode, gpu: Gpu) -> Tree:
    generation = "4" if node.model.generation == "ampere" else "5"
    return {
        "pci_device_id": f"{node.model.gpu_pci_id.upper()}10DE",
        "pci_bus_id": _bus_id(gpu),
        "pci_gpu_link_info": {
            "pcie_gen": _same(generation, "max_link_gen current_link_gen device_current_link_gen max_device_link_gen"),
            "link_widths": _same("16x", "max_link_width current_link_width"),
        },
        "pci_bridge_chip": _same(NA, "bridge_chip_type bridge_chip_fw"),
        "replay_counter": (node.number * 7 + gpu.index * 13) % 90,
        "replay_rollover_counter": 0,
        **_same("450 KB/s", "tx_util rx_util"),
    }


def _memory(node: SimNode) -> Tree:
    total = node.model.gpu_memory_mib
    counters = (
        "sram_correctable sram_uncorrectable_parity sram_uncorrectable_secded dram_correctable dram_uncorrectable"
    )
    return {
        "fb_memory_usage": {
            "total": f"{total} MiB",
            "reserved": "512 MiB",
            "used": "0 MiB",
            "free": f"{total - 512} MiB",
        },
        "bar1_memory_usage": {"total": "131072 MiB", "used": "2 MiB", "free": "131070 MiB"},
        "cc_protected_memory_usage": _same("0 MiB", "total used free"),
        "ecc_mode": _same("Enabled", "current_ecc pending_ecc"),
        "ecc_errors": {
            "volatile": _same("0", counters),
            "aggregate": _same("0", counters) | {"dram_correctable": node.number % 3, "sram_threshold_exceeded": "No"},
            "aggregate_uncorrectable_sram_sources": _same("0", "l2 sm microcontroller pcie other", "sram_"),
        },
        "retired_pages": _same(NA, "pending_blacklist pending_retirement"),
        "remapped_rows": {
            **_same("0", "corr unc", "remapped_row_"),
            **_same("No", "pending failure", "remapped_row_"),
            "row_remapper_histogram": _same("0 bank(s)", "high partial low none", "row_remapper_histogram_"),
        },
    }


def _temperature(node: SimNode, gpu: Gpu) -> Tree:
    core = 28 + (node.number + 3 * gpu.index) % 9
    if node.model.generation == "ampere":
        limits = {"max": 92, "slow": 89, "max_gpu": 85, "max_mem": 95}
        margin = NA
    else:
        limits = {"max_tlimit": -8, "slow_tlimit": -2, "max_gpu_tlimit": 0, "max_mem_tlimit": 0}
        margin = f"{87 - core} C"
    thresholds = {f"gpu_temp_{name}_threshold": f"{degrees} C" for name, degrees in limits.items()}
    return {"gpu_temp": f"{core} C", "gpu_temp_tlimit": margin, **thresholds, "memory_temp": f"{core + 6} C"}


def _power_and_clocks(node: SimNode, gpu: Gpu) -> Tree:
    limits = "current_power_limit requested_power_limit default_power_limit max_power_limit"
    draws = "average_power_draw instant_power_draw"
    reasons = "applications_clocks_setting sw_power_cap hw_slowdown hw_thermal_slowdown hw_power_brake_slowdown"
    return {
        "performance_state": "P0",
        "clocks_event_reasons": {
            "clocks_event_reason_gpu_idle": "Active",
            **_same("Not Active", f"{reasons} sync_boost sw_thermal_slowdown", "clocks_event_reason_"),
        },
        "gpu_power_readings": {
            **_same(f"{node.model.gpu_watts / 10 + gpu.index:.2f} W", draws),
            **_same(f"{node.model.gpu_watts:.2f} W", limits),
            "min_power_limit": "200.00 W",
        },
        "gpu_memory_power_readings": _same(NA, draws),
        "module_power_readings": _same(NA, f"{draws} {limits}"),
        "clocks": _same("345 MHz", "graphics_clock sm_clock") | {"mem_clock": "2619 MHz"},
        "max_clocks": _same("1980 MHz", "graphics_clock sm_clock") | {"mem_clock": "2619 MHz"},
    }


def _fabric(node: SimNode) -> Tree:
    health = _same(NA, "summary bandwidth route_recovery_in_progress route_unhealthy access_timeout_recovery")
    fabric = _same(NA, "state status cliqueId clusterUuid") | {"health": health}
    if node.model.generation == "ampere":
        return fabric
    if node.has("fabric-manager-down"):
        return fabric | {"state": "In Progress"}
    if node.model.generation == "blackwell":
        health |= _same("False", "route_recovery_in_progress route_unhealthy") | {"summary": "Healthy"}
    if node.has("fabric-unhealthy"):
        health |= {"summary": "Unhealthy", "route_unhealthy": "True"}
    rack = node.rack[0] if node.rack and not node.has("zero-uuid") else 0
    clique = 2 if node.has("clique-split") else 1 if node.rack else 0  # every rack has the same
    cluster = f"{rack:08d}-0000-0000-0000-000000000000"
    return fabric | {"state": "Completed", "status": "Success", "cliqueId": clique, "clusterUuid": cluster}


def _platform(node: SimNode) -> Tree:
    platform = _same(NA, "chassis_serial_number slot_number tray_index host_id peer_type module_id")
    if not node.rack:
        return platform
    tray = node.rack.index(node.number)
    slot = tray + (1 if tray < 8 else 10)  # the switch trays are in the middle
    place = {"chassis_serial_number": 1820000000000 + node.rack[0], "slot_number": slot, "tray_index": tray}
    return platform | place | {"host_id": 1, "peer_type": "Switch Connected"}


def _report(node: SimNode, gpu: Gpu) -> Tree:
    steps = [f"{mhz} MHz" for mhz in range(1980, 330, -15)]
    tables = [{"value": f"{mhz} MHz", "supported_graphics_clock": steps} for mhz in (2619, 1593)]
    report = {
        **_identity(node, gpu),
        "pci": _pci(node, gpu),
        "compute_mode": "Default",
        "utilization": _same("0 %", "gpu_util memory_util encoder_util decoder_util jpeg_util ofa_util"),
        **{stats: _same("0", "session_count average_fps average_latency") for stats in ("encoder_stats", "fbc_stats")},
        **_memory(node),
        "temperature": _temperature(node, gpu),
        **_power_and_clocks(node, gpu),
        "fabric": _fabric(node),
        "supported_clocks": {"supported_mem_clock": tables},
        "processes": {},
        "accounted_processes": {},
    }
    if node.job:
        report["processes"] = {"process_info": {"pid": JOB_PID, "type": "C", "process_name": "python3"}}
    for fault in node.faults if gpu.index == FAULTY_GPU else ():
        for path, value in _changes(node, fault).items():
            *parents, tag = path.split("/")
            section = report
            for parent in parents:
                section = section[parent]
            section[tag] = value
    return report


def _bus_id(gpu: Gpu) -> str:
    return f"0000{gpu.address.upper()}"


def _elements(tree: Tree, indent: str) -> str:
    lines = []
    for tag, content in tree.items():
        for item in content if isinstance(content, list) else [content]:
            inner = "\n" + _elements(item, indent + "\t") + indent if isinstance(item, dict) else item
            lines.append(f"{indent}<{tag}>{inner}</{tag}>\n")
    return "".join(lines)


def _allowed_gpus(node: SimNode) -> list[Gpu]:
    return list(node.gpus[:2] if node.has("login-confined") else node.gpus)


def visible_gpus(node: SimNode) -> list[Gpu]:
    """Those that nvidia-smi lists. It numbers them afresh from 0."""
    return [gpu for gpu in _allowed_gpus(node) if not (node.has("gpu-missing") and gpu.index == FAULTY_GPU)]


def smi_xml(node: SimNode) -> str:
    gpus = visible_gpus(node)
    header = {"timestamp": time.ctime(node.now), "driver_version": node.driver, "cuda_version": "12.8"}
    parts = ['<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n<nvidia_smi_log>\n']
    parts.append(_elements(header | {"attached_gpus": len(gpus)}, "\t"))
    for gpu in gpus:
        parts += [f'\t<gpu id="{_bus_id(gpu)}">\n', _elements(_report(node, gpu), "\t\t"), "\t</gpu>\n\n"]
    return "".join(parts) + "</nvidia_smi_log>\n"


def _install_driver(node: SimNode) -> None:
    architecture = node.model.architecture
    module = (
        f"{architecture} Kernel Module" if node.has("peermem-missing") else f"Open Kernel Module for {architecture}"
    )
    banner = f"NVRM version: NVIDIA UNIX {module}  {node.driver}  Release Build"
    node.file("/proc/driver/nvidia/version", f"{banner}\nGCC version:  gcc version 12.3.0\n")
    on_disk = UPGRADED_DRIVER if node.has("driver-mismatch") else node.driver
    for library in ("libnvidia-ml", "libcuda"):
        stem = f"/usr/lib/{architecture}-linux-gnu/{library}.so"
        node.file(f"{stem}.{on_disk}", "")
        node.link(f"{stem}.1", f"{stem}.{on_disk}")
    node.answer("modinfo", "*-F version nvidia", f"{on_disk}\n")


def install(node: SimNode) -> None:
    _install_driver(node)
    node.file("/dev/nvidiactl", "")
    for gpu in node.gpus:  # a link to nowhere is the one file that not even root can read
        node.link(f"/dev/nvidia{gpu.index}", "/dev/nvidiactl" if gpu in _allowed_gpus(node) else "/dev/denied")
    if node.has("smi-hang"):
        node.hang("nvidia-smi")
    elif node.has("driver-mismatch"):
        node.answer("nvidia-smi", "*", "Failed to initialize NVML: Driver/library version mismatch\n", status=18)
    else:
        node.answer("nvidia-smi", "-q -x", smi_xml(node))
        listing = (f"GPU {n}: {node.model.gpu_name} (UUID: {gpu.uuid})\n" for n, gpu in enumerate(visible_gpus(node)))
        node.answer("nvidia-smi", "-L", "".join(listing))
