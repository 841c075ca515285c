"""What one GPU says of its NVLink fabric."""

from rackvet.api import Action, NodeView, Result, fail, on_node, warn
from rackvet_checks.common.racks import has_joined
from rackvet_checks.nvlink.booting import allow_for_boot
from rackvet_checks.sources.nvidia_smi import Gpu

SHOW_FABRIC = on_node("nvidia-smi -q | grep -A4 Fabric")
_FALLOUT = ("nvlink.domain", "nvlink.imex", "dcgm.diag")


def fabric_problem(node: NodeView, gpu: Gpu, boot_grace: float) -> Result | None:
    if not has_joined(gpu):
        return allow_for_boot(node, boot_grace, _not_joined(node, gpu))
    return _unhealthy(gpu) if gpu.fabric.health not in (None, "Healthy") or _symptoms(gpu) else None


def _not_joined(node: NodeView, gpu: Gpu) -> Result:
    if node.profile["fabric_manager"] is False:
        action, cure = Action.CHECK_FABRIC, "Check Fabric Manager on the rack's switch trays, and this tray's seating."
    else:
        action = Action.RESTART_SERVICE
        cure = "Read /var/log/fabricmanager.log, then restart nvidia-fabricmanager on the drained node, or reboot it."
    return fail(
        f"not joined to the NVLink fabric: state {gpu.fabric.state}, status {gpu.fabric.status or 'N/A'}",
        code="not-joined",
        action=action,
        subject=gpu.label,
        expected="Completed, Success",
        advice=f"CUDA fails to start with error 802, although nvidia-smi lists the GPU. {cure}",
        command=SHOW_FABRIC,
        explains=_FALLOUT,
    )


def _symptoms(gpu: Gpu) -> dict[str, str]:
    """Some drivers give these details with no summary."""
    bad = {"bandwidth": "Degraded", "route_unhealthy": "True", "partition_assigned": "False"}
    return {
        detail: value
        for detail, value in gpu.fabric.health_details.items()
        if bad.get(detail) == value or (detail == "incorrect_configuration" and value not in ("None", "False"))
    }


def _unhealthy(gpu: Gpu) -> Result:
    faults = _symptoms(gpu).keys() - {"bandwidth"}
    broken = gpu.fabric.health == "Unhealthy" or (gpu.fabric.health is None and bool(faults))
    verdict, state = (fail, "unhealthy") if broken else (warn, "degraded")
    return verdict(
        f"the NVLink fabric is {state}",
        code=state,
        action=Action.CHECK_FABRIC,
        subject=gpu.label,
        observed=_symptoms(gpu) or gpu.fabric.health,
        advice="A route through the NVSwitches is down or short of links. Read Fabric Manager's log, and reboot the "
        "drained node. If that does not help, call the vendor.",
        command=on_node(f"nvidia-smi -q -i {gpu.index} | grep -A12 Fabric"),
        explains=_FALLOUT,
    )
