"""Fabric Manager, the service that sets up a node's NVSwitches."""

import re
from dataclasses import dataclass

from rackvet.api import (
    Action,
    Blind,
    Duration,
    Evidence,
    Measure,
    NodeView,
    Outcomes,
    Probe,
    Result,
    check,
    fail,
    ok,
    on_node,
    skip,
)
from rackvet_checks.nvlink.booting import BOOT_GRACE, allow_for_boot
from rackvet_checks.sources.nvidia_module import KERNEL_MODULE
from rackvet_checks.sources.pci import NVIDIA, PCI_DEVICES
from rackvet_checks.sources.rows import lines_before_end
from rackvet_checks.sources.versions import version_key

NVSWITCH_CLASS = "0680"
_FALLOUT = ("nvlink.fabric", "nvlink.links", "nvlink.topology", "nvlink.errors", "dcgm.diag")


@dataclass(frozen=True)
class FabricManager:
    state: str | None  # systemd's word, "not installed", or None if systemd did not answer
    has_process: bool  # looked for only when the unit is not active: it may run in a container
    version: str | None

    @property
    def running(self) -> bool:
        return self.state == "active" or (self.has_process and self.state != "activating")


def parse_fabric_manager(evidence: Evidence) -> FabricManager:
    lines = lines_before_end(evidence, "the state of Fabric Manager could not be read")
    unit = dict(line.partition("=")[::2] for line in lines)
    state = "not installed" if unit.get("LoadState") == "not-found" else unit.get("ActiveState")
    version = re.search(r"Fabric Manager version is : (\d+(?:\.\d+)+)", evidence.stdout)
    return FabricManager(state, "process" in lines, version[1] if version else None)


# The kernel cuts a process's name to 15 letters.
FABRIC_MANAGER = Probe(
    "fabric-manager",
    """\
unit=$(systemctl show -p LoadState -p ActiveState nvidia-fabricmanager.service)
echo "$unit"
case $unit in *ActiveState=active*) ;; *) grep -qsx nv-fabricmanage "$SYSROOT"/proc/[0-9]*/comm && echo process ;; esac
command -v nv-fabricmanager >/dev/null && nv-fabricmanager --version
printf '\\nend\\n'
""",
    parse_fabric_manager,
)


@check("nvlink.fabric_manager", probes=[FABRIC_MANAGER, KERNEL_MODULE, PCI_DEVICES])
def fabric_manager(node: NodeView, *, boot_grace: Duration = BOOT_GRACE) -> Outcomes:
    """Fabric Manager runs, and has exactly the driver's version.

    Fails if it is not installed [not-installed], does not run [not-running] or has another version [version-mismatch].
    It is needed where the profile says so, or with the generic profile where an NVSwitch is on the PCI bus. One that
    runs in a container counts. For `boot_grace` after a boot, a service that is still starting only warns
    [just-booted].
    """
    if node.profile["fabric_manager"] is False:
        yield skip("Fabric Manager does not run on this model")
        return
    service = node.read(FABRIC_MANAGER)
    if not (node.profile["fabric_manager"] or service.running or _has_nvswitch(node)):
        yield skip("no NVSwitch, so no Fabric Manager is needed")
        return

    yield Measure(None, {"fabric_manager": service.version})
    module = node.get(KERNEL_MODULE)
    if module and service.version and version_key(service.version) != version_key(module.version):
        yield fail(
            f"Fabric Manager is {service.version}, but the driver is {module.version}",
            code="version-mismatch",
            action=Action.FIX_CONFIG,
            observed=service.version,
            expected=module.version,
            advice="Fabric Manager refuses to start with any other driver version, and without it CUDA fails with "
            "error 802. Install the matching package, hold both against unattended upgrades, and restart the service.",
            command=on_node("nv-fabricmanager --version; cat /proc/driver/nvidia/version"),
            explains=_FALLOUT,
        )
    elif not service.running and service.state:
        problem = _stopped(service.state)
        yield allow_for_boot(node, boot_grace, problem) if service.state in ("activating", "inactive") else problem
    elif not service.running:
        raise Blind("systemctl did not answer, and no Fabric Manager process is visible", "Run systemctl on the node.")
    elif service.state != "active":
        yield ok("Fabric Manager runs outside systemd")  # it would have stopped at its start on another driver
    elif not (module and service.version):
        advice = "Compare `nv-fabricmanager --version` with /proc/driver/nvidia/version."
        raise Blind("Fabric Manager runs, but its version or the driver's could not be read", advice)
    else:
        yield ok("Fabric Manager runs, and matches the driver", observed=service.version)


def _stopped(state: str) -> Result:
    absent = state == "not installed"
    cure = "Install the package of the driver's version" if absent else "Read /var/log/fabricmanager.log"
    return fail(
        "Fabric Manager is not installed" if absent else "Fabric Manager is not running",
        code="not-installed" if absent else "not-running",
        action=Action.FIX_CONFIG if absent else Action.RESTART_SERVICE,
        observed=state,
        expected="active",
        advice=f"Without it CUDA fails with error 802, although nvidia-smi lists every GPU. {cure}, then run "
        "`sudo systemctl enable --now nvidia-fabricmanager`.",
        command=on_node("systemctl status nvidia-fabricmanager"),
        explains=_FALLOUT,
    )


def _has_nvswitch(node: NodeView) -> bool:
    devices = node.read(PCI_DEVICES)
    return any(device.vendor == NVIDIA and device.class_code.startswith(NVSWITCH_CLASS) for device in devices)
