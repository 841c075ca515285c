"""Runs of small made-up checks, with no node behind them."""

import itertools
import textwrap
from datetime import datetime, timedelta, timezone

from rackvet.config.profiles import load_profiles
from rackvet.engine.build_run import new_run
from rackvet.engine.plan import Plan
from rackvet.engine.waves import audit_node
from rackvet.model.node import Node
from rackvet.model.recording import NodeRecord, RecordedPlan
from rackvet.model.result import Action, Result, Status
from rackvet.model.run import Run
from rackvet.model.step import Runbook, Step

NO_PLAN = RecordedPlan({}, {}, {}, {}, {}, {})
FIRST_NIGHT = datetime(2026, 1, 1, 2, 15, tzinfo=timezone.utc)
_numbers = itertools.count()


def step_of(check, **policy):
    return Step(policy.pop("id", check.name), check, {}, check.probes_for({}), **policy)


def judge_run(steps, collectors, scopes=None):
    """`collectors` maps each node's name to a function from probes to evidence."""
    nodes = tuple(Node(name) for name in collectors)
    plan = Plan(Runbook("test", tuple(steps)), tuple(steps), nodes, load_profiles({}), scopes or {})
    return new_run(plan, {n.name: audit_node(plan, n, NodeRecord(), collectors[n.name]) for n in nodes}, 0)


def result(node, check, status, summary="so it is", **details):
    action = details.pop("action", Action.REBOOT if status in ("warn", "fail") else None)
    return Result(Status(status), summary, action=action, node=node, check=check, **details)


def run_of(*results, night=0, runbook="audit"):
    profiles = {found.node: "dgx-h100" for found in results if found.node}
    checks = tuple(dict.fromkeys(found.check for found in results))
    return Run(f"run-{next(_numbers)}", runbook, FIRST_NIGHT + timedelta(night), 1.0, profiles, checks, results)


def write(path, text):
    path.write_text(textwrap.dedent(text))
    return str(path)
