"""What would run: the output of --dry-run."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rackvet.engine.plan import Plan
from rackvet.engine.waves import probes_of, waves
from rackvet.model.duration import format_duration
from rackvet.model.nodeset import fold
from rackvet.model.probe import PlaybookProbe, Probe
from rackvet.report.json_report import plain_lines

ROUNDS = "intrusive: runs its tool between the nodes, in rounds whose commands depend on the results so far"


def describe_plan(plan: Plan) -> str:
    alike = defaultdict(list)
    for node in plan.nodes:
        seen: set[str] = set()
        keys = []
        for wave in waves(plan, node):
            keys.append(tuple(probe.key for probe in probes_of(wave, node) if probe.key not in seen))
            seen.update(keys[-1])
        alike[tuple(filter(None, keys)), node.cohort].append(node)

    lines = [f"Dry run of {plan.runbook.name}: nothing was contacted."]
    for (groups, _), nodes in alike.items():
        steps = plan.steps_for(nodes[0])
        probes = {probe.key: probe for probe in probes_of(steps, nodes[0])}
        for number, group in enumerate(groups, 1):
            lines += ["", f"== {fold(node.name for node in nodes)}, wave {number}"]
            for key in group:
                readers = [step.id for step in steps if any(probe.key == key for probe in step.probes)]
                lines += ["", f"# {key}, for {', '.join(readers) or 'the profile'}", *describe_probe(probes[key])]
    lines += [f"\n# {step.id} is also {ROUNDS}" for step in plan.steps if step.check.has_loading_rounds]
    in_waves = {key for groups, _ in alike for group in groups for key in group}
    once = {p.key: p for step in plan.steps if step.check.passive for p in step.probes if p.key not in in_waves}
    for key, probe in once.items():
        lines += ["", f"# {key}, on single nodes that its check chooses, if it needs to", *describe_probe(probe)]
    return plain_lines("\n".join(lines))


def describe_probe(probe: Probe[Any]) -> Iterator[str]:
    place = "from the controller" if probe.fetch or isinstance(probe, PlaybookProbe) else "on the node"
    kind = "intrusive" if probe.intrusive else "passive"
    yield f"# {place}, {kind}, at most {format_duration(probe.timeout)}, {needs_root(probe)}"
    if probe.busy_command:
        yield f"# only if this prints nothing: {' '.join(probe.busy_command.split())}"
    yield textwrap.dedent(probe.recorded_command).strip()


def needs_root(probe: Probe[Any]) -> str:
    return f"root for: {'; '.join(probe.root)}" if probe.root else "no root"
