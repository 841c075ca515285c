"""The errors that the GPU driver writes to the kernel log."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rackvet.api import Duration, Fact, Measure, NodeView, Outcomes, Peer, Result, check, ok
from rackvet_checks.common.gpus import name_gpus
from rackvet_checks.common.rack_links import LinkTrouble, rack_link_failures
from rackvet_checks.common.racks import tray_of
from rackvet_checks.gpu.xid_classes import GPU_KINDS, NVLINK, OFF_THE_BUS, RECOVERY_ACTION, Xid, XidClass, gpu_errors
from rackvet_checks.gpu.xid_results import SYMPTOMS, gpu_result, identify, of_earlier_boots, require_readable
from rackvet_checks.sources.kernel_log import KERNEL_LOG, earlier_boots, keep, this_boot
from rackvet_checks.sources.kernel_patterns import Kind
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI

FALLOUT = (RECOVERY_ACTION, *NVLINK)
OUTLAST_A_REBOOT = ("inspect", "replace")


def _across_the_rack(peers: Sequence[Peer[LinkTrouble]]) -> Iterator[Result]:
    return rack_link_failures(peers, "failed at once", explains=("gpu.xid", "nvlink.*", *SYMPTOMS))


@check("gpu.xid", probes=[KERNEL_LOG, NVIDIA_SMI], fleet=_across_the_rack)
def gpu_xid(node: NodeView, *, window: Duration = 86400, classes: Mapping[int, XidClass] = {}) -> Outcomes:
    """The GPU driver has logged no error (Xid) that matters since the node booted.

    Each Xid has a class, which `classes` overrides, as in `{109: application}`. The classes `reset` [needs-reset],
    `reboot` [needs-reboot], `inspect` [needs-inspection] and `replace` [needs-replacement] fail until the node reboots,
    even when the log has dropped the line. So does a lost GPU [off-the-bus], and a call to recover the IMEX domain
    [imex-domain] until the driver takes it back. `application` [application] and `watch` [watch] warn within `window`,
    and `ignore` never. An unknown Xid is in `watch`, and an Xid 45 counts as the cause that it names. The driver's
    fatal errors that have no Xid fail too. A GPU that did not start fails [init-failed], or is in `watch` once
    nvidia-smi shows it. So is a GPU that was removed while in use. A slot's "Link Down" alone is not judged, since it
    does not say what the slot holds. Each GPU gets one result, for its worst error. A garbled Xid is unknown
    [unreadable].

    An Xid 149 that accuses the other end of the link asks for a reset, but never for this GPU's repair [peer-fault].
    The same link failing on three or more trays of an NVL72 rack within a minute is one finding about that rack
    [rack-link].

    In a saved log of several boots, an Xid that would fail only warns if the dates show that the node has booted since
    [earlier-boot]. No reboot mends the classes `inspect` and `replace`, so those still fail.
    """
    events = this_boot(node, *GPU_KINDS, Kind.GPU_UUID, Kind.GPU_SERIAL)
    yield from keep(node, (event for event in events if event.code or event.kind is not Kind.XID))
    before = gpu_errors(earlier_boots(node, *GPU_KINDS), classes)
    xids = [xid for xid in before if xid.category in OUTLAST_A_REBOOT]
    xids += [_unless_started_since(node, xid) for xid in gpu_errors(events, classes)]
    # Only a GPU's latest recovery action holds.
    latest = {xid.event.device: xid for xid in xids if xid.code == RECOVERY_ACTION}
    by_gpu = defaultdict(list)
    for xid in (xid for xid in xids if xid.code != RECOVERY_ACTION or xid is latest[xid.event.device]):
        if xid.serious or (xid.category != "ignore" and xid.event.within(window, node)):
            by_gpu[xid.event.device].append(xid)
    # When a GPU is lost, its peers log their dead links and ask for a reboot too.
    lost = any(xid.code == OFF_THE_BUS and xid.serious for xid in xids)
    bystanders = [at for at, found in by_gpu.items() if lost and all(x.code in FALLOUT for x in found)]
    gpus = [identify(node, address, events) for address in sorted(by_gpu.keys() - bystanders)]
    results = [gpu_result(node, gpu, by_gpu[gpu.address or ""], len(bystanders)) for gpu in gpus]
    identities = {
        f"GPU {gpu.address}": f"the GPU with {f'serial {gpu.serial}, ' if gpu.serial else ''}bus id {gpu.address}"
        for gpu, result in zip(gpus, results, strict=True)
        if gpu.address and result.code != "peer-fault"
    }
    yield from name_gpus(results, identities, node.profile["gpus"] or 0)
    yield from _failed_links(node, [xid for xid in xids if xid.serious])
    failing = {xid.event.device for xid in xids if xid.serious}
    yield from of_earlier_boots(node, [xid for xid in before if xid.serious and xid.event.device not in failing])
    require_readable(node, Kind.XID)
    yield Measure(None, {"xids": sum(xid.event.count for xid in xids if xid.event.kind is Kind.XID)})
    if past := ", ".join(dict.fromkeys(f"Xid {xid.code} on {xid.event.device}" for xid in before if xid.code)):
        yield ok("no Xid that matters in this boot", observed=f"earlier boots had {past}"[:300])
    else:
        yield ok("no Xid that matters in the kernel log")


def _failed_links(node: NodeView, xids: list[Xid]) -> Iterator[Fact]:
    """Only of a tray that has no other trouble, since the rack's finding would hide it."""
    ages = {xid.link: xid.event.last.age(node) for xid in xids if xid.link is not None}
    if ages and node.now and all(xid.code in FALLOUT for xid in xids) and (tray := tray_of(node)):
        yield Fact(LinkTrouble(tray, {link: None if age is None else node.now - age for link, age in ages.items()}))


def _unless_started_since(node: NodeView, xid: Xid) -> Xid:
    """The driver tries to start a GPU each time that it is opened. Which GPUs are missing is left to gpu.count."""
    smi = node.get(NVIDIA_SMI) if xid.category == "start" else None
    if smi and any(xid.event.device in ("", gpu.address) for gpu in smi.present):
        return replace(xid, category="watch", meaning="the driver failed to start a GPU earlier in this boot")
    return xid
