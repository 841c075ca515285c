"""A YAML file that remembers its line numbers, so that every mistake in it can be pointed at."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from rackvet.model.errors import ConfigError, suggest

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with aliases expanded

Location = tuple[Any, ...]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


@dataclass
class Document:
    name: str
    data: Any
    folder: Path = field(default_factory=Path)
    lines: dict[Location, int] = field(default_factory=dict)
    as_written: dict[Location, str] = field(default_factory=dict)  # the scalars that YAML did not read as text
    misread: list[Location] = field(default_factory=list)  # the numbers whose spelling YAML lost, such as 12.10

    def where(self, location: Location) -> str:
        known = (location[:length] for length in range(len(location), -1, -1) if location[:length] in self.lines)
        return next((f"{self.name}:{self.lines[found]}" for found in known), self.name)

    def error(self, location: Location, message: str) -> ConfigError:
        return ConfigError(f"{self.where(location)}: {message}")

    def refuse_misread(self, under: Location) -> None:
        """For places where a number may really be text."""
        for location in self.misread:
            if location[: len(under)] == under:
                written = self.as_written[location]
                raise self.error(location, f'YAML reads {written} as another number; put it in quotes: "{written}"')


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path}: the file is over the limit of {MAX_BYTES // 1024} KB")

    document = Document(str(path), None, path.absolute().parent)
    try:
        loader = yaml.SafeLoader(content)
        if root := loader.get_single_node():
            _measure(document, root, 0, {})
            _index(document, loader, root, ())
            document.data = loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise ConfigError(f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}{_hint(problem)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path}: not valid UTF-8 YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise ConfigError(f"{path}: nested deeper than the limit of {MAX_DEPTH} levels") from None
    return document


def _hint(problem: str) -> str:
    if "\\t" in problem:
        return "; indent with spaces, not tabs"
    if "unhashable" in problem or "mapping values are not allowed" in problem:
        return "; put quotes round a value that starts with {{ or holds a colon"
    return ""


def _children(node: yaml.Node) -> Iterable[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return (part for pair in node.value for part in pair)
    return node.value if isinstance(node, yaml.SequenceNode) else ()


def _measure(document: Document, node: yaml.Node, depth: int, sizes: dict[int, int]) -> int:
    if depth > MAX_DEPTH:
        raise RecursionError
    if id(node) not in sizes:
        sizes[id(node)] = 1 + sum(_measure(document, child, depth + 1, sizes) for child in _children(node))
    if sizes[id(node)] > MAX_VALUES:
        raise ConfigError(f"{document.name}: its aliases expand past the limit of {MAX_VALUES:,} values")
    return sizes[id(node)]


def _index(document: Document, loader: yaml.SafeLoader, node: yaml.Node, location: Location) -> None:
    document.lines.setdefault(location, node.start_mark.line + 1)
    if isinstance(node, yaml.SequenceNode):
        for position, item in enumerate(node.value):
            _index(document, loader, item, (*location, position))
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            place, line = (*location, str(key.value)), key.start_mark.line + 1
            if place in document.lines:
                first = document.lines[place]
                raise ConfigError(f"{document.name}:{line}: duplicate key {key.value!r}; merge it with line {first}")
            document.lines[place] = line
            _index(document, loader, value, place)
    elif not node.tag.endswith((":str", ":null")):
        document.as_written[location] = node.value
        if node.tag.endswith((":int", ":float")) and str(loader.construct_object(node)) != node.value:
            document.misread.append(location)


def explain_invalid(
    error: ValidationError, model: type[BaseModel], locate: Callable[[Location], tuple[Document, Location]]
) -> ConfigError:
    """The most telling of pydantic's complaints, with its line and a suggestion."""
    problem: Mapping[str, Any] = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    document, location = locate(problem["loc"])
    while location and location not in document.lines and problem["type"] == "string_type" and document.lines:
        location = location[:-1]  # pydantic appends the name of a union's member
    keys = [part for part in problem["loc"] if isinstance(part, str) and "[" not in part and part not in ("str", "int")]
    name = keys[-1] if keys else "the file"
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        message = f"unknown key {name!r}{suggest(name, _keys_at(model, problem['loc'][:-1]))}"
    elif problem["type"] == "missing":
        message = f"{name} is missing"
    elif problem["type"] == "string_type" and isinstance(problem["input"], int | float):
        written = document.as_written.get(location, problem["input"])
        message = f'{name} has to be text, and YAML does not read {written} as text; put it in quotes: "{written}"'
    elif problem["type"] in ("model_type", "dict_type", "dataclass_type"):
        message = f"{name} has to be a mapping of `key: value` lines"
    else:
        message = f"{name}: {problem['msg'].removeprefix('Value error, ')}"
    return document.error(location, message)


def _keys_at(model: Any, location: Location) -> list[str]:
    """The keys that the model, or the record nested in it at this location, accepts."""
    fields = {}
    if hasattr(model, "model_fields"):
        fields = {info.alias or name: info.annotation for name, info in model.model_fields.items()}
    elif hasattr(model, "__dataclass_fields__"):
        fields = dict(model.__annotations__)
    else:
        return [key for inner in get_args(model) for key in _keys_at(inner, location)]
    path = [part for part in location if part in fields]
    return _keys_at(fields[path[0]], location[location.index(path[0]) + 1 :]) if path else list(fields)


def lowered(value: Any) -> Any:
    """A validator for fixed words, which people type in any letter case."""
    return value.strip().lower() if isinstance(value, str) else value
