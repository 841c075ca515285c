"""Looking up the tools of the checks that doctor does not run."""

import shlex
from collections.abc import Collection
from dataclasses import replace

from rackvet.api import Evidence, NodeView, Outcomes, Probe, ToolMissing, check, ok, unknown
from rackvet.engine.plan import Plan
from rackvet.model.step import Step

_LOOK_UP = """\
for tool; do
  if path=$(command -v "$tool") && [ -x "$path" ]; then echo found; else echo missing; fi
done
"""
_ADVICE = "Install it on the node, or give the check its path. A check that you do not want takes `enabled: false`."


def with_tool_lookup(tried: Plan, whole: Plan, untried: Collection[str]) -> Plan:
    """`tried`, with a check that is unknown for each tool that the `untried` checks need and the node lacks."""
    probes = (probe for step in whole.every_step if step.id in untried for probe in step.probes)
    tools = sorted({tool for probe in probes for tool in probe.tools})
    if not tools:
        return tried
    nodes = {node.name: node for node in whole.nodes}

    def parse(evidence: Evidence) -> set[str]:
        answers = zip(tools, evidence.stdout.split(), strict=True)
        return {tool for tool, answer in answers if answer == "found"}

    lookup = Probe("load-tools", f"set -- {shlex.join(tools)}\n{_LOOK_UP}", parse)

    @check("load-tools", probes=[lookup])
    def load_tools(view: NodeView) -> Outcomes:
        found, node = view.read(lookup), nodes[view.name]
        for step in whole.steps_for(node):
            wanted = (probe.tools for probe in step.probes if step.id in untried and whole.applies(step, node))
            for choices in dict.fromkeys(choices for choices in wanted if choices and found.isdisjoint(choices)):
                summary = f"{step.id} needs {' or '.join(dict.fromkeys(choices))}, which was not found"
                yield unknown(summary, subject=step.id, advice=_ADVICE, code=ToolMissing.code)
        yield ok("the tools are installed")

    logins = tuple(step.id for step in tried.steps if step.judges_the_login)
    added = Step(load_tools.name, load_tools, probes=(lookup,), needs=logins)
    variants = tuple(replace(variant, steps=(*variant.steps, added)) for variant in tried.variants)
    return replace(tried, steps=(*tried.steps, added), variants=variants)
