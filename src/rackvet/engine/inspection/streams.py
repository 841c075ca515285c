"""Files, folders and archives as streams of text. Nothing is unpacked to disk."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rackvet.model.errors import ConfigError

BLOCK = 2**21
MAX_UNPACKED = 16 * 2**30
MAX_RATIO = 250  # logs pack 10 to 50 times, and a bomb a thousand times
RATIO_FROM = 64 * 2**20
MAX_MEMBERS = 200_000
MAX_DEPTH = 4  # a tar, its compression, a report inside it and that one's compression

_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\0": lzma.open, b"BZh9": bz2.open}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


@dataclass
class Origin:
    """A file on disk, and what has come out of it."""

    name: str
    read: int = 0
    unpacked: int = 0
    members: int = 0
    is_damaged: bool = False

    def check_limits(self) -> None:
        if self.unpacked > max(RATIO_FROM, MAX_RATIO * self.read):
            raise ConfigError(
                f"{self.name}: it unpacks to over {MAX_RATIO} times its size, as a decompression bomb does; "
                "if you trust it, unpack it yourself"
            )
        if self.unpacked > MAX_UNPACKED or self.members > MAX_MEMBERS:
            raise ConfigError(f"{self.name}: over the limit of {MAX_UNPACKED // 2**30} GB or {MAX_MEMBERS:,} files")


class _Metered(io.RawIOBase):
    """Counts what passes. Damage ends the stream, so that what came before it is still read."""

    def __init__(self, source: Any, origin: Origin, depth: int) -> None:
        self._source, self._origin, self._depth = source, origin, depth

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._source.read1(len(buffer))
        except _DAMAGE:
            self._origin.is_damaged, data = True, b""
        if self._depth:
            self._origin.unpacked += len(data)
            self._origin.check_limits()
        else:
            self._origin.read += len(data)
        buffer[: len(data)] = data
        return len(data)


@dataclass(frozen=True)
class File:
    """It has to be read before the next one is asked for."""

    name: str
    is_given: bool  # named on the command line, and not found in a folder or an archive
    is_text: bool
    origin: Origin
    _stream: "io.BufferedReader[Any]"

    @property
    def head(self) -> bytes:
        return self._stream.peek(2**16)

    @property
    def can_be_read_again(self) -> bool:
        return self.name == self.origin.name != "-" and Path(self.name).is_file()

    def raw_blocks(self) -> Iterator[bytes]:
        return iter(lambda: self._stream.read(BLOCK), b"")

    def blocks(self) -> Iterator[str]:
        """Whole lines, unless one is longer than a block. Each ends in LF."""
        text = io.TextIOWrapper(self._stream, encoding="utf-8-sig", errors="replace", newline="")
        while block := text.read(BLOCK) + text.readline(BLOCK):
            yield re.sub(r"\r\r?\n?", "\n", block) if "\r" in block else block


def each_file(paths: Iterable[str]) -> Iterator[File]:
    """A path of - is stdin. Links inside a folder or an archive are not followed."""
    for given in paths:
        for path in _walk(given) if given != "-" and Path(given).is_dir() else [given]:
            try:
                with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
                    yield from _opened(file, path, Origin(path), 0, is_given=path == given)
            except OSError as error:
                raise ConfigError(f"{path}: {error.strerror}") from None


def _walk(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(folder, name) for name in sorted(names))
        yield from (str(path) for path in paths if not path.is_symlink() and path.is_file())


def _opened(source: Any, name: str, origin: Origin, depth: int, *, is_given: bool = False) -> Iterator[File]:
    if depth > MAX_DEPTH:
        raise ConfigError(f"{name}: archives lie inside each other more than {MAX_DEPTH} deep")
    stream = io.BufferedReader(_Metered(source, origin, depth), 2**16)
    head = stream.peek(512)
    if unpack := next((opener for magic, opener in _UNPACKERS.items() if head.startswith(magic)), None):
        yield from _opened(unpack(stream), name, origin, depth + 1, is_given=is_given)
    elif head[257:262] == b"ustar":
        yield from _members(_in_tar(stream), name, origin, depth)
    elif head.startswith(b"PK\3\4") and not depth and source.seekable():
        origin.read = source.seek(0, os.SEEK_END)
        yield from _members(_in_zip(source), name, origin, depth)
    else:
        yield File(name, is_given, b"\0" not in head[:64] and head[:1] != b"\x80", origin, stream)


def _members(members: Iterator[tuple[str, Any]], archive: str, origin: Origin, depth: int) -> Iterator[File]:
    try:
        for name, source in members:
            origin.members += 1
            origin.check_limits()
            if source:
                yield from _opened(source, f"{archive}/{name.removeprefix('./')}", origin, depth + 1)
    except (*_DAMAGE, RuntimeError, ValueError):  # a zip file with a password is a RuntimeError
        origin.is_damaged = True


def _in_tar(stream: "io.BufferedReader[Any]") -> Iterator[tuple[str, Any]]:
    with tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in tar:
            yield member.name, tar.extractfile(member) if member.isfile() else None


def _in_zip(source: Any) -> Iterator[tuple[str, Any]]:
    with zipfile.ZipFile(source) as archive:
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("zipfile unpacks the other methods without a limit")
            yield member.filename, None if member.is_dir() else archive.open(member)
