"""The ways to the nodes for one run. Each is imported when first used, so a local run loads no SSH or Ansible code."""

import threading
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from rackvet.collect.process import LocalTransport
from rackvet.collect.ssh_config import SshConfig, SshConfigError
from rackvet.collect.transport import Job, Reply, Transport
from rackvet.model.node import Node
from rackvet.model.probe import Trouble
from rackvet.model.scheduling import SchedulerJob

if TYPE_CHECKING:
    from rackvet.collect.playbook_probe import Playbooks


class Routes(ExitStack):
    def __init__(
        self,
        transport: str,
        ssh_config: Path | None,
        inventory: str | None,
        deadline: float,
        cancelled: threading.Event,
        allocation: SchedulerJob | None = None,
    ) -> None:
        super().__init__()
        self._name = transport
        self._ssh = SshConfig(ssh_config)
        self._inventory = inventory
        self._deadline = deadline
        self._cancelled = cancelled
        self._allocation = allocation
        self._lock = threading.Lock()
        self._transport: Transport | None = None
        self._playbooks: Playbooks | None = None

    def run(self, node: Node, job: Job) -> Reply:
        if node.local:
            return LocalTransport().run(node, job)
        with self._lock:
            self._transport = self._transport or self._open_transport()
        try:
            return self._transport.run(node, job)
        except (SshConfigError, OSError) as error:
            return Reply(trouble=Trouble.CONTROLLER, detail=str(error))

    @property
    def playbooks(self) -> "Playbooks":
        from rackvet.collect.ansible import Ansible
        from rackvet.collect.playbook_probe import Playbooks

        with self._lock:
            ansible = Ansible(self._inventory, self._ssh)
            self._playbooks = self._playbooks or Playbooks(ansible, self._deadline, self._cancelled)
        return self._playbooks

    def _open_transport(self) -> Transport:
        if self._name == "ansible":
            from rackvet.collect.ansible import Ansible
            from rackvet.collect.ansible_transport import AnsibleTransport

            transport = AnsibleTransport(Ansible(self._inventory, self._ssh))
            self.callback(transport.close)
            return transport
        if self._name == "clush":
            from rackvet.collect.clush import ClushTransport

            tree = ClushTransport(self._ssh)
            self.callback(tree.close)
            return tree
        if self._name == "srun":
            from rackvet.collect.srun import SrunTransport

            return SrunTransport(self._allocation)
        if self._name == "openssh":
            from rackvet.collect.openssh import OpenSshTransport

            return OpenSshTransport(self._ssh)
        from rackvet.collect.ssh import SshTransport

        return SshTransport(self._ssh)
