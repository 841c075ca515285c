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
_LISTED = re.compile(r"^GPU \d+: .*\(UUID: ", re.MULTILINE)
_VERDICT = re.compile(r"^\s*GPU \d+: (OK|FAULTY) *$", re.MULTILINE)
_LOST_WORKER = re.compile(r"read\[\d+\] error -?\d")
ERRORS = "Couldn't init (?:a GPU test|CUDA)|Failure during compute|No clients are alive"
_ERROR = re.compile(f"(?:{ERRORS}|^No CUDA devices$).{{0,160}}", re.MULTILINE)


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
    verdicts = _VERDICT.findall(text.partition("Tested ")[2])
    if not records:
        return _without_progress(text, verdicts)
    count = len(records[0][0])
    records = [(work, errors) for work, errors in records if len(work) == len(errors) == count]
    batches = [{int(work[index][0]): float(work[index][1]) for work, _ in records} for index in range(count)]
    speeds = [[speed for done, speed in own.items() if done > 0] for own in batches]
    usual_work = median([max(own) for own in batches if max(own) > 0] or [0])
    # In a short run, a healthy GPU may not get to its first report.
    had_time = max(map(len, speeds)) != 1 or first_error(text)

    reports = [[int(work[index][0]) for work, _ in records] for index in range(count)]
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
        elif verdicts and _stopped_early(reports[index], reports):
            trouble = "stalls"
        gpus.append(BurntGpu(trouble, median(speeds[index][1:]) if speeds[index][1:] else None))
    return Burn(tuple(gpus), finished=len(verdicts) == count)


def _without_progress(text: str, verdicts: list[str]) -> Burn:
    if "FAULTY" in verdicts:
        return Burn(tuple(BurntGpu("wrong-results" if v == "FAULTY" else None, None) for v in verdicts), finished=False)
    if first_error(text) and len(_LISTED.findall(text)) == 1:
        return Burn((BurntGpu("no-work", None),), finished=False)
    raise Blind("the output holds no progress of gpu-burn", "It has to be the whole output of: gpu_burn SECONDS")


def _stopped_early(own: list[int], everyones: list[list[int]]) -> bool:
    """After its last report, half of the GPUs gave three more, and did over a twentieth of their work."""
    last = own.index(own[-1])
    went_on = [len(set(done[last:])) > 3 and done[last] < 0.95 * done[-1] for done in everyones]
    return 2 * sum(went_on) >= len(everyones)
