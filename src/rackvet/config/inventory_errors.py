"""From Ansible's complaints about an inventory to one message, with a place and with no line of the file."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import yaml

from rackvet.model.errors import ConfigError

_END = r"(?= \[(?:WARNING|ERROR)\]| Origin: | Failed to parse inv|$)"
_QUOTING = re.compile(r"(got:|host definition|section entry:|for the tag) '?(.*)")  # what follows may be a password
_FILLER = re.compile(r"^Failed to parse inventory: |^We were unable .*(?=Syntax Error)| The error appears to be.*")
_UTF16 = re.compile(rb"\xff\xfe|\xfe\xff|\0?(?:[^\0]\0){3}")  # with its mark, or without
_HINTS = {
    "host range": "; Ansible writes a range as dgx[01:16]",
    "Invalid host pattern": "; if this is YAML, the file's name has to end in .yml",
}


def variable_files(inventory: Path) -> list[Path]:
    """Those in group_vars and host_vars."""
    found = sorted((inventory if inventory.is_dir() else inventory.parent).glob("*_vars/**/*"))
    return [file for file in found if os.access(file, os.R_OK) and file.is_file()]


def refuse_utf16(files: Iterable[Path]) -> None:
    for file in files:
        if file.is_file() and _UTF16.match(file.read_bytes()):
            raise ConfigError(f"{file}: this file is in UTF-16, which Ansible cannot read; save it as UTF-8")


def explain_failure(path: Path, complaints: str) -> str:
    without_excerpts = re.sub(r"(?m)^ *(\d+ .*|\^.*|The offending line appears to be:(\n.*){1,4})$", "", complaints)
    text = " ".join(without_excerpts.split())
    if re.search(r"(?i)to decrypt|decryption failed|vault secret|vault password", text):
        files = [path, *variable_files(path)]
        locked = (file for file in files if file.is_file() and file.read_bytes().startswith(b"$ANSIBLE_VAULT"))
        return f"{next(locked, path)}: the vault did not open; check ANSIBLE_VAULT_PASSWORD_FILE"

    reason = _FILLER.sub("", _reason(path, text))
    place = _place(path, text, reason)
    hint = next((hint for words, hint in _HINTS.items() if words in reason), "")
    shown = _QUOTING.sub(r"\1 ...", reason)[:300]
    return f"{place}: the inventory does not parse: {shown}{hint}"


def _reason(path: Path, text: str) -> str:
    """Ansible tries each plugin and reports them all. This is what the one for this kind of file said."""
    reasons = dict(re.findall(rf"with '?(?:[\w.]+\.)?(\w+)'? plugin: (.*?){_END}", text))
    if "script" in reasons and "Exec format error" not in reasons["script"]:
        said = re.search(rf"Standard error from inventory script: (.*?){_END}", text)
        return f"{reasons['script']} {said[1] if said else ''}".strip()
    if "no root 'plugin' key" in reasons.get("auto", ""):
        del reasons["auto"]
    plugins = ("auto", "yaml" if path.suffix.lower() in (".yml", ".yaml", ".json") else "ini", *reasons)
    fatal = re.search(rf"(?:\[ERROR\]:|ERROR!) (.*?){_END}", text)
    return str(next((reasons[plugin] for plugin in plugins if plugin in reasons), fatal[1] if fatal else text))


def _place(path: Path, text: str, reason: str) -> str:
    """Ansible often gives no line, and for group_vars not even the file."""
    if given := re.search(rf"/{re.escape(path.name)}:(\d+)", text):  # it may have wrapped the rest of the path
        return f"{path}:{given[1]}"
    if "YAML" in reason:
        for file in ([path] if path.suffix in (".yml", ".yaml") and path.is_file() else []) + variable_files(path):
            try:
                yaml.compose(file.read_bytes(), yaml.SafeLoader)
            except (yaml.YAMLError, RecursionError) as error:
                mark = getattr(error, "problem_mark", None)
                return f"{file}:{mark.line + 1}" if mark else str(file)
    quoted = _QUOTING.search(reason)
    if path.is_file() and (quoted or "host range" in reason):
        words = re.sub(r"'(: |\. Please).*", "", quoted[2]) if quoted else ""
        pattern = rf"(^|\s){re.escape(words)}(\s|$)" if quoted else r"\w\[[^\]:]*\]"
        lines = (" ".join(line.split()) for line in path.read_text("utf-8-sig", "replace").split("\n"))
        matching = [number for number, line in enumerate(lines, 1) if line[:1] != "#" and re.search(pattern, line)]
        if matching and (len(matching) == 1 or not quoted):
            return f"{path}:{matching[0]}"
    return str(path)
