"""Running one check, on given evidence or through the real node script on a simulated node."""

import subprocess
from dataclasses import replace

from rackvet.collect.script import Script
from rackvet.config.params import validate_params
from rackvet.config.profiles import load_profiles
from rackvet.engine.judge import conclude, judge_node
from rackvet.model.check import NodeView
from rackvet.model.node import Node
from rackvet.model.parts import by_part
from rackvet.model.probe import IDENTITY, Evidence
from rackvet.model.step import Step

PROFILES = load_profiles({})


def view(evidence, *, name="node", profile="generic", **context):
    """`evidence` maps a probe's key to its Evidence, or just to its stdout."""
    records = {key: Evidence("", value) if isinstance(value, str) else value for key, value in evidence.items()}
    return NodeView(name, PROFILES[profile], records, **context)


def step(check, **params):
    params = validate_params(check, params)
    return Step(check.name, check, params, check.probes_for(params))


def judge(check, *views, **params):
    """The results for these nodes, the fleet's included."""
    the_step = step(check, **params)
    return conclude(the_step, {node.name: judge_node(the_step, node) for node in views})


def remembered(check, node, **params):
    """What the check would get back in the next run."""
    return judge_node(step(check, **params), node).memory


def measured(check, node, **params):
    """The check's measurements, by the name of the part; the node's own are under None."""
    parts = by_part(judge_node(step(check, **params), node).measures)
    return {part.component and part.component.name: dict(part.values) for part in parts}


def collect(check, sim, *, timeout=None, **params):
    """A view of a rendered simulated node, from really running the check's node-side probes on it."""
    node = Node(sim.name, sysroot=str(sim.sysroot))
    probes = [p for p in step(check, **params).probes if not p.fetch and (not p.when or p.when(node))]
    script = Script(node, [IDENTITY, *(replace(p, timeout=timeout, grace=1) if timeout else p for p in probes)])
    output = subprocess.run(["/bin/sh", "-s"], input=script.text, env=sim.environment, stdout=subprocess.PIPE).stdout
    evidence = script.parse(output)
    identity = IDENTITY.parse(evidence[IDENTITY.key])
    context = {"now": sim.now, "uptime": identity.uptime, "boot_id": identity.boot_id}
    return view(evidence, name=sim.name, profile=sim.model.profile, **context)


def statuses(results):
    return {result.status.value for result in results}


def only(results):
    assert len(results) == 1, results
    return results[0]
