"""The errors that the GPU driver (Xid) and the NVSwitch driver (SXid) write to the kernel log."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

import yaml

from rackvet.api import (
    Action,
    Blind,
    Duration,
    NodeView,
    Outcomes,
    Result,
    check,
    fail,
    format_duration,
    ok,
    on_node,
    skip,
    warn,
)
from rackvet_checks.common.gpus import name_gpus
from rackvet_checks.sources.kernel_log import KERNEL_LOG, Event, folded, keep, this_boot
from rackvet_checks.sources.kernel_patterns import Kind
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI

XidClass = Literal["ignore", "application", "watch", "reset", "reboot", "inspect", "replace"]
RANK = {name: rank for rank, name in enumerate(get_args(XidClass))}

OFF_THE_BUS, RECOVERY_ACTION = 79, 154
NVLINK = (74, *range(144, 151), 155)
HARMLESS_LINK_DOWN = (38, 40)  # reasons of Xid 149, in bits 25:20 of its first word
SYMPTOMS = ("gpu.memory", "gpu.recovery", "dcgm.diag")
SYMPTOMS_OF_A_LOST_GPU = (
    "gpu.*", "!gpu.xid", "nvlink.*", "nvswitch.*", "dcgm.*", "cuda.*", "gpudirect.*", "fleet.versions",
    "container.*", "slurm.node", "k8s.node",
)  # fmt: skip

VENDOR = "send the vendor the output of `sudo nvidia-bug-report.sh`"
REMEDIES = {
    "application": (
        Action.CHECK_APPLICATION,
        "A job caused this or was stopped by it, and the node is fit. Suspect the GPU only if different jobs hit the "
        "same one.",
    ),
    "watch": (
        Action.WATCH,
        f"Look it up in NVIDIA's Xid catalog; if it keeps coming, {VENDOR}. The `classes` parameter sets how it is "
        "treated.",
    ),
    "reset": (
        Action.RESET_GPU,
        "Drain the node, then reset the GPU with `sudo nvidia-smi -r -i BUS_ID`, or reboot. The finding stays until "
        f"the next boot. If the error comes back after that, {VENDOR}.",
    ),
    "reboot": (
        Action.REBOOT,
        "Drain the node and save `sudo nvidia-bug-report.sh` before you reboot; power-cycle it if the GPU stays away. "
        "If it happens again, call the vendor.",
    ),
    "inspect": (Action.INSPECT_HARDWARE, "Drain the node, and have the GPU's power and seating checked."),
    "replace": (
        Action.REPLACE_HARDWARE,
        f"Drain the node, confirm with `nvidia-smi -q -d ROW_REMAPPER,ECC`, and {VENDOR} to have the GPU replaced.",
    ),
}


@dataclass(frozen=True)
class Xid:
    code: int
    meaning: str
    category: str
    event: Event

    @property
    def serious(self) -> bool:
        return RANK[self.category] >= RANK["reset"]


@cache
def _table() -> Any:
    return yaml.safe_load(Path(__file__).with_name("xids.yml").read_bytes())


@cache
def _catalog() -> dict[int, tuple[str, str]]:
    groups = ((name, *group) for name, meanings in _table()["xid"].items() for group in meanings.items())
    return {code: (name, meaning) for name, meaning, codes in groups for code in codes}


def classify(event: Event, classes: Mapping[int, str]) -> Xid:
    code = int(event.code or OFF_THE_BUS)
    category, meaning = _catalog().get(code, ("watch", "a code that rackvet does not know"))
    if code == RECOVERY_ACTION and event.detail:
        category, meaning = _table()["recovery_actions"].get(event.detail, category), f"{meaning}: {event.detail}"
    elif event.detail:
        reason = int(event.detail.rpartition("(")[2], 16) >> 20 & 0x3F
        if event.detail.startswith("Nonfatal") or (code == 149 and reason in HARMLESS_LINK_DOWN):
            category = "ignore"
    return Xid(code, meaning, classes.get(code, category), event)


@check("gpu.xid", probes=[KERNEL_LOG, NVIDIA_SMI])
def gpu_xid(node: NodeView, *, window: Duration = 86400, classes: Mapping[int, XidClass] = {}) -> Outcomes:
    """The GPU driver has logged no error (Xid) that matters since the node booted.

    Each code has a class, which `classes` overrides, as in `{109: application}`. The classes `reset`, `reboot`,
    `inspect` and `replace` fail until the node reboots, even when the log has dropped the line. `application` and
    `watch` warn within `window`, and `ignore` never. An unknown code is in `watch`. Each GPU gets one result, for its
    worst Xid.
    """
    events = this_boot(node, Kind.XID, Kind.OFF_THE_BUS, Kind.GPU_UUID, Kind.GPU_SERIAL)
    names = [event for event in events if event.kind in (Kind.GPU_UUID, Kind.GPU_SERIAL)]
    xids = [classify(event, classes) for event in events if event.code or event.kind is Kind.OFF_THE_BUS]
    # Only a GPU's latest recovery action holds.
    latest = {xid.event.device: xid for xid in xids if xid.code == RECOVERY_ACTION}
    xids = [xid for xid in xids if xid.code != RECOVERY_ACTION or xid is latest[xid.event.device]]
    yield from keep(node, [*names, *(xid.event for xid in xids if xid.serious)])

    by_gpu = defaultdict(list)
    for xid in xids:
        if xid.serious or (xid.category != "ignore" and xid.event.within(window, node)):
            by_gpu[xid.event.device].append(xid)
    lost = any(xid.code == OFF_THE_BUS and xid.serious for xid in xids)
    # When a GPU is lost, its peers log their dead links and ask for a reboot too.
    bystanders = [
        address
        for address, found in by_gpu.items()
        if lost and all(xid.code in (RECOVERY_ACTION, *NVLINK) for xid in found)
    ]
    results, identities = [], {}
    for address in sorted(by_gpu.keys() - bystanders):
        result, serial = _gpu_result(node, address, by_gpu[address], names, len(bystanders))
        results.append(result)
        if address and result.subject:
            identities[result.subject] = f"the GPU with {f'serial {serial}, ' if serial else ''}bus id {address}"
    yield from name_gpus(results, identities, node.profile["gpus"] or 0)
    _require_readable(node, Kind.XID)
    yield ok("no Xid that matters in the kernel log")


def _gpu_result(
    node: NodeView, address: str, xids: list[Xid], names: list[Event], bystanders: int
) -> tuple[Result, str | None]:
    """With the GPU's serial."""
    lead = max(xids, key=lambda xid: (RANK[xid.category], xid.code != RECOVERY_ACTION, xid.code == OFF_THE_BUS))
    logged = {event.kind: event.detail for event in names if event.device == address}
    smi = node.get(NVIDIA_SMI)
    gpu = next((gpu for gpu in smi.gpus if gpu.address == address), None) if smi else None
    serial = (gpu and gpu.serial) or logged.get(Kind.GPU_SERIAL)

    counts: Counter[int] = Counter()
    for xid in xids:
        counts[xid.code] += xid.event.count if xid.event.kind is Kind.XID else 0
    observed = ", ".join(f"Xid {code} x{count or 1}" for code, count in counts.items()) + _when(node, xids[-1].event)
    explains: tuple[str, ...] = (*SYMPTOMS, "nvlink.*") if counts.keys() & NVLINK else SYMPTOMS
    if OFF_THE_BUS in counts:
        explains = SYMPTOMS_OF_A_LOST_GPU
        observed += f"; fallout on {bystanders} more" if bystanders else ""
    action, advice = REMEDIES[lead.category]
    result = (fail if lead.serious else warn)(
        f"Xid {lead.code}: {lead.meaning}",
        action=action,
        subject=f"GPU {address}".strip(),  # not its index, which a lost GPU no longer has
        observed=f"{gpu.label}: {observed}" if gpu else observed,
        advice=advice,
        command=on_node("sudo dmesg -T | grep NVRM | tail -n 40"),
        part=(gpu and gpu.uuid) or logged.get(Kind.GPU_UUID),
        explains=explains if lead.serious else (),
    )
    return result, serial


@check("nvswitch.errors", probes=[KERNEL_LOG])
def nvswitch_errors(node: NodeView, *, window: Duration = 86400) -> Outcomes:
    """The NVSwitch driver has logged no error (SXid) that matters since the node booted.

    A fatal one fails until the node reboots, even when the log has dropped the line. Others warn within `window`,
    except for ECC errors that the switch corrected. Blackwell systems log no SXids, so the check skips them.
    """
    events = [event for event in this_boot(node, Kind.SXID) if event.code]
    fatal = folded(event for event in events if event.detail == "Fatal")
    yield from keep(node, fatal)
    recent = folded(e for e in events if e.within(window, node) and int(e.code) not in _table()["corrected_sxids"])
    # A fatal error upsets the whole fabric, so the lesser ones add nothing.
    for address in sorted({event.device for event in fatal or recent}):
        found = [event for event in fatal or recent if event.device == address]
        found = [event for event in found if event.detail] or found  # the lines with no such word continue an error
        yield (fail if fatal else warn)(
            f"{'fatal ' if fatal else ''}NVSwitch error, SXid {found[0].code}",
            action=Action.REBOOT if fatal else Action.WATCH,
            subject=f"NVSwitch {address}",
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
        yield ok("no SXid that matters in the kernel log")


def _when(node: NodeView, event: Event) -> str:
    age = event.last.age(node)
    return "" if age is None else f", last {format_duration(age)} ago"


def _require_readable(node: NodeView, kind: Kind) -> None:
    for event in node.read(KERNEL_LOG):
        if event.kind is kind and not event.code:
            raise Blind("an error in the kernel log could not be read", f"Look it up by hand: {event.message[:120]}")
