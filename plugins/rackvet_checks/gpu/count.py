"""Whether every GPU is there."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rackvet.api import (
    Action,
    Blind,
    Component,
    Fact,
    NodeView,
    NotShown,
    Outcomes,
    Peer,
    PeerValue,
    Result,
    Status,
    compare_with_peers,
    fail,
    is_shortened,
    ok,
    on_node,
    unknown,
)
from rackvet_checks.common.gpu_access import CONFINED_ADVICE, GPU_DEVICE_FILES, withheld_gpus
from rackvet_checks.common.gpus import gpu_check, gpus_on_bus
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, Smi, smi_messages, sysfs_address

UNABLE = "Unable to determine the device handle for "
NO_HANDLE = re.compile(  # people mask or mistype the address, which leaves the GPU as lost
    UNABLE + r"(?:.{0,20}?([0-9A-Fa-f]{4,8}(?::[0-9A-Fa-f]{2}){2}\.[0-7]))?"
)
NO_DEVICES = re.compile(r"^No devices were found", re.MULTILINE)
FALLOUT = ("gpu.*", "!gpu.xid", "nvlink.*", "dcgm.*", "gpudirect.*", "container.*", "slurm.node", "k8s.node")
NEED_THE_REPORT = ("cuda.*", "hardware.*", "fleet.versions")
ADVICE = (
    "Look for Xid 79 in the kernel log, then drain the node and reboot it. If the GPU is still missing, power-cycle "
    "the node. If that fails, or the GPU drops out again, send the vendor the output of nvidia-bug-report.sh."
)
COMMAND = on_node("nvidia-smi -L; lspci -d 10de:")


def _missing(smi: Smi | None, found: int | None, expected: int | None, addresses: Sequence[str] = ()) -> Result:
    lost = {gpu.address: gpu for gpu in (smi.gpus if smi else ()) if gpu.lost}
    names = [lost[address].identity if address in lost else f"bus id {address}" for address in addresses]
    parts = [lost[at].component if at in lost else Component("gpu", f"GPU at {at}", address=at) for at in addresses]
    return fail(
        "a GPU is lost" if found is None or expected is None else f"{found} of {expected} GPUs",
        code="missing",
        component=parts[0] if len(parts) == 1 else None,
        subject="" if len(parts) == 1 else None,  # it stays one finding, whichever GPUs are away
        action=Action.REBOOT,
        observed=found,
        expected=expected,
        advice=f"Not answering: {'; '.join(names)}. {ADVICE}" if names else ADVICE,
        command=COMMAND,
        part=next((gpu.uuid for gpu in lost.values()), None),
        # Bad memory in a GPU that still answers is a fault of its own, which no reboot mends.
        explains=(*FALLOUT, "!gpu.memory") if smi else (*FALLOUT, *NEED_THE_REPORT),
    )


def _confined(smi: Smi | None, usable: int, withheld: int, expected: int, on_bus: Sequence[str] | None) -> Result:
    """A withheld GPU may be well or not, unless it is gone from the bus."""
    at_most = usable + withheld if on_bus is None else min(usable + withheld, len(on_bus))
    if at_most < expected:
        return _missing(smi, at_most, expected)
    return unknown(
        f"a job or container lets this login use only {usable} of {expected} GPUs",
        code="confined",
        advice=CONFINED_ADVICE,
        command=on_node("cat /proc/self/cgroup; nvidia-smi -L"),
        explains=(*FALLOUT, *NEED_THE_REPORT),
    )


def _for_peers(smi: Smi, found: int) -> PeerValue:
    status, action = (Status.WARN, Action.FIX_CONFIG) if found in (1, 2, 4, 8) else (Status.FAIL, Action.REBOOT)
    advice = f"If this is a smaller model, give it a profile of its own. {ADVICE}"
    subject = f"the number of {smi.gpus[0].name} GPUs"
    return PeerValue(subject, found, advice, status, action, COMMAND, code="fewer-than-peers")


def fewer_than_peers(peers: Sequence[Peer[PeerValue]]) -> Iterator[Result]:
    for result in compare_with_peers(peers):
        if result.node is None:
            yield result
        elif result.observed < result.expected:
            yield replace(result, subject=None, explains=FALLOUT)


@gpu_check(
    "gpu.count", GPU_DEVICE_FILES, fleet=fewer_than_peers, measure=lambda gpu: {"model": gpu.name, "vbios": gpu.vbios}
)
def gpu_count(node: NodeView) -> Outcomes:
    """Every GPU is on the bus and answers.

    Fails if nvidia-smi reaches fewer GPUs than the profile has, counting none that is listed but lost [missing], and
    warns of more [wrong-profile]. If the profile gives no number, the PCI bus does, and so do most nodes with the same
    kind of GPU [fewer-than-peers]. Fewer than those is only a warning for 1, 2, 4 or 8 GPUs, which may be a smaller
    model.

    A login that a job's device cgroup or a container keeps from some GPUs is unknown [confined], and the other checks
    judge the GPUs that it sees. It still fails if one of those is lost, or if any GPU is gone from the bus.
    """
    on_bus, withheld = gpus_on_bus(node), withheld_gpus(node)
    expected = node.profile["gpus"] or len(on_bus or ()) or None
    if node.get(NVIDIA_SMI) is None and (fault := _with_no_report(node, on_bus, withheld, expected)):
        yield fault
        return
    smi, evidence = node.read(NVIDIA_SMI), node.evidence(NVIDIA_SMI)
    complaints = NO_HANDLE.findall(smi_messages(evidence, UNABLE))
    unopened = _addresses(complaints)
    lost = {gpu.address for gpu in smi.gpus if gpu.lost} | unopened
    answering = {gpu.address for gpu in smi.present} - unopened
    found = len(answering - {""}) + sum(not gpu.address for gpu in smi.present)  # a paste may have no addresses
    expected = max(expected or 0, found + len(lost) if lost else 0)
    counted = "1 GPU" if found == 1 else f"{found} GPUs"
    undescribed = f"nvidia-smi counts {smi.attached} GPUs but describes {len(smi.gpus)}"
    if (lost and (withheld or smi.may_be_cut)) or "" in complaints:
        yield _missing(smi, None, None, sorted(lost))
    elif smi.may_be_cut and smi.attached is None:
        if found < expected:
            raise Blind(f"the output shows {found} of {expected} GPUs, but may be cut short", "Run nvidia-smi -L.")
        if not all(gpu.is_numbered for gpu in smi.gpus):
            raise NotShown("the excerpt does not say how many GPUs there are")
        yield ok(counted, observed=found)
        return
    elif smi.may_be_cut and (smi.attached or 0) >= expected:
        blind = NotShown if is_shortened(smi_messages(evidence)) else Blind
        raise blind(undescribed, "Give all of the output of nvidia-smi -q.")
    elif withheld and found < expected:
        yield _confined(smi, found, withheld, expected, on_bus)
    elif found < expected:
        yield _missing(smi, found, expected, sorted(lost.union(on_bus or ()) - answering))
    elif smi.attached != len(smi.gpus):
        raise Blind(undescribed, "Run nvidia-smi -L.")
    elif node.profile["gpus"] is None:
        yield Fact(_for_peers(smi, found))
    elif found > expected:
        summary = f"{found} GPUs, but the {node.profile.name} profile has {expected}"
        advice = "Set rackvet_profile for this node, or correct `gpus` in the profile."
        yield Reporter(Action.FIX_CONFIG).warn("wrong-profile", summary, advice, observed=found, expected=expected)
    yield ok(counted, observed=found, expected=expected or None)


def _addresses(bus_ids: Sequence[str]) -> set[str]:
    return {sysfs_address(bus_id) for bus_id in bus_ids if bus_id}


def _with_no_report(node: NodeView, on_bus: Sequence[str] | None, withheld: int, expected: int | None) -> Result | None:
    """What the bus and nvidia-smi's complaints show."""
    if on_bus is not None and len(on_bus) < (expected or 0):
        return _missing(None, len(on_bus), expected)
    said = smi_messages(node.evidence(NVIDIA_SMI))
    if complaints := NO_HANDLE.findall(said):
        return _missing(None, None, expected, sorted(_addresses(complaints)))
    if NO_DEVICES.search(said):
        return _confined(None, 0, withheld, expected or withheld, on_bus) if withheld else _missing(None, 0, expected)
    return None
