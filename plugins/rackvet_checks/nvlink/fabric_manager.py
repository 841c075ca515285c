"""Fabric Manager, the service that sets up a node's NVSwitches."""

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
    ok,
    on_node,
    skip,
)
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.nvlink.booting import BOOT_GRACE
from rackvet_checks.nvlink.service import Service, ask_about, parse_service
from rackvet_checks.sources.nvidia_module import KERNEL_MODULE
from rackvet_checks.sources.pci import NVIDIA, PCI_DEVICES
from rackvet_checks.sources.rows import lines_before_end
from rackvet_checks.sources.versions import version_key

NVSWITCH_CLASS = "0680"
_FALLOUT = ("nvlink.fabric", "nvlink.links", "nvlink.topology", "nvlink.errors", "dcgm.diag")
_REPORT = Reporter(Action.FIX_CONFIG, command=on_node("systemctl status nvidia-fabricmanager"), explains=_FALLOUT)


def parse_fabric_manager(evidence: Evidence) -> Service:
    lines_before_end(evidence, "the state of Fabric Manager could not be read")
    return parse_service(evidence)


FABRIC_MANAGER = Probe(
    "fabric-manager",
    ask_about("nvidia-fabricmanager", "-p LoadState -p ActiveState", "nv-fabricmanager")
    + "command -v nv-fabricmanager >/dev/null && nv-fabricmanager --version\nprintf '\\nend\\n'\n",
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
    running = service.state == "active" or (service.has_process and service.state != "activating")
    if not (node.profile["fabric_manager"] or running or _has_nvswitch(node)):
        yield skip("no NVSwitch, so no Fabric Manager is needed")
        return

    yield Measure(None, {"fabric_manager": service.version})
    module = node.get(KERNEL_MODULE)
    if module and service.version and version_key(service.version) != version_key(module.version):
        yield _REPORT.fail(
            "version-mismatch",
            f"Fabric Manager is {service.version}, but the driver is {module.version}",
            "Fabric Manager refuses to start with any other driver version, and without it CUDA fails with error 802. "
            "Install the matching package, hold both against unattended upgrades, and restart the service.",
            observed=service.version,
            expected=module.version,
            command=on_node("nv-fabricmanager --version; cat /proc/driver/nvidia/version"),
        )
    elif not running and service.state:
        yield service.allow_for_start(node, boot_grace, _stopped(service.state))
    elif not running:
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
    return _REPORT.fail(
        "not-installed" if absent else "not-running",
        "Fabric Manager is not installed" if absent else "Fabric Manager is not running",
        f"Without it CUDA fails with error 802, although nvidia-smi lists every GPU. {cure}, then run "
        "`sudo systemctl enable --now nvidia-fabricmanager`.",
        action=Action.FIX_CONFIG if absent else Action.RESTART_SERVICE,
        observed=state,
        expected="active",
    )


def _has_nvswitch(node: NodeView) -> bool:
    devices = node.read(PCI_DEVICES)
    return any(device.vendor == NVIDIA and device.class_code.startswith(NVSWITCH_CLASS) for device in devices)
