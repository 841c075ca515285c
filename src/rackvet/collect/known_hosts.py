"""Host keys, indexed by key: paramiko's own lookup hashes every line for every node."""

import base64
import hmac
import os
import pwd
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path


def user_path(path: str) -> Path:
    """As OpenSSH reads ~: from the password file, not from $HOME."""
    return Path(pwd.getpwuid(os.getuid()).pw_dir) / path[2:] if path.startswith("~/") else Path(path)


class KnownHosts:
    def __init__(self, files: Iterable[str]) -> None:
        self.needs_openssh = False  # for authorities, revocations and patterns
        self._names: dict[str, set[str]] = defaultdict(set)
        for file in files:
            try:
                text = user_path(file).read_text(encoding="utf-8", errors="replace")
            except OSError:
                continue
            for words in map(str.split, text.splitlines()):
                if len(words) >= 3 and not words[0].startswith("#"):
                    self.needs_openssh |= any(mark in words[0] for mark in "@*?!")
                    self._names[words[2]].update(words[0].split(","))

    def vouches_for(self, host: str, key: str) -> bool:
        names = self._names.get(key, ())  # nodes that boot one image may all have the same key
        return host.lower() in names or any(_is_named(host.lower(), name) for name in names)

    def lists(self, host: str) -> bool:
        return any(self.vouches_for(host, key) for key in self._names)


def _is_named(host: str, name: str) -> bool:
    if not name.startswith("|1|"):
        return name.lower() == host
    try:
        salt, digest = map(base64.b64decode, name[3:].split("|"))
    except ValueError:
        return False
    return hmac.digest(salt, host.encode(), "sha1") == digest
