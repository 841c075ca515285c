"""From files to the pieces of output that they hold, each with its probe and its node."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import Any

from rackvet.engine.inspection import pastes
from rackvet.engine.inspection.pastes import Section
from rackvet.engine.inspection.recognising import Recogniser
from rackvet.engine.inspection.streams import BLOCK, File, each_file
from rackvet.model.errors import ConfigError
from rackvet.model.forms import Digest, Form
from rackvet.model.given import FileProbe

MAX_BYTES = 512 * 2**20  # of text that is held in memory
SMALL_BLOCKS = 2**23 // BLOCK  # a longer file is a log, unless its first lines show otherwise
NODE = "inspected"


@dataclass(frozen=True)
class Piece:
    file: str
    node: str | None
    probe: str
    form: Form | None  # None where the user named the probe
    text: str
    command: str = ""


@dataclass(frozen=True)
class Unread:
    file: str
    what: str
    matters: bool = False  # the files cannot pass with it left out


@dataclass
class Gathered:
    pieces: list[Piece] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    jobs: list[str | tuple[str, bytes]] = field(default_factory=list)  # paths, or names with their content


class Gatherer:
    def __init__(self, recogniser: Recogniser, of_jobs: Sequence[FileProbe[Any]]) -> None:
        self._of_jobs = of_jobs
        self._quiet: list[str] = []  # beside a job's output, they may be that of ranks which said little
        self._recogniser = recogniser
        self._found = Gathered()
        self._digests: dict[Form, tuple[Digest, list[str]]] = {}
        self._held = 0

    def gather(self, inputs: Sequence[tuple[str | None, str]]) -> Gathered:
        for probe, path in inputs:
            digested = [form for form in self._recogniser.digested if probe in self._recogniser.probes[form]]
            if probe and not digested and Path(path).is_file() and Path(path).stat().st_size > MAX_BYTES:
                raise _too_large(path)
            origins = {}
            for file in each_file([path]):
                origins[file.origin.name] = file.origin
                if digested and file.is_text:
                    self._digest(file.name, file.blocks(), digested)
                else:
                    self._read(file, probe)
            damaged = (name for name, origin in origins.items() if origin.is_damaged)
            self._found.unread += [Unread(name, "its end: it is cut off or damaged", True) for name in damaged]
            if not origins:
                self._found.unread.append(Unread(path, "it holds no file that can be read", True))
        pieces = _with_nodes(self._found.pieces)
        for form, (digest, files) in self._digests.items():
            name = files[0] + (f" and {len(files) - 1:,} more" if files[1:] else "")
            if text := digest.text():
                pieces += [Piece(name, NODE, probe, form, text) for probe in self._recogniser.probes[form]]
        quiet = self._quiet if self._found.jobs else []
        read_after_all = set(quiet)
        unread = [one for one in self._found.unread if one.file not in read_after_all]
        return Gathered(pieces, unread, [*self._found.jobs, *quiet])

    def _is_job_output(self, sample: bytes) -> bool:
        return any(probe.knows(sample) for probe in self._of_jobs)

    def _read(self, file: File, probe: str | None) -> None:
        if not (file.is_text or probe) and self._is_job_output(file.head):
            self._take_as_job(file, file.raw_blocks())
            return
        if not file.is_text and file.is_given:
            raise ConfigError(
                f"{file.name}: this is not UTF-8 text, nor a gzip, xz, bzip2, tar or zip file; if it is UTF-16, save "
                "it again as UTF-8"
            )
        if not file.is_text:
            self._found.unread.append(Unread(file.name, "it is not UTF-8 text"))
        elif not file.is_given and (section := pastes.in_sosreport(file.name)):
            if self._recogniser.typed(section.command):
                self._keep(
                    self._titled(file.name, [replace(section, text=self._whole(file.name, file.blocks()))], probe)
                )
        elif probe and file.is_given:
            self._keep(self._as_named(file.name, self._whole(file.name, file.blocks()), probe))
        elif not self._by_content(file, probe):
            self._found.unread.append(Unread(file.name, "it holds no output that rackvet knows", file.is_given))

    def _by_content(self, file: File, probe: str | None) -> bool:
        blocks = file.blocks()
        head = list(islice(blocks, SMALL_BLOCKS + 1))
        start = pastes.tidy("".join(head[:1])[:200_000])
        if pastes.is_report(start):
            sections = list(pastes.by_title(self._whole(file.name, chain(head, blocks))))
            return self._keep(self._titled(file.name, sections, probe))
        if len(head) > SMALL_BLOCKS and not self._recogniser.is_mostly_output(start):
            logs = [form for form, lines in self._recogniser.digested.items() if any(map(lines.search, head))]
            self._digest(file.name, head, logs)
            self._take_as_job(file, map(str.encode, chain(head, blocks)))
            return True
        text = self._whole(file.name, chain(head, blocks))
        logs = [form for form, lines in self._recogniser.digested.items() if lines.search(text, 0, 2**24)]
        is_log = not probe and self._digest(file.name, head, logs)
        pieces, unread = self._pasted(file.name, text if text.endswith("\n") else f"{text}\n")
        is_job = not (probe or self._recogniser.is_mostly_output(start)) and self._is_job_output(text.encode())
        if file.is_given and not (probe or is_job or is_log or pieces):
            is_job = any(one.guesses(text.encode()) for one in self._of_jobs)
        if is_job:
            self._take_as_job(file, map(str.encode, head))
        elif pieces:
            self._found.unread += unread
        elif file.can_be_read_again:
            self._quiet.append(file.name)
        return self._keep(piece for piece in pieces if probe in (None, piece.probe)) or is_log or is_job

    def _take_as_job(self, file: File, blocks: Iterable[bytes]) -> None:
        """Triage reads a file on disk by itself, as a stream. Any other has to be held."""
        if file.can_be_read_again:
            self._found.jobs.append(file.name)
            return
        content = bytearray()
        for block in blocks:
            content += block
            if self._held + len(content) > MAX_BYTES:
                raise _too_large(file.name)
        self._held += len(content)
        self._found.jobs.append((file.name, bytes(content)))

    def _whole(self, name: str, blocks: Iterable[str]) -> str:
        kept, size = [], self._held
        for block in blocks:
            kept.append(block)
            if (size := size + len(block)) > MAX_BYTES:
                raise _too_large(name)
        return pastes.tidy("".join(kept))

    def _keep(self, pieces: Iterable[Piece]) -> bool:
        kept = list(pieces)
        self._held += sum(len(piece.text) for piece in kept)
        self._found.pieces += kept
        return bool(kept)

    def _digest(self, name: str, blocks: Iterable[str], forms: Iterable[Form]) -> bool:
        fed = [self._digests.setdefault(form, (form.digest(), [])) for form in forms if form.digest]
        for block in blocks if fed else ():
            for digest, _ in fed:
                digest.feed(name, block)
        for _, files in fed:
            files.append(name)
        return bool(fed)

    def _pieces(self, file: str, section: Section, form: Form, text: str) -> list[Piece]:
        text = pastes.as_shortened(text, section.command)
        return [Piece(file, section.node, name, form, text, section.command) for name in self._recogniser.probes[form]]

    def _titled(self, file: str, sections: Sequence[Section], probe: str | None) -> Iterator[Piece]:
        """A report holds much that only looks like known output, so the titles alone decide."""
        for section in sections:
            form = self._recogniser.typed(section.command)
            hung = len(sections) > 1 and section is sections[-1]
            if form and (section.text.strip() or hung):
                pieces = self._pieces(file, section, form, section.text)
                yield from (piece for piece in pieces if probe in (None, piece.probe))

    def _sections(self, text: str) -> list[Section]:
        known = self._recogniser
        commands = pastes.by_command(text, lambda command: bool(known.typed(command)))
        return [section for whole in commands for section in pastes.by_node(whole, known.is_output)]

    def _as_named(self, file: str, text: str, probe: str) -> list[Piece]:
        """The user has said what it is, so the parser gets it whether or not it is recognised."""
        if pastes.is_report(text) and (titled := list(self._titled(file, list(pastes.by_title(text)), probe))):
            return [replace(piece, node=NODE) for piece in titled]
        sections = self._sections(text)
        if len({section.node for section in sections if section.node}) > 1:
            return [Piece(file, section.node or NODE, probe, None, section.text) for section in sections]
        return [Piece(file, NODE, probe, None, "".join(section.text for section in sections))]

    def _pasted(self, file: str, text: str) -> tuple[list[Piece], list[Unread]]:
        found: list[tuple[Section, Form, str]] = []
        unknown = []
        for section in self._sections(text):
            outputs = list(self._recogniser.outputs(section.text))
            if not outputs and (form := self._recogniser.typed(section.command)):
                outputs = [(form, section.text)]
            found += [(section, form, output) for form, output in outputs]
            unknown += [] if outputs else [section]
        # A node that answered otherwise than the rest, as with an error of ssh, must not drop out of sight.
        usual = Counter(form for section, form, _ in found if section.node).most_common(1)
        found += [(section, form, section.text) for section in unknown if section.node for form, _ in usual]
        if len({section.prompt_host for section, _, _ in found} - {None}) > 1:
            found = [(replace(one, node=one.node or one.prompt_host), form, output) for one, form, output in found]
        commands = dict.fromkeys(section.command[:80] for section in unknown if section.command and not section.node)
        unread = [Unread(file, f"the output of `{command}`") for command in commands]
        return [piece for one in found for piece in self._pieces(file, *one)], unread


def _too_large(name: str) -> ConfigError:
    return ConfigError(
        f"{name}: over the limit of {MAX_BYTES // 2**20} MB; `rackvet triage --log` reads a job's log of any size"
    )


def _with_nodes(pieces: Sequence[Piece]) -> list[Piece]:
    """Files that name no node are of one node, unless two hold the same output: then each folder or file is a node."""
    files = {(piece.file, piece.probe, piece.form) for piece in pieces if not piece.node}
    for place_of in (lambda file: NODE, lambda file: str(PurePath(file).parent), lambda file: file):
        if len({(place_of(file), probe, form) for file, probe, form in files}) == len(files):
            break
    places = {place_of(file) for file, _, _ in files}
    short = {place: PurePath(place).name.partition(".")[0] for place in places}
    names = short if len(set(short.values())) == len(places) else {place: place for place in places}
    return [replace(piece, node=_as_name(piece.node or names[place_of(piece.file)])) for piece in pieces]


def _as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[-200:].lstrip("._-") or NODE
