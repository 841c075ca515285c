"""The `openssh` transport: one `ssh` process a node."""

import re
from dataclasses import replace
from functools import partial

from rackvet.collect.process import run_process, script_failed
from rackvet.collect.ssh_config import HostConfig, SshConfig
from rackvet.collect.transport import REMOTE_SHELL, Job, Reply
from rackvet.model.node import Node
from rackvet.model.probe import Trouble

NEVER_PROMPT = {"SSH_ASKPASS_REQUIRE": "never", "LC_ALL": "C.UTF-8"}  # a jump host's ssh does not inherit BatchMode

# ssh exits 255 for all of these. The first match wins. A login banner is among the lines, so words alone are no match.
_MESSAGES = (
    (Trouble.CHANGED_KEY, r"Host key for .* has changed|.*HOST IDENTIFICATION HAS CHANGED|.*REVOKED HOST KEY"),
    (Trouble.UNKNOWN_KEY, r"No \S+ host key is known|Host key verification failed"),
    (Trouble.DENIED, r".*Permission denied \(|.*Too many authentication failures"),
    (Trouble.NAME, r".*(Could not resolve hostname|Name or service not known|failure in name resolution)"),
    (Trouble.REFUSED, r".*: Connection refused\.?$"),
    (Trouble.NO_ROUTE, r".*: (No route to host|Host is down)\.?$"),
    (Trouble.TIMEOUT, r"(.*: )?(Connection|Operation) (to .* )?timed out|Timeout, server .* not responding"),
    (Trouble.DROPPED, r".*(Connection (closed|reset)|closed by remote host|Broken pipe)"),
)


class OpenSshTransport:
    def __init__(self, config: SshConfig) -> None:
        self._config = config

    def run(self, node: Node, job: Job) -> Reply:
        if not self._config.program:
            return Reply(
                trouble=Trouble.CONTROLLER, detail="this login needs the OpenSSH client, which is not installed"
            )
        host = self._config.resolve(node)
        reply = run_process([self._config.program, *self.arguments(node)], job, partial(diagnose, host), NEVER_PROMPT)
        return replace(reply, streamed=not host.is_proxied)  # the silence may be the proxy's

    def arguments(self, node: Node) -> list[str]:
        host = self._config.resolve(node)
        return [*self._config.options(node), *verbosity(host), *self._config.destination(node), REMOTE_SHELL]


def verbosity(host: HostConfig) -> list[str]:
    """Only -v shows how far along a chain of jump hosts the login got."""
    return ["-v"] if host.get("proxyjump") else []


def trouble_in(said: list[str]) -> tuple[Trouble, str]:
    """What went wrong, and the line of ssh's that says so."""
    matches = ((trouble, line) for trouble, pattern in _MESSAGES for line in said if re.match(pattern, line))
    return next(matches, (Trouble.CONTROLLER, said[-1] if said else "ssh exited 255"))


def diagnose(host: HostConfig, status: int | None, stderr: str) -> tuple[Trouble, str]:
    lines = [line.strip() for line in stderr.splitlines()]
    said = [line for line in lines if line and not line.startswith(("debug", "OpenSSH_", "Transferred", "Bytes per"))]
    if status != 255:
        return script_failed(status, "\n".join(line for line in said if not line.startswith("Authenticated to")))
    trouble, line = trouble_in(said)

    # Behind a proxy, the node is only to blame if the proxy itself was reached.
    hops = len(host.get("proxyjump").split(","))
    reached = sum("Authenticated to" in line for line in lines) >= hops or "open failed: connect failed" in stderr
    about_the_way = trouble in (Trouble.NAME, Trouble.REFUSED, Trouble.NO_ROUTE, Trouble.TIMEOUT)
    if refusal := next((line for line in said if "administratively prohibited" in line), None):
        return Trouble.JUMP_HOST, refusal
    if (
        host.is_proxied
        and not reached
        and (about_the_way or (host.get("proxyjump") and trouble is not Trouble.DROPPED))
    ):
        return Trouble.JUMP_HOST, line[:200]
    return trouble, line[:200]
