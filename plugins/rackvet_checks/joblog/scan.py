"""Finding the few lines that matter in a gigabyte of output, in one pass and in bounded memory.

Thousands of ranks print the same lines with other numbers. So a line is sorted by its shape, which is the line without
its digits, and the signatures are tried on one line of each shape.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import compress, count

from rackvet_checks.joblog.prefixes import as_text, split
from rackvet_checks.joblog.signatures import Signature, built_in

CUES = (
    *(b"error", b"fail", b"time", b"exit", b"cancel", b"kill", b"exception", b"fault", b"fatal", b"memory", b"nccl"),
    *(b"connect", b"lost", b"rank", b"node", b"collective", b"/job:", b"assert", b"gpu", b"cuda", b"file", b"host"),
    *(b"step", b"iter", b"loss", b"epoch", b"it/s", b"s/it", b"barrier", b"term", b"sig", b"stop", b"critical"),
    *(b'": {', b"dumped", b"found", b"space", b"quota", b"mismatch", b"illegal", b"driver", b"retry", b"pipe", b"bus"),
    *(b"xid", b"traceback", b"completion", b"async", b"daemon", b"interrupt", b"process", b"alloc", b"device"),
    *(b"abort", b"denied", b"module", b"_dynamo"),
)
# Output whose lines all differ, such as generated text, gets only these once it has shown that many shapes.
SURE_CUES = (
    *(b"error", b"fail", b"timeout", b"timed out", b"cancelled", b"killed", b"exception", b"fatal", b"exit", b"/job:"),
    *(b"nccl warn", b"init complete", b"host  ", b"rank  ", b"collective", b"gpu is lost", b"segm", b"daemon", b"loss"),
    *(b"completion", b"traceback", b"off the bus", b"device handle", b"connection closed", b"aborted"),
)
SHAPES_WITH_ALL_CUES = 20000
LONGEST_LINE = 4000
MOST_OF_A_SHAPE = 16384  # twice the ranks of a very large job
MOST_LINES = 50000
FLUSHED_BYTES = 16384  # of steps that may have waited in a buffer until the process ended
_VARYING = b"0123456789abcdef"
_MOST_SHAPES = 100000

STEP = re.compile(
    r"(?i)(?<![a-z])(?:iter(?:ation)?|step|epoch|batch)\b['\"]?[ :=#\[]{1,12}\d"
    r".{0,400}(?:loss|/\s*\d|time|sec|tok|lr\b)"
    r"|loss['\"]?(?: value)?[ :=]{1,3}-?\d+\.\d|\d(?:it/s|s/it)|^\s*(?:iter(?:ation)?|step|epoch) +\d+\b(?!\.\d)"
)
PLACE = re.compile(
    r"NCCL INFO Bootstrap ?: Using (?:\[\d\])?[\w.-]+:(?P<address>[^\s<]+)"
    r"|NCCL INFO .{0,60}\brank (?P<member>\d+) nranks (?P<size>\d+) cudaDev \d+ "
    r"(?:nvmlDev (?P<gpu>\d+) )?.{0,200}Init COMPLETE"
    r"|(?i:\bworld[_ ]size)\b[ .:=]{1,60}(?P<size2>\d+)"
    r"|Setting OMP_NUM_THREADS environment variable for each process|^\s*NCCL version \d"  # these only mark a start
)
# Lines that only say more of the next clue: the rest of torchrun's and DLRover's reports, and a frame of a traceback.
CONTEXT = re.compile(
    r"^\s*host +: (?P<host>\S+)|^\s*rank +: (?P<rank>\d+) \(local_rank: (?P<gpu>\d+)\)"
    r"|(?P<host2>[\w.-]{1,99}) restart \d+ fails: |^\s*\"local_rank\": (?P<gpu2>\d+)|^\s*\"(?P<rank2>\d+)\": \{$"
    r"|File \"[^\"]*\", line \d+, in (?P<barrier>barrier|init_process_group)$"
)
_BAR = re.compile(rb"(\d+)(?:/\d+|it) \[")
_ATTEMPT_ENDS = re.compile(r"CANCELLED AT \S+ DUE TO (?:JOB REQUEUE|NODE FAILURE|PREEMPTION)")

Line = tuple[int, bytes]


class Sort(IntEnum):
    NOISE = 0
    STEP = 1
    PLACE = 2
    CLUE = 3
    END = 4  # of the job, by its scheduler
    REQUEUE = 5


class Stretch:
    """The lines of one file, in one attempt, that are worth reading closely."""

    def __init__(self) -> None:
        self.places: list[Line] = []
        self.clues: list[Line] = []  # since the last training step
        self.outlived: deque[tuple[int, Line]] = deque(maxlen=50)  # each with the bytes of steps that came before it
        self.step_bytes = 0
        self.bar: bytes | None = None  # where a progress bar stood when it was first drawn after the clues
        self.ended = Sort.NOISE
        self.tasks = 0
        self.counts: Counter[bytes] = Counter()
        self.place_counts: Counter[bytes] = Counter()

    @property
    def barely_outlived(self) -> list[Line]:
        return [line for before, line in self.outlived if self.step_bytes - before <= FLUSHED_BYTES]


class Scanner:
    def __init__(self, site: Sequence[Signature]) -> None:
        self._table = [(re.compile(one.match), one) for one in (*site, *built_in())]
        # What a site looks for may be a number, so its lines are not found by their shapes. Prefixes come before a ^.
        self._site = [re.compile(one.match.replace("^", "", one.match[0] == "^").encode(), re.M) for one in site]
        self._sorts: dict[bytes, Sort] = {}
        self._shapes = 0
        self._most_lines, self._most_of_a_shape = MOST_LINES, MOST_OF_A_SHAPE

    def match(self, message: str) -> tuple[Signature, re.Match[str]] | None:
        return next(((one, found) for pattern, one in self._table if (found := pattern.search(message))), None)

    def stretches(self, blocks: Iterable[bytes]) -> Iterator[Stretch]:
        stretch, first = Stretch(), 1
        for block in _whole_lines(blocks):
            lines, shapes = block.split(b"\n"), block.translate(None, _VARYING).split(b"\n")
            examples = dict(zip(shapes, lines, strict=True))
            sorts = list(map(self._sorted(examples).get, shapes))
            for index in self._site_lines(block):
                sorts[index], shapes[index] = self._sort(lines[index]), b"site" + shapes[index]
            labels = (re.match(rb" *(\d{1,6}): ", line) for line in lines[-200:] + lines[:200])
            stretch.tasks = max(stretch.tasks, *(int(label[1]) + 1 if label else 0 for label in labels))
            for index in compress(count(), sorts):
                sort = sorts[index]
                if sort is Sort.STEP and not (stretch.clues or stretch.ended):  # by far the most usual
                    stretch.step_bytes += len(lines[index])
                    continue
                if stretch.ended is Sort.REQUEUE and sort in (Sort.STEP, Sort.PLACE):
                    yield stretch
                    stretch = Stretch()
                self._keep(stretch, sort, shapes[index], (first + index, lines[index][:LONGEST_LINE]))
            first += len(lines)
        # Files share the limits, but each keeps its first lines of every shape.
        self._most_lines = max(self._most_lines - len(stretch.clues), 60)
        self._most_of_a_shape = max(self._most_lines * MOST_OF_A_SHAPE // MOST_LINES, 2)
        yield stretch

    def _keep(self, stretch: Stretch, sort: Sort | None, shape: bytes, line: Line) -> None:
        if sort is Sort.STEP:
            if bar := _BAR.search(line[1][:300]):  # a process that dies draws its bar once more
                stretch.bar = stretch.bar or bar[1]
            if not stretch.ended and not (bar and bar[1] == stretch.bar):
                stretch.bar = None
                stretch.outlived.extend((stretch.step_bytes, clue) for clue in stretch.clues[:50])
                stretch.clues.clear()
                stretch.counts.clear()
                stretch.step_bytes += len(line[1])
            return
        stretch.bar = None
        kept, counts = (stretch.places, stretch.place_counts) if sort is Sort.PLACE else (stretch.clues, stretch.counts)
        alike = counts[shape]
        is_first = not alike and len(kept) < 2 * self._most_lines  # no flood of one error may hide another
        if is_first or (alike < self._most_of_a_shape and len(kept) < self._most_lines):
            counts[shape] += 1
            kept.append(line)
        if sort in (Sort.END, Sort.REQUEUE):
            stretch.ended = max(stretch.ended, sort or Sort.END)

    def _sorted(self, examples: dict[bytes, bytes]) -> dict[bytes, Sort]:
        if len(self._sorts) > _MOST_SHAPES:
            self._sorts.clear()
        new = {shape: line.lower() for shape, line in examples.items() if shape not in self._sorts}
        together = b"\n".join(new.values())
        cues = [cue for cue in (CUES if self._shapes < SHAPES_WITH_ALL_CUES else SURE_CUES) if cue in together]
        self._shapes += len(new)
        sorts = {shape: self._sort(examples[shape]) for shape, line in new.items() if any(map(line.__contains__, cues))}
        self._sorts |= {shape: sorts.get(shape, Sort.NOISE) for shape in new if len(shape) < 500}
        return {shape: sort for shape in examples if (sort := sorts.get(shape) or self._sorts.get(shape))}

    def _sort(self, line: bytes) -> Sort:
        _, message = split(as_text(line[:LONGEST_LINE]))
        if CONTEXT.search(message):
            return Sort.CLUE
        found = self.match(message)
        if PLACE.search(message) and not (found and found[0].cause != "ignore"):  # an error can give the world size
            return Sort.PLACE
        if found and _ATTEMPT_ENDS.search(message):
            return Sort.REQUEUE
        if found and found[0].cause == "scheduler" and found[0].name != "step-cancelled":
            return Sort.END
        if found:
            return Sort.NOISE if found[0].cause == "ignore" else Sort.CLUE
        return Sort.STEP if STEP.search(message) else Sort.NOISE

    def _site_lines(self, block: bytes) -> Iterator[int]:
        for pattern in self._site:
            index = position = 0
            for found in pattern.finditer(block):
                index, position = index + block.count(b"\n", position, found.start()), found.start()
                yield index


def _whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Each without its last line end. A progress bar's carriage return ends a line too."""
    rest = b""
    for block in blocks:
        text = rest + block
        if b"\r" in text:
            held = b"\r" * text.endswith(b"\r")
            text = text.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n") + held
        whole, has_end, rest = text.rpartition(b"\n")
        rest = rest[:LONGEST_LINE]
        if has_end:
            yield whole
    if rest:
        yield rest
