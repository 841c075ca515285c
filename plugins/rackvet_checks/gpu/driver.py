"""The GPU driver: whether it answers, and whether its parts are of one version."""

import re

from rackvet.api import (
    Action,
    Blind,
    Evidence,
    Measure,
    NodeView,
    NotShown,
    Outcomes,
    Probe,
    Result,
    fail,
    ok,
    on_node,
    warn,
)
from rackvet_checks.common.gpus import about, gpu_check, gpus_on_bus
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.nvidia_module import KERNEL_MODULE
from rackvet_checks.sources.nvidia_operator import reading_driver_files
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, smi_messages
from rackvet_checks.sources.rows import lines_before_end
from rackvet_checks.sources.versions import DOTTED, Version, matches_pin, version_key

NEED_THE_DRIVER = (
    *("gpu.*", "!gpu.xid", "nvlink.*", "dcgm.*", "cuda.*", "triage.gpus"),
    *("gpudirect.*", "container.*", "hardware.*", "fleet.versions", "slurm.node", "k8s.node"),
)
UNUSABLE = Reporter(
    Action.FIX_CONFIG,
    command=on_node("cat /proc/driver/nvidia/version; modinfo -F version nvidia; dmesg | grep NVRM | tail"),
    explains=NEED_THE_DRIVER,
)
HARDWARE_EXITS = {
    8: ("power-cables", "a GPU's power cables are not attached properly"),
    10: ("interrupt", "the kernel found a GPU interrupt problem"),
}
_BAD_INFOROM = "WARNING: infoROM is corrupted"
# If modinfo warns before it answers, the module's version stands alone on a line.
_FILE = re.compile(rf"(?:(libnvidia-ml|libcuda) \S*\.so\.|module )?({DOTTED.pattern})")


def parse_files(evidence: Evidence) -> dict[str, str]:
    """The versions of those that were found, by name: libnvidia-ml, libcuda and module."""
    rows = map(_FILE.fullmatch, lines_before_end(evidence, "the driver's files could not be listed"))
    return {row[1] or "module": row[2] for row in rows if row}


_LIST_FILES = """\
for name in libnvidia-ml libcuda; do
  for link in "$SYSROOT"/usr/lib/x86_64-linux-gnu/$name.so.1 "$SYSROOT"/usr/lib/aarch64-linux-gnu/$name.so.1 \\
    "$SYSROOT"/usr/lib64/$name.so.1; do
    if [ -L "$link" ]; then echo "$name $(readlink "$link")" && break; fi
  done
done
echo "module $(modinfo ${SYSROOT:+-b "$SYSROOT"} -F version nvidia)"
echo end
"""
DRIVER_FILES = reading_driver_files(Probe("nvidia-driver-files", _LIST_FILES, parse_files))


def _why_no_answer(node: NodeView) -> Result | None:
    """The fault, if the reason that nvidia-smi gave no report is one of the driver's."""
    if node.hung(NVIDIA_SMI):
        advice = (
            "The driver is wedged, and a process stuck in it cannot be killed. Save the kernel's NVRM lines, drain the "
            "node and reboot it; power-cycle it if the reboot hangs. If it happens again, call the vendor."
        )
        return UNUSABLE.fail("hangs", "nvidia-smi hangs", advice, action=Action.REBOOT)
    evidence = node.evidence(NVIDIA_SMI)
    said, module, files = smi_messages(evidence), node.get(KERNEL_MODULE), node.get(DRIVER_FILES)
    if evidence.exit_status == 18 or "Driver/library version mismatch" in said:
        versions = {"loaded": module.version, **(files or {})} if module else files
        advice = "The driver was upgraded while it was loaded. Drain the node and reboot it; the hardware is fine."
        summary = "the driver's libraries do not match its loaded module"
        return UNUSABLE.fail("library-mismatch", summary, advice, action=Action.REBOOT, observed=versions)
    if evidence.exit_status == 12:
        return UNUSABLE.fail("no-nvml", "the NVML library is missing", "Install the driver's packages again.")
    unloaded = node.has(KERNEL_MODULE) and gpus_on_bus(node) and node.read(KERNEL_MODULE) is None
    if unloaded or evidence.exit_status == 9 or re.search("communicate with the NVIDIA driver|Driver Not Loaded", said):
        advice = (
            "Try `modprobe nvidia`. If there is no module for this kernel, as after a kernel upgrade, build or install "
            "it (`dkms status`). If the kernel rejects it, check Secure Boot."
        )
        return UNUSABLE.fail("not-loaded", "the NVIDIA driver is not loaded", advice)
    return None


def _hardware_complaints(evidence: Evidence) -> Outcomes:
    advice = "Power-cycle the node. If that does not clear it, send the vendor the output of nvidia-bug-report.sh."
    if complaint := HARDWARE_EXITS.get(evidence.exit_status or 0):
        yield UNUSABLE.fail(*complaint, advice, action=Action.INSPECT_HARDWARE)
    if evidence.exit_status == 14 or _BAD_INFOROM in smi_messages(evidence, _BAD_INFOROM):
        report = Reporter(Action.INSPECT_HARDWARE, command=on_node("nvidia-smi"))
        yield report.warn("inforom", "a GPU's infoROM is corrupted", advice)


def _disagreements(loaded: str, files: dict[str, str]) -> Outcomes:
    advice = "Install one version of all the driver's packages, remove any other, then reboot."
    versions = {"loaded": loaded, **files}
    if any(version != loaded for name, version in files.items() if name != "module"):
        yield UNUSABLE.fail("mixed-versions", "the driver's libraries are of mixed versions", advice, observed=versions)
    elif files.get("module", loaded) != loaded:
        report = Reporter(Action.FIX_CONFIG, command=on_node("modinfo nvidia | head"))
        summary = "the kernel module on disk is not the loaded one, so the next boot changes the driver"
        yield report.warn("module-on-disk", summary, advice, observed=files["module"], expected=loaded)


@gpu_check("gpu.driver", KERNEL_MODULE, DRIVER_FILES)
def gpu_driver(node: NodeView, *, driver: Version | None = None, min_driver: Version | None = None) -> Outcomes:
    """The GPU driver answers, and its parts are of one version.

    Fails if nvidia-smi hangs [hangs], the module is not loaded [not-loaded], NVML is missing [no-nvml] or refuses the
    loaded module [library-mismatch], or a library differs from that module [mixed-versions]. Fails if nvidia-smi
    complains of a GPU's power cables [power-cables] or interrupts [interrupt]. Warns if the module on disk differs
    [module-on-disk], an infoROM is corrupted [inforom], or a pasted table has ERR! for a reading [reading-error],
    which fails if the GPU gives neither temperature nor load. Also fails unless the version matches the pin `driver`,
    where "570" matches any 570.x [not-pinned], and is at least `min_driver` [too-old].
    """
    if node.get(NVIDIA_SMI) is None and (fault := _why_no_answer(node)):
        yield fault
        return
    yield from _hardware_complaints(node.evidence(NVIDIA_SMI))
    smi, module = node.read(NVIDIA_SMI), node.get(KERNEL_MODULE)
    for gpu in (gpu for gpu in smi.gpus if gpu.shows_errors):
        advice = "Look for an Xid in the kernel log, and reboot. If it comes back, call the vendor."
        summary = "nvidia-smi shows ERR! in place of a reading"
        verdict = fail if gpu.thermal.core is None and gpu.utilization is None else warn
        yield verdict(summary, code="reading-error", action=Action.INSPECT_HARDWARE, advice=advice, **about(gpu))
    loaded = module.version if module else smi.driver
    if not loaded:
        blind = NotShown if smi.may_be_cut else Blind
        raise blind("nvidia-smi does not give the driver's version", "Look at /proc/driver/nvidia/version.")
    yield from (Measure(gpu.component, {"driver": loaded}) for gpu in smi.present)

    advice = "Drain the node, install the wanted driver with its Fabric Manager, and reboot."
    report = Reporter(Action.FIX_CONFIG, observed=loaded)
    if driver and not matches_pin(loaded, driver):
        yield report.fail("not-pinned", f"the driver is {loaded}, not the pinned {driver}", advice, expected=driver)
    elif min_driver and version_key(loaded) < version_key(min_driver):
        yield report.fail("too-old", f"the driver is {loaded}, older than {min_driver}", advice, expected=min_driver)
    yield ok(f"driver {loaded} answers", observed=loaded)
    yield from _disagreements(loaded, node.read(DRIVER_FILES))
