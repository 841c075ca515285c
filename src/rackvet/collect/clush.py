"""The `clush` transport: ClusterShell's tree mode, in which the gateways of topology.conf log in to the nodes."""

import base64
import binascii
import logging
import math
import os
import re
import shlex
import time
import zlib
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.Propagation import RouteResolvingError
from ClusterShell.Task import task_self, task_terminate
from ClusterShell.Topology import TopologyError

from rackvet.collect.batcher import Batcher
from rackvet.collect.openssh import NEVER_PROMPT, OpenSshTransport, diagnose, trouble_in
from rackvet.collect.ssh_config import SshConfig
from rackvet.collect.topology import Topology
from rackvet.collect.transport import POLL_SECONDS, Intake, Job, Reply
from rackvet.model.node import Node
from rackvet.model.probe import Trouble

logging.getLogger("ClusterShell").addHandler(logging.NullHandler())

_GATEWAY_SILENCE_SECONDS = 30  # well under a node's, so that a frozen gateway is not taken for frozen nodes
_SSH = ["env", "-u", "RACKVET_BMC_PASSWORD", *(f"{name}={value}" for name, value in NEVER_PROMPT.items()), "ssh"]


class GatewayFailed(Exception):
    """With the reply for a node that no other gateway can serve."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class ClushTransport:
    """Each batch has its own ClusterShell task and login to one gateway, since a lost gateway can end a whole task."""

    def __init__(self, config: SshConfig) -> None:
        os.environ.setdefault("CLUSTERSHELL_GW_PYTHON_EXECUTABLE", "python3")  # or it is named as ours is
        self._config = config
        self._openssh = OpenSshTransport(config)
        self._topology = Topology()
        self._batchers: dict[str, Batcher[_Login, Reply]] = {}
        self._failed: set[str] = set()

    def run(self, node: Node, job: Job) -> Reply:
        gateways = self._topology.gateways_to(node.name)
        if not gateways or not self._config.program:
            return self._openssh.run(node, job)
        command = self._command(node, job)
        lost = None
        for gateway in self._in_order(gateways, node):
            login = _Login(node.name, gateway, command, job, partial(diagnose, self._config.resolve(node)))
            try:
                reply = self._batchers.setdefault(gateway, Batcher(partial(self._serve, gateway))).ask(login)
            except GatewayFailed as failure:
                self._failed.add(gateway)
                lost = failure.reply
                if lost.output or job.is_over:  # what has started is not started a second time
                    break
            else:
                if lost and reply.trouble is Trouble.TIMEOUT and job.is_over:  # the lost gateway used up its time
                    return replace(lost, output=reply.output)
                return reply
        assert lost
        return lost

    def close(self) -> None:
        for batcher in list(self._batchers.values()):
            batcher.close()

    def _in_order(self, gateways: list[str], node: Node) -> list[str]:
        """Nodes spread evenly over their gateways, and try last those that have failed."""
        first = zlib.crc32(node.name.encode()) % len(gateways)
        return sorted(gateways[first:] + gateways[:first], key=self._failed.__contains__)

    def _command(self, node: Node, job: Job) -> str:
        seconds = max(1, math.ceil(job.deadline - time.monotonic()) + 2)
        sizes = str(len(job.script)), str(job.max_bytes + 1)
        words = ["timeout", str(seconds), "sh", "-c", _gateway_script(), "rackvet", *sizes]
        words += [*_SSH, *self._openssh.arguments(node)]
        return "exec " + shlex.join(words).replace("%", "%%")

    def _serve(self, gateway: str, batch: list[tuple["_Login", "Future[Reply]"]]) -> None:
        task = task_self()
        try:
            task.topology, task.router = self._topology.tree, self._topology.router_through(gateway)
            task.set_default("stdout_msgtree", False)
            task.set_default("stderr_msgtree", False)
            task.set_default("auto_tree", True)
            task.set_info("fanout", len(batch))
            task.set_info("grooming_delay", 0)  # no two nodes print the same, so there is nothing to merge
            task.set_info("ssh_path", shlex.join(["setsid", *_SSH]))  # no terminal: no prompt, and no Ctrl-C
            task.set_info("ssh_options", shlex.join(self._config.options(Node(gateway))))
            task.timer(0, _Starter(task, [login for login, _ in batch]))
            task.timer(POLL_SECONDS, _Settler(task, batch), POLL_SECONDS / 2)
            task.resume()
        except (RouteResolvingError, TopologyError):  # the login to the gateway failed, or it gave up
            pass
        finally:
            task_terminate()
        for login, answer in batch:
            if not answer.done():
                answer.set_exception(login.gateway_failed("the connection to it ended"))


class _Login(EventHandler):  # type: ignore[misc]
    """One node's login from a gateway, as gateway.sh reports it."""

    def __init__(
        self, node: str, gateway: str, command: str, job: Job, diagnose: Callable[[int, str], tuple[Trouble, str]]
    ) -> None:
        self.node, self.command, self.script = node, command, job.script
        self._gateway, self._job, self._diagnose = gateway, job, diagnose
        self._intake = Intake(job)
        self._alive = time.monotonic()
        self._status: int | None = None  # of the ssh to the node
        self._ended = False
        self._gateway_said = ""

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        if node != self.node:
            self._gateway_said = msg.decode(errors="replace").strip() or self._gateway_said
            return
        self._alive = time.monotonic()
        if sname == "stdout":
            with suppress(binascii.Error):  # the last line of a gateway that was cut off
                self._intake.add(base64.b64decode(msg))
        elif ending := re.fullmatch(rb"@exit (\d{1,3})", msg):
            self._status = int(ending[1])
        elif msg != b"@alive":
            self._intake.add_stderr(msg + b"\n")

    def ev_hup(self, worker: Any, node: str, rc: int) -> None:
        self._ended = True

    def reply(self) -> Reply | None:
        """None while there is more to wait for. Raises GatewayFailed."""
        reply = self._intake.early_reply()
        if not reply and self._ended:
            if self._status is None:
                raise self.gateway_failed("the connection to it ended")
            trouble, detail = self._diagnose(self._status, self._intake.stderr)
            reply = self._intake.reply(trouble, f"from gateway {self._gateway}: {detail}")
        if not reply and time.monotonic() - self._alive > _GATEWAY_SILENCE_SECONDS:
            raise self.gateway_failed(f"nothing heard for {_GATEWAY_SILENCE_SECONDS} s")
        return reply and replace(reply, streamed=False)

    def gateway_failed(self, how: str) -> GatewayFailed:
        reply = self._intake.reply(Trouble.JUMP_HOST, f"gateway {self._gateway}: {self._gateway_said[:200] or how}")
        if not reply.output and trouble_in([self._gateway_said])[0] is Trouble.DROPPED:  # throttled: worth another try
            reply = replace(reply, trouble=Trouble.DROPPED)
        return GatewayFailed(reply)


class _Starter(EventHandler):  # type: ignore[misc]
    """A gateway gives input to its latest command. Only a running task sends each script right behind its own."""

    def __init__(self, task: Any, logins: list[_Login]) -> None:
        self._shell = partial(task.shell, stderr=True, remote=False, tree=True)
        self._logins = logins

    def ev_timer(self, timer: Any) -> None:
        for login in self._logins:
            self._shell(login.command, nodes=login.node, handler=login).write(login.script)


class _Settler(EventHandler):  # type: ignore[misc]
    """Hands over each reply, and after the last one hangs up on the gateway, which ends what is left there."""

    def __init__(self, task: Any, batch: list[tuple[_Login, "Future[Reply]"]]) -> None:
        self._task, self._batch = task, batch

    def ev_timer(self, timer: Any) -> None:
        for login, answer in self._batch:
            try:
                if not answer.done() and (reply := login.reply()):
                    answer.set_result(reply)
            except GatewayFailed as failure:
                answer.set_exception(failure)
        if all(answer.done() for _, answer in self._batch):
            self._task.abort()


@cache
def _gateway_script() -> str:
    return Path(__file__).with_name("gateway.sh").read_text(encoding="utf-8")
