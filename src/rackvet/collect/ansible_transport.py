"""The `ansible` transport: one `raw` task, or `script` for a long script, so the nodes need no Python."""

import base64
import math
import time
from concurrent.futures import Future

from rackvet.collect.ansible import GROUP, Ansible, Event, timed_out
from rackvet.collect.batcher import Batcher
from rackvet.collect.openssh import diagnose
from rackvet.collect.transport import Job, Reply
from rackvet.model.node import Node
from rackvet.model.probe import Trouble

_LONGEST_INLINE = 90_000  # in base64, this is near the 128 KB that Linux allows one argument
_REMOVE_ITSELF = b'rm -f "$0"; rmdir "${0%/*}"\n'  # at once, since Ansible may not live to do it
_PLAY = {
    "hosts": GROUP,
    "gather_facts": False,
    "strategy": "free",
    "tasks": [
        {
            "timeout": "{{ rackvet_seconds }}",
            "vars": {
                "ansible_become": False,
                "ansible_ssh_use_tty": False,
                "ansible_ssh_transfer_method": "piped",
                "ansible_remote_tmp": "/dev/shm",
            },
            "block": [
                {
                    # raw has no stdin, and base64 is safe from both Jinja and any login shell
                    "ansible.builtin.raw": "echo {{ rackvet_script }} | base64 -d | /bin/sh -s",
                    "when": "rackvet_script is defined",
                },
                {
                    "ansible.builtin.script": {"cmd": "{{ rackvet_file }}", "executable": "/bin/sh"},
                    "when": "rackvet_file is defined",
                },
            ],
        }
    ],
}
_OVERDUE = Reply(trouble=Trouble.TIMEOUT, detail="no end by the deadline", streamed=False)
_ENDINGS = ("runner_on_ok", "runner_on_failed", "runner_on_unreachable")


class AnsibleTransport:
    """Ansible hands over a task's output only at its end, so a node that is cut off has no partial output."""

    def __init__(self, ansible: Ansible) -> None:
        self._ansible = ansible
        self._batcher = Batcher(self._serve)
        self.close = self._batcher.close

    def run(self, node: Node, job: Job) -> Reply:
        self._ansible.ssh.resolve(node)  # here, so that one node's broken options do not spoil the batch
        return self._batcher.ask((node, job))

    def _serve(self, batch: list[tuple[tuple[Node, Job], "Future[Reply]"]]) -> None:
        waiting = {node.name: (node, job, reply) for (node, job), reply in batch}

        def on_event(kind: str, event: Event) -> None:
            if kind in _ENDINGS and event["host"] in waiting:
                node, job, reply = waiting.pop(event["host"])
                reply.set_result(self._reply(node, job, event["res"]))

        def should_stop() -> bool:
            for name in [name for name, (_, job, _) in waiting.items() if job.is_over]:
                overdue.append(waiting.pop(name)[2])
                overdue[-1].set_result(_OVERDUE)
            return bool(overdue) and not waiting

        overdue: list[Future[Reply]] = []
        variables: dict[Node, dict[str, object]] = {}
        files = {}
        for number, (node, job, _) in enumerate(waiting.values()):
            variables[node] = {"rackvet_seconds": max(1, math.ceil(job.deadline - time.monotonic()))}
            if len(job.script) <= _LONGEST_INLINE:
                variables[node]["rackvet_script"] = base64.b64encode(job.script).decode()
            else:
                variables[node]["rackvet_file"] = name = f"rackvet-{number}.sh"
                files[name] = _REMOVE_ITSELF + job.script
        error = self._ansible.run_playbook([_PLAY], variables, on_event, should_stop, files=files)
        for _, _, reply in waiting.values():
            reply.set_result(Reply(trouble=Trouble.CONTROLLER, detail=error or "Ansible gave no result"))

    def _reply(self, node: Node, job: Job, result: Event) -> Reply:
        output = result.get("stdout", "").encode(errors="surrogateescape")
        if job.last_line in output:
            return Reply(output)
        if timed_out(result):
            return _OVERDUE
        said = result.get("stderr") or result.get("msg", "").rpartition("via ssh: ")[2]
        return Reply(output, *diagnose(self._ansible.ssh.resolve(node), result.get("rc", 255), said))
