"""The probe that reads a job's files: each is known by its content, and all become one small digest."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from pydantic import TypeAdapter

from rackvet.api import Evidence, FileProbe, GivenFile, UnreadableFile
from rackvet_checks.joblog import flight_recorder, ras
from rackvet_checks.joblog.clues import Attempt, Clue, Digest, Writer
from rackvet_checks.joblog.plain_pickle import load_plain
from rackvet_checks.joblog.prefixes import (
    as_text,
    fields_of,
    host_name,
    is_address,
    named_within,
    number,
    split,
    time_of,
    without_secrets,
    writer_from,
)
from rackvet_checks.joblog.scan import CONTEXT, PLACE, Line, Scanner, Stretch
from rackvet_checks.joblog.signatures import Signature

MOST_DOCUMENT_BYTES = 64 * 2**20
RAS_BLOCKS = 30  # of a file that begins with a report, which in JSON lists every rank of every communicator
MOST_ATTEMPTS = 20
MOST_RANKS = 2**20
QUOTED = 300  # characters of a line
_NEAR = 40  # lines, within which a context still belongs to a clue
_FILE_RANK = re.compile(r"(?i)rank[-_.]?(\d{1,7})(?!\d)")
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_DUMP = re.compile(rb'(?s)\W*\{.*"(?:pg_config|pg_status|collective_seq_id)"')
_JOB_OUTPUT = re.compile(
    rb"Traceback \(most recent|NCCL WARN|\[rank\d+\]|slurmstepd|srun: |CUDA error|CUDA_ERROR_|Watchdog caught"
    rb"|torch[./]distributed|(?:mpirun|prterun|mpiexec) (?:noticed|detected|has)|lost communication with|/job:jax_"
    rb"|lm loss|\bloss[ :=]{1,3}\d|(?m:^|\] )[\w.]{0,99}[A-Za-z](?:Error|Exception)\w{0,30}: |BrokenProcessPool"
    rb"|Got completion |NCCL (?:error|operation)|exitcode  : "
)
_OF_ANY_COMMAND = ("not-found", "wrong-build", "disk-full", "storage", "crash")
_FULL_AT_THE_START = {
    "name": "full-at-start",
    "cause": "node",
    "says": "a GPU had no free memory before the job had loaded anything",
    "advice": "The GPU is faulty, or another process holds it. See also that each rank selects its own GPU.",
}


def is_job_output(sample: bytes) -> bool:
    return bool(_PICKLE.match(sample) or _DUMP.match(sample) or ras.is_report(sample) or _JOB_OUTPUT.search(sample))


def has_a_signature(sample: bytes) -> bool:
    """Leaves out what any command can print."""
    scanner = Scanner(())
    lines = chain.from_iterable(stretch.clues for stretch in scanner.stretches([sample]))
    return any(
        clue.cause not in ("vague", "stopped", "fallout") and clue.name not in _OF_ANY_COMMAND
        for clue in _clues(lines, "", scanner, Attempt())
    )


def _digest(site: Sequence[Signature], files: Iterable[GivenFile]) -> str:
    digest, scanner = Digest([Attempt()]), Scanner(site)
    dumps: dict[int, flight_recorder.Dump] = {}
    reports: list[ras.Report] = []
    for file in files:
        blocks = file.blocks
        head = next(blocks, b"")
        if ras.is_report(head):
            head += b"".join(islice(blocks, RAS_BLOCKS))
        digest.is_empty &= not head.strip()
        digest.is_known |= is_job_output(head)
        if _PICKLE.match(head) or _DUMP.match(head):
            dumps |= _read_dumps(file.name, _whole(file.name, chain([head], blocks)))
        elif b"\0" in head[:64].strip(b"\0"):
            raise UnreadableFile(f"{file.name} is not UTF-8 text; unpack it, or if it is UTF-16, save it as UTF-8")
        else:
            if ras.is_report(head):  # a log may stand around it
                reports += ras.read_reports(as_text(head), file.name)
            for position, stretch in enumerate(scanner.stretches(chain([head], blocks))):
                if len(digest.attempts) <= position < MOST_ATTEMPTS:
                    digest.attempts.append(Attempt())
                elif position >= MOST_ATTEMPTS:
                    digest.attempts[-1] = Attempt()
                _add(digest.attempts[min(position, MOST_ATTEMPTS - 1)], stretch, file.name, scanner)
    last = digest.attempts[-1]
    last.clues = [clue for clue in last.clues if not (reports and clue.name == "ras-missing")]
    last.clues += [*flight_recorder.clues_of(dumps), *ras.clues_of(reports)]
    for attempt in digest.attempts:
        attempt.places = list(dict.fromkeys(attempt.places))
        digest.is_known |= attempt.has_steps or bool(attempt.places)
    return TypeAdapter(Digest).dump_json(digest, exclude_defaults=True, indent=None).decode().replace('},{"', '},\n{"')


def _whole(name: str, blocks: Iterable[bytes]) -> bytes:
    content = bytearray()
    for block in blocks:
        content += block
        if len(content) > MOST_DOCUMENT_BYTES:
            raise UnreadableFile(f"{name} is over the limit of {MOST_DOCUMENT_BYTES >> 20} MB for a dump or a report")
    return bytes(content)


def _read_dumps(name: str, content: bytes) -> dict[int, flight_recorder.Dump]:
    try:
        data = load_plain(content) if _PICKLE.match(content) else json.loads(content)
        if "pg_config" not in data and "entries" not in data:
            return {int(rank): flight_recorder.summarise(dump, name) for rank, dump in data.items()}
        rank = _FILE_RANK.search(name.rpartition("/")[2]) or re.search(r"(\d{1,7})(?:\.\w+)*$", name)
        if not rank:
            raise ValueError("its name has to end with its rank, as PyTorch writes it")
        return {int(rank[1]): flight_recorder.summarise(data, name)}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise UnreadableFile(f"{name} is not a whole flight recorder dump: {str(error)[:100]}") from None


def _add(attempt: Attempt, stretch: Stretch, file: str, scanner: Scanner) -> None:
    attempt.has_steps |= bool(stretch.step_bytes)
    attempt.tasks = max(attempt.tasks, stretch.tasks)
    hosts = _add_places(attempt, stretch.places)
    outlived = [replace(clue, outlived=True) for clue in _clues(stretch.barely_outlived, file, scanner, attempt)]
    distinct: dict[object, Clue] = {}
    for clue in chain(outlived, _clues(stretch.clues, file, scanner, attempt)):
        distinct.setdefault(
            (clue.name, clue.writer, clue.peer, clue.ranks, clue.tasks, clue.status, clue.outlived), clue
        )
        if clue.writer.host and "NCCL WARN" in clue.text:
            hosts.append(clue.writer.host)
    attempt.clues += distinct.values()
    attempt.file_hosts[file] = list(dict.fromkeys(hosts))[:2]


def _add_places(attempt: Attempt, lines: Iterable[Line]) -> list[str]:
    """Returns the hosts that wrote them."""
    hosts = []
    for _, raw in lines:
        prefixes, message = split(as_text(raw))
        if not (found := PLACE.search(message)):
            continue
        fields = fields_of(found)
        writer = writer_from(prefixes | named_within(message) | fields)
        size = min(number(fields.get("size")) or 0, MOST_RANKS)
        if size > attempt.ranks:  # a rank counts within its communicator, so only the largest tells
            attempt.ranks = size
            attempt.places = [replace(place, rank=None) for place in attempt.places]
        if "member" in fields and size == attempt.ranks and writer.rank is None:
            writer = replace(writer, rank=number(fields["member"]))
        if writer.host:
            hosts.append(writer.host)
            attempt.places.append(writer)
            for address in filter(None, (host_name(fields.get("address", "")), host_name(prefixes.get("host", "")))):
                if is_address(address) and writer.host not in (owners := attempt.addresses.setdefault(address, [])):
                    owners.append(writer.host)
    return hosts


def _clues(lines: Iterable[Line], file: str, scanner: Scanner, attempt: Attempt) -> Iterator[Clue]:
    contexts: dict[str | None, tuple[int, dict[str, str]]] = {}  # by srun's label, since the tasks' lines are mixed
    of_the_file = {"rank": rank[1]} if (rank := _FILE_RANK.search(file)) else {}
    for position, raw in lines:
        text = as_text(raw)
        prefixes, message = split(text)
        source = prefixes.get("task") or prefixes.get("host")
        since, context = contexts.pop(source, (0, {}))
        context = context if position - since <= _NEAR else {}
        if more := CONTEXT.search(message):
            context |= fields_of(more)
            if "host" in context or "barrier" in context:  # both reports begin with the host
                contexts[source] = position, context
        elif (matched := scanner.match(message)) and matched[0].cause != "ignore":
            signature, found = matched
            fields = of_the_file | context | prefixes | named_within(message) | fields_of(found)
            clue = _clue(signature, fields, _quoted(text, len(text) - len(message) + found.start()))
            if signature.name == "no-free-memory" and "barrier" in context and not attempt.has_steps:
                clue = replace(clue, **_FULL_AT_THE_START)  # type: ignore[arg-type]
            yield replace(clue, file=file, line=position, time=time_of(text))


def _clue(signature: Signature, fields: dict[str, str], text: str) -> Clue:
    about: dict[str, Any] = {name: _numbers(fields.get(name, "")) for name in ("ranks", "tasks")}
    about |= {"adapter": fields.get("adapter"), "status": fields.get("status", ""), "spreads": signature.spreads}
    about |= {"peer": host_name(fields.get("peer", "")), "sequence": number(fields.get("sequence"))}
    writer = Writer() if "nobody" in fields else writer_from(fields)
    return Clue(signature.name, signature.cause, signature.says, text, writer=writer, advice=signature.advice, **about)


def _numbers(text: str) -> tuple[int, ...]:
    """Of a list such as 1-3,8."""
    spans = [(int(low), int(high or low)) for low, high in re.findall(r"(\d{1,7})(?:-(\d{1,7}))?", text)]
    return tuple(value for low, high in spans[:512] for value in range(low, min(high, low + 255) + 1))[:512]


def _quoted(text: str, at: int) -> str:
    """The line, or the part of a long one that has the match."""
    text = without_secrets(text)
    start = 0 if at < QUOTED - 100 else at - 100
    return "..." * bool(start) + text[start : start + QUOTED].strip() + "..." * (len(text) > start + QUOTED)


def parse_digest(evidence: Evidence) -> Digest:
    digest = TypeAdapter(Digest).validate_json(evidence.stdout)
    if not digest.attempts:
        raise ValueError("no file was read")
    return digest


def job_log(signatures: Sequence[Signature] = ()) -> FileProbe[Digest]:
    command = "(the telling lines of the job's output, read on the controller)"
    digest = partial(_digest, signatures)
    return FileProbe("job-log", command, parse_digest, digest=digest, knows=is_job_output, guesses=has_a_signature)
