"""The verdict on a run of the built-in test, apart from its speeds."""

from collections import Counter
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any

from rackvet.api import Action, Blind, NodeView, Probe, Result, fail, on_node
from rackvet_checks.load.payload_output import UNITS, Report, parse_report
from rackvet_checks.load.payload_trouble import LITTLE_MEMORY, is_a_fault, why_blind
from rackvet_checks.load.running import NOT_FOUND, VENDOR_ADVICE, gpu_failed, require_fit_build, unfinished
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, sysfs_address

LEAST_FREE = 0.8  # of a GPU's memory
SYMPTOMS = ("gpu.burn", "gpu.bandwidth", "nccl.all_reduce", "nccl.multi_node")
_MEASURED = ("arithmetic", "memory", "host_copy", "peer_copy", "soak", "all_reduce")
_DOING = {
    "arithmetic": "in arithmetic",
    "memory": "in the memory test",
    "host_copy": "in a copy",
    "soak": "in the soak",
    "all_reduce": "in an all-reduce",
}


@dataclass(frozen=True)
class Tested:
    """A report, with nvidia-smi's number for each of its GPUs. CUDA numbers only those that it may use."""

    node: NodeView
    report: Report
    indices: tuple[int, ...]

    def name(self, gpu: int) -> str:
        return f"GPU {self.indices[gpu]}"

    def failed(self, gpu: int, code: str, summary: str, observed: str) -> Result:
        return gpu_failed(self.node, self.indices[gpu], code, summary, observed)


def read_payload(node: NodeView, probe: Probe[Any]) -> Tested:
    evidence = node.evidence(probe)
    if evidence.exit_status == NOT_FOUND:
        raise Blind("python3 was not found", "Install Python 3.8 or newer on the login's PATH.", code="no-python")
    require_fit_build("the built-in test", evidence)  # by NCCL's log
    report: Report = node.read(replace(probe, parse=parse_report))
    smi = node.get(NVIDIA_SMI)
    known = {gpu.address: gpu.index for gpu in smi.gpus} if smi else {}
    addresses = [sysfs_address(device.address) for device in report.devices]
    if known and not known.keys() >= set(addresses):
        raise Blind("CUDA and nvidia-smi list different GPUs", "Run the test again.", code="gpus-left-out")
    return Tested(node, report, tuple(known.get(address, place) for place, address in enumerate(addresses)))


def faults(tested: Tested, stages: Collection[str]) -> Generator[Result, None, Tested]:
    """Yields the first fault of each GPU, and returns what the other GPUs measured.

    With no fault, it raises Blind unless the report shows that there is none. Its lists in `stages` have to be whole.
    """
    found: dict[str | None, Result] = {}
    for result in (*_miscalculations(tested), *_wrong_words(tested), *_wrong_copies(tested), *_breakdowns(tested)):
        found.setdefault(result.subject, replace(result, explains=SYMPTOMS))
    yield from found.values()
    if not found:
        require_whole(tested.report, stages)
    faulty = {gpu for gpu in range(len(tested.indices)) if tested.name(gpu) in found}
    sound: Any = {
        stage: [r for r in getattr(tested.report, stage) if faulty.isdisjoint((r.gpu, getattr(r, "source", None)))]
        for stage in _MEASURED
    }
    return replace(tested, report=replace(tested.report, **sound))


def how_often(wrong: int, runs: int) -> str:
    return f"it repeats, in {wrong} of {runs} runs" if wrong > 1 else f"it did not repeat in {runs} runs"


def _miscalculations(tested: Tested) -> Iterator[Result]:
    wrong = [unit for unit in (*tested.report.arithmetic, *tested.report.soak_mismatch) if unit.wrong_runs]
    for gpu in dict.fromkeys(unit.gpu for unit in wrong):
        units = [unit for unit in wrong if unit.gpu == gpu]
        sms = sorted({sm for unit in units for run in unit.odd_sms for sm in run if sm >= 0})
        where = ", ".join(f"SM {sm}" for sm in sms[:6]) + f" and {len(sms) - 6} more" * (len(sms) > 6)
        worst = max(units, key=lambda unit: unit.wrong_runs)
        kinds = ", ".join(dict.fromkeys(unit.unit for unit in units))
        observed = f"{where or 'no one SM'}, in {kinds}; {how_often(worst.wrong_runs, len(worst.digests))}"
        result = tested.failed(gpu, "wrong-results", "the GPU computed wrong results", observed)
        yield replace(result, action=Action.REPLACE_HARDWARE) if worst.wrong_runs > 1 else result


def _wrong_words(tested: Tested) -> Iterator[Result]:
    summary = "the GPU's memory gave back wrong words"
    for memory in (memory for memory in tested.report.memory if any(memory.wrong)):
        offsets = ", ".join(f"{offset:#x}" for offset in memory.offsets[:4])
        again = how_often(sum(map(bool, memory.wrong)), len(memory.wrong))
        observed = f"{max(memory.wrong):,} wrong reads, at offsets such as {offsets}; {again}"
        yield tested.failed(memory.gpu, "wrong-words", summary, observed)
    for soak in (soak for soak in tested.report.soak if soak.wrong):
        yield tested.failed(soak.gpu, "wrong-words", summary, f"{soak.wrong:,}, after {soak.seconds:.0f} s of the soak")


def _node_failed(code: str, summary: str, observed: str) -> Result:
    """For a fault that no one GPU can be blamed for."""
    command = on_node("journalctl -k -b --grep NVRM")
    return fail(
        summary, code=code, action=Action.INSPECT_HARDWARE, observed=observed, advice=VENDOR_ADVICE, command=command
    )


def _wrong_copies(tested: Tested) -> Iterator[Result]:
    report = tested.report
    for copy in (copy for copy in report.host_copy if copy.wrong):
        yield tested.failed(copy.gpu, "wrong-copy", "a copy to the host and back is wrong", f"{copy.wrong:,} words")
    if pairs := [(copy.source, copy.gpu) for copy in report.peer_copy if copy.wrong]:
        summary = "a copy between GPUs is wrong"
        observed = ", ".join(f"{tested.name(source)} to {tested.name(reader)}" for source, reader in pairs[:4])
        in_all = set.intersection(*map(set, pairs))
        if len(in_all) == 1:
            yield tested.failed(in_all.pop(), "wrong-copy", summary, observed)
        else:
            yield _node_failed("wrong-copy", summary, observed)
    if wrong := sum(rank.wrong for rank in report.all_reduce):
        yield _node_failed("wrong-results", "all_reduce gave wrong values", f"{wrong:,} words")


def _breakdowns(tested: Tested) -> Iterator[Result]:
    for trouble in (trouble for trouble in tested.report.trouble if is_a_fault(trouble, tested.report)):
        code, verb = ("hangs", "hung") if trouble.kind == "hung" else ("gpu-error", "gave an error")
        doing = _DOING.get(trouble.during, "as a test was set up")
        if trouble.source is not None:
            pair = f"{tested.name(trouble.source)} to {tested.name(trouble.gpu)}"
            yield _node_failed(code, f"a copy between GPUs {verb}", f"{pair}: {trouble.text}")
        elif trouble.during == "census":
            yield _node_failed(code, f"the GPU driver {verb} {doing}", trouble.text)
        elif trouble.during == "all_reduce" and not trouble.text.startswith("cu"):  # the ranks wait for each other
            yield _node_failed(code if code == "hangs" else "breaks-off", f"all_reduce {verb}", trouble.text)
        else:
            yield tested.failed(trouble.gpu, code, f"the GPU {verb} {doing}", trouble.text)


def require_whole(report: Report, stages: Collection[str]) -> None:
    """Raises Blind unless a report with no fault in it shows that there is none."""
    if report.trouble:
        raise why_blind(report.trouble[0], report)
    count = len(report.devices)
    each = {"arithmetic": len(UNITS), "peer_copy": count - 1}
    done = {stage: Counter(record.gpu for record in getattr(report, stage)) for stage in stages}
    whole = (done[stage][gpu] == each.get(stage, 1) for stage in stages for gpu in range(count))
    if not (count and report.finished and all(whole)):
        raise unfinished("the built-in test did not finish")
    proofs = (report.arithmetic, report.memory, report.host_copy, report.soak, report.all_reduce)
    if not all(record.plant_found for records in proofs for record in records):
        advice = "So its other results prove nothing. Use dcgm.diag, and report this with the driver's version."
        raise Blind("the built-in test missed an error that it had planted", advice, code="cannot-see")
    if any(unit.sms_seen < report.devices[unit.gpu].sms for unit in report.arithmetic):
        advice = "Stop MPS, which can keep a process to a share of them, and run the test again."
        raise Blind("not every SM took part", advice, code="sms-left-out")
    if any(memory.free_bytes < LEAST_FREE * memory.total_bytes for memory in report.memory):
        code, summary, advice = LITTLE_MEMORY
        raise Blind(summary, advice, code=code)
