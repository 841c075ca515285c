"""Tests every GPU that this login may use, with only the driver. It measures, and rackvet judges.

Prints a line of JSON as each stage ends. Needs Python 3.8 and its standard library.
"""

from __future__ import annotations

import argparse
import os
import re
import tempfile
import time
from ctypes import c_int
from typing import IO, Any

from arithmetic import arithmetic
from collective import collective, find_nccl, set_meeting
from copies import copies
from crew import Crew, Worker, say
from driver import CAPABILITY, SM_COUNT, Driver, Failure, Gpu
from memory import memory
from soak import soak

OLDEST_CUDA, OLDEST_CAPABILITY = 11010, 8  # driver 455, and the A100


def census(worker: Worker, needed: int | None) -> int:
    driver = Driver()
    version = driver.get(c_int, "cuDriverGetVersion")
    if version < OLDEST_CUDA:
        raise Failure("old", f"the driver has CUDA {version // 1000}.{version % 1000 // 10}, and the test needs 11.1")
    devices = [driver.device(index) for index in range(driver.get(c_int, "cuDeviceGetCount"))]
    listed = [
        {
            "model": driver.text(device, "cuDeviceGetName"),
            "address": driver.text(device, "cuDeviceGetPCIBusId"),
            "sms": driver.attribute(device, SM_COUNT),
            "supported": driver.attribute(device, CAPABILITY) >= OLDEST_CAPABILITY,
        }
        for device in devices
    ]
    worker.report("census", cuda=version, devices=listed)
    if needed and needed != len(devices):
        raise Failure("few", f"{len(devices)} of {needed}")
    return len(devices)


def start(worker: Worker) -> None:
    worker.gpu = Gpu(worker.index)


def print_nccl_log(log: IO[bytes]) -> None:
    """NCCL logs megabytes. This keeps its first warnings, and a line for each kind of channel between nodes."""
    log.seek(0)
    kinds: dict[Any, str] = {}
    for line in (raw.decode(errors="replace").strip() for raw in log):
        found = re.search(r"NCCL WARN .*| via NET/.*", line)
        if found and len(kinds) < 100:
            kinds.setdefault(re.sub(r"\d+", "", found[0]), line[:400])
    for line in kinds.values():
        print(line)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="+", choices=("arithmetic", "memory", "copies", "all-reduce", "find-nccl"))
    parser.add_argument("--soak", type=float, default=0, metavar="SECONDS")
    parser.add_argument("--patience", type=float, default=60, metavar="SECONDS", help="with a GPU that is silent")
    parser.add_argument("--libnccl", default="libnccl.so.2")
    parser.add_argument("--meet", metavar="HOST:PORT", help="on the first node, for an all-reduce between nodes")
    parser.add_argument("--place", type=int, default=0, help="of this node among them, from 0")
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--gpus", type=int, help="that each of them has")
    return parser.parse_args()


def main() -> int:
    """1 if a soak ended early on every GPU, so that nothing need wait for its time to pass."""
    options, began = parse_options(), time.monotonic()
    if "find-nccl" in options.stages:
        find_nccl(options.libnccl)
        return 0
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # or the driver leaves the compiled kernels in the home folder
    set_meeting(options.meet)
    say("begin", visible=os.environ.get("CUDA_VISIBLE_DEVICES"))
    with tempfile.TemporaryFile("a+b") as log:
        with Crew(1, options.patience, log) as scout:
            count = scout.ask(census, options.gpus).get(0, 0)
        with Crew(count, options.patience, log) as crew:
            crew.ask(start, together="all-reduce" in options.stages)
            if "arithmetic" in options.stages:
                crew.ask(arithmetic)
            if "memory" in options.stages:
                crew.ask(memory)
            if "copies" in options.stages:
                copies(crew)
            if "all-reduce" in options.stages:
                collective(crew, options.libnccl, options.place, options.nodes)
            ended_early = bool(options.soak) and not any(crew.ask(soak, options.soak).values())
        print_nccl_log(log)
    say("end", seconds=round(time.monotonic() - began, 2))
    return int(ended_early)


if __name__ == "__main__":
    raise SystemExit(main())
