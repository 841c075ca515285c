"""The fabric that the GPUs form through their NVSwitches."""

from rackvet.api import Action, Blind, Duration, NodeView, NotShown, Outcomes, ok, skip, warn
from rackvet_checks.common.gpus import gpu_check
from rackvet_checks.nvlink.booting import BOOT_GRACE
from rackvet_checks.nvlink.fabric_state import SHOW_FABRIC, fabric_problem
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI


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
        if problem := fabric_problem(node, gpu, boot_grace):
            yield problem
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
