"""The NVLink domain that a tray of an NVL72 rack has joined."""

from collections.abc import Mapping

from pydantic import PositiveInt

from rackvet.api import (
    Action,
    Blind,
    Duration,
    Fact,
    Label,
    Measure,
    NodeNames,
    NodeView,
    Outcomes,
    Result,
    fail,
    ok,
    skip,
)
from rackvet_checks.common.gpus import gpu_check
from rackvet_checks.common.racks import RACK, domain_of, has_joined, rack_gpus, tray_of
from rackvet_checks.nvlink.booting import BOOT_GRACE, allow_for_boot
from rackvet_checks.nvlink.domain_fleet import NO_NVLINK, Member, judge_racks
from rackvet_checks.nvlink.fabric_state import SHOW_FABRIC, fabric_problem
from rackvet_checks.nvlink.imex_probes import IMEX_CTL
from rackvet_checks.nvlink.status import why_no_rack
from rackvet_checks.sources.nvidia_smi import Gpu


@gpu_check("nvlink.domain", IMEX_CTL, fleet=judge_racks)
def domain(
    node: NodeView,
    *,
    rack_trays: PositiveInt = 18,
    nvlink_partitions: Mapping[str, NodeNames] = {},
    count_trays: bool = True,
    boot_grace: Duration = BOOT_GRACE,
) -> Outcomes:
    """Every tray of an NVL72 rack is in that rack's NVLink domain. The rack becomes the node's `rack` label.

    A tray fails if it has not joined [not-joined], has a cluster UUID of zeros [zero-uuid], finds the fabric unhealthy
    [unhealthy], or has another UUID or clique than most of its rack [outside-clique]. Limited capacity warns
    [degraded], and so does a late join within `boot_grace` of a boot [just-booted]. A rack fails as a whole if it has
    no majority [split], or if most of its trays fail [rack-down].

    `nvlink_partitions` declares the trays that are meant to have a clique of their own, as in `{a: "dgx[01-04]"}`;
    two that share one warn [partitions-merged]. With `count_trays`, a rack with fewer than `rack_trays` warns
    [short-rack]. With --job, an allocation in more domains than its size needs warns [job-spans-domains].
    """
    if not (tray := tray_of(node)):
        yield skip(why_no_rack(node))
        return
    if tray.rack:
        yield Label(RACK, tray.rack)
    uuid, clique = tray.domain or (None, None)
    yield Measure(
        None, {"rack": tray.rack, "slot": tray.slot, "tray": tray.index, "cluster_uuid": uuid, "clique": clique}
    )
    gpus = rack_gpus(node)
    problems = [problem for gpu in gpus if gpu.fabric.state and (problem := _problem(node, gpu, boot_grace))]
    yield from problems
    imex = node.get(IMEX_CTL)
    domains = frozenset(filter(None, map(domain_of, gpus)))
    yield Fact(Member(tray, domains, problems, len(imex.ready) if imex else 0, node.job.id if node.job else None))
    if not all(gpu.fabric.state and gpu.fabric.clique for gpu in gpus) and not problems:
        raise Blind("not every GPU tells its NVLink domain", "Run `nvidia-smi -q` on the node, and read under Fabric.")
    yield ok(f"in {tray.domain}")


def _problem(node: NodeView, gpu: Gpu, boot_grace: float) -> Result | None:
    if domain_of(gpu) or not (has_joined(gpu) and gpu.fabric.clique):
        return fabric_problem(node, gpu, boot_grace)
    zero_uuid = fail(
        "the NVLink cluster UUID is zero or missing, so the tray is in no domain",
        code="zero-uuid",
        action=Action.CHECK_FABRIC,
        subject=gpu.label,
        observed=gpu.fabric.cluster_uuid,
        advice=f"{NO_NVLINK} Check Fabric Manager on the switch trays and reboot this tray. If it stays, have the "
        "tray reseated.",
        command=SHOW_FABRIC,
        explains=("nvlink.fabric", "nvlink.imex", "dcgm.diag"),
    )
    return allow_for_boot(node, boot_grace, zero_uuid)
