"""Intrusive probes, which outlive a connection, and the lease that keeps other runs off their node meanwhile."""

import hashlib
import math
import shlex
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rackvet.collect.collector import Collector, not_run
from rackvet.collect.script import NOT_IDLE, STDERR_BYTES
from rackvet.collect.workers import in_background, in_parallel
from rackvet.model.node import Node
from rackvet.model.probe import LOGIN, LOST_LOGIN, Evidence, Probe, Trouble

LEASE_SECONDS = 1800  # how long a node stays held after its last probe, if the controller says no more
RELEASE_SECONDS = 20  # for the login, on top of a probe's grace
PATIENCE_SECONDS = 300  # with a node that does not answer, on top of its probe's own time
_SLACK = 30
_PAUSES = (0.5, 1, 2, 5, 10, 30)  # between logins; the last one repeats
_PASSING = (Trouble.DROPPED, Trouble.TIMEOUT, Trouble.REFUSED, Trouble.NO_ROUTE, Trouble.JUMP_HOST, Trouble.NAME)

# The lock of lease.sh, for as long as the probe lives. The probe's own guard reports a lock that cannot be had at all.
_HOLD_MEANWHILE = f"""\
if mkdir -p -m 755 "$SYSROOT/run/lock/rackvet-run" 2>/dev/null && command -v flock >/dev/null; then
  exec 5<"$SYSROOT/run/lock/rackvet-run"
  flock -n 5 || {{ echo "{NOT_IDLE}another intrusive test holds the node" >&2; exit 75; }}
fi
"""


class NodeLeases:
    """A node is held from its first intrusive probe until `release`. The same run id finds a probe's output again."""

    def __init__(self, run_id: str, collector: Collector, *, brief: bool = False) -> None:
        """The probes of a `brief` run end with their connection, so a controller that dies leaves nothing behind."""
        self._brief = brief
        self._run_id = run_id
        self._collector = collector
        self._ended = threading.Event()
        self._held: dict[Node, float] = {}  # with the longest grace of its probes
        self._lost: dict[Node, Evidence] = {}  # with the last login that was tried

    def __enter__(self) -> "NodeLeases":
        in_background(self._keep_renewing)
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    @property
    def seconds_to_release(self) -> float:
        return max((grace + RELEASE_SECONDS for grace in list(self._held.values())), default=0)

    @property
    def nodes(self) -> list[Node]:
        return list(self._held)

    def adopt(self, node: Node, grace: float) -> None:
        """Counts the node as held, so that it will be released."""
        self._held[node] = max(grace, self._held.get(node, 0))

    def collect(self, node: Node, probes: Sequence[Probe[Any]], boot_id: str | None) -> dict[str, Evidence]:
        """As Collector.collect. A held node has been logged in to before, so a failed login is tried again."""
        passive = [probe for probe in probes if not probe.intrusive]
        collect = self._persist if node in self._held else self._collector.collect
        evidence = collect(node, passive) if passive else {}
        return evidence | {probe.key: self._run(node, probe, boot_id) for probe in probes if probe.intrusive}

    def release(self, node: Node) -> bool:
        """Stops what still runs there, TERM first. False if that could not be confirmed."""
        if node not in self._held:
            return True
        seconds = math.ceil(self._held[node]) + 5
        helper = self._helper(node, f"release {seconds}", timeout=seconds + 10)
        released = self._collector.unstoppable().collect(node, [helper])[helper.key].exit_status == 0
        self._held.pop(node, None)
        return released

    def _keep_renewing(self) -> None:
        """A node may wait for the others for longer than its lease."""
        while not self._ended.wait(LEASE_SECONDS / 3):
            in_parallel(lambda node: self._collector.collect(node, [self._helper(node, "renew")]), self.nodes, 16)

    def _run(self, node: Node, probe: Probe[Any], boot_id: str | None) -> Evidence:
        if reason := self._collector.why_stopped():
            return not_run(probe, reason)
        if self._brief:
            self.adopt(node, probe.grace)
            return self._collector.collect(node, [replace(probe, setup=_HOLD_MEANWHILE + probe.setup)])[probe.key]
        job = _digest(self._run_id, probe.key, probe.recorded_command)
        script = self._collector.script(node, [probe], nonce=job)
        call = shlex.join(["attach", job, script.text.decode()])
        helper = self._helper(node, call, script.seconds + _SLACK, script.max_bytes + STDERR_BYTES, boot_id)
        self.adopt(node, probe.grace)
        answer = self._persist(node, [helper])[helper.key]
        if found := script.parse(answer.stdout.encode()).get(probe.key):
            return found
        if reason := self._collector.why_stopped():
            unconfirmed = "" if self.release(node) else ", and its load may go on until the probe's own deadline"
            return not_run(probe, reason + unconfirmed)
        if answer.exit_status == 75:
            return not_run(probe, "not run: " + answer.stderr.strip().rpartition("\n")[2])
        return not_run(probe, answer.not_run or f"the {probe.name} probe was killed on the node before it finished")

    def _persist(self, node: Node, probes: Sequence[Probe[Any]]) -> dict[str, Evidence]:
        """Logs in again for as long as the probes may run. The first login stays the one that node checks judge."""
        give_up = time.monotonic() + max(probe.timeout for probe in probes) + PATIENCE_SECONDS
        pauses = iter(_PAUSES)
        while node not in self._lost:
            evidence = self._collector.collect(node, probes)
            login = evidence.pop(LOGIN.key, None)
            if not (login and login.exit_status) or self._collector.why_stopped():
                return evidence
            was_cut_off = Trouble(login.stdout) in _PASSING or login.stderr.startswith("after the login")
            if was_cut_off and time.monotonic() < give_up:
                self._collector.pause(next(pauses, _PAUSES[-1]))
            else:
                self._lost[node] = login
        reason = f"the node stopped answering during the tests: {self._lost[node].stdout}"
        return {LOST_LOGIN.key: self._lost[node], **{probe.key: not_run(probe, reason) for probe in probes}}

    def _helper(
        self, node: Node, call: str, timeout: float = 20, max_bytes: int = 2**16, boot_id: str | None = None
    ) -> Probe[Evidence]:
        settings = {
            "name": f"rackvet-{self._run_id}-{_digest(node.name)[:8]}",
            "boot_id": boot_id or "",
            "lease": str(math.ceil(timeout) + LEASE_SECONDS),
        }
        command = "\n".join([*(f"{name}={shlex.quote(value)}" for name, value in settings.items()), _runtime(), call])
        return Probe("lease", command, lambda evidence: evidence, timeout=timeout, max_bytes=max_bytes)


def _digest(*words: str) -> str:
    return hashlib.sha256("\0".join(words).encode()).hexdigest()[:24]


@cache
def _runtime() -> str:
    return Path(__file__).with_name("lease.sh").read_text(encoding="utf-8")
