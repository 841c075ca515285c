"""The errors that the GPU driver (Xid) and the NVSwitch driver (SXid) write to the kernel log."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rackvet.api import (
    Action,
    Blind,
    Component,
    Duration,
    Fact,
    Measure,
    NodeView,
    Outcomes,
    Peer,
    Result,
    Status,
    check,
    fail,
    format_duration,
    ok,
    on_node,
    skip,
    warn,
)
from rackvet_checks.common.gpus import name_gpus
from rackvet_checks.common.rack_links import LinkTrouble, rack_link_failures
from rackvet_checks.common.racks import tray_of
from rackvet_checks.gpu.xid_classes import (
    GPU_KINDS,
    NVLINK,
    OFF_THE_BUS,
    RECOVERY_ACTION,
    VENDOR,
    Xid,
    XidClass,
    gpu_errors,
    table,
)
from rackvet_checks.sources.kernel_log import KERNEL_LOG, Event, earlier_boots, folded, keep, this_boot
from rackvet_checks.sources.kernel_patterns import Kind
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI

FALLOUT = (RECOVERY_ACTION, *NVLINK)
SYMPTOMS = ("gpu.memory", "gpu.recovery", "dcgm.diag")
SYMPTOMS_OF_A_LOST_GPU = (
    "gpu.*", "!gpu.xid", "nvlink.*", "nvswitch.*", "dcgm.*", "cuda.*", "gpudirect.*", "fleet.versions",
    "container.*", "slurm.node", "k8s.node",
)  # fmt: skip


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
    nvidia-smi shows it. Each GPU gets one result, for its worst error. A garbled Xid is unknown [unreadable].

    An Xid 149 that accuses the other end of the link asks for a reset, but never for this GPU's repair [peer-fault].
    The same link failing on three or more trays of an NVL72 rack within a minute is one finding about that rack
    [rack-link].

    In a saved log of several boots, an Xid that would fail only warns if the node has booted since [earlier-boot].
    """
    events = this_boot(node, *GPU_KINDS, Kind.GPU_UUID, Kind.GPU_SERIAL)
    yield from keep(node, (event for event in events if event.code or event.kind is not Kind.XID))
    xids = [_unless_started_since(node, xid) for xid in gpu_errors(events, classes)]
    # Only a GPU's latest recovery action holds.
    latest = {xid.event.device: xid for xid in xids if xid.code == RECOVERY_ACTION}
    by_gpu = defaultdict(list)
    for xid in (xid for xid in xids if xid.code != RECOVERY_ACTION or xid is latest[xid.event.device]):
        if xid.serious or (xid.category != "ignore" and xid.event.within(window, node)):
            by_gpu[xid.event.device].append(xid)
    # When a GPU is lost, its peers log their dead links and ask for a reboot too.
    lost = any(xid.code == OFF_THE_BUS and xid.serious for xid in xids)
    bystanders = [at for at, found in by_gpu.items() if lost and all(x.code in FALLOUT for x in found)]
    gpus = [_identify(node, address, events) for address in sorted(by_gpu.keys() - bystanders)]
    results = [_gpu_result(node, gpu, by_gpu[gpu.address or ""], len(bystanders)) for gpu in gpus]
    identities = {
        f"GPU {gpu.address}": f"the GPU with {f'serial {gpu.serial}, ' if gpu.serial else ''}bus id {gpu.address}"
        for gpu, result in zip(gpus, results, strict=True)
        if gpu.address and result.code != "peer-fault"
    }
    yield from name_gpus(results, identities, node.profile["gpus"] or 0)
    yield from _failed_links(node, [xid for xid in xids if xid.serious])
    before = gpu_errors(earlier_boots(node, *GPU_KINDS), classes)
    yield from _of_earlier_boots(node, [xid for xid in before if xid.serious and xid.event.device not in by_gpu])
    _require_readable(node, Kind.XID)
    yield Measure(None, {"xids": sum(xid.event.count for xid in xids if xid.event.kind is Kind.XID)})
    if past := ", ".join(dict.fromkeys(f"Xid {xid.code} on {xid.event.device}" for xid in before if xid.code)):
        yield ok("no Xid that matters in this boot", observed=f"earlier boots had {past}"[:300])
    else:
        yield ok("no Xid that matters in the kernel log")


def _of_earlier_boots(node: NodeView, xids: list[Xid]) -> Outcomes:
    for address in sorted({xid.event.device for xid in xids}):
        found = _gpu_result(node, _identify(node, address, []), [xid for xid in xids if xid.event.device == address], 0)
        yield replace(
            found,
            status=Status.WARN,
            code="earlier-boot",
            summary=f"in an earlier boot: {found.summary}",
            action=Action.WATCH,
            advice=f"The node has been rebooted since. If it comes back, {VENDOR}.",
            explains=(),
        )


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


def _identify(node: NodeView, address: str, events: list[Event]) -> Component:
    """From nvidia-smi, or for a lost GPU from what the driver logged."""
    logged = {event.kind: event.detail for event in events if event.device == address}
    smi = node.get(NVIDIA_SMI)
    seen = (gpu.component for gpu in (smi.gpus if smi else ()) if gpu.address == address)
    gpu = next(seen, Component("gpu", f"GPU {address}".strip(), address=address or None))
    return replace(gpu, id=gpu.id or logged.get(Kind.GPU_UUID), serial=gpu.serial or logged.get(Kind.GPU_SERIAL))


def _gpu_result(node: NodeView, gpu: Component, xids: list[Xid], bystanders: int) -> Result:
    lead = max(xids, key=lambda xid: xid.weight)
    counts: Counter[str] = Counter()
    for xid in (xid for xid in xids if xid.code or xid is lead):
        name = f"Xid 45 after Xid {xid.code}" if xid.is_hearsay else f"Xid {xid.code}" if xid.code else xid.event.detail
        counts[name] += 0 if xid.event.kind is Kind.OFF_THE_BUS else xid.event.count
    observed = ", ".join(f"{name} x{count or 1}" for name, count in counts.items()) + _when(node, xids[-1].event)
    codes = {xid.code for xid in xids}
    explains: tuple[str, ...] = (*SYMPTOMS, "nvlink.*") if codes & {*NVLINK} else SYMPTOMS
    if OFF_THE_BUS in codes or any(xid.category == "start" for xid in xids):
        explains = SYMPTOMS_OF_A_LOST_GPU
        observed += f"; fallout on {bystanders} more" if bystanders else ""
    action, advice = lead.remedy
    return (fail if lead.serious else warn)(
        lead.title,
        code=lead.result_code,
        action=action,
        component=gpu,
        subject=f"GPU {gpu.address or ''}".strip(),  # not its index, which a lost GPU no longer has
        observed=observed if gpu.index is None else f"{gpu.name}: {observed}",
        advice=advice,
        command=on_node("sudo dmesg -T | grep NVRM | tail -n 40"),
        explains=explains if lead.serious else (),
    )


@check("nvswitch.errors", probes=[KERNEL_LOG])
def nvswitch_errors(node: NodeView, *, window: Duration = 86400) -> Outcomes:
    """The NVSwitch driver has logged no error (SXid) that matters since the node booted.

    A fatal one fails until the node reboots, even when the log has dropped the line [fatal]. Others warn within
    `window` [non-fatal], except for ECC errors that the switch corrected. A garbled one is unknown [unreadable].
    Blackwell systems log no SXids, so the check skips them.
    """
    events = [event for event in this_boot(node, Kind.SXID) if event.code]
    fatal = folded(event for event in events if event.detail == "Fatal")
    yield from keep(node, fatal)
    recent = folded(e for e in events if e.within(window, node) and int(e.code) not in table()["corrected_sxids"])
    recent += [event for event in earlier_boots(node, Kind.SXID) if event.detail == "Fatal"]
    # A fatal error upsets the whole fabric, so the lesser ones add nothing.
    for address in sorted({event.device for event in fatal or recent}):
        found = [event for event in fatal or recent if event.device == address]
        found = [event for event in found if event.detail] or found  # the lines with no such word continue an error
        yield (fail if fatal else warn)(
            f"{'fatal ' if fatal else ''}NVSwitch error, SXid {found[0].code}"
            + (", in an earlier boot" if found[0].is_of_earlier_boot else ""),
            action=Action.REBOOT if fatal else Action.WATCH,
            code="fatal" if fatal else "non-fatal",
            component=Component("nvswitch", f"NVSwitch {address}", address=address),
            observed=", ".join(f"SXid {event.code} x{event.count}" for event in found) + _when(node, found[-1]),
            advice=f"Drain the node and reboot it. If the error comes back, {VENDOR} with /var/log/fabricmanager.log."
            if fatal
            else f"Jobs go on. Read /var/log/fabricmanager.log; if the error keeps coming, {VENDOR}.",
            command=on_node("sudo dmesg -T | grep SXid | tail -n 40"),
            explains=("nvlink.*", "dcgm.diag") if fatal else (),
        )
    if node.profile["nvswitches_on_pci"] == 0:
        yield skip("this model's NVSwitches do not report to the kernel log")
    else:
        _require_readable(node, Kind.SXID)
        yield Measure(None, {"sxids": sum(event.count for event in events if event.detail)})
        yield ok("no SXid that matters in the kernel log")


def _when(node: NodeView, event: Event) -> str:
    age = event.last.age(node)
    return "" if age is None else f", last {format_duration(age)} ago"


def _require_readable(node: NodeView, kind: Kind) -> None:
    for event in node.read(KERNEL_LOG):
        if event.kind is kind and not event.code:
            advice = f"Look it up by hand: {event.message[:120]}"
            raise Blind("an error in the kernel log could not be read", advice, code="unreadable")
