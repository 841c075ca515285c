"""A run as one ZIP archive, for a ticket. Opening one reads JSON from it, and never unpacks or runs anything."""

import io
import json
import zipfile
import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import valid_name
from rackvet.model.recording import NodeRecord, RecordedPlan, Recording
from rackvet.model.result import Result
from rackvet.model.run import Run
from rackvet.store.codec import from_json, to_json

T = TypeVar("T")

FORMAT = 1
MAX_UNPACKED = 4 * 2**30
MAX_MEMBER = 128 * 2**20


def only_nodes(recording: Recording, nodes: Collection[str]) -> Recording:
    run = recording.run

    def concerns_them(result: Result) -> bool:
        about = (result.node,) if result.node else result.group.nodes if result.group else ()
        return not about or any(node in nodes for node in about)

    return replace(
        recording,
        run=replace(
            run,
            profiles={node: profile for node, profile in run.profiles.items() if node in nodes},
            results=tuple(filter(concerns_them, run.results)),
            cleared=tuple(filter(concerns_them, run.cleared)),
            labels={node: labels for node, labels in run.labels.items() if node in nodes},
            cluster=run.cluster.of(nodes) if run.cluster else None,
        ),
        plan=replace(recording.plan, set_profiles={n: p for n, p in recording.plan.set_profiles.items() if n in nodes}),
        trend=(),
    )


def make_bundle(recording: Recording, for_people: Mapping[str, str | bytes]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rackvet-bundle.json", json.dumps({"format": FORMAT}))
        archive.writestr("run.json", to_json(replace(recording.run, measurements=())))
        archive.writestr("plan.json", to_json(recording.plan))
        for node in recording.run.profiles:
            archive.writestr(f"evidence/{node}.json", to_json(recording.record(node)))
        for name, text in for_people.items():
            archive.writestr(name, text.encode(errors="replace") if isinstance(text, str) else text)
    return content.getvalue()


def open_bundle(path: Path) -> Recording:
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, zipfile.BadZipFile, NotImplementedError) as error:
        raise ConfigError(f"{path} is not a rackvet bundle: {getattr(error, 'strerror', error)}") from None
    members = archive.infolist()
    if sum(m.file_size for m in members) > MAX_UNPACKED or any(m.file_size > MAX_MEMBER for m in members):
        limits = f"{MAX_MEMBER >> 20} MB a file and {MAX_UNPACKED >> 30} GB in all"
        raise ConfigError(f"{path} unpacks past the limit of {limits}")

    def read(kind: type[T], name: str) -> T:
        try:
            member = archive.getinfo(name)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # the others unpack unbounded
                raise NotImplementedError
            with archive.open(member) as file:
                return from_json(kind, file.read(member.file_size + 1))
        except (KeyError, ValueError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
            raise ConfigError(f"{path} is not a whole rackvet bundle: its {name} is missing or damaged") from None

    if (version := read(dict[str, object], "rackvet-bundle.json").get("format")) != FORMAT:
        raise ConfigError(f"{path} has bundle format {version}, from a newer rackvet; upgrade to open it")
    run = read(Run, "run.json")
    for name in {run.id, *run.profiles, *(result.node for result in (*run.results, *run.cleared) if result.node)}:
        valid_name(name, f"name in {path}")
    plan = read(RecordedPlan, "plan.json")
    return Recording(replace(run, kind="bundle"), plan, lambda node: read(NodeRecord, f"evidence/{node}.json"))
