"""What gpu-burn prints, and the samples taken beside it."""

import re
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from rackvet.api import Blind

SAMPLED = (("Temperature", "°C", "temperature.gpu"), ("Power", "W", "power.draw"), ("SM clock", "MHz", "clocks.sm"))

_PROGRESS = re.compile(r"proc'd: ([^\r\n]*?) errors: ([^\r\n]*?) temps:")
_WORK = re.compile(r"(-?\d+) \((\S+) Gflop/s\)")
_VERDICTS = re.compile(r"^Tested (\d+) GPUs:\n((?:\s*GPU \d+: (?:OK|FAULTY)$)+)", re.MULTILINE)
_SAMPLE = re.compile(r"^(\d+), ([^,\n]+), ([^,\n]+), ([^,\n]+)\n", re.MULTILINE)


@dataclass(frozen=True)
class BurntGpu:
    trouble: str | None
    gflops: float | None  # None if it did not get past its first batch, whose time includes the start-up


@dataclass(frozen=True)
class Burn:
    gpus: tuple[BurntGpu, ...]
    finished: bool


def parse_burn(text: str) -> Burn:
    records = [(_WORK.findall(work), errors.split("- ")) for work, errors in dict.fromkeys(_PROGRESS.findall(text))]
    if not records:
        raise Blind("the output holds no progress of gpu-burn", "It has to be the whole output of: gpu_burn SECONDS")
    count = len(records[0][0])
    records = [(work, errors) for work, errors in records if len(work) == len(errors) == count]
    summary = _VERDICTS.search(text)
    verdicts = re.findall(r"OK|FAULTY", summary[2]) if summary else []
    usual_work = median(int(done) for done, _ in records[-1][0])

    gpus = []
    for index in range(count):
        batches = {int(work[index][0]): float(work[index][1]) for work, _ in records}
        speeds = [speed for done, speed in batches.items() if done > 0][1:]
        notes = "".join(errors[index] for _, errors in records) + "".join(verdicts[index : index + 1])
        trouble = None
        if "DIED" in notes:
            trouble = "crashed"
        elif "WARNING" in notes or "FAULTY" in notes:
            trouble = "computed wrong results"
        elif verdicts and max(batches) < usual_work / 2:  # gpu-burn goes on showing its last speed, and calls it OK
            trouble = "stalled"
        gpus.append(BurntGpu(trouble, median(speeds) if speeds else None))
    return Burn(tuple(gpus), finished=len(verdicts) == count)


def parse_samples(text: str) -> dict[int, list[list[int | None]]]:
    """By GPU, a series for each of SAMPLED. None stands for a reading that the GPU did not give."""
    series: dict[int, list[list[int | None]]] = defaultdict(lambda: [[] for _ in SAMPLED])
    for index, *readings in _SAMPLE.findall(text):
        for values, reading in zip(series[int(index)], readings, strict=True):
            whole = reading.partition(".")[0]
            values.append(int(whole) if whole.isdecimal() else None)
    return dict(series)


def without_samples(text: str) -> str:
    return _SAMPLE.sub("", text)
