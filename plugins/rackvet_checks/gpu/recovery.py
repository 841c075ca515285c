"""The driver's call for a reset or a reboot."""

from rackvet.api import Action, NodeView, Outcomes, fail, ok, skip, warn
from rackvet_checks.common.gpus import RESET_ADVICE, about, gpu_check, read_gpus, unreadable
from rackvet_checks.gpu.xid_classes import IMEX_ADVICE

RECOVERIES = {
    "Reset": ("needs-reset", Action.RESET_GPU, f"{RESET_ADVICE} Reboot if the reset fails."),
    "Drain and Reset": ("needs-reset", Action.RESET_GPU, f"Running jobs may finish first. {RESET_ADVICE}"),
    "Drain P2P": (
        "needs-reset",
        Action.RESET_GPU,
        f"It may clear once traffic between the GPUs stops. If not: {RESET_ADVICE}",
    ),
    "Reboot": ("needs-reboot", Action.REBOOT, "Drain the node and reboot it; a GPU reset is not enough."),
    "Recover IMEX Domain": ("imex-domain", Action.RESTART_SERVICE, IMEX_ADVICE),  # as Xid 154 spells it
}


@gpu_check("gpu.recovery")
def gpu_recovery(node: NodeView) -> Outcomes:
    """The driver asks for no GPU reset and no reboot.

    Reads the recovery action, or the reset status on drivers before 570, and fails with the action that it names: a
    reset [needs-reset], a reboot [needs-reboot] or the recovery of the IMEX domain [imex-domain]. An action that
    rackvet does not know is a warning [unknown-action].
    """
    gpus = read_gpus(node)
    reporting = {gpu.name for gpu in gpus if gpu.recovery_action is not None}  # an older model may not
    for gpu in (gpu for gpu in gpus if reporting and gpu.name in (*reporting, None)):
        summary = f"the driver asks for recovery: {gpu.recovery_action}"
        if gpu.recovery_action is None:
            yield unreadable(gpu, "recovery action")
        elif gpu.recovery_action in RECOVERIES:
            code, action, advice = RECOVERIES[gpu.recovery_action]
            advice += " The kernel log's Xid lines say why. Call the vendor if it comes back."
            yield fail(summary, code=code, action=action, advice=advice, **about(gpu))
        elif gpu.recovery_action != "None":
            advice = "Look the action up in this driver's nvidia-smi manual, and read the kernel log's Xid lines."
            yield warn(summary, code="unknown-action", action=Action.WATCH, advice=advice, **about(gpu))
    yield ok("no GPU needs recovery") if reporting else skip("this driver reports no recovery action")
