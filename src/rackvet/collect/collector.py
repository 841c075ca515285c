"""Evidence for a list of probes from one node, by whichever way each of them needs."""

import math
import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from concurrent.futures import TimeoutError as StillRunning
from dataclasses import replace
from typing import Any

from rackvet.collect.routes import Routes
from rackvet.collect.script import Script
from rackvet.collect.transport import SILENCE_SECONDS, Job, Reply
from rackvet.collect.workers import in_background
from rackvet.model.node import Node
from rackvet.model.probe import LOGIN, Evidence, PlaybookProbe, Probe, Request, Trouble

_THROTTLE_PAUSES = (0.2, 0.5, 1, 2, 4, 4, 4)  # sshd's MaxStartups drops logins before the banner
_DEADLINE = "the run reached its deadline"
_FAIR_WAIT = 5  # with less time than this left, silence says nothing about a node


class Collector:
    def __init__(self, routes: Routes, *, sudo: bool, deadline: float = math.inf, cancelled: threading.Event) -> None:
        self._routes = routes
        self._sudo = sudo
        self._deadline = deadline
        self._cancelled = cancelled

    def collect(self, node: Node, probes: Sequence[Probe[Any]]) -> dict[str, Evidence]:
        """There is evidence for every probe, if only of why it did not run, and for the login if there was one."""
        remote = [probe for probe in probes if probe.fetch]
        fetching = in_background(lambda: self._fetch_all(node, remote)) if remote else None
        on_node = [probe for probe in probes if not probe.fetch and not isinstance(probe, PlaybookProbe)]
        evidence: dict[str, Evidence] = {}
        for group in ([p for p in on_node if not p.intrusive], *([p] for p in on_node if p.intrusive)):
            if group:
                evidence |= self._run_script(node, group)
        for probe in probes:
            if isinstance(probe, PlaybookProbe):
                ended = self.why_stopped()
                evidence[probe.key] = not_run(probe, ended) if ended else self._routes.playbooks.run(probe, node)
        return evidence | (fetching.result() if fetching else {})

    def unstoppable(self) -> "Collector":
        """One that goes on after Ctrl-C and the deadline, to clean up."""
        return Collector(self._routes, sudo=self._sudo, cancelled=threading.Event())

    def script(self, node: Node, probes: Sequence[Probe[Any]], nonce: str = "") -> Script:
        return Script(node, probes, sudo=self._sudo, nonce=nonce)

    def pause(self, seconds: float) -> None:
        self._cancelled.wait(min(seconds, self._deadline - time.monotonic()))

    def why_stopped(self) -> str | None:
        if self._cancelled.is_set():
            return "the run was interrupted"
        return _DEADLINE if time.monotonic() >= self._deadline else None

    def _run_script(self, node: Node, probes: Sequence[Probe[Any]]) -> dict[str, Evidence]:
        script = self.script(node, probes)
        began = time.monotonic()
        reply = self._log_in(node, script)
        evidence = script.parse(reply.output)
        logged_in = Evidence(LOGIN.command, duration=round((reply.first_heard or began) - began, 2))
        if len(evidence) == len(probes):
            return {LOGIN.key: logged_in, **evidence}

        started = script.started(reply.output)
        trouble = reply.trouble or Trouble.NO_SCRIPT
        # Silence is the node's fault only if it had a fair wait, and a transport that streams would have shown life.
        we_hung_up = started or self._cancelled.is_set() or self._deadline - began < _FAIR_WAIT
        if trouble is Trouble.TIMEOUT and (reason := self.why_stopped()) and (we_hung_up or not reply.streamed):
            login = logged_in if started else not_run(LOGIN, reason)
        else:
            reason = f"{trouble.value} while the probes ran" if started else trouble.value
            detail = f"after the login: {reply.detail}" if started else reply.detail
            login = Evidence(LOGIN.command, trouble.value, detail, 255, round(time.monotonic() - began, 2))
        return {LOGIN.key: login, **{probe.key: not_run(probe, reason) for probe in probes}, **evidence}

    def _log_in(self, node: Node, script: Script) -> Reply:
        reply = Reply(trouble=Trouble.TIMEOUT, streamed=False)
        for pause in (*_THROTTLE_PAUSES, 0):
            if self.why_stopped():
                break
            deadline = min(time.monotonic() + script.seconds + SILENCE_SECONDS, self._deadline)
            reply = self._routes.run(
                node, Job(script.text, script.last_line, script.max_bytes, deadline, self._cancelled)
            )
            if reply.trouble is not Trouble.DROPPED or reply.output or any(p.intrusive for p in script.probes):
                break
            self.pause(pause * random.uniform(0.5, 1.5))
        return reply

    def _fetch_all(self, node: Node, probes: Sequence[Probe[Any]]) -> dict[str, Evidence]:
        evidence: dict[str, Evidence] = {}
        planned = {probe.key: probe for probe in probes}

        def fetch(probe: Probe[Any]) -> Evidence:
            if probe.key not in evidence:
                after = probe.after and planned.get(probe.after.key, probe.after)
                earlier = fetch(after) if after and after.fetch else None
                evidence[probe.key] = self._fetch(node, probe, earlier)
            return evidence[probe.key]

        for probe in probes:
            fetch(probe)
        return evidence

    def _fetch(self, node: Node, probe: Probe[Any], earlier: Evidence | None) -> Evidence:
        if reason := self.why_stopped():
            return not_run(probe, reason)
        if probe.after and not earlier:
            return not_run(probe, f"the {probe.name} probe's `after` has to be a probe with `fetch`")
        if probe.after and earlier and earlier.exit_status != 0:
            return not_run(probe, f"not run, because the {probe.after.name} probe failed")
        began = time.monotonic()
        request = Request(node, began + probe.timeout, self._cancelled, earlier)
        fetch = probe.fetch
        assert fetch
        answer: Future[Evidence] = in_background(lambda: fetch(request))
        while not (reason := self.why_stopped()):
            try:
                return replace(answer.result(0.25), duration=round(time.monotonic() - began, 2))
            except StillRunning:
                if answer.done() or time.monotonic() > request.deadline + probe.grace:
                    return Evidence(probe.recorded_command, exit_status=None, duration=probe.timeout, timed_out=True)
            except Exception as error:
                return not_run(probe, f"the {probe.name} probe raised {type(error).__name__}")
        return not_run(probe, reason)


def not_run(probe: Probe[Any], reason: str) -> Evidence:
    return Evidence(probe.recorded_command, exit_status=None, not_run=reason, outlasted_run=reason == _DEADLINE)
