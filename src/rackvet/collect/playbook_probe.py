"""Evidence for a runbook's `playbook:` checks."""

import json
import math
import threading
import time
from concurrent.futures import Future
from functools import partial
from typing import Any

from rackvet.collect.ansible import GROUP, Ansible, Event, timed_out
from rackvet.collect.batcher import Batcher
from rackvet.model.node import Node
from rackvet.model.probe import Evidence, PlaybookProbe

# No other event tells that a host was taken out of the play, as `any_errors_fatal` does for another host's failure.
_LAST_TASK = "rackvet: the end"
_LAST_PLAY = {"hosts": GROUP, "gather_facts": False, "tasks": [{"name": _LAST_TASK, "ansible.builtin.debug": {}}]}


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
                if event.get("host", name) == name:
                    account.note(name, kind, event)

        try:
            error = self._ansible.run_playbook(
                [{"ansible.builtin.import_playbook": probe.playbook}, _LAST_PLAY],
                {node: {} for node, _ in batch},
                on_event,
                lambda: self._cancelled.is_set() or time.monotonic() > deadline,
                {"ANSIBLE_TASK_TIMEOUT": str(math.ceil(probe.timeout))},
            )
        except OSError as trouble:  # such as a full disk on the controller
            error = str(trouble)
        duration = round(time.monotonic() - began, 2)
        for node, answer in batch:
            account = accounts[node.name]
            problem = account.error or ("" if account.finished else error or "it was stopped before its end")
            stdout = json.dumps({"ok": account.ok, "failed": account.failed, "error": problem}, indent=1)
            answer.set_result(Evidence(probe.command, stdout, duration=duration, timed_out=account.hung))


class _Account:
    """What became of one host's tasks."""

    def __init__(self) -> None:
        self.ok = 0
        self.failed: list[dict[str, str]] = []
        self.error = ""  # why the tasks say nothing about the host
        self.hung = False
        self.finished = False

    def note(self, host: str, kind: str, event: Event) -> None:
        result = event.get("res") or {}
        if kind == "runner_on_ok" and event["task"] == _LAST_TASK:
            self.finished = True
        elif kind == "runner_on_ok" and not event["task_action"].endswith("gather_facts"):
            self.ok += 1
        elif kind == "runner_on_unreachable":
            self.error = _message(result)
        elif kind == "runner_on_failed" and not event.get("ignore_errors"):
            self.hung |= timed_out(result)
            self.failed.append({"name": event["task"], "message": _message(result)})
            if _could_not_run(event["task_action"], result):
                self.error = _message(result)
        elif kind == "playbook_on_stats":
            del self.failed[: len(self.failed) - event["failures"].get(host, 0)]  # the earlier ones were rescued
            self.finished |= bool(self.failed)


def _could_not_run(action: str, result: Event) -> bool:
    """The node has no Python, or sudo wants a password."""
    return action.endswith("gather_facts") or "module_stderr" in result or "sudo password" in _message(result)


def _message(result: Event) -> str:
    return " ".join(str(result.get("stderr") or result.get("msg") or "").split())[:300]
