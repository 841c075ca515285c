"""One simulated node: a folder with a sysroot and stand-in tools, both drawn from its model and its faults."""

import json
import os
import shlex
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from rackvet_sim.hardware import MODELS, gpus_of, hcas_of, racks_of

DRIVER = "570.124.06"
OLDER_DRIVER = "570.86.15"
FAULTY_GPU = 3  # the one that a GPU fault strikes
JOB_PID = 51877  # of the training job's process on each node


@dataclass(frozen=True)
class Fault:
    name: str
    description: str
    check: str  # the check whose finding leads
    status: str = "fail"
    implies: tuple[str, ...] = ()  # its fallout, as other faults
    cluster_wide: bool = False  # planted as all:NAME
    runs_to_show: int = 1  # 2 for a fault that shows only as a change since the last run
    needs_a_job: bool = False  # planting it starts the training job
    only_on: str | None = None  # the one profile that can have it


class SimNode:
    """The parts describe the node with `file`, `link`, `answer` and `tool`; `write` then puts it on disk."""

    def __init__(self, folder: Path, number: int, profile: str, faults: dict[str, float], created: float) -> None:
        self.folder = folder
        self.name = folder.name
        self.number = number
        self.model = MODELS[profile]
        self.faults = faults  # each with the time that it was planted
        self.created = created
        self.now = time.time()
        self.booted = faults.get("rebooted", created - 9 * 86400 - 600 * number)
        self.boot_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self.name}.{self.booted}"))
        self.driver = OLDER_DRIVER if "driver-drift" in faults else DRIVER
        self.gpus = gpus_of(self.model, number)
        self.hcas = hcas_of(self.model)
        self.sysroot = folder / "root"
        self.bin = folder / "bin"
        self.kernel_log: list[tuple[float, str]] = []  # Unix time and message
        self.job: dict[int, dict[str, float]] | None = None  # while the job runs: every node's faults, by number
        self.everyones_faults = {number: faults}  # as planted, by node number
        self._entries: dict[str, tuple[str, str]] = {}  # path in the folder: kind and content
        self._answers: dict[str, list[str]] = defaultdict(list)

    @property
    def environment(self) -> dict[str, str]:
        """What a login gets. The stand-ins come first on PATH, so they hide the real machine's tools."""
        return {"PATH": f"{self.bin}:/usr/bin:/bin", "HOME": str(self.folder), "TMPDIR": str(self.folder)}

    @property
    def rack(self) -> range:
        """The numbers of the trays in this node's NVL72 rack; empty for any other model."""
        every = racks_of(len(self.everyones_faults)) if self.model.profile == "gb200" else []
        return next((rack for rack in every if self.number in rack), range(0))

    def has(self, fault: str) -> bool:
        return fault in self.faults

    def file(self, path: str, text: str) -> None:
        self._entries[f"root{path}"] = ("file", text)

    def link(self, path: str, target: str) -> None:
        """A relative link to `target`, an absolute path on the node."""
        self._entries[f"root{path}"] = ("link", os.path.relpath(target, Path(path).parent))

    def tool(self, name: str, script: str) -> None:
        """A stand-in written as a shell script, in which $ROOT is the node's sysroot."""
        self._entries[f"bin/{name}"] = ("program", f"#!/bin/sh\nROOT={shlex.quote(str(self.sysroot))}\n{script}\n")

    def answer(self, tool: str, arguments: str, stdout: str = "", *, stderr: str = "", status: int = 0) -> None:
        """What a stand-in prints for these arguments, in which * matches anything. The first match answers."""
        stem = f"answers/{tool}.{len(self._answers[tool])}"
        steps = []
        for stream, text in ((1, stdout), (2, stderr)):
            if text:
                self._entries[f"{stem}.{stream}"] = ("file", text)
                steps.append(f'cat "$ROOT/../{stem}.{stream}" >&{stream}')
        self.respond(tool, arguments, "; ".join([*steps, f"exit {status}"]))

    def hang(self, tool: str, arguments: str = "*") -> None:
        self.respond(tool, arguments, "exec sleep 600")

    def respond(self, tool: str, arguments: str, script: str) -> None:
        """As `answer`, with shell code for the response."""
        pattern = "*".join(shlex.quote(piece) for piece in arguments.split("*"))
        self._answers[tool].append(f"{pattern}) {script} ;;")
        fallback = f'*) echo "{tool}: the simulator has no answer for: $*" >&2; exit 2 ;;'
        self.tool(tool, "\n".join(['case "$*" in', *self._answers[tool], fallback, "esac"]))

    def write(self) -> None:
        """Changes only what differs from the last time, since every login calls it."""
        index = self.folder / "written.json"
        before = (
            {path: tuple(entry) for path, entry in json.loads(index.read_bytes()).items()} if index.exists() else {}
        )
        for path in before.keys() - self._entries.keys():
            gone = self.folder / path
            gone.unlink(missing_ok=True)
            for parent in gone.parents:
                if any(parent.iterdir()):
                    break
                parent.rmdir()
        for path, entry in self._entries.items():
            if before.get(path) != entry:
                _put(self.folder / path, *entry)
        _put(index, "file", json.dumps(self._entries))


def _put(path: Path, kind: str, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")  # renamed into place, since a probe may be reading it
    if kind == "link":
        draft.symlink_to(content)
    else:
        draft.write_text(content, encoding="utf-8")
        draft.chmod(0o755 if kind == "program" else 0o644)
    draft.replace(path)
