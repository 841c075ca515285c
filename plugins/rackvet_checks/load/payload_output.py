"""What the built-in GPU test prints: a line of JSON for each stage on each GPU."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from rackvet.api import Blind, Evidence

UNITS = ("bf16", "fp16", "tf32", "int8", "fp32", "fp64", "integer", "special", "shared")


@dataclass(frozen=True)
class Device:
    model: str
    address: str
    sms: int
    supported: bool


@dataclass(frozen=True)
class Census:
    cuda: int  # the driver's version of it, as 12080
    devices: tuple[Device, ...]  # a record's `gpu` is a place in this


@dataclass(frozen=True)
class Trouble:
    gpu: int
    during: str  # a task of the payload's
    kind: str  # hung, died, error, missing, old or few
    text: str
    status: int | None = None
    source: int | None = None  # the other GPU of a copy


@dataclass(frozen=True)
class Unit:
    gpu: int
    unit: str
    digests: tuple[str, ...]  # for each run, that of most blocks
    odd_sms: tuple[tuple[int, ...], ...]
    sms_seen: int
    tera_ops: float
    plant_found: bool

    @property
    def wrong_runs(self) -> int:
        usual = max(self.digests, key=self.digests.count)
        return sum(bool(odd) or digest != usual for digest, odd in zip(self.digests, self.odd_sms, strict=True))


@dataclass(frozen=True)
class Memory:
    gpu: int
    tested_bytes: int
    free_bytes: int
    total_bytes: int
    wrong: tuple[int, ...]  # words, for each run
    offsets: tuple[int, ...]
    write_gb_s: float
    read_gb_s: float
    plant_found: bool


@dataclass(frozen=True)
class HostCopy:
    gpu: int
    near: bool  # whether the host's memory could be taken from the GPU's NUMA node
    to_host_gb_s: float
    from_host_gb_s: float
    wrong: int
    plant_found: bool
    numa_hidden: bool = False  # by a hypervisor


@dataclass(frozen=True)
class PeerCopy:
    gpu: int
    source: int
    gb_s: float  # 0 where the two have no way to each other
    wrong: int


@dataclass(frozen=True)
class Soak:
    gpu: int
    seconds: float
    tera_ops: float
    wrong: int
    plant_found: bool


@dataclass(frozen=True)
class AllReduce:
    gpu: int
    ranks: int
    size_bytes: int
    bus_gb_s: float
    wrong: int
    plant_found: bool


@dataclass(frozen=True)
class Report:
    """Its lists are named after the stages."""

    visible: str | None = None  # CUDA_VISIBLE_DEVICES
    finished: bool = False
    census: list[Census] = field(default_factory=list)
    trouble: list[Trouble] = field(default_factory=list)
    arithmetic: list[Unit] = field(default_factory=list)
    memory: list[Memory] = field(default_factory=list)
    host_copy: list[HostCopy] = field(default_factory=list)
    peer_copy: list[PeerCopy] = field(default_factory=list)
    soak: list[Soak] = field(default_factory=list)
    soak_mismatch: list[Unit] = field(default_factory=list)
    all_reduce: list[AllReduce] = field(default_factory=list)

    @property
    def devices(self) -> tuple[Device, ...]:
        return self.census[0].devices if self.census else ()


@cache
def _adapter() -> TypeAdapter[Report]:
    return TypeAdapter(Report)


def parse_report(evidence: Evidence) -> Report:
    stages: dict[str, list[Any]] = defaultdict(list)
    for line in map(str.strip, evidence.stdout.splitlines()):
        if line.startswith('{"stage"') and line.endswith("}"):
            record = json.loads(line)
            stages[record["stage"].replace("-", "_")].append(record)
    for records in stages.values():  # each GPU has its own process, so their lines arrive in any order
        records.sort(key=lambda record: record.get("gpu", 0))
    if len(stages["begin"]) != 1:
        said = "".join(f": {line[:160]}" for line in evidence.stderr.strip().splitlines()[-1:])
        raise Blind(
            f"the built-in test did not start{said}",
            "It needs Python 3.8 or newer as `python3`, with its whole standard library.",
            code="cannot-run",
        )
    return _adapter().validate_python(
        {**stages, "visible": stages["begin"][0]["visible"], "finished": bool(stages["end"])}
    )
