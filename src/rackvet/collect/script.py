"""One script for all the probes of a wave, and the evidence from its framed output."""

import base64
import hashlib
import math
import re
import secrets
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from rackvet.model.node import Node
from rackvet.model.probe import Evidence, Probe

STDERR_BYTES = 65536
NOT_IDLE = "rackvet: not run: "
_FRAME = re.compile(rb"begin (\d{1,6}) stderr \1 end \1 (\w+) ?([\d. ]*)")

# The lock lasts as long as any process of the probe, and every user can take it.
_CLAIM_NODE = f"""\
not_run() {{ printf '%s\\n' "{NOT_IDLE}$1" >&2; exit 75; }}
lock=$SYSROOT/run/lock/rackvet
mkdir -p -m 755 "$lock" && command -v flock >/dev/null || not_run "the node lock needs flock and a writable /run/lock"
exec 8<"$lock"
flock -n 8 || not_run "another intrusive test holds the node"
users=$(eval "$busy_command") || not_run "could not tell whether the node is idle"
[ -z "$users" ] || not_run "the node is in use: $users"
"""


class Script:
    """Passive probes run at once, except within a lane. Give an intrusive probe a script of its own."""

    def __init__(self, node: Node, probes: Sequence[Probe[Any]], *, sudo: bool = True, nonce: str = "") -> None:
        self.probes = probes
        self._nonce = nonce or secrets.token_hex(12)
        self._lanes: dict[object, list[int]] = defaultdict(list)
        for number, probe in enumerate(probes):
            self._lanes[probe.lane or number].append(number)
        sizes = {file.digest: len(file.content) for probe in probes for file in probe.files}
        settings = {
            "nonce": self._nonce,
            "mark": _tag(node.name),
            "count": len(probes),
            "longest_grace": math.ceil(max(probe.grace for probe in probes)),
            "file_bytes": sum(sizes.values()) if sizes else "none",
            "SYSROOT": node.sysroot,
            "SUDO": "yes" if sudo else "",
        }
        # Blank lines first: an rc file that calls `read` eats the first line.
        lines = ["", "", _runtime(), *(f"{name}={shlex.quote(str(value))}" for name, value in settings.items())]
        lines += ["unpack() {", " &&\n".join(_unpacking(probes)) or ":", "}"]
        lines += ["probes() {", *map(self._lane, self._lanes.values()), "}", "main; exit\n"]
        self.text = "\n".join(lines).encode()

    @property
    def seconds(self) -> float:
        """The longest that the probes can take."""
        return max(sum(self.probes[n].timeout + self.probes[n].grace for n in lane) for lane in self._lanes.values())

    @property
    def max_bytes(self) -> int:
        """The most that the script can print, with room for login banners."""
        return sum(probe.max_bytes + STDERR_BYTES for probe in self.probes) + 2**20

    def _lane(self, numbers: list[int]) -> str:
        steps = []
        for position, number in enumerate(numbers, 1):
            probe = self.probes[number]
            rest = " ".join(map(str, numbers[position:]))
            run = f"run {number} {_arguments(probe.name, probe.timeout, probe.grace, probe.max_bytes, _guarded(probe))}"
            run = f"lacks_files {number} || {run}" if probe.files else run
            steps.append(f"{run} || {{ drop {rest}; exit; }}" if rest else run)
        return f"{{ {'; '.join(steps)}; }} &"

    @property
    def last_line(self) -> bytes:
        return f"\n@@{self._nonce} done\n".encode()

    def started(self, output: bytes) -> bool:
        return f"\n@@{self._nonce} start\n".encode() in output

    def parse(self, output: bytes) -> dict[str, Evidence]:
        """Evidence by probe key, for the probes whose frames arrived whole."""
        sections = [part.partition(b"\n") for part in output.split(f"\n@@{self._nonce} ".encode())[1:]]
        evidence: dict[str, Evidence] = {}
        for (begin, _, stdout), (middle, _, stderr), (end, whole, _) in zip(
            sections, sections[1:], sections[2:], strict=False
        ):
            frame = _FRAME.fullmatch(b" ".join((begin, middle, end)))
            if frame and whole and int(frame[1]) < len(self.probes):
                number = int(frame[1])
                outcome, figures = frame[2].decode(), frame[3].decode().split()
                evidence[self.probes[number].key] = self._evidence(number, stdout, stderr, outcome, figures, evidence)
        return evidence

    def _evidence(
        self, number: int, stdout: bytes, stderr: bytes, outcome: str, figures: list[str], earlier: dict[str, Evidence]
    ) -> Evidence:
        probe = self.probes[number]
        if outcome == "dropped":
            lane = [self.probes[n] for n in self._lanes[probe.lane or number] if n < number]
            last_run = [p.name for p in lane if p.key in earlier and not earlier[p.key].not_run] or ["previous"]
            reason = f"not run, because the {last_run[-1]} probe hung"
            return Evidence(probe.recorded_command, exit_status=None, timed_out=True, not_run=reason)
        if outcome == "no_files":
            reason = f"not run, because no folder on the node could take the files of the {probe.name} probe"
            return Evidence(probe.recorded_command, exit_status=None, not_run=reason)
        if outcome == "stuck":
            note = f"still stuck from an earlier run (process {', '.join(figures)}), so it was not started again"
            return Evidence(probe.recorded_command, stderr=note, exit_status=None, timed_out=True)

        status, *uptimes = figures
        duration = round(float(uptimes[1]) - float(uptimes[0]), 2) if len(uptimes) == 2 else 0.0
        complaints = stderr[:STDERR_BYTES].decode(errors="replace")
        not_run = None
        if probe.intrusive and status == "75" and NOT_IDLE in complaints:
            not_run = "not run: " + " ".join(complaints.partition(NOT_IDLE)[2].split())[:200]
        elif outcome == "killed" and duration < probe.timeout - 0.1:
            not_run = f"the {probe.name} probe was killed on the node before it finished"
        return Evidence(
            probe.recorded_command,
            stdout[: probe.max_bytes].decode(errors="replace"),
            complaints,
            exit_status=int(status) if outcome == "exit" else None,
            duration=duration,
            timed_out=outcome == "killed" and not not_run,
            truncated=len(stdout) > probe.max_bytes or len(stderr) > STDERR_BYTES,
            not_run=not_run,
        )


def _unpacking(probes: Sequence[Probe[Any]]) -> Iterator[str]:
    """A file travels once, however many probes name it."""
    for digest, file in {file.digest: file for probe in probes for file in probe.files}.items():
        yield f"put {digest} '{base64.b64encode(file.content).decode()}'"
    for number, probe in enumerate(probes):
        yield from (f"give {number} {file.digest} {file.name}" for file in probe.files)


def _guarded(probe: Probe[Any]) -> str:
    setup = f"{probe.setup}\n" if probe.setup else ""
    if probe.busy_command is None:
        return setup + probe.command
    return f"{setup}busy_command={shlex.quote(probe.busy_command)}\n{_CLAIM_NODE}{probe.command}"


@lru_cache(maxsize=512)  # every node gets the same commands
def _arguments(name: str, timeout: float, grace: float, max_bytes: int, command: str) -> str:
    return f"{_tag(name)} {timeout:.3f} {grace:.3f} {max_bytes + 1} {shlex.quote(command)}"


def _tag(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:12]


@cache
def _runtime() -> str:
    return Path(__file__).with_name("node.sh").read_text(encoding="utf-8")
