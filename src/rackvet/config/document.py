"""A YAML file that remembers its line numbers, so that every mistake in it can be pointed at."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from rackvet.config.yaml_loader import MAX_DEPTH, Loader, Refused
from rackvet.model.errors import MOST_MISTAKES, ConfigError, Mistakes, suggest

MAX_BYTES = 256 * 1024
_FEW_KEYS = 4
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")

Location = tuple[Any, ...]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


@dataclass
class Document:
    name: str
    data: Any
    folder: Path = field(default_factory=Path)
    lines: dict[Location, int] = field(default_factory=dict)
    misread: dict[Location, str] = field(default_factory=dict)  # the numbers whose spelling YAML lost, such as 12.10

    @property
    def is_stored(self) -> bool:
        """From an earlier run: its variables are settled, and the files that it names may be gone."""
        return not self.lines

    def where(self, location: Location) -> str:
        known = (location[:length] for length in range(len(location), -1, -1) if location[:length] in self.lines)
        return next((f"{self.name}:{self.lines[found]}" for found in known), self.name)

    def error(self, location: Location, message: str) -> ConfigError:
        return ConfigError(f"{self.where(location)}: {message}")

    def misread_under(self, under: Location) -> list[Location]:
        return [location for location in self.misread if location[: len(under)] == under]

    def refuse_misread(self, under: Location) -> None:
        """For places where a number may really be text."""
        for location in self.misread_under(under):
            written = "..." if "password" in str(location[-1]) else self.misread[location]
            raise self.error(location, f'YAML would change the number {written}; put it in quotes: "{written}"')


def read_at_most(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if len(content) > max_bytes:
        raise ConfigError(f"{path}: the file is over the limit of {max_bytes // 1024} KB")
    return content


def read_document(path: Path) -> Document:
    content = read_at_most(path, MAX_BYTES)
    document = Document(str(path), None, path.absolute().parent, {(): 1})
    try:
        loader = Loader(content)
        if root := loader.get_single_node():
            _index(document, loader, root, ())
            document.data = loader.construct_document(root)
    except Refused as error:
        raise ConfigError(f"{path}:{error.line}: {error}") from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_syntax_error(path, content, error)) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise ConfigError(f"{path}:{line}: not UTF-8 text, or it holds a control character; save it as UTF-8") from None
    except (ValueError, OverflowError) as error:  # an impossible number or escape
        raise ConfigError(f"{path}: not valid YAML: {error}") from None
    return document


def _syntax_error(path: Path, content: bytes, error: yaml.MarkedYAMLError) -> str:
    problem = ", ".join(filter(None, (error.context, error.problem)))
    never_closed = "end of stream" in problem or "stream end" in problem or "simple key" in problem
    mark = (error.context_mark if never_closed else None) or error.problem_mark
    if "undefined alias" in problem:
        problem = "undefined alias"  # its name may be a password that starts with *
    hint = "check the indentation, and put quotes round a value that starts with a sign or holds `: `"
    if "'\\t'" in problem:
        hint = "use spaces, not tabs"
    elif (position := content.find("\N{NO-BREAK SPACE}".encode())) >= 0:
        line = content.count(b"\n", 0, position) + 1
        hint = f"line {line} has a no-break space, as from a web page"
    return f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}; {hint}"


def _index(document: Document, loader: Loader, node: yaml.Node, location: Location) -> None:
    if len(location) > MAX_DEPTH:  # through aliases
        raise Refused(node.start_mark, f"nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(node, yaml.SequenceNode):
        for position, item in enumerate(node.value):
            document.lines[(*location, position)] = item.start_mark.line + 1
            _index(document, loader, item, (*location, position))
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if key.value in lines:
                raise Refused(key.start_mark, f"duplicate key {key.value!r}; merge it with line {lines[key.value]}")
            lines[key.value] = key.start_mark.line + 1
        loader.flatten_mapping(node)  # resolves `<<`, with the mapping's own keys last
        node.value = list({key.value: (key, value) for key, value in node.value}.values())
        for key, value in node.value:
            document.lines[(*location, key.value)] = key.start_mark.line + 1
            _index(document, loader, value, (*location, key.value))
    elif node.tag.endswith((":int", ":float")) and str(loader.construct_object(node)) != node.value:
        document.misread[location] = node.value


def explain_invalid(
    error: ValidationError, model: type[BaseModel], locate: Callable[[Location], tuple[Document, Location]]
) -> ConfigError:
    """Pydantic's first complaint about each key, with its line and a suggestion."""
    problems = sorted(error.errors(), key=lambda found: found["type"] not in _UNKNOWN_KEY)
    is_misspelt = problems[0]["type"] in _UNKNOWN_KEY  # which is why another key is missing
    mistakes = Mistakes()
    told: list[Location] = []
    for problem in (problem for problem in problems if not (is_misspelt and problem["type"] == "missing")):
        place = tuple(takewhile(lambda part: not _is_union_member(str(part)), problem["loc"]))
        if place not in told and len(told) < MOST_MISTAKES:
            told.append(place)
            mistakes.add(_explain(problem, model, locate))
    return mistakes.as_error()


def _explain(
    problem: Mapping[str, Any], model: type[BaseModel], locate: Callable[[Location], tuple[Document, Location]]
) -> ConfigError:
    kind, given = problem["type"], problem["input"]
    document, location = locate(problem["loc"])
    keys = [part for part in problem["loc"] if isinstance(part, str) and not _is_union_member(part)]
    name = keys[-1] if keys else "the file"
    if kind in _UNKNOWN_KEY:
        message = f"unknown key {name!r}{suggest(name, _keys_at(model, problem['loc'][:-1]))}"
    elif kind == "missing":
        message = f"{name} is missing"
    elif kind == "string_type" and isinstance(given, int | float):
        places = (location[:length] for length in range(len(location), 0, -1))
        written = next((document.misread[place] for place in places if place in document.misread), str(given).lower())
        message = f'{name} has to be text, and YAML does not read {written} as text; put it in quotes: "{written}"'
    elif kind in ("model_type", "dict_type", "dataclass_type"):
        what = f"each item of {name}" if problem["loc"] and isinstance(problem["loc"][-1], int) else name
        message = f"{what} has to be a mapping of `key: value` lines"
        if 0 < len(known := _keys_at(model, problem["loc"])) <= _FEW_KEYS:
            message += f", with the keys {', '.join(known)}"
    elif kind in ("float_parsing", "int_parsing"):
        message = f"{name} has to be a {'whole ' if kind == 'int_parsing' else ''}number, with no unit"
    elif kind in ("list_type", "tuple_type", "set_type", "frozen_set_type"):
        message = f"{name} has to be a list: [a, b], or lines that start with `- `"
    elif kind == "string_pattern_mismatch" and name in ("id", "name"):
        message = f"{name} may hold only letters, digits, _ . and -"
    elif kind == "string_pattern_mismatch" and name == "measure":
        message = "measure has to be small letters, digits and _, with a letter first"
    else:
        message = f"{name}: {problem['msg'].removeprefix('Value error, ')}"
    return document.error(location, message)


def _is_union_member(part: str) -> bool:
    """Pydantic names these in an error's location, as if they were keys."""
    return bool(re.fullmatch(r".*\[.*|(constrained-)?(str|int|float|bool)|Within", part))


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
