"""The fabric that the GPUs form through their NVSwitches."""

from rackvet.api import Action, Blind, Duration, NodeView, NotShown, Outcomes, Result, fail, ok, on_node, skip, warn
from rackvet_checks.common.gpus import gpu_check
from rackvet_checks.common.racks import has_joined
from rackvet_checks.nvlink.status import BOOT_GRACE, allow_for_boot
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, Gpu

SHOW_FABRIC = on_node("nvidia-smi -q | grep -A4 Fabric")
_FALLOUT = ("nvlink.domain", "nvlink.imex", "dcgm.diag")


@gpu_check("nvlink.fabric")
def fabric(node: NodeView, *, boot_grace: Duration = BOOT_GRACE) -> Outcomes:
    """Every GPU has joined the NVLink fabric, and finds it healthy.

    The state must be Completed and the status Success, since Completed alone means only that the attempt ended
    [not-joined]. An Unhealthy fabric fails [unhealthy]. Limited capacity warns [degraded], and so do GPUs of one node
    in different cliques [split-cliques]. For `boot_grace` after a boot, a GPU that has not joined yet only warns
    [just-booted]. GPUs before Hopper report no fabric, and are skipped.
    """
    gpus = node.read(NVIDIA_SMI).present
    reporting = [gpu for gpu in gpus if gpu.fabric.state]
    if not (reporting or node.profile["nvlink_fabric"]):
        yield skip("the GPUs report no NVLink fabric")
        return
    for gpu in reporting:
        if not has_joined(gpu):
            yield allow_for_boot(node, boot_grace, not_joined(node, gpu))
        elif is_ailing(gpu):
            yield unhealthy(gpu)
    cliques = {(gpu.fabric.cluster_uuid, gpu.fabric.clique) for gpu in reporting if gpu.fabric.status == "Success"}
    if len(cliques) > 1:
        yield warn(
            "the GPUs are in different NVLink cliques",
            code="split-cliques",
            action=Action.CHECK_FABRIC,
            advice="GPUs in different cliques cannot use NVLink to each other. Check the rack's NVLink partitions.",
            command=SHOW_FABRIC,
        )
    models = {gpu.name for gpu in reporting}  # a card of another model, as for a display, is no part of the fabric
    if not reporting or any(not gpu.fabric.state and gpu.name in (None, *models) for gpu in gpus):
        blind = NotShown if any(gpu.is_brief for gpu in gpus) else Blind
        raise blind("not every GPU reports its fabric state", "Run `nvidia-smi -q` on the node, and read under Fabric.")
    yield ok("every GPU has joined the NVLink fabric")


def not_joined(node: NodeView, gpu: Gpu) -> Result:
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


def is_ailing(gpu: Gpu) -> bool:
    return gpu.fabric.health not in (None, "Healthy") or bool(_symptoms(gpu))


def unhealthy(gpu: Gpu) -> Result:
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
        "drained node. If it stays, call the vendor.",
        command=on_node(f"nvidia-smi -q -i {gpu.index} | grep -A12 Fabric"),
        explains=_FALLOUT,
    )
