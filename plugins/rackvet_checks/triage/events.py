"""What happened on one node, from its kernel log, its uptime and its BMC."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from rackvet.api import Action, Component, EarlierLook, Evidence, NodeView, Probe, format_duration
from rackvet_checks.bmc.records import EventLog, Health
from rackvet_checks.gpu.xid_classes import NVLINK, OFF_THE_BUS, RECOVERY_ACTION, REMEDIES, TORN_DOWN, Xid, gpu_errors
from rackvet_checks.host.kernel import CONTAINED, CORRECTED, HARDWARE, is_adapter_error, is_adapter_recovery
from rackvet_checks.sources.kernel_log import Event
from rackvet_checks.sources.kernel_patterns import Kind
from rackvet_checks.triage.sample import Gpu, began

LINK_TRAINING = 300  # seconds after a boot in which links come and go
_SYMPTOMS = {
    Kind.HUNG_TASK: "a task was blocked for minutes",
    Kind.KERNEL_BUG: "the kernel had an oops or a lockup",
    Kind.DISK: "a drive or its file system gave errors",
}


class Nature(Enum):
    FAULT = "starts here"
    ECHO = "is serious, but also follows from a fault elsewhere"
    SYMPTOM = "is the job's own doing, or follows from a fault elsewhere"
    NOTE = "harms no job"


@dataclass(frozen=True)
class Happening:
    kind: str
    subject: str | None
    text: str
    nature: Nature
    first: float  # seconds since the boot; for a BMC, on the controller's clock
    last: float
    count: int = 1
    ends_a_job: bool = False  # so a job that runs on was not its victim
    action: Action = Action.INSPECT_HARDWARE
    advice: str = ""
    command: str = "sudo dmesg -T | tail -n 60"
    component: Component | None = None
    run_id: str | None = None  # of the stored run that alone has it; its times are then on the controller's clock


@dataclass(frozen=True)
class Clocks:
    booted: float  # on the node's own clock
    log_drift: float  # the share by which the kernel log's stamps fall behind the uptime


def parse_clocks(evidence: Evidence) -> Clocks:
    (now,) = re.findall(r"^clock (\S+)$", evidence.stdout, re.MULTILINE)
    (uptime,) = re.findall(r"^([\d.]+) [\d.]+$", evidence.stdout, re.MULTILINE)
    stamps = dict(re.findall(r"^_(_|SOURCE_)MONOTONIC_TIMESTAMP=(\d+)$", evidence.stdout, re.MULTILINE))
    received, stamped = int(stamps.get("_", 0)), int(stamps.get("SOURCE_", 0))
    drift = (received - stamped) / stamped if received and stamped else 0
    return Clocks(float(now) - float(uptime), drift if abs(drift) < 0.001 else 0)  # more is the journal's own delay


# NTP steers the uptime but not the log's stamps, so they part by seconds a week. The journal has both for each line.
CLOCKS = Probe(
    "clocks",
    """\
date '+clock %s.%N'
cat "$SYSROOT/proc/uptime"
journalctl -k -q -n 1 -o export 2>/dev/null | grep -a '^_.*MONOTONIC_TIMESTAMP='
""",
    parse_clocks,
    timeout=5,
    partial=True,
)


def reboot(went_down: bool, since_boot: float = 0) -> Happening:
    """A negative time is that of the end of a job which the node failed, before it came back."""
    text = f"the node went down, and booted {format_duration(-since_boot)} later" if since_boot else "the node booted"
    advice = "If nobody asked for it, the end of the last boot's log and the BMC's event log may say why."
    command = "sudo journalctl -k -b -1 -n 60 --no-pager"
    nature = Nature.FAULT if went_down else Nature.NOTE
    return Happening("reboot", None, text, nature, since_boot, since_boot, advice=advice, command=command)


def from_kernel(
    events: Sequence[Event], gpus: Sequence[Gpu], ports: Mapping[str, str], job_has_ended: bool
) -> Iterator[Happening]:
    """`ports` names the compute ports by their addresses. Which GPUs an ended job had is not known."""
    with_xid = {event.device for event in events if event.kind is Kind.XID and event.code == "79"}
    xids = {xid.event: xid for xid in gpu_errors(events, {})}
    for event in events:
        first, last = event.first.since_boot, event.last.since_boot
        if first is None or last is None or (event.kind is Kind.OFF_THE_BUS and event.device in with_xid):
            continue
        if xid := xids.get(event):
            gpu = next((gpu for gpu in gpus if gpu.address == event.device), None)
            is_anothers = gpu and gpu.allocated is False and not job_has_ended and xid.code != OFF_THE_BUS
            happening = _gpu_event(xid, gpu, first, last)
            yield replace(happening, nature=Nature.NOTE) if is_anothers else happening
        elif found := _host_event(event, ports, first, last):
            yield found


def from_history(
    looks: Sequence[tuple[EarlierLook, Sequence[Event]]], gpus: Sequence[Gpu], ports: Mapping[str, str], has_ended: bool
) -> list[Happening]:
    """The events that only stored runs have. Of each boot's looks, the last that has an event tells most of it."""
    found = {}
    for look, events in sorted(looks, key=lambda pair: pair[0].taken):
        for what in from_kernel(events, gpus, ports, has_ended):
            first, last = look.booted + what.first, look.booted + what.last
            key = look.boot_id, what.kind, what.subject, what.text, what.first
            found[key] = replace(what, first=first, last=last, run_id=look.run_id)
    return list(found.values())


def _gpu_event(xid: Xid, gpu: Gpu | None, first: float, last: float) -> Happening:
    event = xid.event
    part = gpu.component if gpu else Component("gpu", f"GPU {event.device}".strip(), address=event.device or None)
    if xid.serious:
        nature = Nature.ECHO if xid.code in (*NVLINK, RECOVERY_ACTION) else Nature.FAULT
    else:
        nature = Nature.SYMPTOM if xid.category == "application" or xid.code == TORN_DOWN else Nature.NOTE
    action, advice = REMEDIES.get(xid.category, (Action.WATCH, ""))
    return Happening(
        "xid",
        part.name,
        xid.title,
        nature,
        first,
        last,
        event.count,
        xid.category == "start" or not (xid.serious and (gpu is None or gpu.in_job)),
        action,
        f"{advice} It affects the GPU with bus id {event.device}." if xid.serious and event.device else advice,
        component=part,
    )


def _host_event(event: Event, ports: Mapping[str, str], first: float, last: float) -> Happening | None:
    when = first, last, event.count
    if event.kind is Kind.SXID and event.detail:
        nature = Nature.ECHO if event.detail == "Fatal" else Nature.NOTE
        text, advice = f"SXid {event.code}, {event.detail.lower()}", "Drain the node and reboot it."
        part = Component("nvswitch", f"NVSwitch {event.device}", address=event.device)
        return Happening("sxid", part.name, text, nature, *when, False, Action.REBOOT, advice, component=part)
    if event.kind in HARDWARE:
        errors, noun, advice = HARDWARE[event.kind]
        nature = Nature.NOTE if event.detail in CORRECTED + CONTAINED else Nature.FAULT
        subject, text = f"{noun} {event.device}".strip(), f"{errors}: {event.detail}"
        return Happening(event.kind.value, subject, text, nature, *when, True, advice=advice)
    if event.kind is Kind.MLX5 and (last > LINK_TRAINING or is_adapter_error(event)):
        nature = Nature.FAULT if event.device in ports and not is_adapter_recovery(event) else Nature.NOTE
        advice = "Clean and reseat the optics at both ends, or replace the cable. After a fatal error, reboot the node."
        name = ports.get(event.device)
        part = Component("port" if name else "adapter", name or f"adapter {event.device}", address=event.device)
        action = Action.CHECK_FABRIC
        return Happening("mlx5", part.name, event.detail, nature, *when, True, action, advice, component=part)
    if event.kind is Kind.OOM:
        victim = re.search(r"process \d+ \((.{1,16}?)\)", event.message)
        limit = "its cgroup" if event.detail else "the node"
        text = f"{victim[1] if victim else 'a process'} was killed when {limit} ran out of memory"
        advice = "The hardware is fine. Ask for more memory, or see what else was using this node's."
        return Happening("oom", None, text, Nature.FAULT, *when, True, Action.CHECK_APPLICATION, advice)
    if event.kind in _SYMPTOMS:
        return Happening(event.kind.value, None, _SYMPTOMS[event.kind], Nature.SYMPTOM, *when, True, Action.WATCH)
    return None


def from_bmc(node: NodeView, log: EventLog, went_down: bool) -> Iterator[Happening]:
    """A node that stayed up got over what its BMC logged, such as the loss of a redundant supply."""
    now = log.read_at or began(node)
    for event in log.events:
        age = log.age(event, now)
        if age is not None and event.severity is not Health.OK:
            nature = Nature.FAULT if went_down and event.severity is Health.CRITICAL else Nature.NOTE
            yield Happening(
                "bmc",
                event.source,
                f"the BMC logged: {event.text[:120]}",
                nature,
                now - age,
                now - age,
                ends_a_job=True,
                advice="Save the BMC's event log, and send it to the vendor.",
                command="sudo ipmitool sel elist last 50",
            )
