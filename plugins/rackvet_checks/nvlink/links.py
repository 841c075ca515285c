"""The state of each GPU's NVLinks, and of the fabric that they form."""

from rackvet.api import Action, Blind, Duration, NodeView, Outcomes, Result, check, fail, ok, on_node, skip, warn
from rackvet_checks.common.gpus import gpu_check, naming_gpus
from rackvet_checks.nvlink.status import (
    BOOT_GRACE,
    NVLINK_STATUS,
    GpuLinks,
    allow_for_boot,
    in_mig_mode,
    lacks_nvlink,
    require_all_gpus,
    wired_links,
)
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, Gpu
from rackvet_checks.sources.pci import PCI_DEVICES

_FALLOUT = ("nvlink.topology", "nvlink.fabric", "nvlink.errors", "dcgm.diag")


@check("nvlink.links", probes=[NVLINK_STATUS, NVIDIA_SMI, PCI_DEVICES])
@naming_gpus
def links(node: NodeView, *, boot_grace: Duration = BOOT_GRACE) -> Outcomes:
    """Every NVLink is up, at full speed.

    The count and the speed floor come from the profile. With the generic profile the count comes from the GPU model,
    or for PCIe cards from the node's best-linked GPU, which only warns. GPUs in MIG mode are left out. For `boot_grace`
    after a boot, links that are still down only warn.
    """
    if lacks_nvlink(node):
        yield skip("the node has no NVLink")
        return
    listed, in_mig = node.read(NVLINK_STATUS), in_mig_mode(node)
    gpus = [found for found in listed if found.gpu.label not in in_mig]
    most = max((len(found.active) for found in gpus), default=0)
    fastest = max((speed for found in gpus for speed in found.active.values()), default=0)
    floor = node.profile["nvlink_min_speed"] or 0.9 * fastest
    alone = [found.gpu.label for found in listed] == ["GPU 0"]  # as in a virtual machine with one GPU of a board

    for found in gpus:
        wired = node.profile["nvlinks_per_gpu"] or (None if alone and not most else wired_links(found.gpu.name))
        if node.now is None and found is listed[-1] and 0 < len(found.speeds) < (wired or most):
            raise Blind("the NVLink status is cut off", "It has to be the whole output of: nvidia-smi nvlink -s")
        if problem := _link_problem(node, found, wired, most, floor):
            yield allow_for_boot(node, boot_grace, problem)
    require_all_gpus(node, len(listed))
    if not most:
        yield skip("the GPUs have no NVLink in use" if gpus else "NVLink is off in MIG mode")
    else:
        yield ok(f"{most} NVLinks are up on each GPU", observed=f"{fastest:g} GB/s")


def _link_problem(node: NodeView, found: GpuLinks, wired: int | None, most: int, floor: float) -> Result | None:
    up, slowest = len(found.active), min(found.active.values(), default=floor)
    observed: float
    expected: float
    if up < (wired or most):
        down = ", ".join(str(link) for link in found.speeds if link not in found.active)
        summary = f"{up} of {wired or most} NVLinks are up" + (f" (inactive: {down})" if up and down else "")
        observed, expected = up, wired or most
    elif slowest < floor:
        summary, observed, expected = f"an NVLink runs at {slowest:g} GB/s", slowest, round(floor, 1)
    else:
        return None
    return (fail if wired else warn)(
        summary,
        action=Action.INSPECT_HARDWARE,
        subject=found.gpu.label,
        observed=observed,
        expected=expected,
        advice="Collectives through this GPU are slow or fail. Drain the node, look for Xid and SXid lines in the "
        "kernel log, and reboot to retrain the links. If they stay down, call the vendor.",
        command=on_node("nvidia-smi nvlink -s"),
        part=found.gpu.uuid,
        explains=_FALLOUT,
    )


@gpu_check("nvlink.fabric")
def fabric(node: NodeView, *, boot_grace: Duration = BOOT_GRACE) -> Outcomes:
    """Every GPU has joined the NVLink fabric, and finds it healthy.

    The state must be Completed and the status Success, since Completed alone means only that the attempt ended. An
    Unhealthy fabric fails. Limited capacity warns, and so do GPUs of one node in different cliques. For `boot_grace`
    after a boot, a GPU that has not joined yet only warns. GPUs before Hopper report no fabric, and are skipped.
    """
    gpus = node.read(NVIDIA_SMI).present
    reporting = [gpu for gpu in gpus if gpu.fabric.state]
    if not (reporting or node.profile["nvlink_fabric"]):
        yield skip("the GPUs report no NVLink fabric")
        return
    for gpu in reporting:
        if (gpu.fabric.state, gpu.fabric.status) != ("Completed", "Success"):
            yield allow_for_boot(node, boot_grace, _not_joined(node, gpu))
        elif gpu.fabric.health not in (None, "Healthy") or _symptoms(gpu):
            yield _unhealthy(gpu)
    cliques = {(gpu.fabric.cluster_uuid, gpu.fabric.clique) for gpu in reporting if gpu.fabric.status == "Success"}
    if len(cliques) > 1:
        yield warn(
            "the GPUs are in different NVLink cliques",
            action=Action.CHECK_FABRIC,
            advice="GPUs in different cliques cannot use NVLink to each other. Check the rack's NVLink partitions.",
            command=on_node("nvidia-smi -q | grep -A4 Fabric"),
        )
    if len(reporting) < len(gpus) or not gpus:
        raise Blind("not every GPU reports its fabric state", "Run `nvidia-smi -q` on the node, and read under Fabric.")
    yield ok("every GPU has joined the NVLink fabric")


def _not_joined(node: NodeView, gpu: Gpu) -> Result:
    if node.profile["fabric_manager"] is False:
        action, cure = Action.CHECK_FABRIC, "Check Fabric Manager on the rack's switch trays, and this tray's seating."
    else:
        action = Action.RESTART_SERVICE
        cure = "Read /var/log/fabricmanager.log, then restart nvidia-fabricmanager on the drained node, or reboot it."
    return fail(
        f"not joined to the NVLink fabric: state {gpu.fabric.state}, status {gpu.fabric.status or 'N/A'}",
        action=action,
        subject=gpu.label,
        expected="Completed, Success",
        advice=f"CUDA fails to start with error 802, although nvidia-smi lists the GPU. {cure}",
        command=on_node("nvidia-smi -q | grep -A4 Fabric"),
        part=gpu.uuid,
        explains=("dcgm.diag",),
    )


def _symptoms(gpu: Gpu) -> dict[str, str]:
    """Some drivers give these details with no summary."""
    bad = {"bandwidth": "Degraded", "route_unhealthy": "True"}
    return {detail: value for detail, value in gpu.fabric.health_details.items() if bad.get(detail) == value}


def _unhealthy(gpu: Gpu) -> Result:
    broken = gpu.fabric.health == "Unhealthy" or (gpu.fabric.health is None and "route_unhealthy" in _symptoms(gpu))
    return (fail if broken else warn)(
        f"the NVLink fabric is {'unhealthy' if broken else 'degraded'}",
        action=Action.CHECK_FABRIC,
        subject=gpu.label,
        observed=_symptoms(gpu) or gpu.fabric.health,
        advice="A route through the NVSwitches is down or short of links. Read Fabric Manager's log, and reboot the "
        "drained node. If it stays, call the vendor.",
        command=on_node(f"nvidia-smi -q -i {gpu.index} | grep -A12 Fabric"),
        part=gpu.uuid,
        explains=("dcgm.diag",),
    )
