"""What gpu-burn prints."""

import re
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import median

from rackvet.api import Blind

TROUBLES = {
    "no-work": "the GPU did no work under load",
    "crashes": "the GPU crashed under load",
    "wrong-results": "the GPU computed wrong results under load",
    "stalls": "the GPU stalled under load",
}

_PROGRESS = re.compile(r"(?:(\d{1,3})\.\d% {1,2})?proc'd: ([^\r\n]*?) errors: ([^\r\n]*?) temps:")
_WORK = re.compile(r"(-?\d+) \((\S+) Gflop/s\)")
_LISTED = re.compile(r"^GPU \d+: (.{1,100}) \(UUID: ", re.MULTILINE)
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
    is_mixed: bool = False  # the node has GPUs of several models


def first_error(text: str) -> str | None:
    """Its workers do not say which GPU they had."""
    found = _ERROR.search(text)
    return found[0].strip() if found else None


def parse_burn(text: str) -> Burn:
    progress = dict.fromkeys(_PROGRESS.findall(_LOST_WORKER.sub("", text)))
    found = [(int(percent or 0), _WORK.findall(work), errors.split("- ")) for percent, work, errors in progress]
    verdicts = _VERDICT.findall(text.partition("Tested ")[2])
    if not found:
        return _without_progress(text, verdicts)
    count = len(found[0][1])
    found = [(percent, work, errors) for percent, work, errors in found if len(work) == len(errors) == count]
    records = [(work, errors) for _, work, errors in found]
    percents = list(accumulate((percent for percent, _, _ in found), max))
    is_mixed = len(set(_LISTED.findall(text))) > 1
    batches = [{int(work[index][0]): float(work[index][1]) for work, _ in records} for index in range(count)]
    speeds = [[speed for done, speed in own.items() if done > 0] for own in batches]
    usual_work = 0 if is_mixed else median([max(own) for own in batches if max(own) > 0] or [0])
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
        elif verdicts and _stopped_early([int(work[index][0]) for work, _ in records], percents):
            trouble = "stalls"
        gpus.append(BurntGpu(trouble, median(speeds[index][1:]) if speeds[index][1:] else None))
    return Burn(tuple(gpus), finished=len(verdicts) == count, is_mixed=is_mixed)


def _without_progress(text: str, verdicts: list[str]) -> Burn:
    if "FAULTY" in verdicts:
        return Burn(tuple(BurntGpu("wrong-results" if v == "FAULTY" else None, None) for v in verdicts), finished=False)
    if first_error(text) and len(_LISTED.findall(text)) == 1:
        return Burn((BurntGpu("no-work", None),), finished=False)
    raise Blind("the output holds no progress of gpu-burn", "It has to be the whole output of: gpu_burn SECONDS")


def _stopped_early(done: list[int], percents: list[int]) -> bool:
    """Silent at the end for over a twentieth of the run, and three times as long as ever before."""
    reported = [at for at, (before, now) in zip(percents, pairwise([0, *done]), strict=True) if now != before]
    pauses = [later - earlier for earlier, later in pairwise(reported)]
    return len(pauses) > 1 and percents[-1] - reported[-1] > max(5, 3 * max(pauses))
