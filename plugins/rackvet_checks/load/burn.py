"""A long, full load on every GPU."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from rackvet.api import (
    Action,
    Blind,
    Duration,
    Evidence,
    Exhibit,
    Fact,
    NodeView,
    Outcomes,
    Peer,
    Probe,
    Result,
    ToolMissing,
    fail,
    ok,
    on_node,
)
from rackvet_checks.gpu.dcgm import HEARTBEAT
from rackvet_checks.gpu.dcgm_report import Report, parse_report
from rackvet_checks.gpu.dcgm_rules import no_verdict, problems
from rackvet_checks.load.burn_output import SAMPLED, Burn, parse_burn, parse_samples, without_samples
from rackvet_checks.load.figures import Figure, compare_figures, measured
from rackvet_checks.load.running import (
    Tool,
    broke_off,
    fit_to_judge,
    gpu_figure,
    load_check,
    load_probe,
    name_gpu,
    require_every_gpu,
)

SAMPLES = 60  # a GPU, however long the run
BY_DCGM = "with DCGM\n"
HOW_TO_GET = "build github.com/wilicc/gpu-burn and give the path of gpu_burn, or install DCGM"
SLOW_ADVICE = (
    "Compare its temperature, power and clock during the soak with the others'. If it runs hot, check the airflow; if "
    "its power limit is right and it is still slow after a reset, call the vendor."
)
# gpu-burn reports many times a second. This keeps one record for each per cent, and the first ones with an error.
_THIN = "!/proc.d:/ || int($1) != last || (/!/ && noted++ < 20) { print; fflush() } /proc.d:/ { last = int($1) }"


def _interval(duration: float) -> int:
    return math.ceil(duration / SAMPLES)


def _parse(evidence: Evidence) -> Burn | Report:
    if evidence.stdout.startswith(BY_DCGM):
        report = evidence.stdout.removeprefix(BY_DCGM)
        return parse_report(replace(evidence, stdout=report, stderr=without_samples(evidence.stderr)))
    return parse_burn(evidence.stdout)


def burn_probe(tool: str, duration: float) -> Probe[Burn | Report]:
    """The samples go to stderr, where they cannot cut into the tool's own lines."""
    seconds = math.ceil(duration)
    command = f"""\
tool={shlex.quote(tool)}
burn=$(command -v "$tool") && burn=$(readlink -f "$burn")
[ -n "$burn" ] || command -v dcgmi >/dev/null || {{ echo "$tool: not found" >&2; exit 127; }}
timeout --foreground {seconds} stdbuf -oL nvidia-smi --query-gpu=index,{",".join(field for _, _, field in SAMPLED)} \\
  --format=csv,noheader,nounits -l {_interval(duration)} >&2 &
if [ -n "$burn" ]; then
  cd "${{burn%/*}}" || exit # it looks for its compare kernel here
  exec 3>&1
  status=$({{ {{ "$burn" -tc {seconds}; echo $? >&4; }} | tr '\\r' '\\n' | awk '{_THIN}' >&3; }} 4>&1)
else
  echo {BY_DCGM.strip()}
  {HEARTBEAT}
  dcgmi diag -r diagnostic -p diagnostic.test_duration={seconds} -j "$@"
  status=$?
fi
[ "$status" = 0 ] || kill $! 2>/dev/null
wait
exit "$status"
"""
    return load_probe("gpu-burn", command, _parse, timeout=seconds + 600, variant=f"{seconds}s")


def _compare(peers: Sequence[Peer[Any]]) -> Iterator[Result | Exhibit]:
    yield from compare_figures([peer for peer in peers if isinstance(peer.fact, Figure)])
    yield Exhibit("soak", [{"node": peer.node, **peer.fact} for peer in peers if isinstance(peer.fact, dict)])


@load_check("gpu.burn", burn_probe, HOW_TO_GET, fleet=_compare)
def burn(
    node: NodeView, *, duration: Annotated[Duration, Field(ge=1, le=6 * 86400)] = 600, tool: Tool = "gpu_burn"
) -> Outcomes:
    """Every GPU computes right results at full load, and keeps up with its peers.

    Runs gpu-burn (`tool`) on an idle node for `duration`, and samples temperature, power and clock for the report. A
    GPU fails if it gives a wrong result, crashes, stalls, or is well under its peers on this node and others. Without
    gpu-burn, DCGM's diagnostic stress test runs instead, which finds errors but gives no speed to compare. With
    neither, the result is unknown.
    """
    probe = burn_probe(tool, duration)
    try:
        evidence = fit_to_judge(node, probe)
    except ToolMissing as missing:  # a skip would let a burn-in accept a node that was never under load
        raise Blind(f"the GPUs got no load: {missing}; {HOW_TO_GET}", "Or do without: --skip gpu.burn") from None
    for index, readings in parse_samples(evidence.stderr).items():
        for (metric, unit, _), values in zip(SAMPLED, readings, strict=True):
            row = {"subject": f"GPU {index}", "metric": metric, "unit": unit}
            yield Fact({**row, "interval": _interval(duration), "values": values})
    evidence = replace(evidence, stderr=without_samples(evidence.stderr))
    outcome = node.get(probe)
    if isinstance(outcome, Burn) and any(gpu.trouble for gpu in outcome.gpus):
        yield from _troubles(node, outcome)
    elif evidence.timed_out or (evidence.exit_status and not evidence.stdout.startswith(BY_DCGM)):
        yield from broke_off("the burn", evidence)
    elif isinstance(outcome := node.read(probe), Burn):
        yield from _speeds(node, outcome)
    else:
        yield from _by_dcgm(node, outcome, evidence.exit_status)


def _troubles(node: NodeView, outcome: Burn) -> Outcomes:
    for index, gpu in enumerate(outcome.gpus):
        if gpu.trouble:
            uuid, identity = name_gpu(node, index)
            yield fail(
                f"the GPU {gpu.trouble} under load",
                action=Action.INSPECT_HARDWARE,
                subject=f"GPU {index}",
                part=uuid,
                advice="Keep jobs off it, and look for an Xid in the kernel log. Send the vendor the output of "
                f"`dcgmi diag -r 4` and nvidia-bug-report.sh.{identity}",
                command=on_node(f"nvidia-smi -q -i {index}"),
            )


def _speeds(node: NodeView, outcome: Burn) -> Outcomes:
    if not outcome.finished:
        raise Blind("gpu-burn gave no verdict", "It was stopped, or a part of the output is missing.")
    require_every_gpu(node, len(outcome.gpus))
    speeds = [gpu.gflops for gpu in outcome.gpus if gpu.gflops]
    if len(speeds) < len(outcome.gpus):
        raise Blind("the burn was too short to load every GPU", "Give it a longer duration.")
    for index, speed in enumerate(speeds):
        figure = Figure("gpu.burn", "speed under full load", round(speed), "Gflop/s", advice=SLOW_ADVICE)
        yield from measured(gpu_figure(node, index, figure))
    yield ok(f"{len(speeds)} GPUs ran gpu-burn with no error", observed=f"{min(speeds):,.0f} Gflop/s or more")


def _by_dcgm(node: NodeView, report: Report, exit_status: int | None) -> Outcomes:
    found = problems(node, report)
    yield from found
    stressed = [verdict.status for verdict in report.verdicts if verdict.test.lower() == "diagnostic"]
    if stressed and not set(stressed) - {"Pass", "Fail", "Warn"} and (found or not exit_status):
        yield ok("the GPUs passed DCGM's stress test; their speeds were not compared, for want of gpu-burn")
    else:
        raise no_verdict(report.refusal or "its stress test did not run on every GPU", exit_status)
