"""The state of each GPU's NVLinks."""

from collections.abc import Iterator, Sequence
from functools import partial

from rackvet.api import Action, Blind, Duration, Fact, Measure, NodeView, Outcomes, Peer, Result, ok, on_node, skip
from rackvet_checks.common.rack_links import LinkTrouble, rack_link_failures
from rackvet_checks.common.racks import tray_of
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.nvlink.booting import BOOT_GRACE, allow_for_boot, has_just_booted
from rackvet_checks.nvlink.status import (
    NVLINK_STATUS,
    GpuLinks,
    in_mig_mode,
    link_check,
    require_all_gpus,
    unbridged,
    wired_links,
)

_FALLOUT = ("nvlink.topology", "nvlink.fabric", "nvlink.errors", "nvlink.domain", "dcgm.diag")
_REPORT = Reporter(Action.INSPECT_HARDWARE, command=on_node("nvidia-smi nvlink -s"), explains=_FALLOUT)
_RETRAIN = (
    "Collectives through this GPU are slow or fail. Drain the node, look for Xid and SXid lines in the kernel log, and "
    "reboot to retrain the links. If they stay down, call the vendor."
)


def _across_the_rack(peers: Sequence[Peer[LinkTrouble]]) -> Iterator[Result]:
    return rack_link_failures(peers, "down", explains=(*_FALLOUT, "nvlink.links"))


@link_check("nvlink.links", NVLINK_STATUS, fleet=_across_the_rack)
def links(node: NodeView, *, boot_grace: Duration = BOOT_GRACE) -> Outcomes:
    """Every NVLink is up, at full speed.

    The count [links-down] and the speed floor [slow-link] come from the profile. With the generic profile the count
    comes from the GPU model, or for PCIe cards from the best-linked card of the same model, which only warns. For
    `boot_grace` after a boot, links that are still down only warn [just-booted]. The same link down on three or more
    trays of an NVL72 rack is one finding about that rack [rack-link].

    GPUs in MIG mode are left out, and so is a card with no partner for a bridge. A node with no NVLink in view, such as
    a virtual machine, is skipped, but is unknown if its profile or its GPUs' fabric says that it has some
    [none-in-view].
    """
    listed = node.read(NVLINK_STATUS)
    gpus = _expected_to_link(node, listed)
    for found in gpus:
        yield Measure(found.gpu.component, {"nvlinks_up": len(found.active)})
        alike = [other for other in gpus if other.gpu.name == found.gpu.name]
        if problem := _link_problem(node, found, alike, may_be_cut=node.now is None and found is listed[-1]):
            yield allow_for_boot(node, boot_grace, problem)
    down = {link: None for found in gpus for link in found.speeds.keys() - found.active.keys()}
    # A GPU with no link at all has a fault of its own, whatever the other trays lack.
    if down and all(f.active for f in gpus) and not has_just_booted(node, boot_grace) and (tray := tray_of(node)):
        yield Fact(LinkTrouble(tray, down))
    require_all_gpus(node, len(listed))
    if speeds := [speed for found in gpus for speed in found.active.values()]:
        most = max(len(found.active) for found in gpus)
        yield ok(f"{most} NVLinks are up on each GPU", observed=f"{max(speeds):g} GB/s")
    else:
        yield skip("NVLink is off in MIG mode" if in_mig_mode(node) else "the GPUs have no NVLink in use")


def _expected_to_link(node: NodeView, listed: list[GpuLinks]) -> list[GpuLinks]:
    left_out = in_mig_mode(node)
    if not node.profile["nvlinks_per_gpu"]:
        up = {found.gpu.label: len(found.active) for found in listed}
        if up == {"GPU 0": 0}:  # as in a virtual machine with one GPU of a board
            return []
        left_out |= unbridged(up, {found.gpu.label: found.gpu.name for found in listed})
    return [found for found in listed if found.gpu.label not in left_out]


def _link_problem(node: NodeView, found: GpuLinks, alike: list[GpuLinks], *, may_be_cut: bool) -> Result | None:
    wired = node.profile["nvlinks_per_gpu"] or wired_links(found.gpu.name)
    wanted = wired or max(len(other.active) for other in alike)
    if (may_be_cut or found.gpu.is_shortened) and None in found.speeds.values():
        wanted = min(wanted, len(found.speeds))
    elif found.gpu.is_shortened:
        wanted = 0
    elif may_be_cut and 0 < len(found.speeds) < wanted:
        raise Blind("the NVLink status is cut off", "It has to be the whole output of: nvidia-smi nvlink -s")
    fastest = max(other.fastest for other in alike)
    floor = node.profile["nvlink_min_speed"] or 0.9 * fastest
    up, slowest = len(found.active), min(found.active.values(), default=floor)
    report = _REPORT.fail if wired else _REPORT.warn
    tell = partial(report, advice=_RETRAIN, component=found.gpu.component, subject=found.gpu.label)
    if up < wanted:
        down = ", ".join(str(link) for link in found.speeds if link not in found.active)
        summary = f"{up} of {wanted} NVLinks are up" + (f" (inactive: {down})" if up and down else "")
        return tell("links-down", summary, observed=up, expected=wanted)
    if slowest < floor:
        return tell("slow-link", f"an NVLink runs at {slowest:g} GB/s", observed=slowest, expected=round(floor, 1))
    return None
