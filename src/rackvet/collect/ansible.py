"""Running a playbook through ansible-runner, with the same SSH rules as the other transports."""

import json
import math
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rackvet.collect.openssh import NEVER_PROMPT, verbosity
from rackvet.collect.ssh_config import SshConfig
from rackvet.config.programs import ansible_environment
from rackvet.config.scratch import Scratch
from rackvet.model.node import Node

Event = Mapping[str, Any]
GROUP = "rackvet_batch"

_SUPERVISOR = Path(__file__).with_name("play.sh")
_WIND_DOWN_SECONDS = 3
# Extra variables outrank the site's own. The default is for a task that is delegated to some other host.
_ENFORCED = {
    "ansible_ssh_args": "{{ rackvet_ssh_args | default('-oBatchMode=yes') }}",
    "ansible_ssh_host_key_checking": True,
}


def timed_out(result: Event) -> bool:
    """Whether a task ran past its `timeout`. Before ansible-core 2.18, only the message says so."""
    return "timedout" in result or "in the expected time frame" in str(result.get("msg"))


class Ansible:
    def __init__(self, inventory: str | None, ssh: SshConfig) -> None:
        self.ssh = ssh
        self.inventory = inventory

    def run_playbook(
        self,
        playbook: str | list[dict[str, Any]],
        nodes: Mapping[Node, Mapping[str, Any]],
        on_event: Callable[[str, Event], None],
        should_stop: Callable[[], bool],
        environment: Mapping[str, str] | None = None,
        files: Mapping[str, bytes] | None = None,
        extra: Mapping[str, str] | None = None,
    ) -> str:
        """Runs a file, or plays with `files` beside them, on these nodes with these variables of theirs.

        `extra` outranks a play's own variables, as with Ansible's -e. Returns Ansible's own error, if any.
        """
        import ansible_runner

        with Scratch("ansible") as folder:
            scratch = str(folder.path)
            watcher = _Watcher(on_event, should_stop, Path(scratch, "pid"))
            hosts = {node.name: {**self._connection(node, scratch), **variables} for node, variables in nodes.items()}
            own_inventory = folder.add_secret("hosts.json", json.dumps({GROUP: {"hosts": hosts}}).encode())
            for name, content in (files or {}).items():
                Path(scratch, name).write_bytes(content)
            if not isinstance(playbook, str):
                Path(scratch, "play.json").write_text(json.dumps(playbook))
                playbook = str(Path(scratch, "play.json"))
            Path(scratch, "env").mkdir()  # with suppress_env_files, ansible-runner drops its `settings` argument
            Path(scratch, "env/settings").write_text(json.dumps({"pexpect_timeout": 0.2, "suppress_output_file": True}))
            inventories = [f"--inventory={path}" for path in (self.inventory, own_inventory) if path]
            ansible_runner.run(
                private_data_dir=scratch,
                binary="/bin/sh",
                cmdline=shlex.join([str(_SUPERVISOR), scratch, playbook, *inventories]),
                extravars={**(extra or {}), **_ENFORCED},
                limit=GROUP,
                forks=len(nodes),
                envvars={
                    **ansible_environment(),
                    **NEVER_PROMPT,
                    "ANSIBLE_HOST_KEY_CHECKING": "True",  # ansible-runner's default is not to
                    "ANSIBLE_SSH_RETRIES": "0",
                    "RACKVET_BMC_PASSWORD": "",  # ansible-runner writes the environment to a file
                    "MAX_EVENT_RES": str(2**30),
                    **(environment or {}),
                },
                suppress_env_files=True,
                quiet=True,
                event_handler=watcher.handle,
                cancel_callback=watcher.cancel,
            )
        return watcher.error

    def _connection(self, node: Node, scratch: str) -> dict[str, Any]:
        if node.local:
            return {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        options = [*self.ssh.options(node), *verbosity(self.ssh.resolve(node)), f"-oXAuthLocation={scratch}"]
        variables = {
            "rackvet_ssh_args": shlex.join(options),
            "ansible_host": node.host,
            "ansible_port": node.port,
            "ansible_user": node.user,
            "ansible_ssh_private_key_file": node.key_file,
            "ansible_ssh_common_args": shlex.join(node.ssh_args),
        }
        return {name: value for name, value in variables.items() if value}


class _Watcher:
    def __init__(self, on_event: Callable[[str, Event], None], should_stop: Callable[[], bool], pid_file: Path) -> None:
        self.error = ""
        self._on_event = on_event
        self._should_stop = should_stop
        self._pid_file = pid_file
        self._kill_at = math.inf

    def handle(self, event: Event) -> bool:
        kind = event.get("event", "")
        if kind in ("error", "verbose") and not self.error and "ERROR" in event.get("stdout", ""):
            self.error = event["stdout"].strip().splitlines()[0][:300]
        self._on_event(kind, event.get("event_data", {}))
        return False  # keep the event off the disk

    def cancel(self) -> bool:
        """TERM first: ansible-runner's KILL would miss Ansible's workers."""
        if self._kill_at == math.inf and self._should_stop():
            with suppress(FileNotFoundError, ValueError):  # play.sh has yet to write it
                pid = int(self._pid_file.read_text())
                self._kill_at = time.monotonic() + _WIND_DOWN_SECONDS
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
        return time.monotonic() > self._kill_at
