"""Ansible inventories, read by Ansible itself."""

import codecs
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rackvet.config.inventory_errors import explain_failure, refuse_utf16, variable_files
from rackvet.config.programs import list_inventory
from rackvet.config.scratch import Scratch
from rackvet.config.vault import Vault
from rackvet.model.deadline import doing
from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import MAX_NODES, valid_name

MAX_ALIASED = 250_000
_RANGE = re.compile(rb"\[(\d{0,99}):(\d{1,99})[:\]]|\[([a-zA-Z]):([a-zA-Z])[:\]]")


class Unsafe(str):
    """Ansible's word for text that is never a template."""


@dataclass(frozen=True)
class Inventory:
    hosts: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    groups: dict[str, list[str]] = field(default_factory=dict)
    source: str | None = None  # what to give Ansible's -i
    scratch: Scratch | None = None  # holds `source`, if that is a cleaned copy


def read_inventory(path: Path) -> Inventory:
    try:
        if not path.exists():
            raise ConfigError(f"the inventory {path} does not exist; to name nodes directly, use -w")
        contents = {file: file.read_bytes() for file in (path.iterdir() if path.is_dir() else [path]) if file.is_file()}
        for file, content in contents.items():
            _refuse_huge_range(file, content)
        for file in (*contents, *variable_files(path)):
            _refuse_alias_bomb(file, file.read_bytes())
        refuse_utf16([path])
        source, scratch = _readable_by_ansible(path, contents)
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}") from None
    with doing(f"Ansible read the inventory {path}"):
        done = list_inventory([source])
    if done.returncode:
        refuse_utf16([*contents, *variable_files(path)])
        raise ConfigError(explain_failure(path, done.stderr.replace(str(source), str(path))))

    listing = _decode(path, done.stdout)
    variables = listing.pop("_meta")["hostvars"]
    groups = {name: sorted(_members(name, listing)) for name in listing}
    groups |= {child: [] for group in listing.values() for child in group.get("children", []) if child not in listing}
    magic = {"inventory_dir": Unsafe(_folder_of(path.absolute()))}
    try:
        for variable in (name.partition("=")[0] for name in groups["all"] if re.match(r"\w+=", name)):
            raise ConfigError(f"{variable}=... stands alone as if it were a host; put it after one, or in [all:vars]")
        hosts = {valid_name(name): {**magic, **variables.get(name, {})} for name in groups["all"]}
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return Inventory(hosts, groups, str(source), scratch)


def _decode(path: Path, listing: str) -> Any:
    vault = Vault()

    def unwrap(value: dict[str, Any]) -> Any:
        if "__ansible_vault" in value:
            return vault.add(value["__ansible_vault"])
        return Unsafe(value["__ansible_unsafe"]) if "__ansible_unsafe" in value else value

    try:
        return json.loads(listing, object_hook=unwrap)
    except ValueError:
        raise ConfigError(f"{path}: `ansible-inventory --list` printed something besides its JSON; try it") from None


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _members(group: str, listing: dict[str, Any]) -> set[str]:
    entry = listing.get(group, {})
    return set(map(str, entry.get("hosts", []))).union(
        *(_members(child, listing) for child in entry.get("children", []))
    )


def _readable_by_ansible(path: Path, contents: Mapping[Path, bytes]) -> tuple[Path, Scratch | None]:
    """Ansible trips over a byte-order mark. So it gets a copy without one, beside links to group_vars."""
    marked = {file: content for file, content in contents.items() if content.startswith(codecs.BOM_UTF8)}
    if not marked:
        return path.absolute(), None
    scratch = Scratch("inventory")
    for entry in _folder_of(path).iterdir():
        if entry in marked:
            scratch.add_secret(entry.name, marked[entry].removeprefix(codecs.BOM_UTF8))
        else:
            (scratch.path / entry.name).symlink_to(entry.absolute())
    return scratch.path if path.is_dir() else scratch.path / path.name, scratch


def _refuse_huge_range(file: Path, content: bytes) -> None:
    for number, line in enumerate(content.splitlines(), 1):
        for word in line.partition(b"#")[0].split():
            sizes = (int(hi) - int(lo or 0) + 1 if hi else z[0] - a[0] + 1 for lo, hi, a, z in _RANGE.findall(word))
            if abs(math.prod(sizes)) > MAX_NODES:
                raise ConfigError(f"{file}:{number}: this range is over the limit of {MAX_NODES:,} nodes")


def _refuse_alias_bomb(file: Path, content: bytes) -> None:
    """Ansible writes every alias out in full. Whatever else is wrong with the file is for Ansible to say."""
    if b"&" not in content or b"*" not in content:
        return
    values = copied = 0
    sizes: dict[str | None, int] = {}
    opened = []  # the collections that have not ended, each with the count at its start
    with suppress(yaml.YAMLError):
        for event in yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            values += 1
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, values))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = opened.pop()
                sizes[anchor] = values - start
            elif isinstance(event, yaml.AliasEvent):
                values += sizes.get(event.anchor, 0)
                copied += sizes.get(event.anchor, 0)
                if copied > MAX_ALIASED:
                    raise ConfigError(f"{file}: its aliases expand past the limit of {MAX_ALIASED:,} values")
