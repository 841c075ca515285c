"""Errors that appeared while the node was under load."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import NonNegativeInt

from rackvet.api import (
    LOST_LOGIN,
    Action,
    Blind,
    CommonCause,
    Component,
    Evidence,
    NodeView,
    Outcomes,
    Probe,
    Result,
    Status,
    Trouble,
    check,
    fail,
    ok,
    on_node,
    unknown,
    warn,
)
from rackvet_checks.burnin.ready import BASELINE, IDLE
from rackvet_checks.common.gpus import about, has_no_gpu
from rackvet_checks.gpu.xid_classes import gpu_errors
from rackvet_checks.host.kernel import is_adapter_error
from rackvet_checks.infiniband.counter_limits import COUNTERS, FEWEST_EVENTS
from rackvet_checks.nvlink.error_counts import NVLINK_ERRORS
from rackvet_checks.nvlink.status import lacks_nvlink
from rackvet_checks.sources.ib_sysfs import ETHERNET, IB_SYSFS, INFINIBAND, compute_ports
from rackvet_checks.sources.kernel_log import KERNEL_LOG, Event, folded
from rackvet_checks.sources.kernel_patterns import Kind
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI

T = TypeVar("T")

LOGGED = {Kind.AER: "PCIe error (AER)", Kind.EDAC: "memory error", Kind.MCE: "machine check", Kind.SXID: "SXid"}
ADVICE = (
    "It appeared during the burn-in, so do not accept the node even if the benchmarks passed. Power-cycle it and burn "
    "it in again; if the error comes back, send the vendor the output of `sudo nvidia-bug-report.sh`."
)
SYMPTOMS = ("dcgm.diag", "gpu.selftest", "gpu.burn", "gpu.bandwidth", "nccl.*", "container.gpu")
BETWEEN_NODES = ("ib.bandwidth", "nccl.multi_node")
EVERY_LOAD = (*SYMPTOMS, "ib.bandwidth")
SHOW_LOG = on_node("sudo dmesg -T | tail -n 60")
ALL_LOST = CommonCause(
    "every node stopped answering; likely cause: the controller's route to them, or the rack's power under load",
    Action.FIX_CONFIG,
    "Check this machine's network, and the rack's breakers.",
    min_nodes=2,
    min_share=1.0,
    node_status=Status.UNKNOWN,
    code="all-lost",
)


def after(probe: Probe[T]) -> Probe[T]:
    return replace(probe, variant="after")


def _parse_boot_id(evidence: Evidence) -> str:
    (boot_id,) = re.findall(r"^\w{8}(?:-\w{4}){3}-\w{12}$", evidence.stdout)
    return str(boot_id)


BOOT_ID = Probe("boot-id", 'cat "$SYSROOT/proc/sys/kernel/random/boot_id"', _parse_boot_id, "after")


def _new(code: str, what: str, **details: Any) -> Result:
    details = {"action": Action.INSPECT_HARDWARE, "advice": ADVICE, "explains": SYMPTOMS, **details}
    return fail(f"{what} under load", code=code, **details)


def _rise(before: Mapping[str, int], now: Mapping[str, int]) -> Counter[str]:
    """A counter that fell was reset, so all that it holds is new."""
    return +Counter({name: n - before.get(name, 0) if n >= before.get(name, 0) else n for name, n in now.items()})


def _listed(rise: Mapping[str, int]) -> str:
    return ", ".join(f"{name} +{by}" for name, by in Counter(rise).most_common(3))


def new_events(before: Sequence[Event], now: Sequence[Event]) -> list[Event]:
    """By a later time stamp as well as by a higher count, since the log may have dropped old lines meanwhile."""
    earlier = {event.key: event for event in folded(before)}
    return [
        event
        for event in folded(now)
        if not (old := earlier.get(event.key))
        or event.count > old.count
        or (event.last.since_boot or 0) > (old.last.since_boot or 0) + 1
    ]


def _kernel_log(node: NodeView) -> Iterator[Result]:
    events = new_events(node.read(KERNEL_LOG), node.read(after(KERNEL_LOG)))
    xids = {xid.event: xid for xid in gpu_errors(events, {})}
    for event in events:
        what = "adapter error" if is_adapter_error(event) else LOGGED.get(event.kind)
        if xid := xids.get(event):
            name = f"Xid {xid.code}" if xid.code else "GPU driver error"
            what = None if xid.category == "ignore" else f"{name} ({xid.meaning})"
        elif event.kind is Kind.XID and not event.code:
            what = "Xid that could not be read"
        if what:
            subject, said = event.device or None, event.message[:160]
            yield _new("logged", f"a new {what}", subject=subject, observed=said, command=SHOW_LOG)


def _gpus(node: NodeView, tolerated: int) -> Iterator[Result]:
    if node.evidence(after(NVIDIA_SMI)).timed_out:
        yield _new("driver-hangs", "the GPU driver hung", command=SHOW_LOG)
        return
    now = {gpu.address: gpu for gpu in node.read(after(NVIDIA_SMI)).present}
    for was in node.read(NVIDIA_SMI).present:
        advice = f"{ADVICE} The GPU has {was.identity}."
        if not (gpu := now.get(was.address)):
            yield _new("gpu-lost", "a GPU was lost", advice=advice, **about(was))
            continue
        counts = (
            ("uncorrected-ecc", "uncorrected ECC errors", was.memory.uncorrected, gpu.memory.uncorrected, 0),
            ("corrected-ecc", "corrected ECC errors", was.memory.corrected, gpu.memory.corrected, tolerated),
            ("pcie-replays", "PCIe replays", was.pcie.replays, gpu.pcie.replays, max(tolerated, FEWEST_EVENTS - 1)),
        )
        for code, what, before, count, allowed in counts:
            if (by := _rise({what: before or 0}, {what: count or 0})[what]) > allowed:
                yield _new(code, f"new {what}", observed=f"+{by}", advice=advice, **about(was))


def _nvlinks(node: NodeView, tolerated: int) -> Iterator[Result]:
    known = {gpu.uuid: gpu.component for gpu in node.read(NVIDIA_SMI).gpus}
    now = {gpu.uuid: gpu.counts for gpu in node.read(after(NVLINK_ERRORS))}
    for was in node.read(NVLINK_ERRORS):
        gpu = known.get(was.uuid, Component("gpu", was.label, id=was.uuid))
        details = {"component": gpu, "subject": was.label, "command": on_node("nvidia-smi nvlink -e")}
        if was.counts is not None and was.uuid in now:
            counts = now[was.uuid]
            if counts is None:
                yield _new("nvlink-down", "a GPU's NVLinks went down", **details)
            elif (rise := _rise(was.counts, counts)).total() > tolerated:
                yield _new("nvlink-errors", "new NVLink errors", observed=_listed(rise), **details)
    smi = node.get(after(NVIDIA_SMI))
    if smi and len(now) < min(len(node.read(NVLINK_ERRORS)), len(smi.present)):
        yield unknown("not every GPU's NVLink errors could be read again", advice="Run `nvidia-smi nvlink -e` there.")


def _ports(node: NodeView, tolerated: int, roce: bool) -> Iterator[Result]:
    now = {port.name: port for port in node.read(after(IB_SYSFS))}
    for was in compute_ports(node, ETHERNET if roce else INFINIBAND):
        details: Any = {
            "component": was.component,
            "action": Action.CHECK_FABRIC,
            "advice": COUNTERS["symbol_error"].advice,
        }
        port = now.get(was.name)
        if not port or (was.active and not port.active) or (port.rate or 0) < (was.rate or 0):
            yield _new("port-degraded", "a compute port lost its link or its rate", explains=BETWEEN_NODES, **details)
            continue
        if was.active and not (was.counters and port.counters):
            raise Blind("a compute port's counters could not be read")
        rise = _rise(was.counters, port.counters)
        rise.pop("port_xmit_discards", None)  # congestion, which the tests cause
        if rise["link_downed"] or rise.total() > tolerated:
            yield _new(
                "port-errors", "new link errors", observed=_listed(rise), explains=("nccl.multi_node",), **details
            )
        elif any(port.counters.get(name) == 2**counter.bits - 1 for name, counter in COUNTERS.items()):
            advice = "Clear it with `perfquery -R -C DEVICE`, and run the burn-in again."
            yield warn(
                "a saturated port counter hides new errors",
                code="saturated",
                action=Action.WATCH,
                component=was.component,
                advice=advice,
            )


@check("burnin.errors", probes=[*map(after, BASELINE), BOOT_ID])
def errors(node: NodeView, *, max_corrected: NonNegativeInt = 0, roce: bool = False) -> Outcomes:
    """No error appeared between burnin.ready and the end of the load.

    Reads the kernel log and the counters again. Even if every benchmark passed, it fails for a crash [node-lost] or a
    reboot [rebooted]; a new GPU, NVSwitch, adapter, PCIe or memory error in the log [logged]; a hung driver
    [driver-hangs]; a lost GPU [gpu-lost], NVLink [nvlink-down] or port [port-degraded]; and a counter that rose
    [uncorrected-ecc] [corrected-ecc] [pcie-replays] [nvlink-errors] [port-errors]. A port counter that is full warns
    [saturated]. It is unknown if every node is lost [all-lost], if NVLinks are due and none is in view [none-in-view],
    or if burnin.ready did not run [no-baseline].

    `max_corrected` is how many corrected ECC, NVLink or port errors one device may gain. Set `roce` where the compute
    fabric is Ethernet.
    """
    if node.get(IDLE) is None:
        raise Blind(
            "there is no reading from before the load", "Give this check `needs: [burnin.ready]`.", code="no-baseline"
        )
    if (login := node.get(LOST_LOGIN)) and login.trouble in (Trouble.REFUSED, Trouble.NO_ROUTE, Trouble.TIMEOUT):
        advice = "It may have crashed or lost power. Look at its console and event log through its BMC."
        details: Any = {"observed": login.trouble.value, "advice": advice, "common_cause": ALL_LOST}
        yield _new("node-lost", "the node stopped answering", explains=EVERY_LOAD, **details)
        return
    if node.boot_id and node.read(BOOT_ID) != node.boot_id:
        advice = (
            "Read the end of the last boot's log and the BMC's event log. Power supplies and heat are the usual causes."
        )
        command = on_node("journalctl -b -1 -n 60")
        yield _new("rebooted", "the node rebooted", advice=advice, command=command, explains=EVERY_LOAD)
        return
    readings = [_kernel_log(node), _ports(node, max_corrected, roce)]
    if not has_no_gpu(node):
        readings += [_gpus(node, max_corrected), *([] if lacks_nvlink(node) else [_nvlinks(node, max_corrected)])]
    blind = None
    for reading in readings:
        try:
            yield from reading
        except Blind as unread:  # the others may still have something to say
            blind = blind or unread
    if blind:
        raise blind
    yield ok("no new error in the kernel log or the counters")
