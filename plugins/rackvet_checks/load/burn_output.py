"""What gpu-burn prints."""

import re
from dataclasses import dataclass
from statistics import median

from rackvet.api import Blind

TROUBLES = {
    "no-work": "the GPU did no work under load",
    "crashes": "the GPU crashed under load",
    "wrong-results": "the GPU computed wrong results under load",
    "stalls": "the GPU stalled under load",
}

_PROGRESS = re.compile(r"proc'd: ([^\r\n]*?) errors: ([^\r\n]*?) temps:")
_WORK = re.compile(r"(-?\d+) \((\S+) Gflop/s\)")
_VERDICT = re.compile(r"^\s*GPU \d+: (OK|FAULTY) *$", re.MULTILINE)
_LOST_WORKER = re.compile(r"read\[\d+\] error -?\d")
_ERROR = re.compile(r"(?:Couldn't init (?:a GPU test|CUDA)|Failure during compute).{0,160}")


@dataclass(frozen=True)
class BurntGpu:
    trouble: str | None  # a code in TROUBLES
    gflops: float | None  # None if it did not get past its first batch, whose time includes the start-up


@dataclass(frozen=True)
class Burn:
    gpus: tuple[BurntGpu, ...]
    finished: bool


def first_error(text: str) -> str | None:
    """Its workers do not say which GPU they had."""
    found = _ERROR.search(text)
    return found[0].strip() if found else None


def parse_burn(text: str) -> Burn:
    progress = dict.fromkeys(_PROGRESS.findall(_LOST_WORKER.sub("", text)))
    records = [(_WORK.findall(work), errors.split("- ")) for work, errors in progress]
    if not records:
        raise Blind("the output holds no progress of gpu-burn", "It has to be the whole output of: gpu_burn SECONDS")
    count = len(records[0][0])
    records = [(work, errors) for work, errors in records if len(work) == len(errors) == count]
    verdicts = _VERDICT.findall(text.partition("\nTested ")[2])
    batches = [{int(work[index][0]): float(work[index][1]) for work, _ in records} for index in range(count)]
    speeds = [[speed for done, speed in own.items() if done > 0] for own in batches]
    usual_work = median([max(own) for own in batches if max(own) > 0] or [0])
    # In a short run, a healthy GPU may not get to its first report.
    had_time = max(map(len, speeds)) != 1 or first_error(text)

    gpus = []
    for index in range(count):
        notes = "".join(errors[index] for _, errors in records) + "".join(verdicts[index : index + 1])
        trouble = None
        if "DIED" in notes:
            trouble = "crashes" if speeds[index] else "no-work"
        elif "WARNING" in notes or "FAULTY" in notes:
            trouble = "wrong-results"
        elif verdicts and had_time and max(batches[index]) < max(usual_work / 2, 1):  # gpu-burn calls such a GPU OK
            trouble = "stalls" if speeds[index] else "no-work"
        gpus.append(BurntGpu(trouble, median(speeds[index][1:]) if speeds[index][1:] else None))
    return Burn(tuple(gpus), finished=len(verdicts) == count)
