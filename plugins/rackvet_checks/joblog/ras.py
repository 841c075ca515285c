"""NCCL's RAS service, which lives as long as the job, and knows which of its processes do not answer."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rackvet.api import Blind, Evidence, JobProbe, UnreadableFile
from rackvet_checks.joblog.clues import Clue, Writer
from rackvet_checks.joblog.prefixes import host_name

_REPORT = re.compile(rb'Group +Comms +Nodes +Ranks|"communicators_count"|Missing communicator data from')
_MISSING = re.compile(r"Process \d+ on node (\S+) managing GPUs? (\d{1,2})")
_MISSING_RANKS = re.compile(r"The missing ranks?: ([\d, ]+)")
_COUNT = re.compile(r"launched up to operation (\d{1,15})")
_MEMBER = re.compile(r"Rank (\d{1,7}) .{0,60}-- GPU (\d{1,2}) managed by process \d+ on node (\S+)")
_NO_JOB = "no RAS service listens"


@dataclass
class Report:
    missing: list[Clue] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # of operations, where the ranks differ in them
    behind: list[Clue] = field(default_factory=list)
    has_error: bool = False
    file: str = ""


def is_report(content: bytes) -> bool:
    return bool(_REPORT.search(content))


def _clue(is_missing: bool, text: str, host: str, gpu: int, ranks: Sequence[int]) -> Clue:
    says = "a process does not answer NCCL's RAS service" if is_missing else "the job's collectives stand still"
    name = "ras-missing" if is_missing else "ras-behind"
    return Clue(name, "missing", says, text[:300], writer=Writer(gpu=gpu), peer=host_name(host), ranks=tuple(ranks))


def read_reports(text: str, file: str) -> list[Report]:
    if '"communicators_count"' not in text:
        queries = re.split(r"(?=Group +Comms +Nodes)", text)
        return [_from_text(query, file) for query in queries if is_report(query.encode())]
    try:
        return [_from_json(json.JSONDecoder().raw_decode(text, text.index("{"))[0], file)]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise UnreadableFile(f"{file} is not the whole output of `ncclras -f json`") from None


def _from_text(text: str, file: str) -> Report:
    report = Report(
        has_error=bool(re.search(r"\b(?:INCOMPLETE|DEAD|ERROR)\b", text)) or "RUNNING" not in text, file=file
    )
    ranks = [int(rank[:7]) for listed in _MISSING_RANKS.findall(text)[:1] for rank in re.findall(r"\d+", listed)]
    most = 0
    for line in map(str.strip, text.splitlines()):
        if line.startswith("#"):
            most = 0
        if found := _MISSING.search(line):
            report.missing.append(replace(_clue(True, line, found[1], int(found[2]), ranks), file=file))
        if found := _COUNT.search(line):
            report.counts.append(int(found[1]))
            most = max(most, report.counts[-1])
        if (found := _MEMBER.search(line)) and report.counts and report.counts[-1] < most:
            report.behind.append(replace(_clue(False, line, found[3], int(found[2]), [int(found[1])]), file=file))
    return report


def _from_json(data: Any, file: str) -> Report:
    def clue(row: Any, is_missing: bool) -> Clue:
        state = "does not answer" if is_missing else "is behind"
        text = f"rank {row['rank']}, process {row['pid']} on {row['host']} with GPU {row['nvml_dev']}, {state}"
        return replace(_clue(is_missing, text, row["host"], int(row["nvml_dev"]), [int(row["rank"])]), file=file)

    report = Report(file=file)
    for communicator in data["communicators"]:
        report.missing += [clue(row, True) for row in communicator.get("missing_ranks", ())]
        counted = [(sum(row["collective_counts"].values()), row) for row in communicator["ranks"]]
        report.has_error |= any(row["status"]["async_error"] for _, row in counted)
        if len(counts := sorted({count for count, _ in counted})) > 1:
            report.counts += counts
            report.behind += [clue(row, False) for count, row in counted if count == counts[0]]
    return report


def clues_of(reports: Sequence[Report]) -> Iterator[Clue]:
    """The last report counts. Ranks of a busy job differ in their counts, so those have to stand still between two."""
    if not reports:
        return
    last = reports[-1]
    stands_still = len(reports) > 1 and last.counts and last.counts == reports[-2].counts
    if found := last.missing or (last.behind if stands_still else []):
        yield from found
    elif last.has_error or stands_still:
        yield Clue("ras-error", "fallout", "NCCL's RAS service does not report a healthy job", "", last.file)
    elif last.counts:
        says = "the ranks differ in their counts of operations, as in any busy job"
        advice = "Ask again and give both answers: the job is stuck only if the counts stand still."
        yield Clue("ras-mismatch", "ignore", says, "", last.file, advice=advice)


def parse_ras(evidence: Evidence) -> list[Clue]:
    if _NO_JOB in evidence.stdout:
        return []
    if not (reports := read_reports(evidence.stdout, "ncclras")):
        raise Blind("NCCL's RAS service gave no report")
    return list(clues_of(reports))


# 6D7C is port 28028, and 0A is the state of a listener. Without ncclras, bash can ask.
NCCL_RAS = JobProbe(
    "nccl-ras",
    f"""\
grep -qs ':6D7C [0:]* 0A ' "$SYSROOT/proc/net/tcp" "$SYSROOT/proc/net/tcp6" || {{ echo '{_NO_JOB}'; exit; }}
ask() {{
  if command -v ncclras >/dev/null; then ncclras -v
  else bash -c 'exec 3<>/dev/tcp/localhost/28028 && echo "verbose status" >&3 && cat <&3'; fi
}}
ask && sleep 1 && ask
""",
    parse_ras,
    timeout=12,
    partial=True,
)
