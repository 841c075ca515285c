"""Evidence for a runbook's `playbook:` checks."""

import json
import math
import threading
import time
from concurrent.futures import Future
from functools import partial
from typing import Any

from rackvet.collect.ansible import Ansible, Event
from rackvet.collect.batcher import Batcher
from rackvet.model.node import Node
from rackvet.model.probe import Evidence, PlaybookProbe


class Playbooks:
    def __init__(self, ansible: Ansible, run_deadline: float, cancelled: threading.Event) -> None:
        self._ansible = ansible
        self._run_deadline = run_deadline
        self._cancelled = cancelled
        self._batchers: dict[str, Batcher[Node, Evidence]] = {}

    def run(self, probe: PlaybookProbe[Any], node: Node) -> Evidence:
        return self._batchers.setdefault(probe.key, Batcher(partial(self._serve, probe))).ask(node)

    def _serve(self, probe: PlaybookProbe[Any], batch: list[tuple[Node, "Future[Evidence]"]]) -> None:
        accounts = {node.name: _Account() for node, _ in batch}
        began = time.monotonic()
        # The timeout is each task's. The whole has room for one hung task, which holds up the other hosts.
        deadline = min(began + 2 * probe.timeout + 30, self._run_deadline)

        def on_event(kind: str, event: Event) -> None:
            for name, account in accounts.items():
                if kind == "playbook_on_stats" or event.get("host") == name:
                    account.note(name, kind, event)

        error = self._ansible.run_playbook(
            probe.playbook,
            {node: {} for node, _ in batch},
            on_event,
            lambda: self._cancelled.is_set() or time.monotonic() > deadline,
            {"ANSIBLE_TASK_TIMEOUT": str(math.ceil(probe.timeout))},
        )
        duration = round(time.monotonic() - began, 2)
        for node, answer in batch:
            account = accounts[node.name]
            problem = account.unreachable or ("" if account.finished else error or "it was stopped before its end")
            stdout = json.dumps({"ok": account.ok, "failed": account.failed, "error": problem}, indent=1)
            answer.set_result(Evidence(probe.command, stdout, duration=duration, timed_out=account.hung))


class _Account:
    """What became of one host's tasks."""

    def __init__(self) -> None:
        self.ok = 0
        self.failed: list[dict[str, str]] = []
        self.unreachable = ""
        self.hung = False
        self.finished = False

    def note(self, host: str, kind: str, event: Event) -> None:
        result = event.get("res") or {}
        if kind == "runner_on_ok" and not event["task_action"].endswith("gather_facts"):
            self.ok += 1
        elif kind == "runner_on_unreachable":
            self.unreachable = _message(result)
        elif kind == "runner_on_failed" and not event.get("ignore_errors"):
            self.hung |= "timedout" in result
            self.failed.append({"name": event["task"], "message": _message(result)})
        elif kind == "playbook_on_stats":
            self.finished = True
            if not event["failures"].get(host):
                self.failed.clear()  # they were rescued


def _message(result: Event) -> str:
    return " ".join(str(result.get("stderr") or result.get("msg") or "").split())[:300]
