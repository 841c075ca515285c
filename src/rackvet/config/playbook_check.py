"""A runbook's `playbook:` entry, as a check."""

import json
from pathlib import Path
from typing import Any

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, check, fail, ok
from rackvet.model.check import Check
from rackvet.model.probe import PlaybookProbe


def _parse(evidence: Evidence) -> Any:
    return json.loads(evidence.stdout)


def playbook_check(check_id: str, playbook: Path) -> Check:
    command = f"ansible-playbook {playbook}"
    probe = PlaybookProbe("playbook", command, _parse, variant=check_id, timeout=600, playbook=str(playbook))

    def judge(node: NodeView) -> Outcomes:
        """No task of the playbook fails on the node."""
        account = node.read(probe)
        if account["error"]:
            raise Blind(
                f"the playbook did not run: {account['error']}", f"Try it by hand: {command}", code="playbook-error"
            )
        for task in account["failed"]:
            yield fail(
                f"task failed: {task['name']}", code="task-failed", observed=task["message"], action=Action.FIX_CONFIG
            )
        if not account["failed"] and not account["ok"]:
            raise Blind(
                "the playbook ran no task on this node",
                "Check its `hosts:`, or give the check `nodes:`.",
                code="no-task",
            )
        yield ok("no task failed", observed=f"{account['ok']} tasks")

    return check(check_id, probes=[probe])(judge)
