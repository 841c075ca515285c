"""Ansible inventories, read by Ansible itself."""

import codecs
import json
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rackvet.config.programs import ansible_environment
from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import MAX_NODES, valid_name

_SECONDS = 120  # a dynamic inventory may be slow, but not for ever


@dataclass(frozen=True)
class Inventory:
    hosts: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    groups: dict[str, list[str]] = field(default_factory=dict)
    source: str | None = None  # what to give Ansible's -i
    scratch: "tempfile.TemporaryDirectory[str] | None" = None  # holds `source`, if that is a cleaned copy


def read_inventory(path: Path) -> Inventory:
    if not path.exists():
        raise ConfigError(f"the inventory {path} does not exist; to name nodes directly, use -w")
    scratch = tempfile.TemporaryDirectory(prefix="rackvet-inventory-")
    try:
        source = _readable_by_ansible(path.absolute(), Path(scratch.name))
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}") from None
    done = run_ansible(["ansible-inventory", "--list", "-i", str(source)])
    if done.returncode:
        raise ConfigError(_parse_failure(path, done.stderr.replace(str(source), str(path))))

    listing = json.loads(done.stdout, object_hook=lambda value: value.get("__ansible_unsafe", value))
    variables = listing.pop("_meta")["hostvars"]
    groups = {name: sorted(_members(name, listing)) for name in listing}
    groups |= {child: [] for group in listing.values() for child in group.get("children", []) if child not in listing}
    try:
        hosts = {valid_name(name): variables.get(name, {}) for name in groups["all"]}
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return Inventory(hosts, groups, str(source), scratch)


def run_ansible(arguments: list[str], stdin: str = "") -> "subprocess.CompletedProcess[str]":
    """Away from the working directory, whose ansible.cfg could load code, and with no terminal to prompt on."""
    try:
        return subprocess.run(
            arguments,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd="/",
            env=ansible_environment(),
            start_new_session=True,
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{arguments[0]} did not finish in {_SECONDS} s") from None
    except OSError as error:
        raise ConfigError(f"{arguments[0]} could not be started: {error.strerror}") from None


def _members(group: str, listing: dict[str, Any]) -> set[str]:
    entry = listing.get(group, {})
    return set(entry.get("hosts", [])).union(*(_members(child, listing) for child in entry.get("children", [])))


def _readable_by_ansible(path: Path, scratch: Path) -> Path:
    """Ansible trips over a byte-order mark. So it gets a copy without one, beside links to group_vars."""
    folder = path if path.is_dir() else path.parent
    files = [file for file in (folder.iterdir() if path.is_dir() else [path]) if file.is_file()]
    contents = {file: file.read_bytes() for file in files}
    for file, content in contents.items():
        _refuse_huge_range(file, content)
    marked = {file: content for file, content in contents.items() if content.startswith(codecs.BOM_UTF8)}
    if not marked:
        return path
    for entry in folder.iterdir():
        if entry in marked:
            (scratch / entry.name).write_bytes(marked[entry].removeprefix(codecs.BOM_UTF8))
        else:
            (scratch / entry.name).symlink_to(entry)
    return scratch if path.is_dir() else scratch / path.name


def _refuse_huge_range(file: Path, content: bytes) -> None:
    for number, line in enumerate(content.splitlines(), 1):
        size = 1
        for first, last in re.findall(rb"\[(\d{1,18}):(\d{1,18})[:\]]", (line.split() or [b""])[0]):
            size *= int(last) - int(first) + 1
        if size > MAX_NODES:
            raise ConfigError(f"{file}:{number}: this range is over the limit of {MAX_NODES:,} nodes")


def _parse_failure(path: Path, complaints: str) -> str:
    """Ansible tries each plugin and reports them all. Keep the one for this kind of file, and no line of the file."""
    text = " ".join(complaints.split())
    plugin = "yaml" if path.suffix.lower() in (".yml", ".yaml", ".json") else "ini"
    reasons = re.findall(
        r"with '?(\w+)'? plugin: (.*?)(?= \[(?:WARNING|ERROR)\]| Origin: | Failed to parse inv|$)", text
    )
    fallback = re.search(r"(?:\[ERROR\]:|ERROR!) (.*?)(?= Origin: |$)", text)
    reason = dict(reasons).get(plugin) or (reasons[0][1] if reasons else fallback[1] if fallback else text)
    reason = re.sub(r"(got:|host definition) .*", r"\1 ...", reason)  # the rest may be a password
    hint = "; Ansible writes a range as dgx[01:16]" if "host range" in reason else ""
    line = re.search(rf"{re.escape(str(path))}:(\d+)", text)
    return f"{path}{f':{line[1]}' if line else ''}: the inventory does not parse: {reason[:300]}{hint}"
