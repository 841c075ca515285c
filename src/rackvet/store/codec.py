"""Records as JSON. Their field names are therefore part of the stored format: see docs/history.md."""

import dataclasses
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any, TypeVar

import pydantic_core
import zstandard
from pydantic import TypeAdapter

from rackvet.model.copying import with_fields
from rackvet.model.recording import NodeRecord
from rackvet.model.trends import Trend

T = TypeVar("T")

# What reading a row that was altered can raise.
DAMAGE = (ValueError, TypeError, OverflowError, zlib.error, zstandard.ZstdError)


def to_json(value: object) -> bytes:
    return _ENCODER.encode(value).encode(errors="replace")


def plain_json(value: object) -> bytes:
    """Several times quicker than `to_json`, but it writes a record's default values too."""
    try:
        return pydantic_core.to_json(value)
    except pydantic_core.PydanticSerializationError:  # such as half of a surrogate pair from a plugin
        return to_json(value)


def from_json(kind: type[T], content: bytes) -> T:
    """Validated, since a bundle may come from anywhere. Raises ValueError."""
    value: T = _adapter(kind).validate_json(content)  # type: ignore[arg-type]
    return value


def pack(value: object) -> bytes:
    return _compressed(to_json(value))


def pack_plain(value: object) -> bytes:
    return _compressed(plain_json(value))


def unpack(kind: type[T], content: bytes) -> T:
    return from_json(kind, decompressed(content))


def _compressed(content: bytes) -> bytes:
    packed = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(content)
    return bytes(memoryview(packed))  # a copy, since the original keeps room for the whole content


def decompressed(content: bytes) -> bytes:
    if content[:4] != zstandard.FRAME_HEADER:  # a row of format 1
        return zlib.decompress(content)
    return zstandard.ZstdDecompressor().decompressobj().decompress(content)  # which trusts no size that a row states


def pack_record(record: NodeRecord, commands: Mapping[str, str]) -> bytes:
    """Without the commands, which the plan holds once for all nodes."""
    evidence = {
        key: _as_data(found) | ({"command": ""} if found.command == commands.get(key) else {})
        for key, found in record.evidence.items()
    }
    past = {check: list(_trends_as_data(trends)) for check, trends in record.past.items()}
    return pack_plain(_as_data(record) | {"evidence": evidence, "past": past})


def _trends_as_data(trends: Iterable[Trend]) -> Iterator[dict[str, Any]]:
    """A part has many trends, and is turned into data once for them all."""
    for part, its_trends in groupby(trends, attrgetter("component")):
        about = {"component": part and _as_data(part)}
        yield from (_as_data(trend) | about for trend in its_trends)


def unpack_record(content: bytes, commands: Mapping[str, str]) -> NodeRecord:
    record = unpack(NodeRecord, content)
    for key, found in record.evidence.items():
        record.evidence[key] = with_fields(found, command=found.command or commands.get(key, ""))
    return record


def _as_data(value: Any) -> Any:
    if (defaults := _defaults(type(value))) is not None:  # type: ignore[arg-type]
        return {name: item for name, default in defaults if (item := getattr(value, name)) is not default}
    if isinstance(value, datetime):
        return value.isoformat()
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)


_ENCODER = json.JSONEncoder(default=_as_data, ensure_ascii=False, separators=(",", ":"))


@cache
def _defaults(kind: Any) -> list[tuple[str, Any]] | None:
    if not dataclasses.is_dataclass(kind):
        return None
    return [(field.name, field.default) for field in dataclasses.fields(kind)]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
