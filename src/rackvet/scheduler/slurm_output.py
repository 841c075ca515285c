"""Parsers for what Slurm's commands print."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache

from ClusterShell.RangeSet import RangeSet

from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import expand
from rackvet.model.scheduling import NodeState
from rackvet.scheduler.interface import SchedulerError
from rackvet.scheduler.slurm_files import output_globs

QUEUE_FORMAT = "%i|%A|%U|%N"
ACCOUNTING_FIELDS = "JobID,JobIDRaw,State,Start,End,NodeList,Submit"
_OUT_OF_SERVICE = {"DOWN", "FUTURE", "UNKNOWN", "ERROR", "NOT_RESPONDING", "INVALID_REG", "DRAIN", "FAIL"}
_PARKED = {"POWER_DOWN", "POWERING_DOWN", "POWERED_DOWN", "POWERING_UP", "REBOOT_REQUESTED", "REBOOT_ISSUED"}
_NOT_ENDED = {"PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"}


@dataclass(frozen=True)
class QueuedJob:
    id: str
    names: tuple[str, ...]  # every id that stands for it
    uid: int


@dataclass(frozen=True)
class JobPart:
    """A plain job, a task of an array, or a component of a heterogeneous job."""

    number: str
    in_array: bool
    state: str
    nodes: tuple[str, ...]
    started: float | None
    ended: float | None
    gpus: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    leader: str | None = None  # of a heterogeneous job
    component: int = 0
    restarts: int = 0
    submitted: float | None = None  # a requeue sets it anew
    outputs: tuple[str, ...] = ()
    owner: int | None = None


def parse_nodes(text: str) -> dict[str, NodeState]:
    """Reads `scontrol show node`."""
    return {_value(record, "NodeName"): _node(record) for record in _records(text, "NodeName")}


def _node(record: str) -> NodeState:
    state = _value(record, "State")
    flags = set(re.findall(r"[A-Z_]+", state.replace("*", "+NOT_RESPONDING")))  # older releases write DOWN*
    if not flags:
        raise _unrecognised("scontrol", record)
    why = re.search(r"^ +Reason=(.*?)(?: \[([^][]*)@([^][@]*)\])?$", record, re.MULTILINE)
    comment = re.search(r"^ +Comment=(.+)$", record, re.MULTILINE)
    resources: Counter[str] = Counter()
    for name, count in re.findall(r"(?:^|,)(\w+)(?::[^:,(]+)*:(\d+)(?=[(,]|$)", _value(record, "Gres")):
        resources[name] += int(count)
    return NodeState(
        state=state,
        schedulable=not flags & _OUT_OF_SERVICE,
        drained=bool(flags & {"DRAIN", "FAIL"}),
        busy=bool(flags & {"ALLOCATED", "MIXED", "COMPLETING"}),
        parked=bool(flags & _PARKED),
        reason=why[1] if why else None,
        by=why[2] if why else None,
        since=_time(why[3] or "") if why else None,
        resources=dict(resources),
        groups=tuple(filter(None, _value(record, "Partitions").split(","))),
        comment=comment[1].strip() if comment else None,
    )


def parse_queue(text: str) -> dict[str, list[QueuedJob]]:
    """Reads squeue in QUEUE_FORMAT, into the jobs on each node."""
    jobs = defaultdict(list)
    for line in text.splitlines():
        row = re.fullmatch(r"([^|]+)\|(\d+)\|(\d+)\|(\S*)", line)
        if not row:
            raise _unrecognised("squeue", line)
        job = QueuedJob(row[1], (row[1], row[2], row[1].partition("+")[0]), int(row[3]))
        for node in _hosts(row[4]):
            jobs[node].append(job)
    return jobs


def parse_job(text: str) -> list[JobPart]:
    """Reads `scontrol --details show job`."""
    parts = []
    for record in _records(text, "JobId"):
        state = _value(record, "JobState")
        times = re.search(r"^ +StartTime=(\S+) EndTime=(\S+)", record, re.MULTILINE)
        if not state or not times:
            raise _unrecognised("scontrol", record)
        gpus: dict[str, tuple[int, ...]] = {}
        for hosts, gres in re.findall(r"^ +Nodes=(\S+) CPU_IDs=.* GRES=(\S*)", record, re.MULTILINE):
            if ranges := re.findall(r"(?:^|,)gpu\b[^(,]*\(IDX:(\d[\d,-]*)\)", gres):
                gpus |= dict.fromkeys(_hosts(hosts), tuple(RangeSet(",".join(ranges)).intiter()))
        nodes = _hosts(_value(record, "NodeList"))
        ended = None if state in _NOT_ENDED else _time(times[2])  # until then, EndTime is the time limit
        in_array = bool(re.match(r"JobId=\d+ ArrayJobId=", record))
        part = JobPart(_value(record, "JobId"), in_array, state, nodes, _time(times[1]), ended, gpus)
        restarts = re.search(r"^ +Requeue=\d Restarts=(\d+)", record, re.MULTILINE)
        part = replace(
            part, restarts=int(restarts[1]) if restarts else 0, submitted=_time(_value(record, "SubmitTime"))
        )
        owner = re.search(r"^ +UserId=\S*\((\d+)\)", record, re.MULTILINE)
        part = replace(part, outputs=output_globs(record), owner=int(owner[1]) if owner else None)
        within = re.match(r"JobId=\d+ HetJobId=(\d+) HetJobOffset=(\d+)", record)
        parts.append(replace(part, leader=within[1], component=int(within[2])) if within else part)
    return parts


def parse_accounting(text: str) -> list[JobPart]:
    """Reads sacct with ACCOUNTING_FIELDS."""
    parts = []
    for line in text.splitlines():
        row = re.fullmatch(r"([^|]+)\|(\d+)\|([A-Z_]+)[^|]*\|([^|]*)\|([^|]*)\|([^|]*)\|([^|]*)", line)
        if not row:
            raise _unrecognised("sacct", line)
        part = JobPart(row[2], "_" in row[1], row[3], _hosts(row[6]), _time(row[4]), _time(row[5]))
        parts.append(replace(part, submitted=_time(row[7])))
    return parts


def _records(text: str, first_key: str) -> list[str]:
    if not text.startswith(f"{first_key}="):
        raise _unrecognised("scontrol", text)
    return re.split(rf"\n\n(?={first_key}=)", text)


def _value(record: str, key: str) -> str:
    """Only keys that start a line are read, since free text such as a job's name can hold anything."""
    found = re.search(rf"^ *{key}=(\S*)", record, re.MULTILINE)
    return found[1] if found else ""


@lru_cache(maxsize=8192)
def _hosts(hostlist: str) -> tuple[str, ...]:
    try:
        return () if hostlist in ("(null)", "None assigned") else tuple(expand(hostlist, {}))
    except ConfigError:
        raise _unrecognised("Slurm", hostlist) from None


def _time(text: str) -> float | None:
    try:
        return float(text) if text.isdigit() else datetime.fromisoformat(text).timestamp()
    except ValueError:  # Unknown, None
        return None


def _unrecognised(program: str, text: str) -> SchedulerError:
    return SchedulerError(f"{program} printed something unrecognised: {text.strip()[:80]!r}")
