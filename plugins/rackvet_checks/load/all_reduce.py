"""NCCL's all-reduce across the GPUs of one node."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rackvet.api import (
    Action,
    Evidence,
    Exhibit,
    Form,
    NodeView,
    Outcomes,
    Peer,
    Probe,
    Result,
    ToolMissing,
    fail,
    ok,
    on_node,
    skip,
    warn,
)
from rackvet_checks.load.figures import Figure, compare_figures, measured, peer_group
from rackvet_checks.load.nccl_output import MPI_TAG, NcclRun, parse_nccl_tests
from rackvet_checks.load.payload import BUILT_IN, LIBNCCL, Engine, Library, by_payload, either, payload_command
from rackvet_checks.load.payload_faults import Tested, faults, read_payload
from rackvet_checks.load.payload_figures import floor_of
from rackvet_checks.load.running import (
    Floor,
    Tool,
    broke_off,
    fit_to_judge,
    gpu_failed,
    known_gpus,
    load_check,
    load_probe,
    require_every_gpu,
    unfinished,
)

GIB = 2**30
FLOOR_SIZE = 8 * GIB  # bandwidth grows with the size, so a floor holds from one size on
HOW_TO_GET = "build github.com/NVIDIA/nccl-tests, and give the path of all_reduce_perf"
STORED_AS = "nccl_tests_all_reduce_gbytes_per_second"
BUILT_IN_STORED_AS = "selftest_all_reduce_gbytes_per_second"
SHOW_LINKS = on_node("nvidia-smi nvlink -s")
SLOW_ADVICE = (
    "The slowest GPU or link sets the pace: see whether gpu.bandwidth, gpu.burn or nvlink.errors names one. If all "
    "nodes are as slow, check that NVLink SHARP is on (NCCL_NVLS_ENABLE) and what /etc/nccl.conf sets."
)
NO_PEERS = (
    "its speed was not judged, since there was nothing to compare it with; test two nodes together, or set all_reduce "
    "in the profile's selftest_floors"
)
OUTPUT = Form(
    "all_reduce_perf",
    rf"(?:{MPI_TAG} *)?(?:(?:# )?nThread \d+ nGpus |# Collective test starting"
    r"|#? *(?:Out of bounds values|Avg bus bandwidth) *:"
    r"|\d+ +\d+ +(?:b?float|half|double|u?int|f8)\w* +(?:[a-z]+ +)?-?\d|\S+: Test (?:NCCL|CUDA) failure )",
)


def all_reduce_probe(tool: str, engine: Engine = "tool", libnccl: str = LIBNCCL) -> Probe[list[NcclRun]]:
    command = f"NCCL_DEBUG=WARN {shlex.quote(tool)} -b 256M -e 8G -f 2 -c 1 -g \"$(nvidia-smi -L | grep -c '^GPU')\""
    command = either(engine, (tool,), command, payload_command("all-reduce", f"--libnccl={libnccl}"))
    probe = load_probe("nccl-tests", command, parse_nccl_tests, 600, tools=(tool,), forms=(OUTPUT,), engine=engine)
    return replace(probe, brief=engine == BUILT_IN)


def _compare(peers: Sequence[Peer[Figure]]) -> Iterator[Result | Exhibit]:
    """The built-in test ships with no floor, and a pass alone would be taken to cover the speed."""
    yield from compare_figures(peers)
    alike = Counter(map(peer_group, peers))
    for peer in peers:
        if peer.fact.engine == BUILT_IN and peer.fact.floor is None and alike[peer_group(peer)] == 1:
            yield skip(NO_PEERS, code="no-peers").on(peer.node)


@load_check("nccl.all_reduce", all_reduce_probe, HOW_TO_GET, fleet=_compare, fewest_gpus=2)
def all_reduce(
    node: NodeView,
    *,
    tool: Tool = "all_reduce_perf",
    floor: Floor = None,
    must_run: bool = False,
    engine: Engine = "tool",
    libnccl: Library = LIBNCCL,
) -> Outcomes:
    """An all-reduce over the node's GPUs gives right values at full speed.

    Runs `tool`, from nccl-tests, on an idle node. A hang [hangs], a wrong value [wrong-results] or an error
    [breaks-off] fails; if NCCL's log ties the error to some GPUs, those fail [gpu-error]. So does a bus bandwidth at
    the largest size, 8 GiB, that is under `floor` (GB/s; by default the profile's) [below-floor] or well under that of
    the other nodes [below-peers]. A bandwidth that collapses as the size grows warns [collapses].

    A tool that does not suit the node [cannot-run], leaves out GPUs [gpus-left-out] or has no end [unfinished] is
    unknown. A missing one is skipped, unless `must_run` is set and the node has several GPUs.

    With `engine: auto`, rackvet's own test calls `libnccl` in place of a missing tool, and with `built-in` in place of
    any. It has the floors and the further codes of gpu.selftest. With no such floor and no second node, a further
    result says that the speed was not judged [no-peers].
    """
    probe = all_reduce_probe(tool, engine, libnccl)
    if by_payload(node.evidence(probe)):
        try:
            yield from _by_payload(read_payload(node, probe))
        except ToolMissing as missing:
            raise ToolMissing(f"{tool} was not found, nor libnccl") if engine == "auto" else missing from None
        return
    evidence = fit_to_judge(node, probe)
    runs = node.get(probe) or []
    if not any(run.failures or run.wrong for run in runs):
        yield from broke_off("all_reduce", evidence)
    for run in runs:
        if run.failures or run.wrong:
            yield from _failure(node, run, evidence)
        elif run.finished:
            yield from _speed(node, run, node.profile["all_reduce_floor"] if floor is None else floor)
    if evidence.exit_status == 0 and not all(run.finished or run.failures or run.wrong for run in node.read(probe)):
        raise unfinished("a run of nccl-tests has no end")


def _by_payload(tested: Tested) -> Outcomes:
    """On the GPUs that the login may use. Only those of a whole node are held to its floor."""
    node, count = tested.node, len(tested.indices)
    if count == 1:
        yield skip("an all-reduce needs two GPUs")
        return
    sound = yield from faults(tested, ("all_reduce",))
    if sound.report.trouble or not sound.report.all_reduce:
        return
    if tested.report.visible is None:
        require_every_gpu(node, count)
    slowest = min(sound.report.all_reduce, key=lambda rank: rank.bus_gb_s)
    size, model = f"{slowest.size_bytes / GIB:.3g} GiB", tested.report.devices[0].model
    figure = replace(_figure("all_reduce", count, size, slowest.bus_gb_s), engine=BUILT_IN, model=model)
    if count == (node.profile["gpus"] or len(known_gpus(node))):
        figure = replace(figure, floor=floor_of(node, "all_reduce"), stored_as=BUILT_IN_STORED_AS)
    yield from measured(figure)
    summary = f"the built-in all_reduce on {count} GPUs finished, no wrong values"
    yield ok(summary, observed=f"{slowest.bus_gb_s:g} GB/s at {size}")


def _figure(collective: str, ranks: int, size: str, busbw: float) -> Figure:
    metric = f"{collective} bus bandwidth ({ranks} GPUs, {size})"
    return Figure("nccl.all_reduce", metric, busbw, "GB/s", advice=SLOW_ADVICE, command=SHOW_LINKS, engine="nccl-tests")


def _failure(node: NodeView, run: NcclRun, evidence: Evidence) -> Outcomes:
    if not run.failures:
        yield fail(
            f"{run.name} gave wrong values",
            code="wrong-results",
            action=Action.INSPECT_HARDWARE,
            observed=run.wrong,
            expected=0,
            advice="Data is corrupted in a GPU or between two. Keep jobs off the node, find the GPU with `dcgmi diag "
            "-r 4`, and call the vendor.",
            command=on_node("nvidia-smi -q -d ECC,ROW_REMAPPER"),
        )
        return
    said = ": ".join(filter(None, run.failures[0]))
    if len(set(run.hosts)) == 1 and 0 < len(run.failed_gpus) < len(run.hosts):
        summary = f"{run.name} met a CUDA error on the GPU"
        yield from (gpu_failed(node, index, "gpu-error", summary, said) for index in sorted(run.failed_gpus))
    else:
        yield from broke_off(run.name, evidence, said)


def _speed(node: NodeView, run: NcclRun, floor: float | None) -> Outcomes:
    largest, ranks = run.largest, len(run.hosts)  # an excerpt lists no ranks
    require_every_gpu(node, ranks)
    best = max(row.busbw for row in run.rows)
    if ranks != 1 and largest.busbw < best / 2:  # one GPU has no bus bandwidth
        yield warn(
            f"{run.name} slows down as the size grows",
            code="collapses",
            action=Action.CHECK_FABRIC,
            observed=f"{largest.busbw:g} GB/s at the largest size",
            expected=f"{best:g} GB/s, as at a smaller one",
            advice="This is how a link looks that loses packets under load. Read the error counters of the links.",
        )
    size = f"{largest.size / GIB:.3g} GiB"
    whole_node = len(set(run.hosts)) == 1 and node.profile["gpus"] in (None, ranks)
    usual_run = run.name == "all_reduce" and whole_node and largest.size >= FLOOR_SIZE
    if ranks > 1:
        figure = _figure(run.name, ranks, size, largest.busbw)
        yield from measured(replace(figure, floor=floor, stored_as=STORED_AS) if usual_run else figure)
    values = "no wrong values" if largest.checked else "values not checked"
    summary = f"{run.name} on {ranks or 'an unknown number of'} GPUs finished, {values}"
    yield ok(summary, observed=f"{largest.busbw:g} GB/s at {size}")
