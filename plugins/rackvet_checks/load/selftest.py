"""The built-in test of a node's GPUs, which needs only the driver and Python."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from rackvet.api import (
    Blind,
    Duration,
    Exhibit,
    NodeView,
    Outcomes,
    Peer,
    Probe,
    Result,
    Status,
    check,
    format_duration,
    ok,
    skip,
)
from rackvet_checks.common.gpu_access import GPU_DEVICE_FILES, withheld_gpus
from rackvet_checks.common.gpus import has_no_gpu
from rackvet_checks.load.digests import compare_digests, digest_facts
from rackvet_checks.load.figures import Figure, compare_figures
from rackvet_checks.load.payload import BUILT_IN, payload_command
from rackvet_checks.load.payload_faults import Tested, faults, read_payload
from rackvet_checks.load.payload_figures import arithmetic_speeds, copy_speeds, memory_speeds, soak_speeds
from rackvet_checks.load.payload_output import Report, parse_report
from rackvet_checks.load.running import known_gpus, load_probe
from rackvet_checks.load.samples import lack_of_samples, sampled, show_series, while_sampling
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES

STAGES = ("arithmetic", "memory", "host_copy", "peer_copy")
SPEEDS = (arithmetic_speeds, soak_speeds, memory_speeds, copy_speeds)
# Left to itself, CUDA would show one MIG instance, and hide the whole GPUs beside it.
_AROUND_MIG = """\
if [ -z "${CUDA_VISIBLE_DEVICES+set}" ]; then
  modes=$(nvidia-smi --query-gpu=uuid,mig.mode.current --format=csv,noheader)
  case $modes in *Enabled*)
    export CUDA_VISIBLE_DEVICES="$(echo "$modes" | awk -F, '!/Enabled/ { printf "%s%s", comma, $1; comma = "," }')" ;;
  esac
fi
"""
_IN_CONTAINER = "the driver is in a container"
_SAY_IF_IN_CONTAINER = f"! alias nvidia-smi >/dev/null 2>&1 || echo {_IN_CONTAINER}\n"  # see running_nvidia_smi


def selftest_probe(duration: float, patience: float) -> Probe[Report]:
    seconds = math.ceil(duration)
    command = payload_command("arithmetic", "memory", "copies", f"--soak={seconds}", f"--patience={patience:g}")
    command = while_sampling(duration, f"{command}\nstatus=$?") if seconds else command
    timeout = seconds + 60 + 12 * patience  # GPUs that take turns can hang one after the other
    variant = f"{seconds}s" if seconds else ""
    command = _SAY_IF_IN_CONTAINER + _AROUND_MIG + command
    probe = load_probe("gpu-selftest", command, parse_report, timeout, variant, engine=BUILT_IN)
    return replace(probe, brief=True)  # even a soak ends with its controller


def _one_for_each_gpu(outcomes: Iterator[Any], named: set[Any]) -> Iterator[Any]:
    """A slow GPU is slow in several figures. A failure comes before a warning, and the certificate has them all."""
    for outcome in sorted(outcomes, key=lambda each: isinstance(each, Result) and each.status is Status.WARN):
        if not isinstance(outcome, Result):
            yield outcome
        elif (outcome.node, outcome.subject) not in named:
            named.add((outcome.node, outcome.subject))
            yield outcome


def _compare(peers: Sequence[Peer[Any]]) -> Iterator[Result | Exhibit]:
    named = {(p.node, p.fact.subject) for p in peers if isinstance(p.fact, Figure) and p.fact.below_floor}
    yield from compare_digests(peers)
    yield from _one_for_each_gpu(compare_figures(peers), named)
    yield from show_series(peers)


def _has_no_libcuda(report: Report | None) -> bool:
    return bool(report and any(trouble.kind == "missing" for trouble in report.trouble))


def _left_out(tested: Tested) -> str:
    """In words. Raises Blind if nothing accounts for a GPU that was not tested."""
    node, report = tested.node, tested.report
    others = [gpu for gpu in known_gpus(node) if gpu.index not in tested.indices]
    unlisted = max((node.profile["gpus"] or 0) - len(tested.indices) - len(others), 0) if known_gpus(node) else 0
    if (others and report.visible is None) or unlisted > withheld_gpus(node):
        summary = f"CUDA sees {len(tested.indices)} of {len(tested.indices) + len(others) + unlisted} GPUs"
        raise Blind(summary, "Run `rackvet run audit` to see what became of the others.", code="gpus-left-out")
    reasons = {
        "in MIG mode": ", ".join(gpu.label for gpu in others if gpu.mig),
        "not in CUDA_VISIBLE_DEVICES": ", ".join(gpu.label for gpu in others if not gpu.mig),
        "outside the job or container": withheld_gpus(node),
        "no CPU near it": ", ".join(
            f"the host-copy speed of {tested.name(c.gpu)}" for c in report.host_copy if not c.near
        ),
    }
    return "".join(f"; skipped {what} ({why})" for why, what in reasons.items() if what)


@check("gpu.selftest", probes=[selftest_probe, NVIDIA_SMI, PCI_DEVICES, GPU_DEVICE_FILES], fleet=_compare)
def selftest(
    node: NodeView,
    *,
    duration: Annotated[Duration, Field(ge=0, le=6 * 86400)] = 0,
    patience: Annotated[Duration, Field(ge=1, le=3600)] = 60,
) -> Outcomes:
    """Every GPU computes, stores and copies without error, and keeps up with its peers.

    Sends rackvet's own test to an idle node, which needs only the driver and Python 3.8. With a `duration`, it then
    holds the GPUs at full power for that long. It skips GPUs in MIG mode, those that the login may not use, and
    those older than the A100.

    A GPU fails if an SM gives other results than the rest [wrong-results] or the whole GPU other ones than its peers
    [differs], if its memory [wrong-words] or a copy [wrong-copy] comes back wrong, if it gives an error [gpu-error],
    is silent for `patience` [hangs] or cannot reach its NVLink peers [no-work], or if a speed is well under its peers'
    [below-peers] or under the profile's `selftest_floors` [below-floor]. Throttling in the soak warns [throttles], as
    does a slow copy that the GPU's place may explain.

    It is unknown without Python [no-python], libcuda [no-libcuda], a recent driver [old-driver] or free memory
    [little-memory], or if CUDA does not start [cannot-run]; if it misses the errors that it plants [cannot-see], an SM
    [sms-left-out], a GPU [gpus-left-out] or a stage [unfinished]; and if peers disagree with no majority [no-majority].
    A host that has libcuda only in the GPU Operator's container is unknown too [driver-in-container].
    """
    if has_no_gpu(node):
        yield skip("the node has no NVIDIA GPU")
        return
    probe = selftest_probe(duration, patience)
    if _IN_CONTAINER in node.evidence(probe).stdout and _has_no_libcuda(node.get(probe)):
        advice = "Run `rackvet run selftest --local` in a pod that has all of the node's GPUs."
        raise Blind("the host cannot use CUDA: its driver is the GPU Operator's", advice, code="driver-in-container")
    tested = read_payload(node, probe)
    if tested.report.visible == "" and known_gpus(node) and all(gpu.mig for gpu in known_gpus(node)):
        yield skip("every GPU is in MIG mode, and this test needs whole GPUs")
        return
    if tested.indices and not any(device.supported for device in tested.report.devices):
        yield skip("the GPUs are older than the A100, for which this test is compiled")
        return
    yield from sampled(node, node.evidence(probe).stderr, duration, tested.indices)
    sound = yield from faults(tested, (*STAGES, "soak") if duration else STAGES)
    yield from digest_facts(sound)
    yield from _one_for_each_gpu((found for speeds in SPEEDS for found in speeds(sound, "gpu.selftest")), set())
    sms = sum(device.sms for device in tested.report.devices)
    gib = sum(memory.tested_bytes for memory in tested.report.memory) / 2**30
    observed = f"{sms:,} SMs and {gib:,.0f} GiB" + f", soaked for {format_duration(duration)}" * bool(duration)
    observed += lack_of_samples(node.evidence(probe).stderr) if duration else ""
    if count := len(tested.indices):
        yield ok(f"no error was seen on {count} GPU{'s' * (count > 1)}{_left_out(tested)}", observed=observed)
    if in_mig := [gpu.label for gpu in known_gpus(node) if gpu.mig and gpu.index not in tested.indices]:
        yield skip(f"MIG mode is on for {', '.join(in_mig)}, and this test needs whole GPUs")  # a pass is not shown
