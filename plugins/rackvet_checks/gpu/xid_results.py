"""Turning the kernel log's errors into results."""

from collections import Counter
from dataclasses import replace

from rackvet.api import (
    Action,
    Blind,
    Component,
    NodeView,
    Outcomes,
    Result,
    Status,
    fail,
    format_duration,
    on_node,
    warn,
)
from rackvet_checks.gpu.xid_classes import NVLINK, OFF_THE_BUS, VENDOR, Xid
from rackvet_checks.sources.kernel_log import KERNEL_LOG, Event
from rackvet_checks.sources.kernel_patterns import Kind
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI

SYMPTOMS = ("gpu.memory", "gpu.recovery", "dcgm.diag")
SYMPTOMS_OF_A_LOST_GPU = (
    "gpu.*", "!gpu.xid", "nvlink.*", "nvswitch.*", "dcgm.*", "cuda.*", "gpudirect.*", "fleet.versions",
    "container.*", "slurm.node", "k8s.node",
)  # fmt: skip


def of_earlier_boots(node: NodeView, xids: list[Xid]) -> Outcomes:
    for address in sorted({xid.event.device for xid in xids}):
        found = gpu_result(node, identify(node, address, []), [xid for xid in xids if xid.event.device == address], 0)
        yield replace(
            found,
            status=Status.WARN,
            code="earlier-boot",
            summary=f"in an earlier boot: {found.summary}",
            action=Action.WATCH,
            advice=f"The node has been rebooted since. If it comes back, {VENDOR}.",
            explains=(),
        )


def identify(node: NodeView, address: str, events: list[Event]) -> Component:
    """From nvidia-smi, or for a lost GPU from what the driver logged."""
    logged = {event.kind: event.detail for event in events if event.device == address}
    smi = node.get(NVIDIA_SMI)
    seen = (gpu.component for gpu in (smi.gpus if smi else ()) if gpu.address == address)
    gpu = next(seen, Component("gpu", f"GPU {address}".strip(), address=address or None))
    return replace(gpu, id=gpu.id or logged.get(Kind.GPU_UUID), serial=gpu.serial or logged.get(Kind.GPU_SERIAL))


def gpu_result(node: NodeView, gpu: Component, xids: list[Xid], bystanders: int) -> Result:
    lead = max(xids, key=lambda xid: xid.weight)
    counts: Counter[str] = Counter()
    for xid in (xid for xid in xids if xid.code or xid is lead):
        name = f"Xid 45 after Xid {xid.code}" if xid.is_hearsay else f"Xid {xid.code}" if xid.code else xid.event.detail
        counts[name] += 0 if xid.event.kind is Kind.OFF_THE_BUS else xid.event.count
    observed = ", ".join(f"{name} x{count or 1}" for name, count in counts.items()) + last_seen(node, xids[-1].event)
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


def last_seen(node: NodeView, event: Event) -> str:
    age = event.last.age(node)
    return "" if age is None else f", last {format_duration(age)} ago"


def require_readable(node: NodeView, kind: Kind) -> None:
    for event in node.read(KERNEL_LOG):
        if event.kind is kind and not event.code:
            advice = f"Look it up by hand: {event.message[:120]}"
            raise Blind("an error in the kernel log could not be read", advice, code="unreadable")
