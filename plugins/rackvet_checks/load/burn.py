"""A long, full load on every GPU."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from rackvet.api import Blind, Duration, Evidence, Exhibit, Form, NodeView, Outcomes, Peer, Probe, Result, Status, ok
from rackvet_checks.gpu.dcgm import HEARTBEAT
from rackvet_checks.gpu.dcgm_report import Report, parse_report
from rackvet_checks.gpu.dcgm_rules import no_verdict, problems
from rackvet_checks.load.burn_output import ERRORS, TROUBLES, Burn, first_error, parse_burn
from rackvet_checks.load.figures import compare_figures
from rackvet_checks.load.payload import Engine, by_payload, either, payload_command
from rackvet_checks.load.payload_faults import Tested, read_payload
from rackvet_checks.load.payload_figures import in_a_tools_place, soak_figure, soak_speeds
from rackvet_checks.load.running import (
    Tool,
    broke_off,
    fit_to_judge,
    gpu_failed,
    known_gpus,
    load_check,
    load_probe,
    measured_on_gpu,
    require_every_gpu,
    unfinished,
)
from rackvet_checks.load.samples import lack_of_samples, sampled, show_series, while_sampling, without_samples

USUAL_NAME, SNAP_NAME = "gpu_burn", "gpu-burn"
STORED_AS = "gpu_burn_gflops"
BY_DCGM = "with DCGM\n"
OUTPUT = Form(
    "gpu_burn",
    r"[\d.]+% +proc'd: |Burning for \d+ seconds|Tested \d+ GPUs:"
    rf"|(?:GPU \d+: .*\n){{0,16}}(?:{ERRORS})",
    typed=r"gpu[_-]burn\b",
)
HOW_TO_GET = "build github.com/wilicc/gpu-burn and give the path of gpu_burn, or install DCGM"
# gpu-burn reports many times a second, and floods stderr too once a worker has died. Of both streams, this keeps one
# record for each per cent, and the first ones with an error.
_THIN = (
    r'{ gsub(/read\[[0-9]+\] error -?[0-9]/, "") } '
    "NF && (!/proc.d:/ || int($1) != last || (/!|Couldn|Failure/ && noted++ < 20)) { print; fflush() } "
    "/proc.d:/ { last = int($1) }"
)


def _parse(evidence: Evidence) -> Burn | Report:
    if evidence.stdout.startswith(BY_DCGM):
        report = evidence.stdout.removeprefix(BY_DCGM)
        return parse_report(replace(evidence, stdout=report, stderr=without_samples(evidence.stderr)))
    return parse_burn(evidence.stdout)


def burn_probe(tool: str, duration: float, engine: Engine = "tool") -> Probe[Burn | Report]:
    seconds, names = math.ceil(duration), (tool, SNAP_NAME) if tool == USUAL_NAME else (tool,)
    find = f"""\
tool={shlex.quote(tool)}
for name in {shlex.join(names)}; do burn=$(command -v "$name") && break; done
case $burn in /* | "") ;; *) burn=$PWD/$burn ;; esac
[ -n "$burn" ] || command -v dcgmi >/dev/null || {{ echo "$tool: not found" >&2; exit 127; }}
"""
    load = f"""\
if [ -n "$burn" ]; then
  # It looks for its compare kernel in its own folder. A snap has to be run by the name of its link.
  cd "$(dirname "$(readlink -f "$burn")")" || exit 126
  exec 3>&1
  status=$({{ {{ "$burn" -tc {seconds} 2>&1; echo $? >&4; }} | tr '\\r' '\\n' | awk '{_THIN}' >&3; }} 4>&1)
else
  echo {BY_DCGM.strip()}
  {HEARTBEAT}
  dcgmi diag -r diagnostic -p diagnostic.test_duration={seconds} -j "$@"
  status=$?
fi"""
    built_in = while_sampling(duration, f"{payload_command('arithmetic', f'--soak={seconds}')}\nstatus=$?")
    command = either(engine, names, find + while_sampling(duration, load), built_in)
    return load_probe("gpu-burn", command, _parse, seconds + 600, f"{seconds}s", (*names, "dcgmi"), engine, (OUTPUT,))


def _compare(peers: Sequence[Peer[Any]]) -> Iterator[Result | Exhibit]:
    yield from compare_figures(peers)
    yield from show_series(peers)


@load_check("gpu.burn", burn_probe, HOW_TO_GET, fleet=_compare)
def burn(
    node: NodeView,
    *,
    duration: Annotated[Duration, Field(ge=1, le=6 * 86400)] = 600,
    tool: Tool = USUAL_NAME,
    engine: Engine = "tool",
) -> Outcomes:
    """Every GPU computes right results at full load, and keeps up with its peers.

    Runs gpu-burn (`tool`) on an idle node for `duration`, and samples temperature, power and clock for the report. A
    GPU fails if it does no work [no-work], gives a wrong result [wrong-results], crashes [crashes], stalls [stalls], or
    is well under its peers on this node and others [below-peers]. Any other error [breaks-off] or a hang [hangs] fails
    the node. A run that does not suit the node [cannot-run], leaves out GPUs [gpus-left-out], has no end [unfinished]
    or is too short [too-short] is unknown. A GPU that throttles for heat or by the hardware's order warns [throttles].

    Without gpu-burn, DCGM's stress test runs instead, which finds errors [stress-test] but gives no speed to compare.
    If it gives no verdict [no-verdict], or is missing too, the result is unknown. With `engine: auto`, rackvet's own
    soak comes before DCGM's, and with `built-in` before gpu-burn. It has the floors and further codes of gpu.selftest.
    """
    probe = burn_probe(tool, duration, engine)
    samples = node.evidence(probe).stderr
    yield from sampled(node, samples, duration)
    for found in _by_payload(read_payload(node, probe)) if by_payload(node.evidence(probe)) else _by_tool(node, probe):
        if isinstance(found, Result) and found.status is Status.PASS and node.now:  # a saved one has none
            yield replace(found, summary=found.summary + lack_of_samples(samples))
        else:
            yield found


def _by_tool(node: NodeView, probe: Probe[Burn | Report]) -> Outcomes:
    evidence = fit_to_judge(node, probe)
    evidence = replace(evidence, stderr=without_samples(evidence.stderr))
    outcome, error = node.get(probe), first_error(evidence.stdout + evidence.stderr)
    if evidence.stdout.startswith(BY_DCGM) and not evidence.timed_out:
        yield from _by_dcgm(node, node.read(probe), evidence.exit_status)
    elif isinstance(outcome, Burn) and any(gpu.trouble for gpu in outcome.gpus):
        for index, gpu in enumerate(outcome.gpus):
            if gpu.trouble:
                yield gpu_failed(node, index, gpu.trouble, TROUBLES[gpu.trouble], error)
    elif failure := next(broke_off("the burn", evidence, error), None):
        yield failure
    else:
        yield from _speeds(node, node.read(probe))


def _speeds(node: NodeView, outcome: Burn | Report) -> Outcomes:
    if not (isinstance(outcome, Burn) and outcome.finished):
        raise unfinished("gpu-burn gave no verdict")
    require_every_gpu(node, len(outcome.gpus))
    speeds = [gpu.gflops for gpu in outcome.gpus if gpu.gflops]
    if len(speeds) < len(outcome.gpus):
        raise Blind("the burn was too short to load every GPU", "Give it a longer duration.", code="too-short")
    for index, speed in enumerate(speeds):
        figure = soak_figure("gpu.burn", round(speed), "Gflop/s")
        if outcome.is_mixed and not known_gpus(node):  # a saved run may number them by speed, not as it lists them
            figure = replace(figure, model=f"that of GPU {index}")
        yield from measured_on_gpu(node, index, replace(figure, stored_as=STORED_AS, engine="gpu-burn"))
    yield ok(f"{len(speeds)} GPUs ran gpu-burn with no error", observed=f"{min(speeds):,.0f} Gflop/s or more")


def _by_payload(tested: Tested) -> Outcomes:
    yield from in_a_tools_place(tested, "gpu.burn", ("arithmetic", "soak"), soak_speeds)
    yield ok(f"{len(tested.indices)} GPUs ran the built-in soak with no error")


def _by_dcgm(node: NodeView, report: Burn | Report, exit_status: int | None) -> Outcomes:
    assert isinstance(report, Report)
    found = [replace(problem, code="stress-test") for problem in problems(node, report)]
    yield from found
    stressed = [verdict.ran for verdict in report.verdicts if verdict.test.lower() == "diagnostic"]
    if stressed and all(stressed) and (found or not exit_status):
        yield ok("the GPUs passed DCGM's stress test; their speeds were not compared, for want of gpu-burn")
    else:
        raise no_verdict(report.refusal or "its stress test did not run on every GPU", exit_status)
